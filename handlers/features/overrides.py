"""Settings for one turn. What is stored with its request, and what that does to the agent's options."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from greenroom.handlers.effect import TurnView
from greenroom.handlers.models.backend import to_backend
from greenroom.handlers.models.output import Output
from greenroom.handlers.options import Options, ToolSource, expect
from greenroom.handlers.tools.toolbox import Tools, sets_down
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import UsageError

_by_schema: WeakValueDictionary[bytes, Output] = WeakValueDictionary()


@lru_cache(256)
def _cached_output(source: Hashable) -> Output:
    output = Output(source)
    _by_schema[encode(output.json)] = output
    return output


def known_output(schema: JsonObject) -> Output | None:
    """The type that a stored turn had, if this process has lately given it to one."""
    return _by_schema.get(encode(schema))


class Attachment(NamedTuple):
    """The live objects that go with a request. They are never stored."""

    deps: Any = None
    output: Output | None = None
    options: dict[str, Any] | None = None
    """Options of `spawn`, whose names are stored as `live`."""


def read_overrides(
    options: Options, deps: object, output: Any, llm: object, tools: object
) -> tuple[JsonObject, Attachment | None]:
    """Check a caller's settings. Gives what to store, and what to keep in memory."""
    stored: JsonObject = {} if deps is None else {"deps": True}
    reader = None
    if output is not None:
        if "graph" in options.given:
            raise UsageError("a graph's result is its state, so its turns cannot have output")
        reader = (_cached_output if isinstance(output, Hashable) else Output)(output)
        stored["output"] = reader.json
    if llm is not None:
        stored["llm"] = expect("a turn's llm is stored with it, so it", llm, str, "a model string")
        to_backend(llm)
    if tools is not None:
        if not isinstance(tools, list | tuple) or not all(isinstance(name, str) for name in tools):
            raise UsageError(f"a turn's tools are a list of the names of some of the agent's; got {tools!r:.80}")
        if not options.tools.sets:
            _check_names(tools, options, options.tools.own)
        stored["tools"] = list(tools)
    return stored, None if deps is None and reader is None else Attachment(deps, reader)


def changes_for(stored: JsonObject, attachment: Attachment | None) -> dict[str, Any]:
    """The fields of `Options` that are the same whatever the agent's own are."""
    changes: dict[str, Any] = {"llm": to_backend(stored["llm"])} if "llm" in stored else {}
    if "output" in stored:
        # A repeated key may come with another type than its turn had.
        typed = attachment and attachment.output
        changes["output"] = typed if typed and typed.json == stored["output"] else Output(stored["output"])
    return changes


def overridden(changes: dict[str, Any], tools: Sequence[str] | None, options: Options) -> Options:
    if tools is not None:
        changes = changes | {"tools": _Narrowed(options.tools, frozenset(tools))}
    return options.replace(**changes)


async def check_tools(turn: TurnView, names: Sequence[str]) -> None:
    """A tool set's tools are known only within a turn, and not even then while it is down."""
    toolbox = turn.options.tools
    tools = await toolbox.gather(turn)
    if not sets_down(toolbox.sets, turn):
        _check_names(names, turn.options, tools)


def _check_names(names: Sequence[str], options: Options, tools: Tools) -> None:
    known = {*tools.by_name, *map(_hosted_name, tools.hosted)}
    for member in options.children if options.options_for else ():
        if member.tools.sets:
            return
        known.update(member.tools.own.by_name)
    for name in names:
        if name not in known:
            raise UsageError(f"the agent has no tool named {name!r:.80}; it has {', '.join(sorted(known)) or 'none'}")


def _hosted_name(spec: JsonObject) -> str:
    return str(spec.get("name") or spec.get("type") or next(iter(spec), ""))


class _Narrowed:
    """Some of a toolbox's tools. A call to another is answered as one to a tool that does not exist."""

    def __init__(self, toolbox: ToolSource, names: frozenset[str]) -> None:
        self._toolbox, self._names = toolbox, names
        self.entries, self.own, self.sets = toolbox.entries, toolbox.own, toolbox.sets

    async def gather(self, turn: TurnView) -> Tools:
        whole: Tools = await self._toolbox.gather(turn)
        return Tools(
            (tool for name, tool in whole.by_name.items() if name in self._names),
            whole.instructions if self._names - self.own.by_name.keys() else "",
            (spec for spec in whole.hosted if _hosted_name(spec) in self._names),
        ).complete(turn)

    def plus(self, other: Any) -> _Narrowed:
        return _Narrowed(self._toolbox.plus(other), self._names)

    def minus(self, unwanted: Iterable[object]) -> _Narrowed:
        return _Narrowed(self._toolbox.minus(unwanted), self._names)
