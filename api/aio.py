"""The package's calls that wait, as coroutines for any event loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack, overload

from typing_extensions import TypeForm

from greenroom.agent import Agent
from greenroom.keywords import JsonSchema, RunOptions
from greenroom.protocol.generics import DepsT, ValueT
from greenroom.protocol.replies import Reply
from greenroom.runtime import default_runtime

if TYPE_CHECKING:
    from greenroom.replaying import Compare, Replay, Source

__all__ = ["get", "replay", "run"]


@overload
async def run(
    message: object, *, output: TypeForm[ValueT], **options: Unpack[RunOptions[ValueT, DepsT]]
) -> Reply[ValueT]: ...
@overload
async def run(
    message: object, *, output: JsonSchema | None = None, **options: Unpack[RunOptions[Any, DepsT]]
) -> Reply: ...
async def run(message: object, **options: Any) -> Reply:
    """The same as `greenroom.run`."""
    return await default_runtime().aio.run(message, **options)


async def get(name: str) -> Agent:
    """The same as `greenroom.get`."""
    return await default_runtime().aio.get(name)


async def replay(source: Source, *, compare: Compare | None = None, **options: Any) -> Replay:
    """The same as `greenroom.replay`."""
    from greenroom.replaying import replay_async

    return await replay_async(source, compare=compare, **options)
