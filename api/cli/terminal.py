"""Printing text that came from models, tools and stores, so that it cannot command the terminal."""

from __future__ import annotations

import getpass
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from greenroom.protocol.data import Json
from greenroom.protocol.replies import Question

# Control characters, and those that break lines or reorder the text around them.
_UNSAFE_IN_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_UNSAFE_IN_LINE = re.compile(rf"[\t\n]|{_UNSAFE_IN_TEXT.pattern}")


def as_text(text: str) -> str:
    return _UNSAFE_IN_TEXT.sub(lambda found: _spelled_out(found[0]), text)


def as_line(text: str) -> str:
    return _UNSAFE_IN_LINE.sub(lambda found: _spelled_out(found[0]), text)


def _spelled_out(character: str) -> str:
    return repr(character)[1:-1]


class EscapedStream:
    """Stands in for standard error, so that errors, usage messages and logs are all printed as text."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(as_text(text))
        return len(text)

    def isatty(self) -> bool:
        return False  # A logger's colours would be spelled out.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def show_value(value: Json) -> str:
    return as_visible(json.dumps(value, ensure_ascii=False))


def as_visible(text: str) -> str:
    """Invisible characters are spelled out too, since a person may be approving the text."""
    return text if text.isprintable() else "".join(each if each.isprintable() else _spelled_out(each) for each in text)


def show_call(name: str, arguments: Json) -> str:
    return f"{as_line(name)} {show_value(arguments)}"


def show_question(question: Question) -> str:
    """Never shortened: a person approves what they see."""
    if question.kind == "approval":
        return show_call(question.payload["tool"], question.payload["arguments"])
    return show_value(question.payload)


def user_name() -> str | None:
    """Who is at the terminal, for the record of a decision."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user with no name.
        return None


@contextmanager
def standard_streams() -> Iterator[None]:
    """No character is an error, and neither is a reader such as `head` that leaves early."""
    for stream, errors in ((sys.stdin, "replace"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
