"""JSON values: how Python values become them, and how they are copied and parsed."""

from __future__ import annotations

import os
from functools import cache
from types import ModuleType
from typing import Any

import msgspec

from greenroom.protocol.errors import UsageError

Json = Any
JsonObject = dict[str, Any]

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode

MAX_DEPTH = 200  # Where Pydantic's parser stops, well short of what msgpack and QuickJS can take.


def new_id() -> str:
    """An id that is unique in any store."""
    return os.urandom(10).hex()


def clean_text(text: str) -> str:
    """The text with lone surrogates, which stores and providers refuse, replaced by U+FFFD."""
    if text.isascii():
        return text
    try:
        text.encode("utf-32")  # The quickest way to find a surrogate.
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


@cache
def load_serialiser() -> ModuleType:
    """What `parse` and `to_json` need. Call it beforehand, so that their first use does not stall a loop."""
    import pydantic_core

    return pydantic_core


def parse(text: str | bytes) -> Json:
    """Parse JSON from outside. Integers keep every digit. Raises `ValueError`, also on deep nesting."""
    return load_serialiser().from_json(text, allow_inf_nan=False)


def to_json(value: object, name: str) -> bytes:
    """Encode anything that Pydantic can serialise. The error names the part of `name` that it cannot."""
    try:
        return _serialise(value)
    except ValueError:
        return _serialise(_mend(value, name, ()))


def to_plain(value: object, name: str) -> Json:
    """A copy of the value as plain JSON data."""
    if value is None:
        return None
    encoded = to_json(value, name)
    try:
        return parse(encoded)
    except ValueError as error:
        raise UsageError(f"{name} cannot be stored as JSON: {error}") from None


def copy(value: Json) -> Json:
    """A deep copy of plain JSON data that shares its strings."""
    if type(value) is dict:
        value = value.copy()
        for key, item in value.items():
            if type(item) is not str:
                value[key] = copy(item)
        return value
    if type(value) is list:
        return [copy(item) for item in value]
    return value


def _serialise(value: object) -> bytes:
    encoded: bytes = load_serialiser().to_json(value, bytes_mode="base64", inf_nan_mode="strings")
    return encoded


def _mend(value: object, path: str, ancestors: tuple[int, ...]) -> object:
    """The slow way through a value that would not encode: clean its text, or name what is wrong."""
    if isinstance(value, str):
        return clean_text(value)
    if id(value) in ancestors:
        raise UsageError(f"{path} cannot be stored as JSON: it contains itself")
    if len(ancestors) >= MAX_DEPTH:
        raise UsageError(f"{path[:60]}… is nested more than {MAX_DEPTH} deep")
    inside = (*ancestors, id(value))
    if isinstance(value, dict):
        return {_mend(key, path, inside): _mend(item, f"{path}[{key!r}]", inside) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mend(item, f"{path}[{index}]", inside) for index, item in enumerate(value)]
    try:
        _serialise(value)
    except ValueError as error:
        raise UsageError(f"{path} cannot be stored as JSON: {error}") from None
    return value


class Record(msgspec.Struct, frozen=True):
    """Typed, immutable data that is ready for JSON."""

    def to_dict(self) -> JsonObject:
        """The same data as plain dicts and lists."""
        plain: JsonObject = decode(self.to_json())
        return plain

    def to_json(self) -> str:
        """The same data as JSON text."""
        return _record_encoder.encode(self).decode()


_record_encoder = msgspec.json.Encoder(enc_hook=lambda value: to_plain(value, "the value"))
