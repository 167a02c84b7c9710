"""Deciding what a prompt keeps word for word. Sizes here are bytes, as `History` counts them."""

from __future__ import annotations

import sys
from bisect import bisect_left, bisect_right
from typing import ClassVar

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.compaction.settings import settings_of
from greenroom.handlers.features.compaction.summariser import Summariser
from greenroom.handlers.features.compaction.text import shorten_results, transcript
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.prompt import SMALL, SUMMARY, assemble
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, text_size
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError
from greenroom.protocol.events import Event
from greenroom.protocol.log import WARNING, log

_UNBOUNDED = sys.maxsize
_SHORTEST_RESULT = 150
_HEADING = "A summary of our conversation so far:\n"


class Compacted(Event, frozen=True, tag="compacted"):
    """Prompts now hold a summary in place of the messages before `position` in the history."""

    type: ClassVar[str] = "compacted"
    position: int


class Fitter:
    """The prompt for one model call on `messages[start:stop]`: a summary, then the messages that it does not cover."""

    def __init__(self, effect: Effect, tools: Tools, start: int, stop: int) -> None:
        self._effect, self._tools = effect, tools
        self._history = history = effect.turn.history
        self._settings = settings_of(effect.options)
        self._automatic = effect.options.given.get("compaction") is not False
        self._stop = min(stop, len(history.messages))
        self._start = self._first = min(start, self._stop)
        self._summary = ""
        # A window must not see what lies before it, and must not replace the summary of the whole.
        self._key = f"{SUMMARY} of a window" if start else SUMMARY
        stored = effect.turn.state.private.get(self._key)
        if stored and stored["from"] == start and stored["to"] <= self._stop:
            self._first, self._summary = stored["to"], stored["text"]
        self._window = self._room = _UNBOUNDED
        """The model's window, and how much of it the messages may take."""
        self._fixed = 0
        """The size of the system prompt and the tools."""

    async def prompt(self) -> JsonObject:
        """The prompt, compacted first if it has grown too large."""
        prompt = self._assemble()
        if not self._automatic:
            return prompt
        size = self._size
        if size > SMALL or self._settings.context_window:
            await self._measure(prompt)
        if size <= self._threshold:
            return prompt
        try:
            await self._compact(_UNBOUNDED)
        except ModelError as error:  # Sizes are estimates, on the safe side, so the prompt may fit as it is.
            log(WARNING, "compaction failed", agent=self._effect.turn.agent, exc_info=error)
        return self._fitted()

    async def smaller_than(self, refused: JsonObject) -> JsonObject | None:
        """What to send in place of a prompt that overflowed, or None if compaction cannot help."""
        if not self._automatic or not refused["messages"]:
            return None
        newest, size = self._newest(), self._size
        if refused["messages"][-1]["role"] == "user" and self._between(newest, self._stop) > 0.9 * size:
            return None  # The fault is the new message's, so the rest keeps its wording.
        await self._measure(refused)
        self._window = min(self._window, self._fixed + size)
        self._room = min(self._room, size) // 2
        await self._compact(_UNBOUNDED)
        prompt = self._fitted()
        return None if prompt["messages"] == refused["messages"] else prompt

    async def compact_now(self) -> str:
        """Summarise the older part whatever its size, and return the summary."""
        await self._measure(self._assemble())
        await self._compact(self._size)
        return self._summary

    @property
    def _size(self) -> int:
        return text_size(self._summary) + self._between(self._first, self._stop)

    @property
    def _threshold(self) -> int:
        tokens = self._settings.max_tokens
        return self._room if tokens is None else min(self._room, tokens * BYTES_PER_TOKEN)

    def _between(self, start: int, stop: int) -> int:
        return self._history.offsets[stop] - self._history.offsets[start]

    async def _measure(self, prompt: JsonObject) -> None:
        self._fixed = text_size(prompt["system"]) + len(self._tools.specs_json)
        self._window = await _window_of(self._effect.options.llm, self._settings.context_window)
        if self._window != _UNBOUNDED:
            self._room = self._room_in(self._window)

    def _room_in(self, window: int) -> int:
        return int(self._settings.at * max(window - self._fixed, window // 4))

    async def _compact(self, size: int) -> None:
        """Summarise until what is left is the share to keep, of `size` or of the threshold."""
        settings, turn, before = self._settings, self._effect.turn, self._first
        window = await _window_of(settings.llm) if settings.llm else self._window
        summariser = Summariser(self._effect, settings.llm or self._effect.options.llm, settings.instructions, window)
        while self._first < (cut := self._cut(int(settings.keep * min(size, self._threshold)))):
            offsets = self._history.offsets
            reach = bisect_right(offsets, offsets[self._first] + summariser.room(self._summary), hi=cut + 1) - 1
            end = self._boundary(max(reach, self._first + 1))
            text = transcript(self._history.bodies(self._first, end))
            self._summary = await summariser.extend(
                self._summary, text, aim=self._threshold // 4, most=self._room * 2 // 5
            )
            self._first = end
            # Stored piece by piece, so that a crash or a cancel does not make a long job start again.
            turn.patch(True, {self._key: {"from": self._start, "to": end, "text": self._summary}})
            await turn.commit()
            if settings.llm is None and summariser.window < window:
                self._room = min(self._room, self._room_in(summariser.window))
        if self._first > before:
            turn.emit(Compacted, self._first)

    def _cut(self, keep: int) -> int:
        """Where the messages that stay begin. The newest stay, unless they are calls that cannot be made to fit."""
        newest, offsets = self._newest(), self._history.offsets
        results = self._stop - newest - 1
        if results > 0 and self._is_result(self._stop - 1) and self._overfull(newest):
            least = self._between(newest, newest + 1) + results * _SHORTEST_RESULT
            if least > self._room // 2:
                return self._stop
        return min(newest, self._boundary(bisect_left(offsets, offsets[self._stop] - keep)))

    def _newest(self) -> int:
        """The position of the last message that a model sees, or if that is a result, of its call."""
        position = max(self._first, self._stop - 1)
        while position > self._first and (self._is_result(position) or not self._between(position, position + 1)):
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

    def _assemble(self) -> JsonObject:
        prompt = assemble(self._effect, self._tools, self._first, self._stop)
        if self._summary:
            prompt["messages"].insert(0, {"role": "user", "content": _HEADING + self._summary})
        return prompt

    def _fitted(self) -> JsonObject:
        """The prompt, with the newest results shortened if they alone are too much."""
        prompt, newest = self._assemble(), self._newest()
        messages = prompt["messages"]
        if messages and messages[-1]["role"] == "tool" and self._overfull(newest):
            sizes = [self._between(position, position + 1) for position in range(newest + 1, self._stop)]
            room = max(self._room // 2 - self._between(newest, newest + 1), len(sizes) * _SHORTEST_RESULT)
            messages[-len(sizes) :] = shorten_results(messages[-len(sizes) :], sizes, room)
        return prompt


async def _window_of(llm: Backend, given: int | None = None) -> int:
    tokens = given or await llm.context_window()
    return tokens * BYTES_PER_TOKEN if tokens else _UNBOUNDED
