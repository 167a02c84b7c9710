"""JSON values: how Python values become them, and how they are copied and parsed."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import msgspec

from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB, over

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
    """Encode anything that Pydantic can serialise, and the values of numpy and pandas.

    The error names the part of `name` that cannot be. Models read it, so what a serialiser raised is only its cause.
    """
    try:
        return _serialise(value)
    except Exception as error:
        repairs: list[str] = []
        try:
            mended = _mend(value, name, (), repairs)
        except UsageError as refusal:
            raise refusal from error
        if not repairs:  # Another try could find an iterator used up, and succeed.
            raise UsageError(f"{name} cannot be stored as JSON: serialising it failed") from error
    return _serialise(mended)


def to_plain(value: object, name: str, message_mb: float | None = None) -> Json:
    """A copy of the value as plain JSON data."""
    if value is None:
        return None
    encoded = to_json(value, name)
    if over(len(encoded), message_mb, MB):
        raise UsageError(f"{name} is over Limits.message_mb={message_mb}")
    try:
        return parse(encoded)
    except ValueError as error:
        raise UsageError(f"{name} cannot be stored as JSON: {error}") from None


def to_context(value: object) -> Json:
    """A copy of a turn's `context`. An object would come back from the store as something else, so it is refused."""
    _check_plain(value, "context", 0)
    return to_plain(value, "context")


def _check_plain(value: object, path: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UsageError(f"{path[:60]}… contains itself, or is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise UsageError(f"the keys in {path} must be text; got {key!r:.40}")
            _check_plain(item, f"{path}[{key!r}]", depth + 1)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_plain(item, f"{path}[{index}]", depth + 1)
    elif not (value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))):
        raise UsageError(
            f"{path} is of type {type(value).__name__}, but context is stored, so it must be plain JSON data. "
            "Give objects to the turn as deps"
        )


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
    encoded: bytes = load_serialiser().to_json(value, bytes_mode="base64", inf_nan_mode="strings", fallback=_unbox)
    return encoded


def _unbox(value: Any) -> object:
    """A value of numpy or pandas as Python's own. Neither is imported here, since whoever made the value has it."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray):
        if value.dtype.kind in "Mm":  # `tolist` would give nanoseconds as bare integers.
            return value.astype(str).tolist() if value.dtype.kind == "M" else value.astype("m8[us]").tolist()
        if value.dtype.kind == "f" and value.dtype.itemsize != 8:  # By way of text, a float32's 0.1 stays 0.1.
            return value.astype(str).astype(float).tolist()
        return value.tolist()
    if pandas:
        if value is pandas.NA:
            return None
        if isinstance(value, pandas.Period | pandas.Interval):
            return str(value)
        if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
            return _cells(pandas.Series(value))
        if isinstance(value, pandas.Series | pandas.DataFrame):
            return _unbox_table(value, pandas)
    raise TypeError(f"{type(value).__name__} is not JSON data")


def _unbox_table(table: Any, pandas: ModuleType) -> object:
    """Rows, or a series' values. An index is kept unless it only numbers them."""
    index = table.index
    is_labelled = any(index.names) or not index.equals(pandas.RangeIndex(len(index)))
    if isinstance(table, pandas.Series):
        if not is_labelled:
            return _cells(table)
        if index.is_unique and index.nlevels == 1 and not index.hasnans:
            return dict(zip(index, _cells(table), strict=True))
        table = table.to_frame("value" if table.name is None else table.name)
    table = table.reset_index(allow_duplicates=True) if is_labelled else table
    rows = zip(*(_cells(column) for _, column in table.items()), strict=True)
    if not table.columns.is_unique:
        return {"columns": list(table.columns), "rows": list(rows)}
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


def _cells(series: Any) -> list[object]:
    return [None if missing else cell for cell, missing in zip(series.array, series.isna(), strict=True)]


def _mend(value: object, path: str, ancestors: tuple[int, ...], repairs: list[str]) -> object:
    """The slow way through a value that would not encode: repair it and list where, or name what is wrong."""
    if isinstance(value, str):
        if (cleaned := clean_text(value)) is not value:
            repairs.append(path)
        return cleaned
    if value is not None and value is getattr(sys.modules.get("pandas"), "NaT", None):  # It passes for a `datetime`.
        repairs.append(path)
        return None
    if id(value) in ancestors:
        raise UsageError(f"{path} cannot be stored as JSON: it contains itself")
    if len(ancestors) >= MAX_DEPTH:
        raise UsageError(f"{path[:60]}… is nested more than {MAX_DEPTH} deep")
    inside = (*ancestors, id(value))
    if isinstance(value, dict):
        return {
            _mend(key, path, inside, repairs): _mend(item, f"{path}[{key!r}]", inside, repairs)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_mend(item, f"{path}[{index}]", inside, repairs) for index, item in enumerate(value)]
    if isinstance(value, Iterator):
        raise UsageError(f"{path} cannot be stored as JSON: it is an iterator; give a list")
    try:
        _serialise(value)
    except Exception:
        raise UsageError(f"{path} cannot be stored as JSON: this {type(value).__name__} cannot be serialised") from None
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
