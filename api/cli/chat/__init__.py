"""`greenroom chat`: talk to an agent, on a screen or line by line."""

from __future__ import annotations

import argparse
import logging
import os
import sys
from contextlib import ExitStack

from greenroom.cli.chat.loading import FOLDERS, open_session
from greenroom.cli.chat.plain import PlainChat
from greenroom.cli.chat.session import ChatSession
from greenroom.cli.storage import DEFAULT_AGENT, add_store_argument
from greenroom.cli.terminal import standard_streams
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("name", nargs="?", help=f"the conversation (default: {DEFAULT_AGENT}, or the workspace's own)")
    parser.add_argument("--model", help="a model string, such as ollama:qwen3 (default: an offline echo)")
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument(
        "--agent", metavar="MODULE:NAME", help="an agent, a kind or a definition; or a file or folder of definitions"
    )
    parser.add_argument(
        "--workspace",
        nargs="?",
        const=".",
        metavar="FOLDER",
        help="give tools for this folder's files and a shell, and read its AGENTS.md (default: the current folder)",
    )
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="a function, a tool set, or a list of them; may be repeated",
    )
    for name, what in FOLDERS.items():
        parser.add_argument(f"--{name}", action="append", metavar="PATH", help=f"a folder of {what}; may be repeated")
    add_store_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    with standard_streams(), ExitStack() as resources:
        if (fallback := logging.lastResort) is not None:
            fallback.addFilter(_is_news)
            resources.callback(fallback.removeFilter, _is_news)
        return _chat(open_session(arguments, resources))
    return 0


def _is_news(record: logging.LogRecord) -> bool:
    """Where no logging is set up, warnings go to standard error. The chat reports a failed turn itself."""
    return not record.getMessage().startswith("event='turn failed'")


def _chat(session: ChatSession) -> int:
    if sys.stdin.isatty() and sys.stdout.isatty() and os.environ.get("TERM", "").lower() not in ("dumb", "unknown"):
        try:
            with needs_extra("terminal"):
                from greenroom.cli.screen.app import ScreenChat
        except UsageError as error:
            print(f"This is the plain chat. For the full one, {error}", file=sys.stderr)
        else:
            return ScreenChat(session).run()
    return PlainChat(session).run()
