"""How options, requests and results cross between a caller and its shards. None of this reaches the store."""

from __future__ import annotations

import io
import itertools
import pickle
import sys
import threading
import weakref
from array import array
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ray import cloudpickle

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.configuring import fold
from greenroom.handlers.delivery.outlet import Outlet
from greenroom.handlers.hooks import Hooks
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox, ToolSet
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.errors import Error, UsageError, describe, flatten, rebuild

_MAX_CAUSES = 16
_RLock = type(threading.RLock())
_numbers = itertools.count()


class PackedDefinition(NamedTuple):
    """The options of an agent or a kind. Each change is packed alone, so that a shard keeps its copy of the rest."""

    first: bytes
    changes: dict[str, bytes]
    added_tools: tuple[bytes, ...] = ()
    """What each `add_tools` has added since `tools` was last set as a whole."""


class Packer:
    """Packs on the caller's side. What belongs to its runtime becomes a reference to the shard's counterpart."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.numbered: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._numbers: dict[int, int] = {}

    def pack(self, value: object, *, root: object = None) -> bytes:
        file = io.BytesIO()
        try:
            _Pickler(file, self, root).dump(value)  # type: ignore[no-untyped-call]
        except Error:
            raise
        except Exception as error:
            raise UsageError(
                f"this cannot be copied to a shard. {describe(error)}. "
                "Make connections, locks and the like inside the function that uses them, or in a module it imports"
            ) from error
        return file.getvalue()

    def number(self, value: object) -> int:
        """The same for as long as the object lives."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = number = next(_numbers)
            self.numbered[number] = value
            weakref.finalize(value, self._numbers.pop, id(value), None)
        return self._numbers[id(value)]


class _Shared(NamedTuple):
    """Middleware or a tool set, of which a shard has one copy however many agents use it."""

    value: object


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, packer: Packer, root: object) -> None:
        super().__init__(file)  # type: ignore[no-untyped-call]
        self._packer = packer
        self._root = root

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        packer, ancestry = self._packer, type(value).__mro__
        if type(value) is tuple and value and isinstance(value[0], Outlet):
            return "outlets", array("Q", map(packer.number, value)).tobytes()  # Pickle would ask about each item.
        if AgentAddress in ancestry or Registry in ancestry:
            if (Registry.of(value) if AgentAddress in ancestry else value) is not packer.registry:
                raise UsageError("an agent of another runtime cannot be used on this cluster")
            return ("registry",) if value is packer.registry else ("agent", value.name)
        if _Shared in ancestry or (ToolSet in ancestry and value is not self._root):
            value = value.value if _Shared in ancestry else value
            return "shared", packer.number(value), packer.pack(value, root=value)
        return None

    def reducer_override(self, value: Any) -> Any:
        """What is worked out from the user's own objects is worked out again on the shard."""
        kind = type(value)
        if kind is Options:
            return _options, (dict(value.given), value.history)
        if kind is Toolbox:
            return Toolbox, (value.entries,)
        if kind is Hooks:
            return Hooks, ([_Shared(item) if type(item).__weakrefoffset__ else item for item in value.items],)
        if kind is _RLock:
            return threading.RLock, ()
        if kind is weakref.WeakKeyDictionary:
            return kind, ()
        if kind is FunctionType or kind is ModuleType or issubclass(kind, type):
            module = str(value.__name__ if kind is ModuleType else value.__module__).partition(".")[0]
            if module.startswith("greenroom_extension_"):  # It was loaded from a path, so no shard can import it.
                cloudpickle.register_pickle_by_value(sys.modules[module])  # type: ignore[no-untyped-call]
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def _options(given: dict[str, Any], history: tuple[Message, ...]) -> Options:
    return fold(given).replace(history=history)


def unpack(packed: bytes, resolve: Callable[[Any], object]) -> Any:
    unpickler = _Unpickler(io.BytesIO(packed))
    unpickler.resolve = resolve
    return unpickler.load()


class _Unpickler(pickle.Unpickler):
    resolve: Callable[[Any], object]

    def persistent_load(self, reference: Any) -> object:
        return self.resolve(reference)


def pack_plain(value: object) -> bytes:
    """For what holds no reference to the runtime."""
    packed: bytes = cloudpickle.dumps(value)  # type: ignore[no-untyped-call]
    return packed


def pack_error(error: BaseException) -> bytes:
    """An error and its causes. Pickle drops causes, and cannot rebuild every exception."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and len(chain) < _MAX_CAUSES:
        chain.append(cause)
    return pack_plain([_portable(each) for each in chain])


def unpack_error(packed: bytes) -> BaseException:
    chain: list[BaseException] = pickle.loads(packed)
    for error, cause in itertools.pairwise(chain):
        error.__cause__ = cause
    return chain[0]


def _portable(error: BaseException) -> BaseException:
    with suppress(Exception):
        if str(pickle.loads(pack_plain(error))) == str(error):
            return error
    return rebuild(*flatten(error)) if isinstance(error, Error) else RuntimeError(describe(error))
