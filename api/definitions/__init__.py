"""Agents defined as data: what `Runtime.load` does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from greenroom.actors.runtime.registry import Registry
from greenroom.agent import Agent
from greenroom.definitions.building import Builder
from greenroom.definitions.errors import DefinitionError, combined, wrong
from greenroom.definitions.inheritance import Definition
from greenroom.definitions.sources import DefinitionSource, find
from greenroom.handlers.features.skills.files import FileReader
from greenroom.handlers.options import Options
from greenroom.protocol.data import Json
from greenroom.protocol.errors import UsageError

__all__ = ["DefinitionError", "load"]

_MAX_DEFINITIONS = 20_000


class _Runtime(Protocol):
    _registry: Registry


def load(
    runtime: _Runtime,
    source: object,
    *,
    tools: object = None,
    handlers: Mapping[str, Callable[..., Any]] | None = None,
    models: Mapping[str, object] | None = None,
    graphs: Mapping[str, object] | None = None,
    on_error: Callable[[DefinitionError], object] | None = None,
    **options: Any,
) -> list[Agent]:
    """Start an agent for each definition. Every definition is checked before any agent starts.

    Args:
        source: JSON text, a file, a folder, or a list of files and folders.
        tools: What definitions may name as tools: a list of functions, or a dict of name to function or tool set.
        handlers: The functions that they may name as handlers.
        models: The models that they may name. Without it, they may name any model string.
        graphs: The graphs that they may name.
        on_error: Called with the error of each bad definition, after which the good ones start. Without it, one bad
            definition raises `DefinitionError`, and none starts.
        **options: Options of `spawn` for every agent, such as `llm`, `limits` and `middleware`.
    """
    if not (on_error is None or callable(on_error)):
        raise UsageError(f"on_error is a function that takes an error; got {on_error!r:.40}")
    builder, registry = Builder(tools, handlers, models, graphs, options), runtime._registry
    ready: dict[str, tuple[str, Options]] = {}
    errors: list[DefinitionError] = []
    reader = FileReader()
    for file in find(source):
        for label, data in _split(file, reader, errors):
            if len(ready) + len(errors) >= _MAX_DEFINITIONS:
                raise wrong(label, "", f"one call of load takes up to {_MAX_DEFINITIONS} definitions")
            try:
                definition = Definition(label, data, file.folder, reader)
                name = definition.fields["id"]
                if name in ready:
                    raise wrong(label, "id", f"{name!r} is also the id in {ready[name][0]}")
                if registry.running(name) is not None:
                    raise wrong(label, "id", f"an agent named {name!r} is running already")
                ready[name] = label, builder.build(definition)
            except DefinitionError as error:
                if reader.is_spent:
                    raise
                errors.append(error)
    if on_error is not None:
        for each in errors:
            on_error(each)
    elif errors:
        raise combined(errors)
    return [Agent(registry.spawn(name, built)) for name, (_, built) in ready.items()]


def _split(source: DefinitionSource, reader: FileReader, errors: list[DefinitionError]) -> Iterator[tuple[str, Json]]:
    """A source holds one definition, or a list of them."""
    try:
        data = source.read(reader)
    except DefinitionError as error:
        if reader.is_spent:
            raise
        errors.append(error)
        return
    if isinstance(data, list):
        yield from ((f"{source.label}[{index}]", item) for index, item in enumerate(data))
    else:
        yield source.label, data
