"""Printing text that came from models, tools and stores, so that it cannot command the terminal."""

from __future__ import annotations

import getpass
import io
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from greenroom.protocol.data import Json
from greenroom.protocol.replies import Question

# Control characters, and those that break lines or reorder the text around them.
_UNSAFE = chain(range(0x20), range(0x7F, 0xA0), range(0x2028, 0x202F), range(0x2066, 0x206A))
_IN_LINE = {code: repr(chr(code))[1:-1] for code in _UNSAFE}
_IN_TEXT = {code: escape for code, escape in _IN_LINE.items() if chr(code) not in "\n\t"}


def as_text(text: str) -> str:
    return text.translate(_IN_TEXT)


def as_line(text: str) -> str:
    return text.translate(_IN_LINE)


def show_value(value: Json) -> str:
    return as_line(json.dumps(value, ensure_ascii=False))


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
