"""Writing a summary of any amount of text, with calls that each fit the window."""

from __future__ import annotations

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.compaction.text import piece, shorten
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.call import ModelRequest, Unheard, generate
from greenroom.handlers.models.draft import Draft
from greenroom.protocol.conversation.history import text_size
from greenroom.protocol.errors import ContextOverflow, ModelError
from greenroom.protocol.log import WARNING, log

# Sizes are bytes.
_SHORTEST_SUMMARY = 600
_SHORTEST_PIECE = 200
_LABELS = 120
_PER_WORD = 10
_MOST_WORDS = 1500


class Summariser:
    """Reads the text piece by piece. Each call is given the summary so far, and returns the next."""

    def __init__(self, effect: Effect, llm: Backend, instructions: str, window: int) -> None:
        self._effect = effect
        self._llm = llm
        self._instructions = instructions
        self._fixed = text_size(instructions) + _LABELS
        self.window = window
        """In bytes. It shrinks whenever the model refuses a prompt as too long."""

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
                written = await self._ask(summary, part, words)
            except ContextOverflow:
                refused = text_size(summary) + text_size(part)
                if refused <= _SHORTEST_SUMMARY + _SHORTEST_PIECE:
                    raise
                self.window = (self._fixed + refused) * 2 // 3
                continue
            summary, start = shorten(written, longest), start + len(part)
            if summary != written:
                log(WARNING, "summary too long, and shortened", agent=self._effect.turn.agent, words_asked=words)
        return summary

    async def _ask(self, summary: str, part: str, words: int) -> str:
        effect = self._effect
        earlier = f"<earlier_summary>\n{summary}\n</earlier_summary>\n" if summary else ""
        prompt = {
            "system": f"{self._instructions} Use at most {words} words.",
            "messages": [{"role": "user", "content": f"{earlier}<conversation>\n{part}</conversation>"}],
            "tools": [],
        }
        draft = Draft(effect.id, Unheard(effect.turn.spend), effect.options.limits.message_mb)
        reply = await generate(ModelRequest(prompt, self._llm, effect, summarising=True), draft)
        written: str = reply["content"].strip()
        if not written or reply["stop"] == "refusal":
            raise ModelError(f"the model gave no summary of the conversation: {written or 'its reply was empty':.200}")
        return written
