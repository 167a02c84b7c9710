"""The slash commands that every chat has. Each gives the text to show."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from greenroom.cli.chat.session import ChatSession
from greenroom.cli.terminal import as_line
from greenroom.protocol.errors import UsageError
from greenroom.protocol.usage import ModelCall, Usage


class MenuEntry(NamedTuple):
    name: str
    hint: str
    description: str


async def _help(session: ChatSession, _: str) -> str:
    """List the commands"""
    return show_entries([*_built_in_entries(session), *own_entries(session)])


async def _model(session: ChatSession, name: str) -> str:
    """Show the model, or change it until you leave"""
    if name:
        await session.agent.aio.configure(llm=name)
        session.model = name
    return f"The model is {as_line(model_name(session, await session.agent.aio.usage()))}."


async def _cost(session: ChatSession, _: str) -> str:
    """Show the conversation's tokens and cost, by model"""
    by_model: defaultdict[str, list[ModelCall]] = defaultdict(list)
    for call in (await session.agent.aio.usage()).calls:
        by_model[call.model or "unnamed model"].append(call)
    lines = []
    for name, calls in by_model.items():
        usage = Usage.of(calls)
        cost = usage.cost
        lines.append(
            f"{as_line(name)}: {usage.input_tokens:,} tokens in ({usage.cache_read_tokens:,} cached), "
            f"{usage.output_tokens:,} out, {'price not known' if cost is None else f'${cost:.4f}'}"
        )
    return "\n".join(lines) or "No tokens have been counted."


async def _compact(session: ChatSession, _: str) -> str:
    """Summarise the older messages, to free the context window"""
    await _require_idle(session)
    reply = await session.agent.aio.compact()
    return "There is nothing to compact." if reply.status == "done" and not reply.content else ""


async def _clear(session: ChatSession, _: str) -> str:
    """Start afresh. The old messages stay in the store"""
    await _require_idle(session)
    await session.agent.aio.clear_history()
    return "The conversation starts afresh."


async def _regenerate(session: ChatSession, _: str) -> str:
    """Answer the last message again"""
    await _require_idle(session)
    await session.agent.aio.regenerate()
    return ""


async def _undo(session: ChatSession, _: str) -> str:
    """Take back the last turn, with its file edits"""
    await _require_idle(session)
    agent = session.agent.aio
    if session.workspace is not None:
        restored = as_line(", ".join(await session.workspace.aio.undo(agent))) or "no file"
        return f"Took back the last turn, and restored {restored}. What commands did is not undone."
    history = await agent.history()
    last = max((index for index, message in enumerate(history) if message["role"] == "user"), default=None)
    if last is None:
        raise UsageError("there is no turn to undo")
    await (agent.rewind(history[last - 1]["id"]) if last else agent.clear_history())
    return "Took back the last message and its answer."


async def _tasks(session: ChatSession, arguments: str) -> str:
    """List the background tasks, or cancel one"""
    agent = session.agent.aio
    match arguments.split():
        case ["cancel", task_id]:
            if not await agent.cancel_task(task_id):
                raise UsageError(f"no running task has the id {task_id!r}")
        case [_, *_]:
            raise UsageError("/tasks takes nothing, or: cancel ID")
    return "\n".join(as_line(f"{task.id}  {task.name}") for task in await agent.tasks()) or "No task is running."


async def _exit(session: ChatSession, _: str) -> str:
    """Leave. An unfinished turn goes on next time"""
    session.has_ended = True
    return ""


_BUILT_IN: dict[str, Callable[[ChatSession, str], Awaitable[str]]] = {
    function.__name__[1:]: function
    for function in (_help, _model, _cost, _compact, _clear, _regenerate, _undo, _tasks, _exit)
}
_HINTS = {"model": "[MODEL]", "tasks": "[cancel ID]"}


def built_in(session: ChatSession, message: str) -> Coroutine[Any, Any, str] | None:
    """The work of the built-in command that a message calls, if it calls one."""
    if not message.startswith("/"):
        return None
    word, *arguments = message.split(maxsplit=1)
    if word[1:] not in (entry.name for entry in _built_in_entries(session)):
        return None
    return _run(session, word[1:], "".join(arguments))


async def _run(session: ChatSession, name: str, arguments: str) -> str:
    if arguments and name not in _HINTS:
        raise UsageError(f"/{name} takes no arguments")
    return await _BUILT_IN[name](session, arguments)


async def _require_idle(session: ChatSession) -> None:
    if (await session.agent.aio.status()).state in ("thinking", "paused"):
        raise UsageError("a turn is under way. Let it finish, or cancel it with Ctrl-C")


def model_name(session: ChatSession, usage: Usage) -> str:
    return session.model or (usage.calls[-1].model if usage.calls else None) or "the agent's own"


def own_entries(session: ChatSession) -> list[MenuEntry]:
    return [MenuEntry(command.name, command.hint, command.description) for command in session.commands]


def _built_in_entries(session: ChatSession) -> list[MenuEntry]:
    """A command of the agent's own takes the place of a built-in one with the same name."""
    taken = {command.name.removeprefix("skill:") for command in session.commands}
    return [
        MenuEntry(name, _HINTS.get(name, ""), inspect.getdoc(function) or "")
        for name, function in _BUILT_IN.items()
        if name not in taken
    ]


def completions(session: ChatSession, text: str) -> list[MenuEntry]:
    entries = [*_built_in_entries(session), *own_entries(session)]
    return [entry for entry in entries if text and f"/{entry.name}".startswith(text)]


def show_entries(entries: Iterable[MenuEntry]) -> str:
    rows = [(as_line(f"/{name} {hint}".rstrip()), as_line(description)) for name, hint, description in entries]
    width = max(len(usage) for usage, _ in rows)
    return "\n".join(f"{usage:{width}}  {description}".rstrip() for usage, description in rows)
