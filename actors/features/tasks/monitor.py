"""Seeing one task through, from wherever the store says that it is. Several processes may do so at once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.messages import Cancel, Submit, Waiter
from greenroom.actors.features.tasks import rows, work
from greenroom.actors.features.tasks.accounts import TaskCall, account_of
from greenroom.actors.features.tasks.rows import ACCOUNT, DATA, TaskEntry
from greenroom.actors.journal import questions
from greenroom.actors.journal.erasure import erase
from greenroom.actors.journal.records import unpack
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.answer_board import AnswerBoard
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.causes import summarise
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.configuring import fold
from greenroom.protocol.data import Json
from greenroom.protocol.errors import AgentNotFound, AgentStopped, Error, StoreError
from greenroom.protocol.events import Event, ToolUpdate
from greenroom.protocol.feature_events import ChildEvent
from greenroom.protocol.log import INFO, WARNING, log
from greenroom.protocol.replies import Question, Reply

_LOOK_SECONDS = 10
"""How often a task that waits looks at the store, in case another process has answered, cancelled or deleted it."""
_RETRY_SECONDS = 1


class Monitor:
    """Use it on the runtime's loop only."""

    def __init__(
        self, registry: Registry, entry: TaskEntry, origin: work.Origin | None, changed: Callable[[], None]
    ) -> None:
        self._registry, self._ports, self._store = registry, registry.ports, registry.ports.store
        self._entry = entry
        self._origin = origin
        self._changed = changed
        self._news = asyncio.Event()
        self._stopped = asyncio.Event()
        self._child: AgentActor | None = None
        self._board = self._ports.answer_boards.setdefault(entry.agent, AnswerBoard())
        self.asked: tuple[Question, ...] = ()
        """What the task has paused for."""

    def wake(self, _source: object = None) -> None:
        self.asked = ()
        self._news.set()

    async def run(self, stored: Awaitable[None] | None) -> None:
        """`stored` is the write that holds the task's rows, if that may still be under way."""
        try:
            with suppress(Exception):  # Then the rows are missing, or the write succeeded all the same.
                await (stored or asyncio.sleep(0))
            while not self._registry.is_closed:
                try:
                    if await self._step():
                        return
                except Exception as error:
                    level = INFO if isinstance(error, Error) else WARNING
                    log(level, "task put off", agent=self._entry.agent, task=self._entry.id, exc_info=error)
                    await self._let_go()
                    self._stopped.set()
                    await self._pause(_RETRY_SECONDS)
        finally:
            await self._let_go()
            self._stopped.set()

    async def hurry(self) -> None:
        """Have it act on a change now. Returns once it has finished, or has had to put the rest off."""
        self._stopped.clear()
        self.wake()
        await self._stopped.wait()

    async def _step(self) -> bool:
        """Returns whether nothing is left to do."""
        entry, data = await self._look(), await self._store.get(*self._entry.row(DATA))
        if entry is not None and entry != await self._look():  # The data means something else now.
            return False
        if entry is not None and data is not None and not await rows.is_orphan(self._store, entry):
            if entry.status != "ended":
                await self._see_to_its_end(entry, TaskCall(*unpack(data)))
                return False
            if (message := unpack(data)) is not None:
                await self._deliver(*message)
        await self._let_go()
        await erase(self._store, self._entry.name)
        if entry is not None:  # Otherwise the write that holds it may yet arrive, and its reminder brings it back.
            await rows.remove(self._store, self._entry)
        return True

    async def _look(self) -> TaskEntry | None:
        return await rows.find(self._store, self._entry.agent, self._entry.id)

    def _agent(self) -> AgentActor:
        agent = self._registry.find(self._entry.agent)
        if not isinstance(agent, AgentActor):
            raise AgentNotFound(f"the agent {self._entry.agent!r} is not running")
        return agent

    async def _see_to_its_end(self, entry: TaskEntry, call: TaskCall) -> None:
        """Or until it has paused and may go on, or its entry has changed."""
        is_running = entry.status == "running"
        if self._child is None:
            # A turn that is being cancelled runs none of its code, so any options will do for that.
            options = work.options_for(entry, call, self._agent().options, self._origin) if is_running else fold({})
            self._registry.check_open()
            self._child = self._registry.child(entry.name, options, entry.unchanged)
        child, waiter = self._child, Waiter(Outcome(), entry.id)
        if is_running:
            waiter.stream, waiter.variables = _Relay(self._registry, entry), self._origin and self._origin.variables
            now = int(self._ports.clock.now() * 1000)
            child.send(
                Submit(Request(entry.id, now, [], "task", "wait", context=call.context, root=entry.agent), waiter)
            )
        else:
            child.send(Cancel(entry.id, waiter))
        waiter.outcome.when_done(self.wake)
        while not waiter.outcome.done:
            await self._pause(_LOOK_SECONDS)
            if not waiter.outcome.done and await self._look() != entry:
                return
        result = await _result(waiter.outcome)
        if isinstance(result, Reply) and result.status == "paused":
            await self._let_go()
            return await self._await_answer(entry, result.pending)
        account = await child.read(partial(account_of, entry, call))
        parts: dict[bytes, Json] = {DATA: self._message(call, child, result) if is_running else None}
        await self._let_go()
        await rows.advance(self._store, entry, "ended", parts | ({ACCOUNT: [*account]} if any(account) else {}))

    def _message(self, call: TaskCall, child: AgentActor, result: Reply | Error | None) -> Json:
        if isinstance(result, Reply) and result.status == "done":
            content, is_error = result.output
        else:
            cause = summarise(result) if isinstance(result, Error) else "It was cancelled."
            content, is_error = f"{cause} It may have had some of its effect.", True
        return *work.report(self._entry, content, is_error, child.options.limits), call.context

    async def _await_answer(self, entry: TaskEntry, asked: tuple[Question, ...]) -> None:
        ids, store = [question.id for question in asked], self._store
        self._board.listen(ids, self, self.wake)
        try:
            while ids and await self._look() == entry:
                still_open = await questions.open_among(store, entry.agent, ids)
                now = self._ports.clock.now()
                if sum(each.expires is None or each.expires > now for each in still_open) < len(ids):
                    return
                if not self._news.is_set():
                    self.asked = asked
                    self._changed()
                await self._pause(_LOOK_SECONDS)
        finally:
            self.asked = ()
            self._board.stop_listening(ids, self)

    async def _deliver(self, content: Json, marks: Json, context: Json) -> None:
        """As steering, it joins a running turn, starts one, or waits behind a paused one and its questions."""
        agent, accepted = self._agent(), Outcome[None]()
        now = int(self._ports.clock.now() * 1000)
        marks = {**(marks or {}), "from_runtime": self._entry.id}
        request = Request(self._entry.message_id, now, content, mode="steer", context=context, marks=marks)
        waiter = Waiter(Outcome(), request.id, self._origin and self._origin.variables, accepted)
        await agent.read(bool, whole=False)  # This runtime may still hold an earlier conversation of that name.
        agent.send(Submit(request, waiter, only_in=self._entry.stream))
        await accepted

    async def _let_go(self) -> None:
        """The child stops, which leaves its turn open."""
        if (child := self._child) is not None:
            await child.stop_because(AgentStopped(f"{child} was stopped"))
            self._child = None

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
        self._news.clear()


async def _result(outcome: Outcome[Reply]) -> Reply | Error | None:
    """How the task's turn stopped. What says nothing of the turn is raised."""
    try:
        return await outcome
    except (AgentStopped, StoreError):
        raise
    except Error as error:
        return error


class _Relay:
    """Passes a task's progress to its agent's subscribers, as events of the call that started it."""

    def __init__(self, registry: Registry, entry: TaskEntry) -> None:
        self._registry, self._entry = registry, entry
        self._agent = registry.running(entry.agent)  # It numbers the events, so it is kept from being collected.

    def put(self, event: Event) -> None:
        if isinstance(event, ToolUpdate):
            self._emit(ToolUpdate, event.name, event.update)
        elif isinstance(event, ChildEvent):
            self._emit(ChildEvent, event.event)

    def _emit(self, kind: type[Event], *fields: object) -> None:
        entry, agent = self._entry, self._registry.running(self._entry.agent)
        if not isinstance(agent, AgentActor):
            return
        if agent.turn is not None and agent.turn.id == entry.turn:
            agent.turn.emit(kind, entry.call_id, *fields)
        elif outlets := agent.publisher.outlets(agent.options):
            event = kind(agent.name, entry.turn, agent.publisher.next_seq(), *(entry.call_id, *fields))
            for outlet in outlets:
                outlet.put(event)

    async def room(self) -> None:
        """A task waits for no reader."""

    def close(self, error: BaseException | None = None) -> None:
        """The agent's events go on."""
