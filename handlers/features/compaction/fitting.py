"""Deciding what a prompt keeps word for word. Sizes here are bytes, as `History` counts them."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from copy import copy

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.compaction.settings import CompactionSettings
from greenroom.handlers.features.compaction.summariser import NoSummary, Summariser
from greenroom.handlers.features.compaction.text import share_out, shorten_result, transcript, without_result
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.fitting import SMALL, SUMMARY, PromptSpan
from greenroom.handlers.models.prompt import assemble
from greenroom.handlers.models.repair.counts import shown_window
from greenroom.handlers.playback import WINDOW
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, History, text_size
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError
from greenroom.protocol.events import Compacted
from greenroom.protocol.log import WARNING, log

_UNBOUNDED = sys.maxsize
_SHORTEST_RESULT = 150
_NOTE_SIZE = 200
"""About what the note in the place of a dropped result takes. A smaller result stays."""
_ENOUGH = 0.6
"""Dropping results must get the messages under this share of the threshold, or it would soon be needed again."""
_HEADING = "A summary of our conversation so far:\n"
_SKIPPED = "[Some earlier messages are left out, because they could not be summarised.]"


class Compactor:
    """The prompt for one model call on `messages[start:stop]`: a summary, then the messages that it does not cover."""

    def __init__(self, effect: Effect, span: PromptSpan, settings: CompactionSettings, automatic: bool) -> None:
        history, start, stop = span.history, span.start, span.stop
        self._effect, self._tools, self._history = effect, span.tools, history
        self._settings, self._automatic = settings, automatic
        self._stop = min(stop, len(history.messages))
        self._start = self.first = min(start, self._stop)
        self._summary = ""
        self._shortened: dict[str, int] = {}
        """The size that each result which did not fit is cut to, by call id. Later prompts cut it the same way."""
        self._dropped_to = 0
        """Tool results before this position are left out."""
        # A window must not see what lies before it, and must not replace the summary of the whole.
        self._key = f"{SUMMARY} of a window" if start else SUMMARY
        stored = effect.turn.state.private.get(self._key)
        if stored and stored["from"] == start and stored["to"] <= self._stop:
            self.first, self._summary, self._shortened = stored["to"], stored["text"], stored.get("shortened", {})
            self._dropped_to = stored.get("dropped", 0)
        self._announced = max(self.first, self._dropped_to)
        self._window = self._room = _UNBOUNDED
        """The model's window, and how much of it the messages may take."""
        self._fixed = 0
        """The size of the system prompt and the tools."""

    def prompt(self, history: History) -> JsonObject:
        prompt = assemble(self._effect, self._tools, history, self.first, self._stop)
        if sizes := self._shortened:
            prompt["messages"] = [
                shorten_result(body, sizes[body["tool_call_id"]]) if body.get("tool_call_id") in sizes else body
                for body in prompt["messages"]
            ]
        if dropped := self._droppable(self._dropped_to):
            can_read = "read_result" in self._tools.by_name
            prompt["messages"] = [
                without_result(body, can_read) if body.get("tool_call_id") in dropped else body
                for body in prompt["messages"]
            ]
        if self._summary:
            prompt["messages"].insert(0, {"role": "user", "content": _HEADING + self._summary})
        return prompt

    async def fit(self) -> None:
        if not self._automatic:
            return
        size, effect = self._size, self._effect
        if size > SMALL or self._settings.context_window or shown_window(effect.turn, effect.options.llm):
            await self._measure()
        if size <= self._threshold:
            return
        try:
            if not self._drop_results():
                await self._compact(_UNBOUNDED)
        except ModelError as error:  # Sizes are estimates, on the safe side, so the prompt may fit as it is.
            log(WARNING, "compaction failed", agent=effect.turn.agent, exc_info=error)
        self._shorten_newest()
        self.keep()

    async def smaller(self, history: History, *, certain: bool) -> Compactor | None:
        smaller = copy(self)
        smaller._history = history
        newest, size = smaller._newest(), smaller._size
        if not self._automatic or not size:
            return None
        if (
            history.messages[self._stop - 1].body["role"] == "user"
            and smaller._between(newest, self._stop) > 0.9 * size
        ):
            return None  # The fault is the new message's, so the rest keeps its wording.
        await smaller._measure()
        smaller._window = min(smaller._window, smaller._fixed + size)
        smaller._room = min(smaller._room, self._room, size) // 2
        if not smaller._drop_results():
            await smaller._compact(_UNBOUNDED, stores=certain, skips=certain)
        smaller._shorten_newest()
        if certain:
            smaller.keep()
        return None if smaller.prompt(history) == self.prompt(history) else smaller

    def starting_at(self, position: int) -> Compactor | None:
        if not self._automatic:
            return None
        fresh = copy(self)
        fresh.first, fresh._summary = max(position, self.first), _SKIPPED
        return fresh

    def keep(self) -> None:
        self._store()
        if (position := max(self.first, self._dropped_to)) > self._announced:
            self._announced = position
            self._effect.turn.emit(Compacted, position)

    async def compact_now(self) -> str:
        await self._measure()
        await self._compact(self._size)
        return self._summary

    @property
    def _size(self) -> int:
        return self._size_without(self._dropped_to)

    def _size_without(self, results_before: int) -> int:
        saved = sum(self._droppable(results_before).values())
        return text_size(self._summary) + self._between(self.first, self._stop) - saved

    def _droppable(self, before: int) -> dict[str, int]:
        """What leaving out each result before a position saves, by call id."""
        messages, offsets = self._history.messages, self._history.offsets
        return {
            messages[at].body["tool_call_id"]: saved
            for at in range(self.first, min(before, self._stop))
            if (saved := offsets[at + 1] - offsets[at] - _NOTE_SIZE) > 0 and self._is_result(at)
        }

    def _drop_results(self) -> bool:
        """Leave out the results that a summary would cover, if that is enough. It costs no model call."""
        cut = min(self._newest(), self._cut(int(self._settings.keep * self._threshold)))
        is_enough = cut > self._dropped_to and self._size_without(cut) <= _ENOUGH * self._threshold
        if is_enough:
            self._dropped_to = cut
        return is_enough

    @property
    def _threshold(self) -> int:
        tokens = self._settings.max_tokens
        return self._room if tokens is None else min(self._room, tokens * BYTES_PER_TOKEN)

    def _between(self, start: int, stop: int) -> int:
        return self._history.offsets[stop] - self._history.offsets[start]

    async def _measure(self) -> None:
        self._fixed = text_size(self.prompt(self._history)["system"]) + len(self._tools.offered_json)
        self._window = await self._window_of(self._effect.options.llm, self._settings.context_window)
        if self._window != _UNBOUNDED:
            self._room = self._room_in(self._window)

    async def _window_of(self, llm: Backend, given: int | None = None) -> int:
        tokens = given or shown_window(self._effect.turn, llm) or await llm.context_window()
        return tokens * BYTES_PER_TOKEN if tokens else _UNBOUNDED

    def _room_in(self, window: int) -> int:
        return int(self._settings.at * max(window - self._fixed, window // 4))

    async def _compact(self, size: int, *, stores: bool = True, skips: bool = False) -> None:
        """Summarise until what is left is the share to keep, of `size` or of the threshold.

        With `skips`, a note takes the place of a part that the model will not summarise.
        """
        settings, turn = self._settings, self._effect.turn
        if not settings.context_window and (tokens := await self._effect.options.llm.context_window()):
            self._effect.note(WINDOW, tokens)
        window = await self._window_of(settings.llm) if settings.llm else self._window
        summariser = Summariser(self._effect, settings.llm or self._effect.options.llm, settings.instructions, window)
        try:
            while self.first < (cut := self._cut(int(settings.keep * min(size, self._threshold)))):
                offsets, room = self._history.offsets, summariser.room(self._summary)
                reach = bisect_right(offsets, offsets[self.first] + room, self.first, cut + 1) - 1
                await self._summarise(summariser, self._boundary(max(reach, self.first + 1)), skips)
                if stores:  # Piece by piece, so that a crash or a cancel does not make a long job start again.
                    self._store()
                    await turn.commit()
                if settings.llm is None and summariser.window < window:
                    self._room = min(self._room, self._room_in(summariser.window))
        finally:
            if stores and self._effect.active:
                self.keep()

    async def _summarise(self, summariser: Summariser, end: int, skips: bool) -> None:
        text, window = transcript(self._history.bodies(self.first, end)), summariser.window
        try:
            self._summary = await summariser.extend(
                self._summary, text, aim=self._threshold // 4, most=self._room * 2 // 5
            )
        except NoSummary as failure:
            if not skips:
                raise ModelError(f"the model gave no summary of the conversation: {failure}") from None
            log(WARNING, "messages left out with no summary", agent=self._effect.turn.agent, error=str(failure))
            summariser.window = window  # Smaller pieces did not help, so their size was not the cause.
            self._summary = f"{self._summary.removesuffix(_SKIPPED).strip()}\n{_SKIPPED}".strip()
        self.first = end

    def _store(self) -> None:
        turn, kept = self._effect.turn, {"from": self._start, "to": self.first, "text": self._summary}
        if self._shortened:
            calls = (message.body.get("tool_call_id") for message in self._history.messages[self.first :])
            kept["shortened"] = {call: self._shortened[call] for call in calls if call in self._shortened}
        if self._dropped_to > self.first:
            kept["dropped"] = self._dropped_to
        if (self._summary or self._shortened or "dropped" in kept) and kept != turn.state.private.get(self._key):
            turn.patch(True, {self._key: kept})

    def _cut(self, keep: int) -> int:
        """Where the messages that stay begin. The newest stay, unless they are calls that cannot be made to fit."""
        newest, offsets = self._newest(), self._history.offsets
        results = self._stop - newest - 1
        if results > 0 and self._is_result(self._stop - 1) and self._overfull(newest):
            least = self._between(newest, newest + 1) + results * _SHORTEST_RESULT
            if least > self._room // 2:
                return self._stop
        return min(newest, self._boundary(bisect_left(offsets, offsets[self._stop] - keep, self._history.first)))

    def _newest(self) -> int:
        """The position of the last message that a model sees, or if that is a result, of its call."""
        position = max(self.first, self._stop - 1)
        while position > self.first and (self._is_result(position) or not self._between(position, position + 1)):
            position -= 1
        return position

    def _boundary(self, position: int) -> int:
        """The first position from this one on that does not part a call from its result."""
        while position < self._stop and self._is_result(position):
            position += 1
        return position

    def _is_result(self, position: int) -> bool:
        return "tool_call_id" in self._history.messages[position].body

    def _overfull(self, newest: int) -> bool:
        return text_size(self._summary) + self._between(newest, self._stop) > self._room

    def _shorten_newest(self) -> None:
        """Shorten the newest results, if they alone are too much."""
        newest = self._newest()
        if newest < self._stop - 1 and self._is_result(self._stop - 1) and self._overfull(newest):
            sizes = {
                self._history.messages[position].body["tool_call_id"]: self._between(position, position + 1)
                for position in range(newest + 1, self._stop)
            }
            room = max(self._room // 2 - self._between(newest, newest + 1), len(sizes) * _SHORTEST_RESULT)
            self._shortened = self._shortened | share_out(sizes, room)
