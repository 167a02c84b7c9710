"""The JSON API's event streams."""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable

from starlette.responses import Response

from greenroom.actors.runtime.remote_turns import RemoteTurnLog
from greenroom.protocol.events import Done, Event, Failed
from greenroom.server.elsewhere import Lookout, look, scope_of
from greenroom.server.feed import Batch, FeedReader
from greenroom.server.service import HttpCaller, Run
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream, frame


async def events(caller: HttpCaller, agent: str = "", after: str = "") -> Response:
    """The events of one agent, or of all the caller's. Reattach with the last id, as `Last-Event-ID` or `after`."""
    access, last_id = caller.access, caller.last_event_id or after
    only_tenant = None if access.everything or access.agents else access.tenant
    reader = caller.service.feed.reader(caller.check(agent) if agent else None, last_id, only_tenant)
    engine, state = caller.service.engine, None
    lookout = Lookout(caller, agent, reader) if agent and engine.is_durable else None
    watch = RemoteTurnLog(scope_of(caller, agent), reader.miss, lookout.changed if lookout else None)

    async def frames() -> AsyncIterator[bytes]:
        # A client that drops before it has heard of a gap must hear of it next time, so its id stays as it was.
        start = None if reader.gap else reader.feed.id_of(reader.position)
        try:
            yield frame({"type": "attached", "agent": agent or None, "state": state}, start)
            if lookout and (notice := lookout.opening()):
                yield frame(notice)
            async for batch in reader.batches():
                if written := _frames(caller, reader, batch, lambda event: bool(agent) or access.allows(event.agent)):
                    yield written
                if lookout and (notice := await lookout.after_batch(had_events=bool(batch.entries))):
                    yield frame(notice)
        finally:
            unwatch()

    stream = frames()
    unwatch = weakref.finalize(stream, engine.remote_turns.stop, watch)  # A stream that never starts has no `finally`.
    await engine.remote_turns.start(watch)
    if agent:
        seen = await look(caller, agent)
        state = seen.state
        if seen.is_here and not last_id and reader.log.began is None:
            reader.gap = "expired"
        if lookout:
            lookout.start_from(seen)
    return event_stream(stream)


async def turn_frames(caller: HttpCaller, agent: str, run: Run) -> AsyncIterator[bytes]:
    """One turn's events, until it stops. They always include a `done` or a `failed`."""
    is_told, seq = False, 0

    def is_own(event: Event) -> bool:
        nonlocal is_told, seq
        if event.turn == run.turn:
            is_told, seq = is_told or isinstance(event, Done | Failed), event.seq
        return event.turn == run.turn

    async for batch in run.reader.batches(caller.service.wait_for(run.outcome)):
        if written := _frames(caller, run.reader, batch, is_own):
            yield written
    if not is_told:  # Its key was used before, its end was in a gap, or the server is stopping.
        place = agent, str(run.turn), seq
        try:
            yield frame(Done(*place, await run.outcome))
        except Exception as error:
            problem = caller.problem(error)
            yield frame(Failed(*place, problem.type, problem.message))


def _frames(caller: HttpCaller, reader: FeedReader, batch: Batch, wanted: Callable[[Event], bool]) -> bytes:
    id_of = reader.feed.id_of
    if batch.gap:
        return frame({"type": "gap", "reason": batch.gap}, id_of(reader.position))
    if not batch.entries:  # A keep-alive. Its id keeps a quiet agent's client among the recent events.
        return b"id: %b\n\n" % id_of(reader.position).encode()
    shown = ((caller.shown(each.event), each.number) for each in batch.entries if wanted(each.event))
    return b"".join([frame(event, id_of(number)) for event, number in shown if event is not None])


OPERATIONS = [Operation("GET", "/api/events", events)]
