"""Turning an interpreter's variables into bytes, and back. Only `repl.py` loads this, in the project's interpreter."""

from __future__ import annotations

import base64
import functools
import importlib
import io
import marshal
import os
import pickle
import sys
import types
from contextlib import suppress
from typing import Any

_CloudPickler: Any = sys.modules["_greenroom_cloudpickle"].Pickler
_VALUES = {str, bytes, int, float, complex, bool, type(None), tuple, frozenset}
"""Types whose objects have no identity that matters."""
_BY_NAME = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_FUNCTION_FIELDS = (
    "__defaults__", "__kwdefaults__", "__annotations__", "__doc__", "__module__", "__qualname__", "__dict__",
)  # fmt: skip
_Cached: Any = type(functools.lru_cache(print))
_TOO_LARGE = "it is over the size budget"


class Variables:
    """What cells have added to a scope, in which the start-up code has just run."""

    def __init__(self, scope: dict[str, Any], imports: set[str]) -> None:
        self.scope = scope
        self.imports = imports
        self.initial = dict(scope)
        # These exist in every interpreter, so a stored value names them and holds no copy of them, or of their keys.
        self.shared = {name: value for name, value in scope.items() if type(value) not in _VALUES}
        self.shared.update({"<scope>": scope, "<environ>": os.environ})
        self.shared_names = {id(value): name for name, value in self.shared.items()}
        _Pickler.imports = imports

    def save(self, budget: int) -> dict[str, Any]:
        """`stored` has a pickle for each group of names. `unstored` has a reason for each other name."""
        unstored: dict[str, str] = {}
        pickles: dict[tuple[str, ...], bytes] = {}
        for group, data in self._groups(budget, unstored):
            try:
                pickles[group] = data or self._dump(group, budget)[0]
            except BaseException as error:
                unstored.update(dict.fromkeys(group, _reason(error)))
        stored = {}
        for group, data in sorted(pickles.items(), key=lambda item: len(item[1])):
            if len(data) > budget:
                unstored.update(dict.fromkeys(group, _TOO_LARGE))
            else:
                budget -= len(data)
                stored[" ".join(group)] = base64.b64encode(data).decode()
        return {"stored": stored, "unstored": unstored}

    def restore(self, stored: dict[str, str]) -> list[str]:
        """Gives the names that could not be read."""
        lost: list[str] = []
        for names, text in stored.items():
            try:
                self.scope.update(_Unpickler(base64.b64decode(text), self.shared).load())
            except BaseException:
                lost += names.split()
        return lost

    def _groups(self, budget: int, unstored: dict[str, str]) -> list[tuple[tuple[str, ...], bytes]]:
        """Variables that share an object are stored together, so that they still share it afterwards."""
        groups: dict[str, set[str]] = {}
        alone: dict[str, bytes] = {}
        owners: dict[int, tuple[str, object]] = {}
        for name, value in list(self.scope.items()):
            is_initial = name in self.initial and self.initial[name] is value
            if is_initial or not isinstance(name, str) or not name.isidentifier() or name.startswith("__"):
                continue
            try:
                alone[name], held = self._dump((name,), budget)
            except BaseException as error:
                unstored[name] = _reason(error)
                continue
            groups[name] = {name}
            for other in {owners.setdefault(id(each), (name, each))[0] for each in held}:
                if groups[other] is not groups[name]:
                    small, large = sorted((groups[other], groups[name]), key=len)
                    large |= small
                    groups.update(dict.fromkeys(small, large))
        distinct = (tuple(sorted(group)) for group in {id(group): group for group in groups.values()}.values())
        return [(group, alone[group[0]] if len(group) == 1 else b"") for group in distinct]

    def _dump(self, names: tuple[str, ...], budget: int) -> tuple[bytes, list[object]]:
        file = _Bounded(budget)
        pickler = _Pickler(file, self)
        pickler.dump({name: self.scope[name] for name in names})
        return file.getvalue(), pickler.held


class _Bounded(io.BytesIO):
    """It stops the pickling of a huge value early."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise MemoryError
        return super().write(data)


class _Pickler(_CloudPickler):  # type: ignore[misc]
    """cloudpickle would give each function a copy of its globals, where later cells could not reach them."""

    imports: set[str]

    def __init__(self, file: _Bounded, variables: Variables) -> None:
        super().__init__(file, protocol=5)
        self._variables = variables
        self.held: list[object] = []
        """The objects that another variable might share."""

    def persistent_id(self, value: Any) -> str | None:
        if type(value) in _VALUES:
            return None
        name = self._variables.shared_names.get(id(value))
        if name is None and (not isinstance(value, _BY_NAME) or getattr(value, "__module__", None) == "__main__"):
            self.held.append(value)
        return name

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType and value.__globals__ is self._variables.scope:
            fields = {name: getattr(value, name) for name in _FUNCTION_FIELDS}
            parts = value.__code__, value.__globals__, value.__name__, None, value.__closure__
            return _function, parts, fields, None, None, _set_fields
        if kind is types.CellType:
            with suppress(ValueError):  # It is empty.
                return _cell, (), {"cell_contents": value.cell_contents}, None, None, _set_fields
            return _cell, ()
        if kind is types.CodeType:
            return _code, (sys.implementation.cache_tag, marshal.dumps(value, 2))
        if kind is _Cached and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is types.ModuleType and getattr(value, "__spec__", None):
            parts_imported = sorted(name for name in self.imports if name.startswith(f"{value.__name__}."))
            return _module, (value.__name__, [name for name in parts_imported if name in sys.modules])
        if kind is io.TextIOWrapper:  # cloudpickle would read the whole file, and store that.
            raise TypeError("it is a file")
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, name: str) -> Any:
        return self._shared[name]


def _reason(error: BaseException) -> str:
    return _TOO_LARGE if isinstance(error, MemoryError) else f"{error!s:.100}"


def _function(*parts: Any) -> Any:
    return types.FunctionType(*parts)


def _cell() -> Any:
    return types.CellType()


def _set_fields(target: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(target, name, value)


def _code(version: str, data: bytes) -> Any:
    if version != sys.implementation.cache_tag:  # Running another version's bytecode could crash the interpreter.
        raise ValueError(f"the code was compiled by {version}")
    return marshal.loads(data)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _module(name: str, parts: list[str]) -> Any:
    """`import a.b` binds only `a`, which may not import `b` by itself."""
    _Pickler.imports.update(parts)
    for part in parts:
        importlib.import_module(part)
    return importlib.import_module(name)
