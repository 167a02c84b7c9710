"""`greenroom.Workspace`: its tools, and what an application needs in order to show and undo their edits."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.regeneration.answers import last_answers
from greenroom.agent import Agent, AsyncAgent
from greenroom.faces import blocking
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.handlers.features.workspace.changes import take_back
from greenroom.handlers.features.workspace.tool_set import WorkspaceTools, pending_diff
from greenroom.handlers.features.workspace.turns import LastTurn, last_turn
from greenroom.handlers.options import expect
from greenroom.protocol.errors import ToolError, UsageError
from greenroom.protocol.replies import Question


class AsyncWorkspace:
    """`workspace.aio`: the methods of `Workspace` as coroutines."""

    def __init__(self, workspace: WorkspaceTools) -> None:
        self._workspace = workspace

    async def diff(self, question: Question) -> str | None:
        """The unified diff that approving a `write_file` or `edit_file` would make, or `None` for any other question.

        Raises `ToolError` with the reason if the arguments do not fit the file as it is now.
        """
        expect("question", question, Question, "one of a reply's pending questions")
        if question.kind != "approval":
            return None
        return await off_loop(partial(pending_diff, self._workspace, question.payload))

    async def undo(self, agent: Agent | AsyncAgent) -> list[str]:
        """Take back the agent's last turn and its file edits, and give the paths of the files that were restored.

        It waits for a running turn, and cancels a paused one. If there is no turn, or one of the files has changed
        since, it raises `UsageError` and restores nothing. What the shell did is not undone.
        """
        actor = expect("agent", agent, Agent | AsyncAgent, "an agent")._actor
        await actor.edit(_change_nothing)
        turn = await actor.perform(_last_turn)
        restored: list[str] = await actor.perform(_restore, self._workspace.root, turn.records)
        if (await actor.read(last_turn)).head != turn.head:
            raise UsageError("the files were restored, but the conversation went on meanwhile, so it was left as it is")
        handle = AsyncAgent(actor)
        await (handle.clear_history() if turn.parent is None else handle.rewind(turn.parent))
        return restored


class Workspace(WorkspaceTools):
    """Tools to read, write, edit, find and search the files in `root`, and a shell. The shell is not a sandbox.

    Files are UTF-8, or UTF-16 or UTF-32 with a byte-order mark. In any other file, unreadable bytes are shown as
    escapes and kept, and only `edit_file` with ASCII text can change it. Other hard links to a changed file keep the
    old text.

    Finding and searching include hidden files, and leave out links, `.git`, and what `.gitignore` or `.ignore` names. A
    search takes `ignore_case` and `literal`, and skips binary files and UTF-32.

    Of a command's long output, the start and the end are kept. The `details` of its `tool_end` event has `exit_code`. A
    timeout, a cancel or the host's death sends its processes `SIGTERM`, and `SIGKILL` within a second.

    Args:
        root: The folder. File tools stay inside it.
        approval: Which tools a person must approve: a list of names, `True` for `write_file`, `edit_file` and `shell`,
            or `False` for none. If any tool needs approval, so does reading a file that usually holds secrets, and
            searches skip such files. They are `.env`, `.env.*`, `.envrc`, `*.env`, `*.pem`, `*.key`, `*.p12`, `*.pfx`,
            `*.ppk`, `id_rsa` and its kin, `.netrc`, `.npmrc`, `.pypirc`, `.pgpass`, `.git-credentials` and
            `.aws/credentials`, but not samples such as `.env.example`.
        env: Variables for the shell. Of the host's own, it gets only the likes of `PATH` and `HOME`.
        timeout: Seconds for one command, or `None` for no limit.
    """

    @staticmethod
    def of(agent: Agent | AsyncAgent) -> Workspace | None:
        """The workspace among an agent's tools, if it has one. It never waits."""
        tool_sets = expect("agent", agent, Agent | AsyncAgent, "an agent")._actor.options.tools.sets
        return next((each for each in tool_sets if isinstance(each, Workspace)), None)

    @cached_property
    def aio(self) -> AsyncWorkspace:
        """The same methods as coroutines."""
        return AsyncWorkspace(self)

    diff = blocking(AsyncWorkspace.diff)
    undo = blocking(AsyncWorkspace.undo)


def _change_nothing(_journal: object) -> None:
    """As an edit, it waits for the turns that were sent before, and cancels a paused one."""


async def _last_turn(actor: AgentAddress) -> LastTurn:
    return last_turn(*await last_answers(actor))


async def _restore(_actor: object, root: Path, records: list[bytes]) -> list[str]:
    """It runs where the agent and its files are. Running it twice does no harm."""
    try:
        return await on_thread(take_back, root, records)
    except ToolError as error:
        raise UsageError(f"the last turn cannot be undone. {error}") from None
