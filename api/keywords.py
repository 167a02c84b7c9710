"""The keywords that agents and turns take, as types, so that an editor catches a wrong one."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict

from greenroom.agent.handle import Handle
from greenroom.handlers.delivery.subscribers import Subscriber
from greenroom.handlers.turn_context import TurnContext
from greenroom.protocol.generics import DepsT, ValueT
from greenroom.protocol.limits import Limits

if TYPE_CHECKING:
    from greenroom.handlers.features.compaction import Compaction
    from greenroom.handlers.features.graphs import Graph
    from greenroom.handlers.features.teams import Supervisor, Swarm
    from greenroom.handlers.features.triggers import Schedule, Signal

JsonSchema = Mapping[str, Any]
Location = str | os.PathLike[str]


class _CommonOptions(TypedDict, Generic[ValueT, DepsT], total=False):
    llm: str | Callable[[dict[str, Any]], object] | None
    system: str | Callable[[TurnContext[DepsT]], str | Awaitable[str]] | None
    tools: Sequence[object] | Mapping[str, object] | None
    validate: Callable[[ValueT, TurnContext[DepsT]], object] | None
    subscribers: Sequence[Subscriber] | None
    middleware: Sequence[object] | None
    limits: Limits | None
    history: Iterable[Mapping[str, Any]] | None
    window: int | None
    compaction: Compaction | bool | None
    script: Location | None
    handlers: Mapping[str, Callable[..., object]] | None
    trusted: bool | None
    graph: Graph | None
    team: Supervisor | Swarm | None
    peers: Sequence[str | Handle] | None
    schedules: Sequence[Schedule] | None
    signals: Sequence[Signal] | None
    skills: Location | Sequence[Location] | None
    prompts: Location | Sequence[Location] | None
    extensions: Location | Sequence[Location] | None


class AgentOptions(_CommonOptions[ValueT, DepsT], total=False):
    """The options of `spawn` and `define`, but for `output`, whose type each of those has overloads for."""

    deps: Callable[[Any], Awaitable[DepsT]] | Callable[[Any], DepsT] | None


class ChangedOptions(AgentOptions[Any, Any], total=False):
    """The options of `configure`."""

    output: object


class RunOptions(_CommonOptions[ValueT, DepsT], total=False):
    """The options of a run that has no kind. Its `deps` is a function or an object."""

    deps: Callable[[Any], Awaitable[DepsT]] | Callable[[Any], DepsT] | DepsT | None
    context: object
    timeout: float | None


class _CommonSettings(TypedDict, total=False):
    context: object
    window: int | None
    deps: object
    llm: str | None
    tools: Sequence[str] | None


class TurnSettings(_CommonSettings, total=False):
    """The keywords of `chat`, but for `output` and `timeout`."""

    key: str | None


class RunSettings(_CommonSettings, total=False):
    """The keywords of a kind's `run`, but for `output` and `timeout`."""

    history: Iterable[Mapping[str, Any]] | None
