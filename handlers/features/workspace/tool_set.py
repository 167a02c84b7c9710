"""The tools of `greenroom.Workspace`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakValueDictionary

from pydantic import Field

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.effect import Effect, TurnView, current_effect
from greenroom.handlers.features.subprocesses import environment, existing_folder, texts_by_name
from greenroom.handlers.features.workspace import shell
from greenroom.handlers.features.workspace.changes import UNDO, FileChange
from greenroom.handlers.features.workspace.files import File, digest
from greenroom.handlers.features.workspace.secret_files import leads_to_secret
from greenroom.handlers.features.workspace.text import Text
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import FunctionTool, Tool, tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import JsonObject, clean_text
from greenroom.protocol.errors import ToolError, UsageError
from greenroom.protocol.extras import needs_extra

with needs_extra("workspace"):
    from greenroom.handlers.features.workspace.search import Search, find_ripgrep

_CHANGING = ("write_file", "edit_file", "shell")
_Count = Annotated[int, Field(ge=1)]
_locks: WeakValueDictionary[tuple[str, Path], asyncio.Lock] = WeakValueDictionary()
"""By turn and file."""
_SEEN_BY = "workspace.seen_by"
"""The key in private state that names the call which last saw a file."""


class _WorkspaceTool(FunctionTool):
    def repeat_changes(self, turn: TurnView, call_id: str, patches: Iterable[Patch]) -> None:
        """A regenerated turn is given an earlier call's result, so it knows the file as that call left it."""
        for patch in patches:
            if patch.get(_SEEN_BY) == call_id:
                turn.patch(True, patch)


class WorkspaceTools(ToolSet):
    has_shell = True
    """Skills look for this, to tell the model how to run their scripts."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        approval: bool | Collection[str] = True,
        env: Mapping[str, str] | None = None,
        timeout: float | None = 300,
    ) -> None:
        self.root: Path = existing_folder("root", root)
        """The folder, with links followed."""
        with needs_extra("workspace"):
            find_ripgrep()
        self._env = environment(None) | shell.UNATTENDED | texts_by_name("env", env)
        self._timeout = check_seconds("timeout", timeout)
        functions: dict[str, Callable[..., Any]] = {
            "read_file": tool(self._read, idempotent=True),
            "write_file": self._write,
            "edit_file": self._edit,
            "find_files": tool(self._find, idempotent=True),
            "search_files": tool(self._search, idempotent=True),
            "shell": tool(self._shell, timeout=None),
        }
        gated = (_CHANGING if approval else ()) if isinstance(approval, bool) else approval
        if not isinstance(gated, list | tuple | set | frozenset) or any(name not in list(functions) for name in gated):
            raise UsageError(f"approval is True, False or a list from {', '.join(functions)}; got {approval!r:.80}")
        self._guards_secrets = bool(gated)
        rules: dict[str, Any] = {name: name in gated for name in functions}
        if self._guards_secrets and "read_file" not in gated:
            rules["read_file"] = self._reads_secret
        self._tools = [_WorkspaceTool(tool(each, name=name, approval=rules[name])) for name, each in functions.items()]

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return self._tools

    async def _reads_secret(self, arguments: JsonObject) -> bool:
        """It is async because a trip to a thread would let a later call on the same file go first."""
        return leads_to_secret(self.root, arguments["path"])

    async def _read(self, path: str, offset: _Count = 1, limit: _Count = 2000) -> str:
        """Read a text file. Each line comes after its number and a tab, which are not part of the file.

        Args:
            path: From the workspace's root.
            offset: The first line to read.
            limit: The most lines to read.
        """
        async with self._holding(path) as (effect, file):
            data = await on_thread(file.read)
            if data is None:
                _remember(effect, file, None)
                raise ToolError(f"There is no file {file.name}.")
            page, found = await on_thread(lambda: (Text(file.name, data).page(offset, limit), digest(data)))
            _remember(effect, file, found)
            return page

    async def _write(self, path: str, content: str) -> str:
        """Make a file, with any folders that it needs, or replace the whole of one that you have read.

        Args:
            path: From the workspace's root.
            content: All of its text.
        """
        async with self._holding(path) as (effect, file):
            data, is_known = await _read_unchanged(effect, file)
            if data is not None and not is_known:
                raise ToolError(f"{file.name} exists. Read it before you replace it.")
            await self._apply(effect, await on_thread(FileChange.write, file, data, content), is_known=True)
            return f"{'Made' if data is None else 'Wrote'} {file.name}."

    async def _edit(self, path: str, old: str, new: str, replace_all: bool = False) -> str:
        """Replace a piece of text in a file.

        Args:
            path: From the workspace's root.
            old: The exact text, without line numbers. It must be in the file only once.
            new: The text to put in its place.
            replace_all: Replace every occurrence of old.
        """
        async with self._holding(path) as (effect, file):
            data, is_known = await _read_unchanged(effect, file)
            await self._apply(effect, await on_thread(FileChange.edit, file, data, old, new, replace_all), is_known)
            return f"Edited {file.name}."

    def _find(self, context: ToolContext, pattern: str = "*", path: str = ".") -> str:
        """List files by name, leaving out what .gitignore does.

        Args:
            pattern: A glob, such as `*.py` for any folder, or `src/**/*.{js,ts}`.
            path: The folder to look in.
        """
        return Search(self.root, path, pattern, context.cancelled).files()

    def _search(
        self,
        context: ToolContext,
        pattern: str,
        path: str = ".",
        glob: str = "*",
        ignore_case: bool = False,
        literal: bool = False,
    ) -> str:
        """Find lines in files, leaving out what .gitignore does. Gives path:line:text for each.

        Args:
            pattern: A regular expression, as ripgrep takes them.
            path: The file or folder to search.
            glob: Search only the files that match it, as in find_files.
            ignore_case: Match both upper and lower case.
            literal: The pattern is plain text.
        """
        if self._guards_secrets and leads_to_secret(self.root, path):
            raise ToolError(f"{path!r:.200} may hold secrets, so it is not searched. Ask for it with read_file.")
        search = Search(self.root, path, glob, context.cancelled, skips_secrets=self._guards_secrets)
        return search.lines(clean_text(pattern), ignore_case, literal)

    def _shell(
        self, context: ToolContext, command: str, timeout: Annotated[float, Field(gt=0)] | None = None
    ) -> ToolResult:
        """Run a command in a new shell at the workspace's root, with no input. Background processes end with it.

        Args:
            command: The command line.
            timeout: Seconds after which to stop it, if that is sooner than the workspace's limit.
        """
        seconds = min((each for each in (timeout, self._timeout) if each is not None), default=None)
        return shell.run(command, self.root, self._env, seconds, context)

    @asynccontextmanager
    async def _holding(self, path: str) -> AsyncIterator[tuple[Effect, File]]:
        """The calls of one reply run at once. Those on one file take turns, in the order that the model gave."""
        effect = current_effect.get()
        assert effect is not None
        file = File.inside(self.root, path)
        async with _locks.setdefault((effect.turn.id, file.path), asyncio.Lock()):
            yield effect, file

    async def _apply(self, effect: Effect, change: FileChange, is_known: bool) -> None:
        if change.new == change.old:
            return
        turn = effect.turn
        turn.patch(True, {UNDO: await on_thread(change.undo_record, self.root)})
        await turn.commit()  # Whenever a crash comes, no edit is on disk without its way back.
        if not effect.active:
            raise asyncio.CancelledError
        await on_thread(change.file.replace, change.old, change.new)
        if is_known:
            _remember(effect, change.file, await on_thread(digest, change.new))


async def _read_unchanged(effect: Effect, file: File) -> tuple[bytes | None, bool]:
    """The file's contents, and whether this conversation has read it. Raises if they differ from what it read."""
    seen = effect.turn.state.private.get(_seen_key(file))
    data = await on_thread(file.read)
    if seen is not None and data is not None and seen != await on_thread(digest, data):
        raise file.changed()
    return data, seen is not None


def _remember(effect: Effect, file: File, seen: str | None) -> None:
    effect.turn.patch(True, {_seen_key(file): seen, _SEEN_BY: effect.id})


def _seen_key(file: File) -> str:
    return f"workspace.seen.{clean_text(str(file.path))}"


def pending_diff(workspace: WorkspaceTools, payload: JsonObject) -> str | None:
    """The diff for the payload of a request for approval, if that is for a write or an edit."""
    name = payload.get("tool")
    if name not in ("write_file", "edit_file"):
        return None
    try:
        arguments = next(each for each in workspace._tools if each.name == name).schema.validate(payload["arguments"])
    except Invalid:  # It is for another tool with the same name.
        return None
    file = File.inside(workspace.root, arguments["path"])
    if name == "write_file":
        return FileChange.write(file, file.read(), arguments["content"]).diff()
    return FileChange.edit(
        file, file.read(), arguments["old"], arguments["new"], arguments.get("replace_all", False)
    ).diff()
