"""The JSON API. An agent's name goes in the query, where `/` and `..` mean nothing."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from greenroom.protocol.data import JsonObject, Record
from greenroom.protocol.names import children_prefix
from greenroom.protocol.replies import AgentState, Question, Reply, Status
from greenroom.server.access import Grant
from greenroom.server.protocols.content import Given, Name, to_message
from greenroom.server.protocols.events import turn_frames
from greenroom.server.service import Answer, Caller, Run
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream


class Steer(Struct, forbid_unknown_fields=True):
    message: Given


class Send(Steer):
    key: Name | None = None


class Chat(Send):
    stream: bool = False


class Invoke(Struct, forbid_unknown_fields=True):
    state: JsonObject
    key: Name | None = None


class _ToQuestion(Struct, forbid_unknown_fields=True):
    id: Name


class Approve(_ToQuestion):
    arguments: JsonObject | None = None


class Deny(_ToQuestion):
    reason: str | None = None


class Resume(_ToQuestion):
    value: Any


class Listed(Record, frozen=True):
    name: str
    state: AgentState
    kind: str | None


class Agents(Record, frozen=True):
    agents: list[Listed]
    next: str | None


class Kinds(Record, frozen=True):
    kinds: list[str]


class Grants(Record, frozen=True):
    can: list[Grant]


class History(Record, frozen=True):
    messages: list[JsonObject]


class Timeline(Record, frozen=True):
    timeline: list[JsonObject]


class Drawing(Record, frozen=True):
    graph: JsonObject | None


class Accepted(Record, frozen=True):
    turn: str
    last_event_id: str


class Cancelled(Record, frozen=True):
    cancelled: bool


class Questions(Record, frozen=True):
    questions: list[Question]


async def agents(
    caller: Caller, prefix: str = "", after: str = "", limit: Annotated[int, Meta(ge=1, le=1000)] = 100
) -> Agents:
    """The caller's agents, by name. Give `next` as `after` for the next page."""
    found: dict[str, Listed] = {}
    for start, most in _ranges(caller, limit + 1):
        if start.startswith(prefix) or prefix.startswith(start):
            page = await caller.service.runtime.aio.summaries(max(start, prefix, key=len), after or None, most)
            found |= {each.name: Listed(each.name, each.state, each.kind or None) for each in page}
    names = sorted(filter(caller.access.allows, found))
    return Agents([found[name] for name in names[:limit]], names[limit - 1] if len(names) > limit else None)


def _ranges(caller: Caller, most: int) -> list[tuple[str, int]]:
    """Where the caller's names lie, and how many to read there, so that other tenants' names cost it nothing."""
    granted = caller.access
    if granted.everything:
        return [("", most)]
    prefixes = [*map(granted.prefix_in, caller.kinds()), *map(children_prefix, granted.agents)]
    return [*((prefix, most) for prefix in prefixes), *((name, 1) for name in granted.agents)]


async def kinds(caller: Caller) -> Kinds:
    """The kinds that the caller may use. A message to `kind/key` starts that conversation."""
    return Kinds(caller.kinds())


async def access(caller: Caller) -> Grants:
    """What the caller may do, besides chat, steer, cancel and read."""
    return Grants(sorted(caller.access.can))


async def status(caller: Caller, agent: Name) -> Status:
    """What an agent is doing."""
    return await (await caller.existing(agent)).aio.status()


async def history(caller: Caller, agent: Name) -> History:
    """An agent's conversation."""
    return History(await caller.history(agent))


async def timeline(caller: Caller, agent: Name) -> Timeline:
    """An agent's turns, with their model and tool calls."""
    return Timeline(await caller.timeline(agent))


async def graph(caller: Caller, agent: Name) -> Drawing:
    """An agent's graph, if it has one."""
    return Drawing(await (await caller.existing(agent)).aio.graph())


async def chat(caller: Caller, agent: Name, body: Chat) -> Reply | Response:
    """Run a turn, and answer with its reply or, with `stream`, its events. The same `key` twice runs once."""
    run = await caller.send(agent, to_message(body.message), body.key)
    return event_stream(turn_frames(caller, agent, run)) if body.stream else await run.outcome


async def send(caller: Caller, agent: Name, body: Send) -> Accepted:
    """Start a turn, and answer once its message is stored. Its events all come after `last_event_id`."""
    return _accepted(await caller.send(agent, to_message(body.message), body.key))


async def steer(caller: Caller, agent: Name, body: Steer) -> Accepted:
    """Add a message to the running turn, before its next model call. An idle agent starts a turn with it."""
    return _accepted(await caller.steer(agent, to_message(body.message)))


def _accepted(run: Run) -> Accepted:
    return Accepted(str(run.turn), run.reader.feed.id_of(run.reader.position))


async def invoke(caller: Caller, agent: Name, body: Invoke) -> Reply:
    """Run an agent's graph. The final state is the reply's `output`. It needs the grant `invoke`."""
    return await (await caller.invoke(agent, body.state, body.key)).outcome


async def cancel(caller: Caller, agent: Name) -> Cancelled:
    """Cancel the current turn, and say whether there was one."""
    return Cancelled(await (await caller.existing(agent)).aio.cancel())


async def questions(caller: Caller, agent: str = "") -> Questions:
    """The open questions of one agent, or of all the caller's, oldest first."""
    if agent:
        return Questions(await (await caller.existing(agent)).aio.pending())
    return Questions([each for each in await caller.service.runtime.aio.pending() if caller.access.allows(each.agent)])


async def approve(caller: Caller, agent: Name, body: Approve) -> Reply:
    """Let a tool call run, and get the turn's next reply. It needs the grant `approve`, or for `arguments`, `edit`."""
    return await (await caller.answer(agent, [Answer(body.id, "approved", body.arguments)])).outcome


async def deny(caller: Caller, agent: Name, body: Deny) -> Reply:
    """Refuse a question, and get the turn's next reply. It needs the grant that accepting it would."""
    return await (await caller.answer(agent, [Answer(body.id, "denied", reason=body.reason)])).outcome


async def resume(caller: Caller, agent: Name, body: Resume) -> Reply:
    """Answer what `interrupt` asked, and get the turn's next reply. It needs the grant `answer`."""
    return await (await caller.answer(agent, [Answer(body.id, "answered", body.value)])).outcome


OPERATIONS = [
    *(Operation("GET", f"/api/{f.__name__}", f) for f in (access, agents, kinds, questions)),
    *(Operation("GET", f"/api/{f.__name__}", f) for f in (status, history, timeline, graph)),
    *(Operation("POST", f"/api/{f.__name__}", f) for f in (chat, invoke, cancel, approve, deny, resume)),
    *(Operation("POST", f"/api/{f.__name__}", f, 202) for f in (send, steer)),
]
