"""A schema's patterns, which are JavaScript's regular expressions."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from greenroom.handlers.schema.backtracking import check_repeats, search
from greenroom.protocol.errors import UsageError

Matcher = Callable[[str], object]

_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_SETS = {
    **{rf"\{name}": f"[{members}]" for name, members in (("d", "0-9"), ("w", "0-9A-Za-z_"), ("s", _SPACE))},
    **{rf"\{name}": f"[^{members}]" for name, members in (("D", "0-9"), ("W", "0-9A-Za-z_"), ("S", _SPACE))},
}
_ESCAPES = _SETS | {r"\0": r"\x00", r"\<": "<", r"\>": ">"}
_OUTSIDE = _ESCAPES | {
    ".": r"[^\n\r\u2028\u2029]",
    "{": r"\{",
    "[]": r"[^\s\S]",
    "[^]": r"[\s\S]",
    r"\b": r"(?-u:\b)",
    r"\B": r"(?-u:\B)",
}
_INSIDE = _ESCAPES | {r"\b": r"\x08"} | {sign: f"\\{sign}" for sign in "[&~^|-"}
_OUTSIDE_FOR_REGEX = {"$": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}
_ATOM = r"(?:\\[pPu]\{[^}]*\}|\\u[0-9A-Fa-f]{4}|\\x[0-9A-Fa-f]{2}|\\?.)"
_TOKEN = re.compile(rf"\[(?:\\.|[^\]\\])*\]|\{{\d+(?:,\d*)?\}}|{_ATOM}", re.DOTALL)
_MEMBER = re.compile(rf"({_ATOM})(?:-({_ATOM}))?", re.DOTALL)
_JAVASCRIPT_ONLY = re.compile(
    r"\\(?:u(?P<high>[Dd][89ABab]\w\w)\\u(?P<low>[Dd][C-Fc-f]\w\w)|u\{(?P<point>\w+)\}|c(?P<control>[A-Za-z])"
    r"|(?P<letter>[ACE-OQRT-VX-Zaeg-jlmoqyz])|.)",
    re.DOTALL,
)
_WITH_REFERENCES = re.compile(rf"\\([1-9]\d*)|\\k<(\w+)>|{_TOKEN.pattern}", re.DOTALL)
_INLINE_FLAGS = re.compile(r"\(\?[imsx]+\)")
_MAX_CHARS = 10_000


@lru_cache(1024)
def to_matcher(pattern: str, may_backtrack: bool) -> Matcher:
    """Pydantic's engine takes linear time. Only what it lacks, such as look-around, goes to one that backtracks."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    if len(pattern) > _MAX_CHARS:
        raise UsageError(f"a pattern has at most {_MAX_CHARS:,} characters")
    try:
        linear = core_schema.str_schema(pattern=_for_rust(pattern), regex_engine="rust-regex")
        return SchemaValidator(linear).isinstance_python
    except SchemaError as error:
        reason = str(error).splitlines()[-1].strip().removeprefix("error: ")
    if not may_backtrack:
        raise UsageError(f"the pattern {pattern!r:.80} cannot be matched in linear time: {reason:.200}")
    import regex

    if not _is_javascript(pattern):
        raise UsageError(f"the pattern {pattern!r:.80} is not a JavaScript regular expression")
    try:
        check_repeats(_TOKEN.findall(pattern))
        return partial(search, regex.compile(_for_regex(pattern), regex.VERSION1, cache_pattern=False))
    except (regex.error, ValueError, RecursionError) as error:
        raise UsageError(f"the pattern {pattern!r:.80} cannot be matched within a time limit: {error}") from None


def _is_javascript(pattern: str) -> bool:
    import regress

    for flags in ("u", ""):  # Many real patterns have escapes, such as `\_`, that the Unicode flag forbids.
        with suppress(regress.RegressError):
            return regress.Regex(pattern, flags) is not None
    return False


def _for_regex(pattern: str) -> str:
    """The same meaning for the `regex` package, which unlike `regress` can be stopped. Its sets are like Rust's."""

    def token(found: re.Match[str]) -> str:
        if group := found[1] or found[2]:  # A reference to a group that has not matched is empty.
            return rf"(?({group})\g<{group}>)"
        return _OUTSIDE_FOR_REGEX.get(found[0]) or _token(found[0])

    return _WITH_REFERENCES.sub(token, _JAVASCRIPT_ONLY.sub(_character, pattern))


def _character(found: re.Match[str]) -> str:
    """The character that an escape stands for, where `regex` would read the escape in another way."""
    if found["high"]:
        return bytes.fromhex(found["high"] + found["low"]).decode("utf-16-be")
    if found["point"] or found["control"]:
        point = int(found["point"], 16) if found["point"] else ord(found["control"]) % 32
        return rf"\x{point:02x}" if point < 0x80 else chr(point)
    return found["letter"] or found[0]


def _for_rust(pattern: str) -> str:
    """The same meaning in the syntax of Rust's `regex`, where `\\d`, `\\w`, `.` and some signs in a class differ."""
    if _INLINE_FLAGS.match(pattern):  # JavaScript has none, so a server in another language wrote it.
        return pattern
    return _TOKEN.sub(lambda found: _token(found[0]), pattern)


def _token(token: str) -> str:
    if token in _OUTSIDE or len(token) == 1 or not token.startswith("["):
        return _OUTSIDE.get(token, token)
    opening = "[^" if token.startswith("[^") else "["
    return opening + _MEMBER.sub(_member, token[len(opening) : -1]) + "]"


def _member(found: re.Match[str]) -> str:
    """A hyphen beside a set, as in `[\\w-.]`, is itself and makes no range."""
    ends = [atom for atom in found.groups() if atom]
    is_range = not any(atom in _SETS or atom.startswith((r"\p", r"\P")) for atom in ends)
    return ("-" if is_range else r"\-").join(_INSIDE.get(atom, atom) for atom in ends)
