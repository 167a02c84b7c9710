"""Slash commands at the prompt of `greenroom chat`."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from greenroom.cli.terminal import as_line

if TYPE_CHECKING:
    from greenroom.handlers.features.skills.commands import SlashCommand


def show_commands(commands: Sequence[SlashCommand]) -> str:
    usages = [as_line(f"/{command.name} {command.hint}".rstrip()) for command in commands]
    width = max(map(len, usages))
    return "\n".join(
        f"{usage:{width}}  {as_line(command.description)}".rstrip()
        for usage, command in zip(usages, commands, strict=True)
    )


def enable_line_editing(commands: Sequence[SlashCommand]) -> None:
    """Give `input` line editing, with Tab to complete a command."""
    try:
        readline = import_module("readline")
    except ImportError:  # Windows has line editing of its own, without completion.
        return

    def complete(line: str, index: int) -> str | None:
        matches = [f"/{command.name} " for command in commands if line and f"/{command.name}".startswith(line)]
        return matches[index] if index < len(matches) else None

    if commands:
        readline.set_completer_delims("")
        readline.set_completer(complete)
        readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
