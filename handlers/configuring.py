"""Checking the options that a user gives, and folding the features that they call for into `Options`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.handlers.delivery.subscribers import to_outlet
from greenroom.handlers.feature import Feature
from greenroom.handlers.hooks import Hooks
from greenroom.handlers.models.backend import to_backend
from greenroom.handlers.models.call import call_model, compact
from greenroom.handlers.models.output import Output
from greenroom.handlers.models.system import prepare_system
from greenroom.handlers.options import Options, check_window, expect
from greenroom.handlers.tools.call import call_tool
from greenroom.handlers.tools.toolbox import to_toolbox
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import clean_text, load_serialiser
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import Limits


def _read_system(value: object) -> object:
    return value if callable(value) else clean_text(expect("system", value, str, "text or a function"))


_READERS: dict[str, Callable[[Any], Any]] = {
    "llm": to_backend,
    "system": _read_system,
    "tools": to_toolbox,
    "subscribers": lambda value: tuple(map(to_outlet, expect("subscribers", value, list | tuple, "a list"))),
    "middleware": lambda value: Hooks(expect("middleware", value, list | tuple, "a list")),
    "limits": lambda value: expect("limits", value, Limits, "a greenroom.Limits"),
    "output": lambda value: value if isinstance(value, Output) else Output(value),
    "window": check_window,
    "history": lambda value: tuple(to_messages(value, time.time())),
}
"""The options that every agent has. Each is the field of `Options` with the same name."""

_PLAIN_CHAT = {"llm", "system", "tools", "subscribers", "limits", "window", "history"}
"""Equal values of these give equal options. With no tool, a turn converts none of the user's values to JSON."""

_ELSEWHERE = {
    "model": "llm",
    "instructions": "system",
    "system_prompt": "system",
    "prompt": "system",
    "output_type": "output",
    "response_format": "output",
    "deps_type": "deps",
    "guardrails": "middleware",
    "handoffs": "team",
}
"""What other libraries call some of the options."""

_features: dict[str, list[Callable[[Options], Feature | None]]] = {}
"""By the name of an option that calls for it."""
_order: list[object] = []
"""Features are folded as they were registered, whichever option calls for them."""
_slow = {"tools", "output"}
_base = Options(given={}, tools=to_toolbox(()), effects={"llm": call_model, "tool": call_tool, "compact": compact})
_shared: WeakValueDictionary[tuple[object, ...], Options] = WeakValueDictionary()
"""By the names and the identities of the values that were given, which the options keep alive."""


def register_feature(feature: Callable[[Options], Feature | None], *names: str, slow: bool = False) -> None:
    """Have these options call for a feature. A `slow` one reads files. With no names, every agent has it."""
    global _base
    if not names and (always := feature(_base)) is not None:
        _base = always.added_to(_base)
    _order.append(feature)
    _shared.clear()
    for name in names:
        _features.setdefault(name, []).append(feature)
    _slow.update(names if slow else ())


def fold(given: Mapping[str, Any]) -> Options:
    """The options for values that have been through their readers."""
    options = _base.replace(given=given, **{name: value for name, value in given.items() if name in _READERS})
    if callable(system := given.get("system")):
        options = options.replace(system="")
    if outer := given.get("runtime_middleware"):
        own = options.middleware.items
        options = options.replace(runtime_middleware=outer, middleware=Hooks([*outer.items, *own]) if own else outer)
    if not _features.keys().isdisjoint(given):
        for feature in sorted({each for name in given for each in _features.get(name, ())}, key=_order.index):
            if (wanted := feature(options)) is not None:
                options = wanted.added_to(options)
    if callable(system):  # Last, since it may use what the features prepare.
        options = options.replace(preparations=(*options.preparations, partial(prepare_system, system)))
    return options


def changed(options: Options | None, changes: Mapping[str, Any]) -> Options:
    """Some options, or else the defaults, with a user's changes. `None` restores an option's default."""
    given = dict(options.given) if options else {}
    for name, value in changes.items():
        if name not in _READERS and name not in _features:
            raise _unknown(name)
        if value is None:
            given.pop(name, None)
        else:
            given[name] = _READERS[name](value) if name in _READERS else value
    if not given.keys() <= _PLAIN_CHAT:
        load_serialiser()
        return fold(given)
    key = (*given, *map(id, given.values()))
    if (options := _shared.get(key)) is None:
        options = _shared[key] = fold(given)
        if options.tools.entries:
            load_serialiser()
    return options


async def read_ahead(given: Mapping[str, Any]) -> dict[str, Any]:
    """The same options, with those that read files or import libraries made ready where no loop is held up."""
    slow = {name: value for name, value in given.items() if name in _slow and value is not None}
    if isinstance(given.get("llm"), str):
        slow["llm"] = given["llm"]
    return {**given, **(await off_loop(lambda: changed(None, slow).given) if slow else {})}


def _unknown(name: str) -> UsageError:
    import difflib

    names = [*{**_READERS, **_features}]
    close = [_ELSEWHERE[name]] if name in _ELSEWHERE else difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(names)}"
    return UsageError(f"there is no option {name!r}; {hint}")
