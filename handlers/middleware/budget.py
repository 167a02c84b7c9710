"""A bound on what a turn or a conversation spends, its children included."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from greenroom.handlers.checks import check_amount, check_count
from greenroom.handlers.concurrency.calling import call as call_function
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.models.call import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, body_size, text_size
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import LimitExceeded, ToolError, UsageError
from greenroom.protocol.usage import ModelCall


@dataclass(frozen=True, kw_only=True, eq=False)
class CallBudget:
    """Refuse calls once a budget is spent. A model call then fails the turn, and a tool call gets an error result."""

    model_calls: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    """Input and output together."""
    cost: float | None = None
    """In US dollars."""
    price: tuple[float, float] | None = None
    """Dollars for a million input tokens and a million output tokens, for models whose price is not known."""
    per: Literal["turn", "conversation"] = "turn"

    inherited = True

    def __post_init__(self) -> None:
        for name in ("model_calls", "tool_calls", "tokens"):
            check_count(name, getattr(self, name), 0, optional=True)
        if self.cost is not None:
            check_amount("cost", self.cost)
        elif (self.model_calls, self.tool_calls, self.tokens) == (None, None, None):
            raise UsageError("CallBudget needs one of model_calls, tool_calls, tokens and cost")
        if self.price is not None:
            if not isinstance(self.price, tuple | list) or len(self.price) != 2:
                raise UsageError(f"price is (input, output), in dollars for a million tokens; got {self.price!r:.40}")
            for amount in self.price:
                check_amount("each price", amount)
        if self.per not in ("turn", "conversation"):
            raise UsageError(f"per is 'turn' or 'conversation'; got {self.per!r:.40}")

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        ledger = _Ledger(self, request.effect)
        if spent := ledger.exhausted("tokens") or ledger.exhausted("cost"):
            raise LimitExceeded(spent)
        if spent := await ledger.count("model_calls"):
            raise LimitExceeded(spent)
        if self.tokens is None and self.cost is None:
            return await proceed(request)
        before = len(request.usage)
        try:
            reply = await proceed(request)
        except Exception:
            await self._charge(ledger, request.usage[before:])
            raise
        await self._charge(ledger, request.usage[before:] or [_estimate(request.prompt, reply)])
        return reply

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        if not call.tool.only_calls_tools and (spent := await _Ledger(self, call.effect).count("tool_calls")):
            raise ToolError(f"The tool did not run: {spent}. Answer with what you have.")
        return await proceed(call)

    async def _charge(self, ledger: _Ledger, calls: list[ModelCall]) -> None:
        if not calls:
            return
        ledger.add("tokens", sum(call.input_tokens + call.output_tokens for call in calls))
        if self.cost is not None:
            # On a thread, because the first look-up loads the table of prices.
            ledger.add("cost", await call_function(lambda: sum(map(self._cost_of, calls)), ledger.turn.threads))
        await ledger.store()

    def _cost_of(self, call: ModelCall) -> float:
        if (cost := call.cost) is not None:
            return cost
        if self.price is None:
            raise LimitExceeded(
                f"CallBudget cannot keep to cost={self.cost}: the cost of a call to {call.model or 'this model'} "
                "is not known. Give it price=(input, output), in dollars for a million tokens"
            )
        return (call.input_tokens * self.price[0] + call.output_tokens * self.price[1]) / 1e6


class _Ledger:
    """What a budget has spent. It is kept in the private state of the topmost agent that has the budget."""

    def __init__(self, budget: CallBudget, effect: Effect) -> None:
        self._budget, self._effect = budget, effect
        while (parent := effect.turn.parent) and any(item is budget for item in parent.options.middleware.items):
            effect = parent
        self._holder = effect
        """The effect of that agent which this call is, or works for."""
        self.turn = effect.turn
        # By position and not by amounts, so that a budget which is raised keeps its count.
        hooks = effect.options.middleware
        alike = [item for item in hooks.items if isinstance(item, CallBudget) and item.per == budget.per]
        member = "" if budget in self.turn.options.middleware.items else hooks.member
        self._key = f"budget {budget.per} {member}/{alike.index(budget)}"
        self._period = self.turn.id if budget.per == "turn" else None

    @property
    def _spent(self) -> JsonObject:
        spent: JsonObject | None = self.turn.state.private.get(self._key)
        return spent if spent and spent["turn"] == self._period else {"turn": self._period}

    def exhausted(self, name: str) -> str | None:
        """What to say, if nothing of this amount is left."""
        limit, spent = getattr(self._budget, name), self._spent.get(name, 0)
        if limit is None or spent < limit:
            return None
        return f"the {self._budget.per} has used {round(spent, 6)} of CallBudget({name}={limit})"

    def add(self, name: str, amount: float) -> None:
        spent = self._spent
        self.turn.patch(True, {self._key: spent | {name: spent.get(name, 0) + amount}})

    async def count(self, name: str) -> str | None:
        """Count the call, once however often its handler runs, or say why it cannot be made."""
        counted = f"{self._key} {self._effect.id}"
        if getattr(self._budget, name) is None or counted in self._holder.notes:
            return None
        if spent := self.exhausted(name):
            return spent
        # Both go in the same entry of the same journal, so a crash keeps both or neither.
        self._holder.note(counted, True)
        self.add(name, 1)
        await self.store()
        return None

    async def store(self) -> None:
        """A child has a journal of its own, which must not get ahead of the count."""
        if self._holder is not self._effect:
            await self.turn.commit()


def _estimate(prompt: JsonObject, reply: object) -> ModelCall:
    """The tokens of a call whose model did not report any."""
    sent = text_size(prompt["system"]) + len(encode(prompt["tools"])) + sum(map(body_size, prompt["messages"]))
    received = body_size({"content": ""} | reply) if isinstance(reply, dict) else text_size(str(reply))
    return ModelCall(None, sent // BYTES_PER_TOKEN, received // BYTES_PER_TOKEN)
