"""The JSON API. An agent's name goes in the query, where `/` and `..` mean nothing."""

from __future__ import annotations

import asyncio
import unicodedata
from typing import Annotated, Any
from urllib.parse import unquote

from msgspec import Meta, Struct
from starlette.responses import Response

from greenroom.protocol.data import JsonObject, Record
from greenroom.protocol.names import children_prefix
from greenroom.protocol.replies import AgentState, Decision, Question, Reply, Status
from greenroom.server.access import Grant
from greenroom.server.history import read_open_turn, read_recent
from greenroom.server.protocols.content import Given, Name, to_message
from greenroom.server.protocols.events import turn_frames
from greenroom.server.service import Answer, HttpCaller, Run
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream

_NAMES_AT_ONCE = 1000


class Send(Struct, forbid_unknown_fields=True):
    message: Given
    key: Name | None = None


class Chat(Send):
    stream: bool = False


class Invoke(Struct, forbid_unknown_fields=True):
    state: JsonObject
    key: Name | None = None


class _ToQuestion(Struct, forbid_unknown_fields=True, kw_only=True):
    id: Name
    stream: bool = False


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


class Settled(Record, frozen=True):
    question: Question
    decision: Decision


class Stored(Record, frozen=True):
    """A decision holds, and its turn goes on."""

    id: str


class Decisions(Record, frozen=True):
    decisions: list[Settled]


async def agents(
    caller: HttpCaller,
    prefix: str = "",
    contains: str = "",
    after: str = "",
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100,
) -> Agents:
    """The caller's agents, by name. `contains` ignores case and accents. Give `next` as `after` for the next page."""
    found: dict[str, Listed] = {}
    for start, most in _ranges(caller, limit + 1):
        if start.startswith(prefix) or prefix.startswith(start):
            page = await _matching(caller, max(start, prefix, key=len), _folded(contains), after, most)
            found |= {each.name: each for each in page}
    names = sorted(filter(caller.access.allows, found))
    return Agents([found[name] for name in names[:limit]], names[limit - 1] if len(names) > limit else None)


async def _matching(caller: HttpCaller, prefix: str, part: str, after: str, most: int) -> list[Listed]:
    """No index has the parts of names, so a search reads on until it has enough."""
    found: list[Listed] = []
    size = _NAMES_AT_ONCE if part and most > 1 else most
    while True:
        page = await caller.service.runtime.aio.summaries(prefix, after or None, size)
        found += [Listed(each.name, each.state, each.kind or None) for each in page if _has(each.name, part)]
        if len(found) >= most or len(page) < size or most == 1:
            return found[:most]
        after = page[-1].name


def _has(name: str, part: str) -> bool:
    """A key is looked for as it was given, and also as its name escapes it."""
    return not part or part in _folded(name) or part in _folded(unquote(name))


def _folded(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return text.casefold()


def _ranges(caller: HttpCaller, most: int) -> list[tuple[str, int]]:
    """Where the caller's names lie, and how many to read there, so that other tenants' names cost it nothing."""
    granted = caller.access
    if granted.everything:
        return [("", most)]
    prefixes = [*map(granted.prefix_in, caller.kinds()), *map(children_prefix, granted.agents)]
    return [*((prefix, most) for prefix in prefixes), *((name, 1) for name in granted.agents)]


async def recent(caller: HttpCaller, contains: str = "", limit: Annotated[int, Meta(ge=1, le=1000)] = 100) -> Agents:
    """The caller's conversations that this process has in memory, with the one that had a turn last first."""
    part = _folded(contains)
    found = await read_recent(
        caller.service.runtime, lambda name: caller.access.allows(name) and _has(name, part), limit
    )
    return Agents([Listed(each.name, each.state, each.kind) for each in found], None)


async def kinds(caller: HttpCaller) -> Kinds:
    """The kinds that the caller may use. A message to `kind/key` starts that conversation."""
    return Kinds(caller.kinds())


async def access(caller: HttpCaller) -> Grants:
    """What the caller may do, besides chat, steer, cancel and read."""
    return Grants(sorted(caller.access.can))


async def status(caller: HttpCaller, agent: Name) -> Status:
    """What an agent is doing."""
    return await (await caller.existing(agent)).aio.status()


async def timeline(caller: HttpCaller, agent: Name) -> Timeline:
    """An agent's turns, with their model and tool calls."""
    return Timeline(await caller.timeline(agent))


async def graph(caller: HttpCaller, agent: Name) -> Drawing:
    """An agent's graph, if it has one."""
    return Drawing(await (await caller.existing(agent)).aio.graph())


async def chat(caller: HttpCaller, agent: Name, body: Chat) -> Reply | Response:
    """Run a turn, and answer with its reply or, with `stream`, its events. The same `key` twice runs once."""
    run = await caller.send(agent, to_message(body.message), body.key)
    return event_stream(turn_frames(caller, agent, run)) if body.stream else await run.outcome


async def send(caller: HttpCaller, agent: Name, body: Send) -> Accepted:
    """Start a turn, and answer once its message is stored. Its events all come after `last_event_id`."""
    return accepted(await caller.send(agent, to_message(body.message), body.key))


async def steer(caller: HttpCaller, agent: Name, body: Send) -> Accepted:
    """Add a message to the running turn, before its next model call. An idle agent starts a turn with it."""
    return accepted(await caller.steer(agent, to_message(body.message), body.key))


def accepted(run: Run) -> Accepted:
    return Accepted(str(run.turn), run.reader.feed.id_of(run.reader.position))


async def invoke(caller: HttpCaller, agent: Name, body: Invoke) -> Reply:
    """Run an agent's graph. The final state is the reply's `output`. It needs the grant `invoke`."""
    return await (await caller.invoke(agent, body.state, body.key)).outcome


async def cancel(caller: HttpCaller, agent: Name, turn: str = "") -> Cancelled:
    """Cancel the current turn, and say whether there was one. With `turn`, any other is left to run."""
    found = await caller.existing(agent)
    return Cancelled((not turn or await read_open_turn(found) == turn) and await found.aio.cancel())


async def questions(caller: HttpCaller, agent: str = "") -> Questions:
    """The open questions of one agent, or of all the caller's, oldest first."""
    if agent:
        return Questions(await (await caller.existing(agent)).aio.pending())
    access = caller.access
    prefixes = [""] if access.everything else [*map(access.prefix_in, caller.kinds()), *access.agents]
    lists = await asyncio.gather(*map(caller.service.runtime.aio.pending, prefixes))
    found = {each.id: each for listed in lists for each in listed if access.allows(each.agent)}
    return Questions(sorted(found.values(), key=lambda question: question.timestamp))


async def decisions(caller: HttpCaller, agent: Name, since: float = 0) -> Decisions:
    """An agent's settled questions, each with how it was settled and by whom. It needs the grant `inspect`."""
    found = await caller.granted(agent, "inspect")
    return Decisions([Settled(*pair) for pair in await found.aio.decisions() if pair[1].timestamp >= since])


async def approve(caller: HttpCaller, agent: Name, body: Approve, wait: bool = True) -> Stored | Reply | Response:
    """Let a tool call run, and get the turn's next reply. It needs the grant `approve`, or for `arguments`, `edit`.

    With `stream`, the answer is the turn's events. With `wait=false`, it is `{"id"}`, once the decision is stored.
    """
    return await _answer(caller, agent, Answer(body.id, "approved", body.arguments), body.stream, wait)


async def deny(caller: HttpCaller, agent: Name, body: Deny, wait: bool = True) -> Stored | Reply | Response:
    """Refuse a question, and answer as `approve` does. It needs the grant that accepting it would."""
    return await _answer(caller, agent, Answer(body.id, "denied", reason=body.reason), body.stream, wait)


async def resume(caller: HttpCaller, agent: Name, body: Resume, wait: bool = True) -> Stored | Reply | Response:
    """Give what `interrupt` asked for, and answer as `approve` does. It needs the grant `answer`."""
    return await _answer(caller, agent, Answer(body.id, "answered", body.value), body.stream, wait)


async def _answer(
    caller: HttpCaller, agent: str, answer: Answer, stream: bool, wait: bool
) -> Stored | Reply | Response:
    run = await caller.decide(agent, answer)
    if stream:
        return event_stream(turn_frames(caller, agent, run))
    return await run.outcome if wait else Stored(answer.id)


OPERATIONS = [
    *(Operation("GET", f"/api/{f.__name__}", f) for f in (access, agents, recent, kinds, questions)),
    *(Operation("GET", f"/api/{f.__name__}", f) for f in (status, timeline, graph, decisions)),
    *(Operation("POST", f"/api/{f.__name__}", f) for f in (chat, invoke, cancel, approve, deny, resume)),
    *(Operation("POST", f"/api/{f.__name__}", f, 202) for f in (send, steer)),
]
