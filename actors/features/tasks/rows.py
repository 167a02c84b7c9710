"""What the store holds of a task beside its journal. Each key is the agent's name, a letter and the task's id."""

from __future__ import annotations

from typing import Literal

import msgspec

from greenroom.actors.journal.questions import due_key
from greenroom.actors.journal.records import AGENTS, DUE, SEPARATOR, TASKS, pack, unpack
from greenroom.actors.stores.base import Change, Conflict, Row, Store
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.names import task_name

SUBJECT = "task "
"""A task has a row in `DUE` for as long as it exists, so that whichever process has the agent's code looks after it."""

ENTRY = b"t"
DATA = b"d"
"""The call until the task has ended, and then the message that tells of it."""
ACCOUNT = b"a"
"""What an ended task has spent and changed, until a turn of its agent takes that over."""

# An effect's notes
TASK = "task"  # the id of the task that its call began
COLLECTED = "collected "  # with a task's id: the keys of `state` that it has taken over from that task


class TaskEntry(msgspec.Struct, frozen=True):
    id: str
    agent: str
    tool: str
    fingerprint: str
    started: float
    turn: str
    call_id: str
    status: Literal["running", "cancelling", "ended"] = "running"
    stream: int = 0
    """That of its agent's conversation. A store in memory may have none yet, and no other process to delete it."""

    @property
    def name(self) -> str:
        """The name of the child that runs it."""
        return task_name(self.agent, self.tool, self.id)

    @property
    def message_id(self) -> str:
        return report_id(self.id)

    @property
    def reminder(self) -> Row:
        return DUE, due_key(0, self.agent, SUBJECT + self.id)

    @property
    def agent_rows(self) -> dict[Row, bytes | None]:
        """What the store holds until its agent is deleted. A namesake has another stream."""
        return {(AGENTS, self.agent.encode()): pack([self.stream])} if self.stream else {}

    @property
    def unchanged(self) -> dict[Row, bytes | None]:
        """What the store holds until its status changes, or its agent is deleted."""
        return self.agent_rows | {self.row(ENTRY): self.packed()}

    def row(self, part: bytes) -> Row:
        return TASKS, prefix(self.agent, part) + self.id.encode()

    def packed(self) -> bytes:
        return pack(msgspec.structs.astuple(self))


def report_id(task_id: str) -> str:
    """The id of the message that tells of a task's end."""
    return f"{task_id}r"


def collected_by(notes: JsonObject) -> list[tuple[str, list[str]]]:
    """The tasks whose accounts an effect took over, each with the keys of `state` that it changed."""
    return [(name.removeprefix(COLLECTED), keys) for name, keys in notes.items() if name.startswith(COLLECTED)]


def prefix(agent: str, part: bytes) -> bytes:
    return agent.encode() + SEPARATOR + part


async def find(store: Store, agent: str, task_id: str) -> TaskEntry | None:
    row = await store.get(TASKS, prefix(agent, ENTRY) + task_id.encode(errors="replace"))
    return None if row is None else TaskEntry(*unpack(row))


async def is_orphan(store: Store, entry: TaskEntry) -> bool:
    """Whether its agent has been deleted. The process that does that removes the task's rows only afterwards."""
    return any([await store.get(*row) != value for row, value in entry.agent_rows.items()])


async def entries(store: Store, agent: str) -> list[TaskEntry]:
    found = [TaskEntry(*unpack(row)) for _, row in await store.scan_prefix(TASKS, prefix(agent, ENTRY))]
    return sorted(found, key=lambda entry: entry.started)


async def advance(
    store: Store, entry: TaskEntry, status: Literal["cancelling", "ended"], parts: dict[bytes, Json] | None = None
) -> bool:
    """Change a task's status, with other parts of it, unless somebody else has changed it first."""
    rows: dict[Row, bytes | None] = {entry.row(part): pack(value) for part, value in (parts or {}).items()}
    rows[entry.row(ENTRY)] = msgspec.structs.replace(entry, status=status).packed()
    if store.durable:  # In place of the process that started it, this tells whichever has it to look again.
        rows[entry.reminder] = b""
    try:
        await store.commit(Change(rows=rows, expect=entry.unchanged))
    except Conflict:
        return False
    return True


async def remove(store: Store, entry: TaskEntry) -> None:
    await store.commit(Change(rows=dict.fromkeys([entry.row(ENTRY), entry.row(DATA), entry.reminder])))


async def erase_tasks(store: Store, agent: str) -> None:
    if rows := [(TASKS, key) for key, _ in await store.scan_prefix(TASKS, prefix(agent, b""))]:
        rows += [entry.reminder for entry in await entries(store, agent)]
        await store.commit(Change(rows=dict.fromkeys(rows)))
