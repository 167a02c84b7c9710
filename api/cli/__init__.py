"""The `greenroom` command."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib import import_module

from greenroom.cli.terminal import EscapedStream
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
    "mcp": ("mcp", "Offer agents as MCP tools, or log in to an MCP server"),
    "replay": ("replay", "Play stored conversations against the code as it is, and say what differs"),
    "check": ("check", "Find the stored work that the code could not continue"),
    "doctor": ("doctor", "Check the installation, and say how to mend it"),
}


def main(argv: Sequence[str] | None = None) -> int:
    with redirect_stderr(EscapedStream(sys.stderr)):
        try:
            return _run(list(sys.argv[1:] if argv is None else argv))
        except Error as error:
            print(f"greenroom: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()  # Python itself would print it unescaped.
        except KeyboardInterrupt:
            return 130
        return 1


def _run(words: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="greenroom", description="Named LLM agents as actors.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, (module_name, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(command, help=summary, description=summary)
        if words[:1] == [command]:
            module = import_module(f"greenroom.cli.{module_name}")
            module.add_arguments(subparser, command)
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    status: int = arguments.run(arguments)
    return status
