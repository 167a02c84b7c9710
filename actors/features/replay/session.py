"""Replaying a recording, on a runtime of its own that keeps nothing and has no other agents."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextvars import Context
from functools import partial
from typing import Any

import msgspec

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit, Waiter
from greenroom.actors.features.replay.differences import Compare, Comparison, Difference
from greenroom.actors.features.replay.player import Meter, Player, Take
from greenroom.actors.features.replay.turns import (
    RecordedChange,
    RecordedInput,
    RecordedTurn,
    Transcriber,
    shared_length,
)
from greenroom.actors.features.timeline.calls import family
from greenroom.actors.features.wiring import with_features
from greenroom.actors.journal import prompts
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.reading import PastTurn
from greenroom.actors.journal.records import ACCEPT, DROP, HEAD, PATCH, SEED
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.stores import MemoryStore
from greenroom.actors.turn.turn import RunningTurn
from greenroom.handlers.concurrency.calling import call, on_thread
from greenroom.handlers.concurrency.clock import Clock
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.handlers.hooks import Hooks, Proceed
from greenroom.handlers.options import Options
from greenroom.handlers.services import Playbacks
from greenroom.handlers.turn_context import TurnContext
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, Record, copy, encode
from greenroom.protocol.errors import LimitExceeded, UsageError
from greenroom.protocol.usage import ModelCall, Usage

_THREADS = 64
_DEARER = 1.1
"""A model's cost varies from one call to the next, so only this much more is a difference."""
_NO_PROMPTS = "The prompts of {} were not stored, so they are not compared."
_NO_INPUT = "The input of {} never got past middleware, so it is not replayed."


class ReplayedTurn(Record, frozen=True):
    """A turn's input, and what it answered each time: its reply's text or its output, or `None` for neither."""

    input: Json
    recorded: Json
    replayed: Json


class Replay(Record, frozen=True):
    """What `replay` found. It prints as a diff, and is true if there is none."""

    differences: tuple[Difference, ...]
    usage: Usage
    """What the live model used. Recorded replies use nothing."""
    recorded_usage: Usage
    turns: tuple[ReplayedTurn, ...]
    missing: tuple[str, ...]
    """What could not be compared, because the recording lacks it."""

    @property
    def same(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.same

    def __repr__(self) -> str:
        count = f"{len(self.turns)} turn{'' if len(self.turns) == 1 else 's'}"
        return "\n".join([*map(str, self.differences or [f"No differences in {count}."]), *self.missing])


class _Unhurried(Clock):
    """With recorded replies there is nothing to wait for, as between the tries of a call."""

    async def sleep_until(self, when: float) -> None:
        await asyncio.sleep(0)


class _RewrittenInputs:
    """The innermost turn middleware. Only the changed form of such an input was recorded, so that form stands."""

    def __init__(self) -> None:
        self.by_id: dict[str, Json] = {}

    def expect(self, turn: RecordedTurn) -> None:
        self.by_id = {each.id: each.content for each in (turn.input, *turn.joined) if each.is_rewritten}

    async def turn(self, turn: TurnContext[Any], proceed: Proceed) -> Any:
        if turn.id in self.by_id:
            turn.input = copy(self.by_id[turn.id])
        return await proceed(turn)


class ReplaySession:
    """It implements `Playbacks`. Each turn starts from the recorded conversation, whatever the last one did."""

    def __init__(self, loop: Loop, is_live: bool, compare: Compare | None, meter: Meter | None) -> None:
        self._registry = with_features(Registry(loop, MemoryStore(), Clock() if is_live else _Unhurried(), _THREADS))
        self._ports = self._registry.ports
        self._ports.hooks.on_options.clear()  # No schedule starts.
        self._ports.hooks.services[Playbacks] = lambda: self
        self._is_live, self._compare, self._meter = is_live, compare, meter
        self._transcriber = Transcriber(prompts.rebuild)
        self._messages: list[Message] = []
        self._agreed = 0
        """How many of those the replayed conversation is known to start with."""
        self._state: dict[str, bytes] = {}
        self._private: dict[str, Json] = {}
        self._take: Take

    def of(self, turn: RunningTurn) -> Player:
        self._take.players[turn.id] = Player(self._take, turn)
        return self._take.players[turn.id]

    async def run(self, name: str, turns: Iterable[RecordedTurn], options: Options) -> Replay:
        differences: dict[bytes, Difference] = {}
        spent: list[ModelCall] = []
        spent_before: list[ModelCall] = []
        answers, old_turns, held_turns = [], [], []
        rewritten, has_hooks = _RewrittenInputs(), bool(options.middleware.turn)
        if has_hooks:
            options = options.replace(middleware=Hooks([*options.middleware.items, rewritten]))
        try:
            actor = self._registry.spawn(name, options.replace(subscribers=(), history=()))
            for number, old in enumerate(turns, 1):
                rewritten.expect(old)
                is_held = old.input.content is None
                if not has_hooks and (rewritten.by_id or (is_held and _was_turned_away(old))):
                    gone = Difference(
                        number, "messages", "middleware changed or stopped the input, and there is none to do so"
                    )
                    differences[encode([number, gone.summary])] = gone
                if is_held:
                    self._apply(old.before or RecordedChange())
                    self._apply(old.added)
                    answers.append(ReplayedTurn(None, _answer(old), None))
                    held_turns.append(number)
                    continue
                new, used = await self._replay(actor, old)
                comparison = Comparison(number, self._take, self._compare)
                compare = partial(comparison.turns, old, new)
                await call(compare, self._ports.threads) if self._compare else compare()
                for each in comparison.found:  # A changed prompt or tool is in every turn, and is told once.
                    place = 0 if each.kind in ("system", "tools", "messages") else number
                    differences.setdefault(encode([place, each.summary, each.recorded, each.replayed]), each)
                spent += used if self._is_live else ()
                spent_before += (each for recorded in old.calls for each in recorded.usage)
                answers.append(ReplayedTurn(old.input.content, _answer(old), _answer(new)))
                old_turns += [number] * old.is_old
        finally:
            await self._registry.close(0)
        usage, recorded_usage = Usage.of(spent), Usage.of(spent_before)
        dearer = await on_thread(_dearer, recorded_usage, usage) if spent else None
        gaps = {_NO_PROMPTS: old_turns, _NO_INPUT: held_turns}
        missing = tuple(text.format(_ranges(numbers)) for text, numbers in gaps.items() if numbers)
        return Replay((*differences.values(), *filter(None, [dearer])), usage, recorded_usage, tuple(answers), missing)

    async def _replay(self, actor: AgentAddress, old: RecordedTurn) -> tuple[RecordedTurn, list[ModelCall]]:
        take = self._take = Take(self._is_live, self._meter, partial(self._join, actor), {old.input.id: old})
        self._apply(old.before or RecordedChange())
        await actor.edit(partial(self._begin, old))
        turn: PastTurn = await actor.edit(self._end)  # An edit waits for the turn.
        if take.is_over_budget:
            raise LimitExceeded("the replay has reached its spending cap")
        self._apply(old.added)
        logs = [member.log for member in family(turn)]
        frames = [attempt.frame for log in logs for attempts in log.attempts.values() for attempt in attempts]
        for digest in prompts.shared_texts(frames) - self._transcriber.texts.keys():
            self._transcriber.texts[digest] = await prompts.load(self._ports.store, digest)
        return self._transcriber.alone(turn, take.settled), turn.log.usage

    def _apply(self, change: RecordedChange) -> None:
        """Follow the recorded conversation."""
        if change.keep is not None:
            del self._messages[change.keep :]
            self._agreed = min(self._agreed, change.keep)
        self._messages += change.messages
        for key, value in change.state.items():
            self._state.update({key: encode(value[0])}) if value else self._state.pop(key, None)
        for key, value in change.private.items():
            self._private.update({key: value[0]}) if value else self._private.pop(key, None)

    def _begin(self, old: RecordedTurn, journal: Journal) -> None:
        """An edit, which brings the conversation to where the recorded turn began, and queues that turn."""
        have, wanted = journal.conversation.history.messages, self._messages
        news = [
            [(each.id, each.body, each.mark("excluded")) for each in side[self._agreed :]] for side in (have, wanted)
        ]
        kept = self._agreed + shared_length(zip(*news, strict=False))
        try:
            if kept < len(have):
                journal.add([HEAD, have[kept - 1].id if kept else None])
            if kept < len(wanted):
                journal.add([SEED, [msgspec.structs.astuple(message) for message in wanted[kept:]]])
        except (LookupError, TypeError) as error:
            raise UsageError(f"the recording's messages are damaged before the turn {old.input.id!r:.40}") from error
        self._agreed, state = len(wanted), journal.conversation.state
        for private, has, wants in ((False, state.values, self._state), (True, state.private, self._private)):
            if has != wants:
                journal.add([PATCH, private, dict.fromkeys(has) | wants])
        for given in (old.input, *(each for each in old.joined if each.before == 0)):
            request = self._request(given)
            if given is old.input:
                request.again = old.again or {}
            journal.add((ACCEPT, request.id, request.time, request.input, request.settings()))

    def _end(self, journal: Journal) -> PastTurn:
        conversation = journal.conversation
        for request_id in list(conversation.queue):  # The turn did not take it, so it would start one of its own.
            journal.add([DROP, conversation.seq, request_id, "cancelled", None])
        turn = next(iter(self._take.players.values())).turn
        length = len(turn.history.messages)
        return PastTurn(turn.log, conversation.ended[turn.id], turn.history, length, conversation.state.version)

    def _join(self, actor: AgentAddress, given: RecordedInput) -> None:
        actor.send(Submit(self._request(given), Waiter(Outcome(), given.id, Context())))

    def _request(self, given: RecordedInput) -> Request:
        settings = dict(given.settings)
        if "overrides" in settings:  # The replay has its own model, and a deps object was never stored.
            settings["overrides"] = {
                k: v for k, v in settings["overrides"].items() if k not in ("llm", "deps", "live", "history")
            } or None
        try:
            return Request.of(given.id, int(self._ports.clock.now() * 1000), given.content, settings)
        except TypeError as error:
            raise UsageError(f"the recording has a setting that this release lacks: {error}") from None


def _answer(turn: RecordedTurn) -> Json:
    return None if turn.status != "done" else turn.output if turn.reply is None else turn.reply


def _was_turned_away(turn: RecordedTurn) -> bool:
    """For a turn that never began its script: whether that was middleware's decision, and no fault or cancel."""
    return turn.status == "done" or (turn.error is not None and turn.error[0] == "Refused")


def _dearer(before: Usage, now: Usage) -> Difference | None:
    """In dollars if both prices are known, and otherwise in tokens."""
    if before.cost is not None and now.cost is not None:
        was, spent, form = before.cost, now.cost, "${:.4f}"
    else:
        was, spent, form = (
            before.input_tokens + before.output_tokens,
            now.input_tokens + now.output_tokens,
            "{:,} tokens",
        )
    if not before.calls or spent <= was * _DEARER:
        return None
    return Difference(0, "cost", "the replay costs more", form.format(was), form.format(spent))


def _ranges(numbers: list[int]) -> str:
    return f"turn {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} turns, from turn {numbers[0]} on,"
