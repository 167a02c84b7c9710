"""The `greenroom` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from greenroom.protocol.errors import Error

# Each module has `add_arguments(parser, command)`, and `run(arguments)`, which returns the exit status.
# Only the chosen one is imported.
_COMMANDS = {
    "chat": ("chat", "Talk to an agent in the terminal"),
    "agents": ("inspect", "List the conversations in a store"),
    "history": ("inspect", "Print a conversation"),
    "pending": ("inspect", "List the open questions"),
    "approve": ("inspect", "Approve a tool call, or answer a question"),
    "deny": ("inspect", "Refuse a tool call or a question"),
    "serve": ("serve", "Serve agents over HTTP, with the inspector"),
    "mcp": ("mcp", "Offer agents as MCP tools"),
    "doctor": ("doctor", "Check the installation, and say how to mend it"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="greenroom", description="Named LLM agents as actors.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, (module_name, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(command, help=summary, description=summary)
        if words[:1] == [command]:
            module = import_module(f"greenroom.cli.{module_name}")
            module.add_arguments(subparser, command)
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        status: int = arguments.run(arguments)
    except Error as error:
        print(f"greenroom: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
