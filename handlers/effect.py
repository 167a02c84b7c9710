"""What a handler is given: one request from a script, and a view of the turn that made it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

import msgspec

from greenroom.agent_scripts import Script
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.threads import Threads
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.options import Options
from greenroom.handlers.working_state import WorkingState
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import Patch, State
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import Error
from greenroom.protocol.events import Event
from greenroom.protocol.limits import Limits
from greenroom.protocol.replies import Decision, Question, QuestionKind
from greenroom.protocol.usage import ModelCall

T = TypeVar("T")

Ending = Literal["done", "failed", "cancelled", "paused", "suspended"]
"""Why a turn stopped running. A `suspended` turn stays open in the store, for the next process to continue."""

Handler = Callable[["Effect", Any], Awaitable[Any]]
"""Takes an effect and its payload. Returns JSON data or a `Message`, which the journal records, or raises `Error`.

After a pause or a crash, a handler whose result was not recorded runs again from its top, with its notes.
"""

current_effect: ContextVar[Effect | None] = ContextVar("greenroom.effect", default=None)
"""The effect that the running code serves."""


@dataclass(frozen=True, slots=True)
class Held:
    """A handler's result that stays with the host, in `turn.results`. The script gets only `shown`."""

    value: Json
    shown: Json = None


class Playback(Protocol):
    """Stands between a turn that is being run again and the world, and gives it the results of the first time."""

    async def serve(self, effect: Effect, handler: Handler, payload: Json) -> Any:
        """Every effect of the turn passes through here."""

    async def call(
        self, effect: Effect, kind: str, name: str, arguments: Json, run: Callable[[], Awaitable[Any]], idempotent: bool
    ) -> Any:
        """See `call_outside`, in `playback.py`."""

    def decide(self, effect: Effect, name: str, kind: str, payload: Json) -> tuple[Question, Decision] | None:
        """The answer to a question, unless a person is to be asked."""

    def time_of(self, scope: str) -> int:
        """The time that a script is to see in its next step."""


class TurnView(Protocol):
    """A running turn, as handlers and middleware see it. Use it on the runtime's loop only."""

    id: str
    agent: str
    """The agent's name."""
    options: Options
    """The agent's options as they are now."""
    history: History
    state: State
    working_state: WorkingState
    parent: Effect | None
    """The other agent's effect that this turn works for."""
    calls: dict[str, JsonObject]
    """The tool calls of this turn's model replies by id, whether or not the script has appended them."""
    drafts: dict[str, Draft]
    """Model replies on their way, so that a cancel can keep what the user has seen."""
    outputs: dict[str, Any]
    """The value of each answer that has passed the checks of `output`, by its text."""
    ending: Ending | None
    error: Error | None
    """Why it failed, once `ending` says that it has."""
    loop: Loop
    clock: Clock
    post: Callable[[Any], None]
    """The way to the agent's actor, which also stands for that agent."""
    durable: bool
    """Whether its store outlives the process, so that a crash can cut it off and another process go on with it."""
    playback: Playback | None
    deps: Any
    """The application's live objects for this turn."""
    deps_owner: str | None
    """The id of the turn that was given `deps` as an object. Otherwise they follow from `context`."""
    joins: bool
    """Whether middleware is being shown a steering or follow-up message, before that joins the running turn."""

    @property
    def limits(self) -> Limits: ...

    @property
    def threads(self) -> Threads:
        """The agent's share of the runtime's threads."""

    @property
    def context(self) -> Json: ...

    @property
    def overrides(self) -> JsonObject:
        """The settings that the caller gave for this turn alone."""

    @property
    def is_admitted(self) -> bool:
        """Whether its input has got past the turn middleware, in this process or an earlier one."""

    @property
    def results(self) -> dict[str, Any]:
        """The result of each effect so far, by key."""

    @property
    def usage(self) -> list[ModelCall]: ...

    @property
    def function(self) -> str:
        """`chat`, or the function that the turn runs."""

    @property
    def input(self) -> Json:
        """A copy of a chat's content, or of a function's arguments."""

    @property
    def window(self) -> int | None:
        """How many earlier messages the turn may see, or `None` for all."""

    @property
    def listening(self) -> bool:
        """Whether anyone receives this turn's events."""

    @property
    def follow_ups(self) -> int:
        """How many follow-up messages have joined the turn."""

    def on_close(self, owner: object, close: Callable[[], Awaitable[None]]) -> None:
        """Have the runtime await `close()` when it closes, once for each owner."""

    def adjust(self, change: Callable[[Options], Options]) -> None:
        """Run the rest of the turn with changed options, even if the agent's own change meanwhile."""

    def rewrite(self, message_id: str, content: Json) -> None:
        """Admit a request with this input, or with `None` its own. An earlier message gets it as its content."""

    def count_marked(self, mark: str) -> int:
        """How many of this turn's messages have a mark."""

    def message_named(self, value: Json) -> Message | None:
        """The message of this turn that a script's value names, if it names one."""

    def revise_call(self, call_id: str, arguments: JsonObject) -> None:
        """Have the history show the arguments that a call really runs with."""

    def emit(self, kind: type[Event], *fields: object) -> None: ...

    async def pace(self) -> None:
        """Let the loop run, and wait for slow readers. Call it every so many events."""

    def spend(self, call: ModelCall) -> None: ...

    def patch(self, private: bool, patch: Patch) -> None:
        """Change `state`."""

    def record_prompt(self, effect: Effect, llm: object, prompt: JsonObject | None, tools: bytes | None = None) -> None:
        """Keep what a model is about to be sent. `tools` is the JSON of its tools, if that is at hand."""

    def record_reply(self, effect: Effect, outcome: JsonObject | Error) -> None:
        """Keep what came of the last prompt, if the effect's result will not show it."""

    def notes_on(self, key: str) -> JsonObject: ...

    def note(self, key: str, name: str, value: Json) -> JsonObject:
        """Returns all the notes that the key has."""

    def stage(self, key: str, body: JsonObject, marks: JsonObject | None = None) -> Message:
        """Record a message, whose id is made from the key, without adding it to the history."""

    def append(self, message: Message, announce: bool = True) -> None:
        """Add a staged message to the history."""

    async def load_history(self) -> None:
        """Have `history` hold every message. Without `reads_history`, it may start where the prompt does."""

    def commit(self) -> Awaitable[None]:
        """Wait until everything recorded so far is in the store."""

    def ask(
        self, effect: Effect, name: str, kind: QuestionKind, payload: Json, seconds: float | None = None
    ) -> Awaitable[tuple[Question, Decision]]:
        """Ask a person, once for each `name`. If the turn has nothing else to do, it pauses and cancels the handler."""

    async def run_script(
        self, effect: Effect, script: Script, handlers: Mapping[str, Handler], start: JsonObject, *, trusted: bool
    ) -> Json:
        """Run a script within an effect, one to each. It is journaled, paused and recovered with the turn."""

    def prepare_script(self, script: Script) -> None:
        """An untrusted script may be run soon, so have a worker and a fresh context made ready."""

    def service(self, protocol: Callable[..., T]) -> T:
        """The runtime's implementation of one of the protocols in `services.py`."""

    def cancel(self) -> None: ...


class Effect(msgspec.Struct, eq=False):
    """One request from a script."""

    turn: TurnView
    key: str
    """Its name within the turn."""
    id: str
    """Unique in the store, and the same each time the effect is recovered."""
    ordinal: int
    """1 for the script's first effect of this kind."""
    notes: JsonObject
    """What the handler has recorded so far, in this process or an earlier one."""
    options: Options
    gate: Callable[[], Awaitable[Callable[[], None]]] | None = None
    """Awaited before each run of a user's function. What it returns is called when the function stops."""
    ended: bool = False
    """Whether this run of the handler has seen its function return or raise, so middleware may call it again."""
    active: bool = True
    """False once the turn no longer waits for it."""

    @property
    def threads(self) -> Threads:
        return self.turn.threads

    @property
    def limits(self) -> Limits:
        return self.options.limits

    def note(self, name: str, value: Json) -> None:
        """Record something that the handler must know if it runs again."""
        if self.active:
            self.notes = self.turn.note(self.key, name, value)
