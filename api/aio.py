"""The calls of the default runtime that wait, as coroutines for any event loop."""

from __future__ import annotations

from typing import Any, Unpack, overload

from typing_extensions import TypeForm

from greenroom.agent import Agent
from greenroom.keywords import JsonSchema, RunOptions
from greenroom.protocol.generics import DepsT, ValueT
from greenroom.protocol.replies import Reply
from greenroom.runtime import default_runtime

__all__ = ["get", "run"]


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
