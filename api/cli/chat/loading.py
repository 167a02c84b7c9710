"""Making the agent that the options of `greenroom chat` describe."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import greenroom
from greenroom import Agent, AgentNotFound, Kind, Runtime, ToolSet, UsageError
from greenroom.cli.chat.holding import holding_stored_work
from greenroom.cli.chat.session import ChatSession, Inbox
from greenroom.cli.references import import_reference
from greenroom.cli.storage import DEFAULT_AGENT, open_runtime
from greenroom.protocol.limits import MB

FOLDERS = {"skills": "skills", "prompts": "prompt templates", "extensions": "Python extensions, which are trusted"}

_CODING_PROMPT = """\
You are a coding assistant in the user's terminal. Read the code before you change it, make the smallest change that \
does the job, and run the tests when you have finished. If a command's outcome is unknown, check what it did before \
you run it again. Answer briefly, in Markdown."""


class _Instructions(ToolSet):
    """As a tool set, text joins the system prompt of any agent without replacing it."""

    def __init__(self, text: str) -> None:
        self._text = text

    async def tools(self, turn: object) -> Sequence[Any]:
        return ()

    def instructions(self, turn: object) -> str:
        return self._text


def open_session(arguments: argparse.Namespace, resources: ExitStack) -> ChatSession:
    given = {"llm": arguments.model, "system": arguments.system} | {name: getattr(arguments, name) for name in FOLDERS}
    options = {name: value for name, value in given.items() if value is not None}
    tools = _import_tools(arguments.tools)
    workspace = None if arguments.workspace is None else greenroom.Workspace(arguments.workspace)
    name = arguments.name or (_name_for(workspace.root) if workspace else DEFAULT_AGENT)

    if arguments.agent is None:
        rt = resources.enter_context(open_runtime(arguments.store, create=True))
        if arguments.model is None:
            _refuse_unfinished(rt, name)
        if workspace:
            tools += [workspace, _project_instructions(workspace.root)]
            options.setdefault("system", _CODING_PROMPT)
        inbox = Inbox()
        agent = rt.spawn(name, subscribers=[inbox.receive], tools=tools or None, **options)
        return ChatSession(
            agent, inbox, arguments.model or "offline echo", workspace or (_own(agent) if tools else None)
        )

    with holding_stored_work():
        found = _find(arguments.agent)
        if isinstance(found, Agent | Kind):
            if arguments.store is not None:
                raise UsageError(f"--store is for definitions; {arguments.agent} has a store of its own")
            agent = found(name) if isinstance(found, Kind) else _choose([found], arguments.name)
        else:
            rt = resources.enter_context(open_runtime(arguments.store, create=True))
            agents = rt.load(found, tools=tools, llm=options.get("llm"), system=options.pop("system", None))
            agent, tools = _choose(agents, arguments.name), []
            for other in agents:
                if other != agent:
                    other.stop()
        inbox = Inbox()
        agent.subscribe(inbox.receive)
        own = _own(agent)
        if workspace:
            if own and own.root != workspace.root:
                raise UsageError(f"{arguments.agent} has a workspace of its own, at {own.root}")
            tools += [*([] if own else [workspace]), _project_instructions(workspace.root)]
        agent.add_tools(*tools)
        agent.configure(**options)
    return ChatSession(agent, inbox, arguments.model, _own(agent))


def _import_tools(references: list[str]) -> list[object]:
    tools: list[object] = []
    for reference in references:
        if not all(reference.partition(":")):
            raise UsageError(f"--tools takes MODULE:FUNCTION; got {reference!r}")
        found = import_reference(reference)
        tools += found if isinstance(found, list | tuple) else [found]
    return tools


def _find(reference: str) -> Agent | Kind | Path | str:
    """An agent, a kind, or a source for `Runtime.load`."""
    if os.path.exists(reference):
        return Path(reference)
    if not all(reference.partition(":")):
        raise UsageError(f"--agent takes MODULE:NAME, or a file or folder of definitions; got {reference!r}")
    found = import_reference(reference)
    if isinstance(found, dict):
        try:
            return json.dumps(found)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{reference} is not a definition, which holds only JSON: {error}") from None
    if not isinstance(found, Agent | Kind | Path | str):
        raise UsageError(f"{reference} is not an agent, a kind or a definition; got {type(found).__name__}")
    return found


def _choose(agents: list[Agent], name: str | None) -> Agent:
    matches = [agent for agent in agents if name in (None, agent.name)]
    if len(matches) != 1:
        raise UsageError(f"with this --agent, NAME is one of: {', '.join(agent.name for agent in agents)}")
    return matches[0]


def _own(agent: Agent) -> greenroom.Workspace | None:
    try:
        return greenroom.Workspace.of(agent)
    except UsageError:  # Without the extra, it can have none.
        return None


def _name_for(root: Path) -> str:
    """Each folder has its own conversation, so that a command asked for in one is never approved in another."""
    return f"{os.fsencode(root.name).decode(errors='replace')}-{hashlib.sha256(bytes(root)).hexdigest()[:8]}"


def _project_instructions(root: Path) -> _Instructions:
    text = f"The workspace is the folder {root}."
    path = root / "AGENTS.md"
    if path.is_file():
        if not path.resolve().is_relative_to(root):
            raise UsageError(f"{path} is a link that leads out of the workspace, so it is not sent to the model")
        if path.stat().st_size > MB:
            raise UsageError(f"{path} is over the limit of 1 MB")
        try:
            text += f" Its AGENTS.md says:\n\n{path.read_text('utf-8-sig')}"
        except (OSError, UnicodeError) as error:
            raise UsageError(f"{path} cannot be read as UTF-8 text: {error}") from None
        if "\0" in text:
            raise UsageError(f"{path} cannot be read as UTF-8 text: it holds NUL characters, as UTF-16 does")
    return _Instructions(text.encode(errors="replace").decode())


def _refuse_unfinished(rt: Runtime, name: str) -> None:
    """The echo model must not finish what a real one began."""
    with suppress(AgentNotFound):
        if rt.get(name).status().state in ("thinking", "paused"):
            raise UsageError(f"{name!r} has an unfinished turn. Give the --model and --tools that it began with")
