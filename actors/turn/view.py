"""A running turn as its handlers see it. What must wait, or changes what the turn does next, becomes a message."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from greenroom.actors.agent.messages import EffectResumes, EffectWaits, Flush, Halt, JournalFailed, Post
from greenroom.actors.journal import prompts
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import ADMIT, APPEND, NOTE, PATCH, PROMPT, REPLY, REVISE, STAGE, USAGE
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.stores.base import Conflict, Store
from greenroom.agent_scripts import Script
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.delivery.outlet import Sink
from greenroom.handlers.effect import Effect, Ending, Playback, current_effect
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.options import Options
from greenroom.handlers.working_state import WorkingState
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import Json, JsonObject, copy
from greenroom.protocol.errors import Error, StoreError, to_stored
from greenroom.protocol.events import Event, MessageEvent
from greenroom.protocol.limits import Limits
from greenroom.protocol.names import depth_of
from greenroom.protocol.replies import Question
from greenroom.protocol.usage import ModelCall

T = TypeVar("T")


class OpenTurn:
    """`TurnView`, in `handlers/effect.py`, describes these members."""

    joins = False
    playback: Playback | None = None
    ending: Ending | None = None
    error: Error | None = None
    deps: Any = None
    deps_owner: str | None = None
    _adjustments: tuple[Callable[[Options], Options], ...] = ()

    def __init__(
        self,
        journal: Journal,
        ports: Ports,
        post: Post,
        next_seq: Callable[[], int],
        options: Options,
        parent: Effect | None,
    ) -> None:
        conversation, log = journal.conversation, journal.conversation.turn
        assert log is not None
        self.journal = journal
        self.ports = ports
        self.post = post
        self.log = log
        self.id = log.request.id
        self.calls = log.calls
        self.agent = journal.name
        self.durable = journal.durable
        self.history = conversation.history
        self.state = conversation.state
        self.parent = parent
        self.loop = ports.loop
        self.clock = ports.clock
        self.options = options
        self.working_state = WorkingState()
        self.drafts: dict[str, Draft] = {}
        self.outputs: dict[str, Any] = {}
        self.sinks: list[Sink] = []
        self._next_seq = next_seq
        if parent is not None and depth_of(self.agent):  # A peer may go on without its asker, so it inherits nothing.
            self.deps, self.deps_owner = parent.turn.deps, parent.turn.deps_owner

    def configure(self, options: Options, sinks: list[Sink]) -> None:
        self.options, self.sinks = self.adjusted(options) if self._adjustments else options, sinks

    def adjust(self, change: Callable[[Options], Options]) -> None:
        self._adjustments += (change,)
        self.options = change(self.options)

    def adjusted(self, options: Options) -> Options:
        for change in self._adjustments:
            options = change(options)
        return options

    def fall_silent(self) -> list[Sink]:
        """Send no more events. Returns where they went."""
        sinks, self.sinks = self.sinks, []
        return sinks

    @property
    def limits(self) -> Limits:
        return self.options.limits

    @property
    def threads(self) -> Threads:
        return self.ports.threads.of(self.agent)

    @property
    def root(self) -> str:
        """The agent that takes the answers to its questions."""
        return self.log.request.root or self.agent

    @property
    def context(self) -> Json:
        return self.log.request.context

    @property
    def overrides(self) -> JsonObject:
        return self.log.request.overrides or {}

    @property
    def is_admitted(self) -> bool:
        return self.log.request.admitted is not None or "" in self.log.steps

    @property
    def results(self) -> dict[str, Any]:
        return self.log.results

    @property
    def usage(self) -> list[ModelCall]:
        return self.log.usage

    @property
    def function(self) -> str:
        return self.log.request.function

    @property
    def input(self) -> Json:
        return copy(self.log.request.final_input)

    @property
    def window(self) -> int | None:
        return self.log.window

    @property
    def listening(self) -> bool:
        return bool(self.sinks)

    @property
    def follow_ups(self) -> int:
        return sum(request.mode == "follow_up" for request in self.log.joined) if self.log.joined else 0

    def service(self, protocol: Callable[..., T]) -> T:
        return self.ports.service(protocol)

    def prepare_script(self, script: Script) -> None:
        self.ports.engines.prepare(script, self.limits)

    def on_close(self, owner: object, close: Callable[[], Awaitable[None]]) -> None:
        self.ports.closers.setdefault(owner, close)

    def count_marked(self, mark: str) -> int:
        return sum(message.mark(mark) is not None for message in self.log.staged.values())

    def message_named(self, value: Json) -> Message | None:
        name = value.get("id") if isinstance(value, dict) else None
        return self.log.staged.get(name) if isinstance(name, str) else None

    def revise_call(self, call_id: str, arguments: JsonObject) -> None:
        if self.ending is None:
            self.journal.add((REVISE, call_id, arguments))

    def rewrite(self, message_id: str, content: Json) -> None:
        if self.ending is None:
            self.journal.add((ADMIT, message_id, content))

    def elapsed(self) -> int:
        return int(self.clock.now() * 1000) - self.log.request.time

    def emit(self, kind: type[Event], *fields: object) -> None:
        if self.sinks:
            event = kind(self.agent, self.id, self._next_seq(), *fields)
            for sink in self.sinks:
                sink.put(event)

    async def pace(self) -> None:
        await asyncio.sleep(0)
        for sink in self.sinks:
            await sink.room()

    def spend(self, call: ModelCall) -> None:
        if self.ending is None:
            effect = current_effect.get()
            self.count(call, effect.key if effect is not None and effect.turn.id == self.id else None)

    def count(self, call: ModelCall, key: str | None) -> None:
        self.journal.add([USAGE, *call.to_fields(key)])

    def patch(self, private: bool, patch: Patch) -> None:
        effect = current_effect.get()
        if self.ending is not None:
            return
        if private or effect is None or effect.turn.id != self.id:
            return self.journal.add([PATCH, private, patch])
        for key, part in self.working_state.by_author(patch, effect.key).items():
            self.journal.add([PATCH, private, part, key])

    def record_prompt(self, effect: Effect, llm: object, prompt: JsonObject | None, tools: bytes | None = None) -> None:
        if effect.active and prompt is None:
            self.journal.add((PROMPT, effect.key, None))
        elif effect.active:
            model = llm if type(llm) is str else str(getattr(llm, "name", ""))
            prompts.record(self.journal, self.log, effect.key, model, prompt, tools, self.ports.store.salt)

    def record_reply(self, effect: Effect, outcome: JsonObject | Error) -> None:
        if effect.active and isinstance(outcome, Error):
            self.journal.add((REPLY, effect.key, [*to_stored(outcome), getattr(outcome, "status", None)]))
        elif effect.active and isinstance(outcome, dict):
            self.journal.add((REPLY, effect.key, {name: copy(outcome[name]) for name in outcome if name != "usage"}))

    def notes_on(self, key: str) -> JsonObject:
        return self.log.notes.get(key, {})

    def note(self, key: str, name: str, value: Json) -> JsonObject:
        self.journal.add((NOTE, key, name, value))
        return self.log.notes[key]

    def stage(self, key: str, body: JsonObject, marks: JsonObject | None = None) -> Message:
        self.journal.add([STAGE, key, self.elapsed(), body, marks])
        return self.log.staged[f"{self.id}.{key}"]

    def append(self, message: Message, announce: bool = True) -> None:
        self.journal.add((APPEND, self.log.key_of(message.id)))
        if announce and self.sinks:
            self.emit(MessageEvent, message.to_dict())

    def commit(self) -> Awaitable[None]:
        return flush(self.journal, self.post)

    async def load_history(self) -> None:
        journal = self.journal
        if self.history.first:
            try:
                whole = await read_whole(journal, journal.length, self.ports.store, self.post)
            except (StoreError, Conflict) as error:  # The handler must not take this for its tool's failure.
                self.post(JournalFailed(journal, error))
                raise
            if journal.failure is None:
                journal.conversation.recall(whole.conversation)

    def cancel(self) -> None:
        self.post(Halt(self))

    async def park(self, effect: Effect, asked: Iterable[Question]) -> None:
        """Wait, without counting as work, until one of these questions may have been settled."""
        resumed = self.loop.asyncio.create_future()
        self.post(EffectWaits(self, effect, tuple(asked), resumed))
        try:
            await resumed
        except asyncio.CancelledError:
            self.post(EffectResumes(self, effect))
            raise


async def read_whole(journal: Journal, length: int, store: Store, post: Post) -> Journal:
    """A whole journal with at least `length` of a partial one's entries. It is only to be read."""
    if journal.failure is not None:  # Its last entries will never be stored, so what counts is what the store has.
        await (stored := Journal(journal.name, True)).catch_up(store)
        return stored
    await flush(journal, post)
    return await journal.read_whole(store, length)


def flush(journal: Journal, post: Post) -> asyncio.Future[None]:
    """Settles once everything in the journal so far is stored."""
    stored = asyncio.get_running_loop().create_future()

    def settle(failure: Exception | None) -> None:
        if not stored.done():
            stored.set_result(None) if failure is None else stored.set_exception(failure)

    post(Flush(journal, settle))
    return stored
