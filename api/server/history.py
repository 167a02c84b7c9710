"""A conversation's transcript, as far as a caller may see it, and which conversations were used last."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from greenroom.actors.features.history.pages import Page
from greenroom.actors.features.history.recent import recent
from greenroom.actors.features.timeline.timeline import prompt_and_reply
from greenroom.actors.features.timeline.transcript import Transcript, TurnEnd, open_turn, transcript
from greenroom.actors.runtime.listing import Summary
from greenroom.agent import Agent
from greenroom.protocol.data import JsonObject
from greenroom.protocol.events import Failed
from greenroom.protocol.names import check_name
from greenroom.runtime import Runtime
from greenroom.server.access import Access
from greenroom.server.withholding import shown_event, shows_message

__all__ = ["Transcript", "read_model_call", "read_open_turn", "read_recent", "read_transcript"]


async def read_open_turn(agent: Agent) -> str | None:
    return await agent._actor.read(open_turn, whole=False)


async def read_model_call(agent: Agent, span_id: str) -> tuple[JsonObject, JsonObject | None]:
    return await agent._actor.perform(prompt_and_reply, check_name(span_id, "a span's id"))


async def read_transcript(agent: Agent, access: Access, after: str, before: str, limit: int | None) -> Transcript:
    actor, page = agent._actor, Page(None, limit, before or None, None, None)
    is_guarded = actor.options.middleware.holds_input or not actor.can_run  # Code that is elsewhere may have a guard.
    whole = await actor.read(partial(transcript, after, page, is_guarded))
    messages = [each for each in whole.messages if shows_message(access, each)]
    hidden = {each["id"] for each in whole.messages if not shows_message(access, each)}
    # A chat's result is any caller's to see. That of the application's own call is not.
    endings = [each for each in whole.endings if each.output is None or each.is_chat or "inspect" in access.can]
    return replace(whole, messages=messages, endings=[_shown(access, each, hidden) for each in endings])


def _shown(access: Access, ending: TurnEnd, hidden: set[str]) -> TurnEnd:
    if ending.after in hidden:
        ending = replace(ending, after=None)
    if ending.error is None:
        return ending
    failed = shown_event(access, Failed("", ending.turn, 0, ending.error, ending.message))
    assert isinstance(failed, Failed)
    return replace(ending, message=failed.message)


async def read_recent(runtime: Runtime, is_wanted: Callable[[str], bool], limit: int) -> list[Summary]:
    registry = runtime._registry
    return await registry.ports.loop.start(recent(registry, is_wanted, limit))
