"""Pages of agents, running and stored, found without reading any conversation."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Iterator

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.views import state_of
from greenroom.actors.journal.questions import due_key, pending, pending_under, read_due_key
from greenroom.actors.journal.records import AGENTS, DUE, OPEN, PENDING, SEPARATOR
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores.base import Store, after_prefix
from greenroom.protocol.data import Record, clean_text
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import children_prefix, depth_of, kind_of, lasting_name
from greenroom.protocol.replies import AgentState, Question


class Summary(Record, frozen=True):
    """One line of a list of agents."""

    name: str
    kind: str | None
    """The `kind` of a name of the form `kind/key`."""
    state: AgentState


async def names(registry: Registry, prefix: str, after: str | None, limit: int | None) -> list[str]:
    """The first `limit` names past `after` that start with `prefix`. Call it from anywhere."""
    after = "" if after is None else after
    _check_text("prefix", prefix)
    _check_text("after", after)
    if limit is not None and (type(limit) is not int or not 0 < limit < 2**31):
        raise UsageError(f"limit is a whole number, 1 or more, or None for all; got {limit!r:.40}")
    ports = registry.ports
    found = [name for name in registry.names() if name > after and name.startswith(prefix)]
    if ports.store.durable:
        start = max(prefix.encode(), after.encode() + b"\0" if after else b"")
        rows = await ports.loop.start(ports.store.scan(AGENTS, start, after_prefix(prefix.encode()), limit))
        found += [key.decode() for key, _ in rows]
    # A name is there three times at most, and picking the first few costs far less than a set of them all.
    return sorted(set(found if limit is None else heapq.nsmallest(3 * limit, found)))[:limit]


async def summarise(registry: Registry, page: list[str]) -> list[Summary]:
    """A summary for each of some names, which are in order. It runs on the loop."""
    store = registry.ports.store
    stored = await _unfinished(store, page) if page and store.durable else {}
    return [Summary(name, kind_of(name) or None, _state(registry, name, stored.get(name))) for name in page]


async def open_questions(registry: Registry, prefix: str = "") -> list[Question]:
    _check_text("prefix", prefix)
    return await pending_under(registry.ports.store, prefix, registry.ports.clock.now())


def _check_text(what: str, text: object) -> None:
    if not isinstance(text, str) or text != clean_text(text):
        raise UsageError(f"{what} is text; got {text!r:.80}")


def _state(registry: Registry, name: str, stored: AgentState | None) -> AgentState:
    actor = registry.running(name)
    if not isinstance(actor, AgentActor) or actor.journal is None:
        return stored or "idle"
    seen = state_of(actor.journal.conversation)
    if actor.turn is not None or not registry.ports.store.durable:
        return seen
    return stored or ("error" if seen == "error" else "idle")  # Another process may have moved it on.


async def _unfinished(store: Store, page: list[str]) -> dict[str, AgentState]:
    first, last = page[0].encode(), page[-1].encode()
    # The separator sorts last, so the rows of a name come after those of every longer name that starts with it.
    prefixes = [name.encode() + SEPARATOR for name in page if page[-1].startswith(name)]
    answered, working, *questions = await asyncio.gather(
        store.scan(DUE, stop=due_key(0.001, "", "")),  # These wait for a process.
        store.scan(OPEN, first, last + b"\0"),
        store.scan(PENDING, first, last),
        *(store.scan_prefix(PENDING, prefix) for prefix in prefixes),
    )
    paused = [key.partition(SEPARATOR)[0].decode() for rows in questions for key, _ in rows]
    paused += [*await _paused_children(store, page), *(read_due_key(key)[0] for key, _ in answered)]
    states: dict[str, AgentState] = dict.fromkeys(paused, "paused")
    return states | {key.decode(): "thinking" for key, _ in working}


async def _paused_children(store: Store, page: list[str]) -> set[str]:
    """A child's questions are kept under its topmost ancestor's name, and pause those in between too."""
    roots = {lasting_name(name) for name in page if depth_of(name)}
    asked = await asyncio.gather(*(pending(store, root, 0) for root in roots))
    askers = {question.asker for questions in asked for question in questions}
    return {name for asker in askers for name in _lineage(asker)}


def _lineage(name: str) -> Iterator[str]:
    """A child's name, and those of its ancestors that are children."""
    while depth_of(name):
        yield name
        name = name.rpartition(children_prefix(""))[0]
