"""Taking an agent out of the store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from greenroom.actors.journal import forks, questions, snapshots
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, DECISIONS, INBOX, OPEN, PENDING, SEPARATOR, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.names import children_prefix
from greenroom.protocol.replies import Question

EraseHook = Callable[[Store, str, bool], Awaitable[None]]
"""Erases what a feature keeps for the agent of this name. It also gets `scrub`, as `Change` has it."""


@dataclass
class EraseHooks:
    before: list[EraseHook] = field(default_factory=list)
    after: list[EraseHook] = field(default_factory=list)
    """For what another process added until the agent's row was gone. A new agent may have the name by then."""


async def erase_family(store: Store, name: str, hooks: EraseHooks, scrub: bool) -> None:
    """The agent's own row goes late, so that a deletion which is cut off can be repeated."""
    for hook in hooks.before:
        await hook(store, name, scrub)
    if children := await store.scan_prefix(AGENTS, children_prefix(name).encode()):
        for hook in hooks.before:  # A row that another process has added since could start an erased child again.
            await hook(store, name, scrub)
    for key, _ in children:
        await erase(store, key.decode())
    await erase(store, name, scrub=scrub)
    for hook in hooks.after:
        await hook(store, name, scrub)


async def erase(store: Store, name: str, *, scrub: bool = False) -> None:
    """Erase an agent's stream and rows in one change. Only its forks need its records, so a damaged one can go too."""
    key = name.encode()
    while (row := await store.get(AGENTS, key)) is not None:
        stream = unpack(row)[0]
        rows, expect = await forks.detachment(store, stream, name)
        cached, latest = await snapshots.erasure(store, stream)
        expect |= latest
        rows |= cached | await _own_rows(store, name) | {(AGENTS, key): None, (OPEN, key): None}
        with suppress(Conflict):
            await store.commit(Change(rows=rows, expect=expect | {(AGENTS, key): row}, drop=stream, scrub=scrub))
            break
    if late := await _own_rows(store, name):  # Another process may have added some before it lost the stream.
        try:
            await store.commit(Change(rows=late, expect={(AGENTS, key): None}, scrub=scrub))
        except Conflict:
            await _erase_strays(store, name, scrub)


async def erase_orphans(store: Store, parent: Journal, children: Sequence[str], root: str) -> None:
    """If another process has deleted an agent, erase the children that it began too late for that process to see.

    `root` is the agent that their questions were put to.
    """
    if children and await store.get(AGENTS, parent.name.encode()) != pack([parent.stream]):
        for name in children:
            await _erase_descendants(store, name)
            await erase(store, name)
        asked = await store.scan_prefix(PENDING, root.encode() + SEPARATOR)
        await _erase_questions(store, asked, lambda question: question.asker.startswith(tuple(children)), False)


async def _erase_descendants(store: Store, name: str) -> None:
    for key, _ in await store.scan_prefix(AGENTS, children_prefix(name).encode()):
        await erase(store, key.decode())


async def family_rows(store: Store, table: str, name: str) -> list[tuple[bytes, bytes]]:
    """The rows of an agent and its descendants, in a table whose keys start with a name and the separator."""
    own = await store.scan_prefix(table, name.encode() + SEPARATOR)
    return own + await store.scan_prefix(table, children_prefix(name).encode())


async def _erase_strays(store: Store, name: str, scrub: bool) -> None:
    """A new agent has the name already, so erase only the questions of turns that are not its own."""
    asked = await store.scan_prefix(PENDING, name.encode() + SEPARATOR)
    with suppress(Conflict):  # It has been deleted too, and that erased them all.
        await (journal := Journal(name, store.durable)).catch_up(store)
        knows = journal.conversation.knows
        await _erase_questions(store, asked, lambda each: each.asker == name and not knows(each.turn), scrub)


async def _erase_questions(
    store: Store, asked: list[tuple[bytes, bytes]], is_stray: Callable[[Question], bool], scrub: bool
) -> None:
    rows: list[Row] = []
    for key, value in asked:
        if is_stray(Question(*unpack(value))):
            rows += [(PENDING, key), *questions.reminders(PENDING, value)]
    if rows:
        await store.commit(Change(rows=dict.fromkeys(rows), scrub=scrub))


async def _own_rows(store: Store, name: str) -> dict[Row, bytes | None]:
    rows: list[Row] = []
    for table in (INBOX, PENDING, DECISIONS):
        for key, value in await family_rows(store, table, name):
            rows += [(table, key), *(() if table == INBOX else questions.reminders(table, value))]
    return dict.fromkeys(rows)
