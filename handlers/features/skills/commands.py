"""Slash commands: which messages are one, and what each becomes."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from greenroom.handlers.effect import Effect
from greenroom.handlers.playback import call_outside
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.data import Json, Record
from greenroom.protocol.errors import RecoveryError, ScriptError, UsageError

FUNCTION = "/"
"""The function of `commands.js`."""

_NAME = re.compile(r"\w[\w.:-]{0,79}")
_CALL = re.compile(rf"/({_NAME.pattern})(?:\s+|\Z)")


class SlashCommand(Record, frozen=True):
    """What `agent.commands()` lists. The name has no slash, and `hint` shows the arguments."""

    name: str
    description: str
    hint: str
    kind: Literal["template", "skill", "extension", "mcp"]
    path: str


@dataclass(frozen=True)
class Invocable:
    """A command either expands its arguments into a message for the model, or runs in the model's place."""

    command: SlashCommand
    expand: Callable[[str], str] | None = None
    run: Callable[[Effect, str], Awaitable[Json]] | None = None


def check_name(name: str, path: object) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{path}: a command's name is up to 80 letters, digits, _ or -; got {name!r:.100}")


class CommandTable:
    def __init__(self, entries: Iterable[Invocable]) -> None:
        self._entries: dict[str, Invocable] = {}
        for entry in entries:
            name, path = entry.command.name, entry.command.path
            check_name(name, path)
            if (other := self._entries.setdefault(name, entry)) is not entry:
                raise UsageError(f"two commands are named /{name}: in {other.command.path}, and in {path}")

    def listed(self) -> list[SlashCommand]:
        return [self._entries[name].command for name in sorted(self._entries)]

    def route(self, content: Content, settings: dict[str, Any]) -> tuple[Json, dict[str, Any]]:
        """The input and settings of the request that a message makes. Only a known name makes it a command."""
        if "function" in settings or "root" in settings:  # What another agent's model wrote is never a command.
            return content, settings
        text = content if isinstance(content, str) else content[0].get("text", "")
        call = _CALL.match(text)
        if call is None or (entry := self._entries.get(call[1]) or self._entries.get(f"skill:{call[1]}")) is None:
            return content, settings
        arguments = text[call.end() :].rstrip()
        if entry.expand is None:
            if not isinstance(content, str):
                raise UsageError(f"the command /{call[1]} takes text alone, and no image")
            return [call[1], arguments], {**settings, "function": FUNCTION, "mode": "wait"}
        text = entry.expand(arguments)
        return text if isinstance(content, str) else [{"type": "text", "text": text}, *content[1:]], settings

    async def run(self, effect: Effect, _payload: Json) -> Json:
        """The command is taken from the turn's request, so that a script cannot choose one."""
        match effect.turn.function, effect.ordinal, effect.turn.input:
            case "/", 1, [str(name), str(arguments)]:
                entry = self._entries.get(name)
                if entry is None or entry.run is None:
                    raise RecoveryError(f"the command /{name} is gone since it was sent")
                run = partial(entry.run, effect, arguments)
                return await call_outside(effect, "handler", f"/{name}", [arguments], run, False)
        raise ScriptError("only a message can run a command")
