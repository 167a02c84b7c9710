"""Writing a summary of any amount of text, with calls that each fit the window."""

from __future__ import annotations

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.compaction.text import piece, shorten
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.draft import EMPTY_REPLY, Draft
from greenroom.handlers.models.repair.causes import is_refusal
from greenroom.handlers.models.repair.counts import shown_window
from greenroom.handlers.models.request import ModelRequest, Unheard, generate
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, text_size
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import InvalidRequest, ModelError
from greenroom.protocol.log import WARNING, log

# Sizes are bytes.
_SHORTEST_SUMMARY = 600
_SHORTEST_PIECE = 200
_LABELS = 120
_PER_WORD = 10
_MOST_WORDS = 1500


class NoSummary(Exception):
    """The model answers, but will not or cannot summarise this text."""


class Summariser:
    """Reads the text piece by piece. Each call is given the summary so far, and returns the next."""

    def __init__(self, effect: Effect, llm: Backend, instructions: str, window: int) -> None:
        self._effect = effect
        self._llm = llm
        self._instructions = instructions
        self._fixed = text_size(instructions) + _LABELS
        self.window = window
        """In bytes. It shrinks whenever the model refuses a prompt, since any refusal may be an overflow."""

    def room(self, summary: str) -> int:
        """How much new text one call can take. A quarter of the window is left for the reply."""
        return max(_SHORTEST_PIECE, self.window * 3 // 4 - self._fixed - text_size(summary))

    async def extend(self, summary: str, text: str, *, aim: int, most: int) -> str:
        """The summary with the text added. The model is asked for `aim` bytes, and may give up to `most`."""
        start = 0
        while start < len(text):
            longest = max(_SHORTEST_SUMMARY, min(most, self.window // 3))
            if text_size(summary) > longest:  # It was written for a larger window, so it is read like the rest.
                summary, text, start = "", f"{summary}\n{text[start:]}", 0
            part = piece(text, start, self.room(summary))
            words = min(_MOST_WORDS, max(_SHORTEST_SUMMARY, min(aim, longest)) // _PER_WORD)
            try:
                written = await self._write(summary, part, words)
            except ModelError as error:
                self._shrink(error, text_size(summary) + text_size(part))
                continue
            summary, start = shorten(written, longest), start + len(part)
            if summary != written:
                log(WARNING, "summary too long, and shortened", agent=self._effect.turn.agent, words_asked=words)
        return summary

    def _shrink(self, error: ModelError, refused: int) -> None:
        """Take a smaller window after an error, or raise if that cannot help."""
        if not is_refusal(error) or refused <= _SHORTEST_SUMMARY + _SHORTEST_PIECE:
            raise NoSummary(error) if isinstance(error, InvalidRequest) or EMPTY_REPLY in str(error) else error
        self.window = (self._fixed + refused) * 2 // 3
        if tokens := shown_window(self._effect.turn, self._llm):
            self.window = min(self.window, tokens * BYTES_PER_TOKEN)

    async def _write(self, summary: str, part: str, words: int) -> str:
        reply = await self._ask(summary, part, words)
        if reply["stop"] == "length" and (fitted := len(reply["content"].split())):
            reply = await self._ask(summary, part, max(1, min(words, fitted) // 2))
        if reply["stop"] == "length":
            raise NoSummary("it ran out of tokens before the summary was whole; raise max_tokens")
        written: str = reply["content"].strip()
        if not written or reply["stop"] == "refusal":
            raise NoSummary(f"{written or 'its reply was empty':.200}")
        return written

    async def _ask(self, summary: str, part: str, words: int) -> JsonObject:
        effect = self._effect
        earlier = f"<earlier_summary>\n{summary}\n</earlier_summary>\n" if summary else ""
        prompt = {
            "system": f"{self._instructions} Use at most {words} words.",
            "messages": [{"role": "user", "content": f"{earlier}<conversation>\n{part}</conversation>"}],
            "tools": [],
        }
        draft = Draft(effect.id, Unheard(effect.turn.spend), effect.options.limits.message_mb)
        return await generate(ModelRequest(prompt, self._llm, effect, summarising=True), draft)
