"""An agent's turns, and the prompts of their model calls, read back from its stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.features.timeline.calls import Settled, attempts_of, family, model_call, questions_of
from greenroom.actors.features.timeline.spans import TimedTurn, timed
from greenroom.actors.journal import prompts, questions
from greenroom.actors.journal.reading import PastTurn, stored_records, turns_in
from greenroom.actors.journal.records import Record
from greenroom.actors.journal.turn_log import Attempt
from greenroom.actors.stores.base import Conflict, Store
from greenroom.actors.turn.view import flush
from greenroom.handlers.concurrency.calling import call
from greenroom.protocol.data import JsonObject, copy
from greenroom.protocol.errors import QuestionNotFound, UsageError


async def timeline(address: AgentAddress, limit: int) -> list[TimedTurn]:
    ports, drafts = address.ports, _drafts(address)
    records = await records_so_far(address)
    # On a thread, since a stream may be long, and the table of prices is slow to load.
    turns: deque[PastTurn] = await call(lambda: deque(turns_in(records), limit), ports.threads)
    settled, now = await decisions_in(ports.store, address.name, turns), ports.clock.now()
    read: list[TimedTurn] = await call(lambda: [timed(turn, settled, drafts, now) for turn in turns], ports.threads)
    return read


async def prompt_and_reply(address: AgentAddress, span_id: str) -> tuple[JsonObject, JsonObject | None]:
    """The reply need not have become a message. It is `None` if the call failed or has not ended."""
    ports, drafts = address.ports, _drafts(address)
    records = await records_so_far(address)
    turn, attempt, texts = await call(partial(_find, records, span_id, drafts), ports.threads)
    for digest in prompts.shared_texts([attempt.frame]):
        texts[digest] = await prompts.load(ports.store, digest)
    found = prompts.rebuild(attempt, turn.history, texts) or dict.fromkeys(("system", "messages", "tools"))
    if attempt.frame is None and attempt.pieces is not None:  # It is older than the keeping of prompts.
        ids = [message.id for message in turn.history.messages[: turn.length]]
        found["messages"] = turn.history.seen(0, ids.index(span_id) if span_id in ids else turn.length)
    missing = [name for name, value in found.items() if value is None]
    key = span_id.partition(".")[2]
    reply = model_call(key, attempt, turn.log.results.get(key)).result
    return copy(found | {"missing": missing} if missing else found), copy(reply)


async def records_so_far(address: AgentAddress) -> Iterable[Record]:
    if address.options.history:  # An agent that has not woken yet has not recorded its first messages.
        await address.read(bool, whole=False)
    if isinstance(address, AgentActor) and address.journal is not None:
        with suppress(Conflict):  # Another process has the conversation now, so the store is ahead anyway.
            await flush(address.journal, address.post)
    return await stored_records(address.ports.store, address.name)


async def decisions_in(store: Store, agent: str, turns: Iterable[PastTurn]) -> Settled:
    settled = {}
    for turn in turns:
        for _, question_id in questions_of(turn.log):
            with suppress(QuestionNotFound):  # At time 0 nothing expires, so this writes nothing.
                question, decision = await questions.look_up(store, turn.log.request.root or agent, question_id, 0)
                if decision is not None:
                    settled[question_id] = question, decision
    return settled


def _drafts(address: AgentAddress) -> list[str]:
    """The ids of the replies that models are writing now."""
    return list(address.turn.drafts) if isinstance(address, AgentActor) and address.turn else []


def _find(records: Iterable[Record], span_id: str, drafts: list[str]) -> tuple[PastTurn, Attempt, dict[bytes, Any]]:
    turn_id, _, key = span_id.partition(".")
    texts: dict[bytes, Any] = {}
    for own in turns_in(records):
        for turn in family(own):
            texts |= turn.log.texts
            if turn.log.request.id == turn_id:
                if attempts := attempts_of(turn.log, [key] if span_id in drafts else []).get(key):
                    return turn, next((each for each in reversed(attempts) if each.pieces), attempts[-1]), texts
                raise UsageError(f"the span {span_id!r:.80} called no model")
    raise UsageError(f"the agent's timeline has no span {span_id!r:.80}")
