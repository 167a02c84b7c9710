"""The placeholders of skills and templates, in the forms that Claude Code, Codex, Gemini CLI and pi use."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile

from greenroom.protocol.errors import LimitExceeded, UsageError

_MAX_EXPANDED_CHARS = 32_000_000
_PLACEHOLDER = re.compile(
    r"""(?P<escape>\\\$) | \$\$
    | \$ARGUMENTS\[(?P<index>\d\d?)\]
    | \$(?P<number>\d)(?![.,]?\d)  # $10 and $1.50 are prices.
    | \$\{(?:(?P<braced>[1-9])|@|ARGUMENTS)(?::-(?P<default>[^}\n]{0,200}))?\}
    | \$\{@:(?P<start>[1-9]\d?)(?::(?P<length>\d\d?))?\}
    | \$ARGUMENTS\b | \$@ | \{\{args\}\}
    | \$(?P<name>[A-Za-z_]\w*)""",
    re.VERBOSE,
)
_IN_SKILLS = re.compile(r"\\?\$(?:\d|ARGUMENTS)")
_CODE = re.compile(r"(?ms:^[ \t>]*+(?P<fence>`{3,}+|~{3,}+)(?![^\n]*`).*?(?:^[ \t>]*+(?P=fence)|\Z))|`[^`\n]++`")
# Such as awk's '{print $1}'. A placeholder that fills its quotes, as in grep '$1', is not a program.
_QUOTED_PROGRAM = re.compile(r"((?<!\w)'(?!\$[\d@]')[^'\n]*+')")
_SHELL_PARAMETER = re.compile(r"\$\{?[\d@]")
_HINT_WORD = re.compile(r"\[[^\[\]]*\]|<[^<>]*>|\S+")
_HINT_KEY = re.compile(r"(\[?)\b([A-Z][A-Z0-9_]*+)=")
# Not `shlex`, which fails on the apostrophe in "don't" and drops the backslashes of a Windows path.
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019", "\u201e\u201c", "\xab\xbb")
_QUOTED = "|".join(f"{opening}[^{opening}{closing}]*+{closing}" for opening, closing in map(tuple, _QUOTES))
_WORD = re.compile(rf"(?:(?P<key>[A-Z][A-Z0-9_]*+)=)?(?:(?P<quoted>{_QUOTED})(?!\S)|\S+)")
_MAX_WORDS = 10_000


@dataclass(frozen=True, slots=True)
class _Slot:
    """It takes all that was typed, unless it has `words` or a `key`."""

    written: str
    words: slice | None = None
    key: str = ""
    default: str | None = None
    """What stands in for a missing argument. With `None`, the argument is required."""
    number: int | None = None
    """The digit of `$1`, whose meaning depends on the rest of the file."""
    is_fenced: bool = False

    @property
    def may_be_shell(self) -> bool:
        return _SHELL_PARAMETER.match(self.written) is not None


class Placeholders:
    """A text, split into what stays and what arguments replace.

    Args:
        command: Its command's name, for errors.
        hint: Its `argument-hint`, which names keys as `KEY=`, and marks what is optional with brackets.
        names: Names for the positions, in order.
        is_skill: A skill is mostly prose and sample code, so it takes fewer things for placeholders, and requires none.
    """

    def __init__(self, command: str, text: str, hint: str = "", names: Sequence[str] = (), *, is_skill: bool) -> None:
        self._command, self._hint, self._is_skill = command, hint, is_skill
        self._names = {name: position for position, name in enumerate(names)}
        self._keys = {key: "" if bracket else None for bracket, key in _HINT_KEY.findall(hint)}
        parts = list(self._split(text))
        slots = [part for part in parts if isinstance(part, _Slot)]
        in_prose = any(slot.may_be_shell and not slot.is_fenced for slot in slots)
        takes_all = any(not slot.may_be_shell and not slot.words for slot in slots)
        if not in_prose and (takes_all or (is_skill and not hint)):  # The $1 in its code blocks is the shell's.
            parts = [p.written if isinstance(p, _Slot) and p.is_fenced and p.may_be_shell else p for p in parts]
        self._parts = self._number(parts)

    def fill(self, arguments: str) -> tuple[str, str]:
        """The text, and the arguments that it had no place for."""
        slots = [part for part in self._parts if isinstance(part, _Slot)]
        words = list(islice(_WORD.finditer(arguments), _MAX_WORDS + 1)) if slots else []
        keyed = {word["key"]: word for word in words if word["key"] in self._keys}
        plain = [word for word in words if keyed.get(word["key"]) is not word]
        texts = [word["quoted"][1:-1] if word["quoted"] and not word["key"] else word[0] for word in plain]
        if len(words) > _MAX_WORDS:  # No position is this high, so the last word may stand for all the rest.
            texts[-1:] = [arguments[word.start() :] for word in plain[-1:]]
        values: dict[tuple[str, str | None], str] = {}
        size = 0
        for slot in slots:
            if (slot.written, slot.default) in values:
                continue
            if slot.key:
                word = keyed.get(slot.key)
                given = [word["quoted"][1:-1] if word["quoted"] else word[0].partition("=")[2]] if word else []
            else:
                given = texts[slot.words] if slot.words else [arguments]
            if not given and slot.default is None:
                raise UsageError(self._missing(slot, slots, len(texts)))
            values[slot.written, slot.default] = " ".join(given) or slot.default or ""
            _check_size(self._command, size := size + len(values[slot.written, slot.default]))
        pieces = [part if isinstance(part, str) else values[part.written, part.default] for part in self._parts]
        _check_size(self._command, sum(map(len, pieces)))
        if any(not slot.words and not slot.key for slot in slots):
            return "".join(pieces), ""
        used = {word for s in {slot.written: slot for slot in slots}.values() if s.words for word in plain[s.words]}
        used |= {keyed[slot.key] for slot in slots if slot.key in keyed}
        return "".join(pieces), _without(arguments, [word for word in words if word in used])

    def _missing(self, slot: _Slot, slots: list[_Slot], given: int) -> str:
        usage = f" ({self._hint})" if self._hint else ""
        if slot.key:
            return f"/{self._command} needs {slot.key}={usage}"
        needs = max(each.words.stop for each in slots if each.words and each.default is None)
        return f"/{self._command} needs {needs} argument{'s' * (needs > 1)}{usage}; got {given}"

    def _split(self, text: str) -> Iterator[str | _Slot]:
        end = 0
        for code in _CODE.finditer(text):
            yield from self._scan(text[end : code.start()])
            for index, piece in enumerate(_QUOTED_PROGRAM.split(code[0])):
                for part in self._scan(piece):
                    if isinstance(part, str):
                        yield part
                    elif index % 2 and part.may_be_shell:
                        yield part.written
                    else:
                        yield replace(part, is_fenced=bool(code["fence"]))
            end = code.end()
        yield from self._scan(text[end:])

    def _scan(self, text: str) -> Iterator[str | _Slot]:
        end = 0
        for found in _PLACEHOLDER.finditer(text):
            yield text[end : found.start()]
            yield self._read(found)
            end = found.end()
        yield text[end:]

    def _read(self, found: re.Match[str]) -> str | _Slot:
        written, name = found[0], found["name"]
        if self._is_skill and name not in self._names and not _IN_SKILLS.match(found.string, found.start()):
            return written
        if found["escape"]:
            return "$"
        if name in self._names:
            return _Slot(written, _at(self._names[name]), default="")
        if name in self._keys:
            return _Slot(written, key=name, default=self._keys[name])
        if name or written == "$$":
            return written
        if found["number"]:
            return _Slot(written, number=int(found["number"]))
        if found["index"]:
            return _Slot(written, _at(int(found["index"])), default="")
        if found["start"]:
            start = int(found["start"]) - 1
            return _Slot(written, slice(start, start + int(found["length"]) if found["length"] else None), default="")
        return _Slot(
            written, _at(int(found["braced"]) - 1) if found["braced"] else None, default=found["default"] or ""
        )

    def _number(self, parts: list[str | _Slot]) -> list[str | _Slot]:
        """Give each `$1` its word. Claude Code counts from 0 and the others from 1, so the file must show which."""
        slots = [part for part in parts if isinstance(part, _Slot)]
        numbers = {slot.number for slot in slots}
        has_zero = any(slot.number == 0 and (self._hint or not slot.is_fenced) for slot in slots)
        first = 0 if has_zero or any(slot.written.startswith("$ARGUMENTS[") for slot in slots) else 1
        hinted = _HINT_WORD.findall(self._hint)
        # In a skill, a lone $5 is a price.
        run = set(takewhile(lambda number: number in numbers or number - first < len(hinted), count(first)))

        def place(slot: _Slot) -> str | _Slot:
            if slot.number is None:
                return replace(slot, default=slot.written) if slot.is_fenced and slot.may_be_shell else slot
            position = slot.number - first
            if position < 0 or (self._is_skill and slot.number not in run):
                return slot.written
            if position < len(hinted) and hinted[position].startswith("["):
                return replace(slot, words=_at(position), default="")
            return replace(
                slot, words=_at(position), default=slot.written if self._is_skill or slot.is_fenced else None
            )

        return [part if isinstance(part, str) else place(part) for part in parts]


def _at(position: int) -> slice:
    return slice(position, position + 1)


def _without(text: str, words: list[re.Match[str]]) -> str:
    starts, ends = [0, *(word.end() for word in words)], [*(word.start() for word in words), len(text)]
    return " ".join(filter(None, (text[start:end].strip() for start, end in zip(starts, ends, strict=True))))


def _check_size(command: str, size: int) -> None:
    if size > _MAX_EXPANDED_CHARS:
        raise LimitExceeded(f"/{command} would expand past {_MAX_EXPANDED_CHARS} characters")
