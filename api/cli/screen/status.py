"""The line under the input."""

from __future__ import annotations

from collections.abc import Sequence

from greenroom.cli.chat.commands import model_name
from greenroom.cli.chat.session import ChatSession
from greenroom.handlers.concurrency.calling import on_thread
from greenroom.protocol.usage import ModelCall


class StatusLine:
    def __init__(self, session: ChatSession) -> None:
        self._session = session
        self._prices: list[float | None] = []
        """Of each model call so far, so that none is priced twice."""
        self.text = ""

    async def refresh(self) -> None:
        agent = self._session.agent.aio
        usage = await agent.usage()
        self._prices += await on_thread(_prices, usage.calls[len(self._prices) :])
        parts = [
            model_name(self._session, usage),
            f"{_short(usage.input_tokens)} in, {_short(usage.output_tokens)} out",
        ]
        if known := [price for price in self._prices if price is not None]:
            total = sum(known)
            parts.append(f"{'over ' * (len(known) < len(self._prices))}${total:.{2 if total >= 1 else 4}f}")
        if count := len(await agent.tasks()):
            parts.append(f"{count} task{'s' * (count > 1)}")
        self.text = " · ".join([*parts, *await agent.status_line()])


def _prices(calls: Sequence[ModelCall]) -> list[float | None]:
    return [call.cost for call in calls]


def _short(tokens: int) -> str:
    return str(tokens) if tokens < 1000 else f"{tokens / 1e3:.1f}k" if tokens < 1e6 else f"{tokens / 1e6:.2f}M"
