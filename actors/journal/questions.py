"""Questions to people. They are rows beside the journal, so that any process can list and answer them."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Iterable

import msgspec

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import DECISIONS, DUE, PENDING, SEPARATOR, pack, unpack
from greenroom.actors.journal.turn_log import TurnLog
from greenroom.actors.stores.base import Change, Conflict, Notification, Row, Store
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import QuestionNotFound
from greenroom.protocol.replies import Decision, Question

_NEVER = 2**63


def due_key(when: float, agent: str, subject: str) -> bytes:
    """Rounded up, so that a row is never found before its time."""
    return math.ceil(min(when * 1000, _NEVER)).to_bytes(8) + _key(agent, subject)


def due_before(now: float) -> bytes:
    """The first key that is not due yet."""
    return (int(now * 1000) + 1).to_bytes(8)


def read_due_key(key: bytes) -> tuple[str, str]:
    agent, _, subject = key[8:].partition(SEPARATOR)
    return agent.decode(), subject.decode()


def open_question(journal: Journal, question: Question) -> None:
    journal.put(PENDING, _key(question.agent, question.id), pack(msgspec.structs.astuple(question)))
    if question.expires is not None and journal.durable:
        journal.put(DUE, due_key(question.expires, question.agent, question.id), b"")


async def pending(store: Store, agent: str, now: float) -> list[Question]:
    """The open questions of one agent, oldest first."""
    return _still_open(await store.scan_prefix(PENDING, _key(agent, "")), now)


async def pending_under(store: Store, prefix: str, now: float) -> list[Question]:
    """The same, for the agents whose names start with some text."""
    return _still_open(await store.scan_prefix(PENDING, prefix.encode()), now)


def _still_open(rows: list[tuple[bytes, bytes]], now: float) -> list[Question]:
    questions = [Question(*unpack(value)) for _, value in rows]
    return sorted((q for q in questions if not _is_overdue(q, now)), key=lambda question: question.timestamp)


async def of_pause(store: Store, agent: str, turn: TurnLog, now: float) -> tuple[list[Question], list[Decision]]:
    """The open questions of a paused turn, and the decisions on the rest."""
    root = turn.request.root
    # A child's questions lie among those of all its siblings, so it does not list them.
    listed = {} if root or not turn.questions else {each.id: each for each in await pending(store, agent, now)}

    async def outcome(question_id: str) -> Question | Decision:
        try:
            question, decision = await look_up(store, root or agent, question_id, now)
        except QuestionNotFound:
            return Decision("withdrawn", reason="the agent that it was put to was deleted", timestamp=now)
        return decision or question

    unlisted = [question_id for question_id in turn.questions or () if question_id not in listed]
    found = listed | dict(zip(unlisted, await asyncio.gather(*map(outcome, unlisted)), strict=True))
    outcomes = [found[question_id] for question_id in turn.questions or ()]
    return [each for each in outcomes if type(each) is Question], [each for each in outcomes if type(each) is Decision]


async def settled(store: Store, agent: str, now: float) -> list[tuple[Question, Decision]]:
    """An agent's questions that are no longer open, each with its decision, in the order that they were decided."""
    for question in await pending(store, agent, 0):
        if _is_overdue(question, now):
            await look_up(store, agent, question.id, now)
    rows = [unpack(value) for _, value in await store.scan_prefix(DECISIONS, _key(agent, ""))]
    pairs = [(Question(*question), Decision(*decision)) for question, decision in rows]
    return sorted(pairs, key=lambda pair: (pair[1].timestamp, pair[0].timestamp))


def reminders(table: str, value: bytes) -> list[Row]:
    """The rows of `DUE` that may go with a row of `PENDING` or `DECISIONS`."""
    question = Question(*(unpack(value) if table == PENDING else unpack(value)[0]))
    when = question.expires if table == PENDING else 0
    return [] if when is None else [(DUE, due_key(when, question.agent, question.id))]


async def look_up(store: Store, agent: str, question_id: str, now: float) -> tuple[Question, Decision | None]:
    """A question, and how it was settled unless it is open. One that is past its deadline expires here."""
    key = _key(agent, question_id)
    waiting, decided = await asyncio.gather(store.get(PENDING, key), store.get(DECISIONS, key))
    if waiting is not None and decided is None:
        question = Question(*unpack(waiting))
        if _is_overdue(question, now):
            return question, await decide(store, question, Decision("expired", timestamp=now))
        return question, None
    if (row := decided or await store.get(DECISIONS, key)) is not None:  # It may have moved between the two reads.
        asked, decision = unpack(row)
        return Question(*asked), Decision(*decision)
    raise QuestionNotFound(f"{agent!r} has no question {question_id!r:.80}")


async def decide(
    store: Store, question: Question, decision: Decision, notifications: list[Notification] | None = None
) -> Decision:
    """Settle a question. Returns the decision that holds, which is another one if this came second."""
    key = _key(question.agent, question.id)
    fields = msgspec.structs.astuple(question)
    rows: dict[Row, bytes | None] = {
        (PENDING, key): None,
        (DECISIONS, key): pack([fields, msgspec.structs.astuple(decision)]),
    }
    if store.durable:
        if question.expires is not None:
            rows[DUE, due_key(question.expires, question.agent, question.id)] = None
        rows[DUE, due_key(0, question.agent, question.id)] = b""  # Tells the process that has the agent's code.
    try:
        expect = {(DECISIONS, key): None, (PENDING, key): pack(fields)}
        await store.commit(Change(rows=rows, expect=expect, notifications=notifications))
    except Conflict:
        _, earlier = await look_up(store, question.agent, question.id, decision.timestamp)
        assert earlier is not None
        return decision if earlier == decision else earlier  # A commit that was repeated can meet itself.
    return decision


async def open_among(store: Store, agent: str, ids: Iterable[str]) -> list[Question]:
    """The open questions that these ids name. It costs nothing for the agent's other questions."""
    rows = await asyncio.gather(*(store.get(PENDING, _key(agent, question_id)) for question_id in dict.fromkeys(ids)))
    return [Question(*unpack(row)) for row in rows if row is not None]


async def withdraw(store: Store, asked: Iterable[Question], reason: str, now: float) -> list[Decision]:
    """Returns the decision that holds for each, which is another if a person was quicker."""
    withdrawn = Decision("withdrawn", reason=reason, timestamp=now)
    return await asyncio.gather(*(decide(store, question, withdrawn) for question in asked))


def noted(notes: Iterable[JsonObject]) -> list[str]:
    """The text in some effects' notes, which includes the id of each question that they asked."""
    return [value for each in notes for value in each.values() if type(value) is str]


def _is_overdue(question: Question, now: float) -> bool:
    return question.expires is not None and question.expires <= now


def _key(agent: str, question_id: str) -> bytes:
    return agent.encode() + SEPARATOR + question_id.encode(errors="replace")
