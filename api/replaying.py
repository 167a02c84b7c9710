"""`greenroom.replay`: a recorded conversation as a regression test."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from greenroom.actors.features.replay import recording
from greenroom.actors.features.replay.differences import Compare, Difference
from greenroom.actors.features.replay.player import Meter
from greenroom.actors.features.replay.session import Replay, ReplaySession
from greenroom.agent import AsyncAgent
from greenroom.agent.handle import Handle
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.waiting import off_loop, run_blocking
from greenroom.handlers.configuring import changed, read_ahead
from greenroom.handlers.options import Options, expect

__all__ = ["Compare", "Difference", "Replay", "replay"]

Source = Handle | str | bytes | os.PathLike[str]


def replay(source: Source, *, compare: Compare | None = None, **options: Any) -> Replay:
    """Play a conversation's turns against these options, and say what differs.

    No tool, node or handler runs, and nothing is stored. With no `llm`, the recorded replies answer. With one,
    changed prompts are not reported, and sub-agents and nodes that have their own models call those.

    Args:
        source: What `agent.record()` gave, the path of a file that holds it, or an agent. With an agent, the options
            are changes to its own.
        compare: Takes a recorded text and a new one that is not equal to it, and says whether they count as the same.
            Arguments are always compared exactly.
        **options: Those of `spawn`.
    """
    return run_blocking(replay_async(source, compare=compare, **options))


async def replay_async(source: Source, *, compare: Compare | None = None, **options: Any) -> Replay:
    expect("the source", source, Handle | str | bytes | os.PathLike, "an agent, a recording or its path")
    expect("compare", compare, Callable | None, "a function of two texts")
    ready = changed(source._actor.options if isinstance(source, Handle) else None, await read_ahead(options))
    if isinstance(source, Handle):
        source = await AsyncAgent(source._actor).record()
    text = source if isinstance(source, str | bytes) else Path(source)
    return await play(text, ready, options.get("llm") is not None, compare)


async def play(
    source: str | bytes | Path, options: Options, is_live: bool, compare: Compare | None, meter: Meter | None = None
) -> Replay:
    """It has an event loop of its own, so the connections that tool sets keep for each loop are its own too."""
    name, turns = await off_loop(partial(recording.read, source))
    loop = Loop(None)
    try:
        return await loop.start(ReplaySession(loop, is_live, compare, meter).run(name, turns, options))
    finally:
        loop.stop()
