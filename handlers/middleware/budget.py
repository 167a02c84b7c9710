"""A bound on what a turn or a conversation spends, its children included."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

from greenroom.handlers.checks import check_amount, check_count
from greenroom.handlers.concurrency.calling import call as call_function
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.middleware.pools import Pool, create_pool, find_pool, hand_on
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.protocol.conversation.history import BYTES_PER_TOKEN, body_size, text_size
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import LimitExceeded, ToolError, UsageError
from greenroom.protocol.usage import ModelCall

_one_at_a_time: WeakValueDictionary[tuple[int, str], asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, kw_only=True, eq=False)
class CallBudget:
    """Refuse calls that a budget cannot cover. A model call then fails the turn, and a tool call gets an error.

    Each conversation has its own count, which belongs to its branch: `clear_history` resets it, and going back restores
    it. A call that runs again after a pause or a crash counts once. Children share the budget, and peers do not.

    A call's input is estimated and reserved before it starts, so parallel calls cannot spend the same tokens. The
    model's own count then replaces the estimate, which stays if there is none or the call is cut off.
    """

    reads_history = False
    model_calls: int | None = None
    """Replies asked for. Retries, fallbacks and summaries are part of the call that needed them."""
    tool_calls: int | None = None
    """Denied calls count. So do the calls inside `run_js`, but not `run_js` itself."""
    tokens: int | None = None
    """Input and output together, of failed attempts and summaries too."""
    cost: float | None = None
    """In US dollars. Without `price`, calls to a function or an unknown model run one at a time."""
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
        ledger = _Ledger(self, request.effect.turn, request.effect)
        if self.tokens is None and self.cost is None:
            if self.model_calls is not None:
                await ledger.reserve({})
            return await proceed(request)
        sent = ModelCall(_name_of(request.llm), _input_tokens(request.prompt))
        cost = await self._cost_of([sent], ledger)
        if cost is not None:
            return await self._spend(request, proceed, ledger, {"tokens": sent.input_tokens, "cost": cost})
        # Only its reply can tell what this model costs, so each call waits to see what the one before has left.
        async with ledger.lock():
            return await self._spend(request, proceed, ledger, {"tokens": sent.input_tokens, "cost": 0})

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        if self.tool_calls is not None and not call.tool.only_calls_tools:
            ledger = _Ledger(self, call.effect.turn, call.effect)
            if refusal := ledger.count("tool_calls"):
                raise ToolError(f"The tool did not run: {refusal}. Answer with what you have.")
            await ledger.store()
        return await proceed(call)

    async def around_function(
        self, turn: TurnView, what: str, calls: list[ModelCall], run: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Run one of the application's functions, such as a guard, and count the model `calls` that it has made.

        They cannot be reserved. So with nothing left, a function that has made any before cannot begin another turn.
        """
        ledger, spender = _Ledger(self, turn, None), f"calls by {what}"
        if not turn.is_admitted and ledger.has(spender):
            ledger.require("model_calls", "tokens", "cost")

        async def count() -> None:
            if calls and turn.ending is None:
                ledger.add(spender, len(calls))
                ledger.add("model_calls", len(calls))
                await self._settle(ledger, {"tokens": 0, "cost": 0}, calls)

        try:
            value = await run()
        except Exception:
            with suppress(LimitExceeded):  # The function's own error, such as a refusal, says more.
                await count()
            raise
        await count()
        return value

    async def _spend(self, request: ModelRequest, proceed: Proceed, ledger: _Ledger, estimate: JsonObject) -> Any:
        """A call that is cancelled or cut off by a crash reports no usage, so its estimate stays on the ledger."""
        await ledger.reserve(estimate)
        before = len(request.usage)
        try:
            reply = await proceed(request)
        except Exception:
            await self._settle(ledger, estimate, request.usage[before:])
            raise
        calls = request.usage[before:] or [ModelCall(_name_of(request.llm), estimate["tokens"], _output_tokens(reply))]
        await self._settle(ledger, estimate, calls)
        return reply

    async def _settle(self, ledger: _Ledger, estimate: JsonObject, calls: list[ModelCall]) -> None:
        """Put what was really used in the place of the estimate."""
        ledger.add("tokens", sum(call.input_tokens + call.output_tokens for call in calls) - estimate["tokens"])
        cost = await self._cost_of(calls, ledger)
        if cost is None:
            raise LimitExceeded(
                f"CallBudget cannot keep to cost={self.cost}: the cost of a call to {calls[-1].model or 'this model'} "
                "is not known. Give it price=(input, output), in dollars for a million tokens"
            )
        ledger.add("cost", cost - estimate["cost"])
        await ledger.store()

    async def _cost_of(self, calls: list[ModelCall], ledger: _Ledger) -> float | None:
        """In dollars, or `None` if a price is not known. It is 0 for a budget that does not count cost."""
        if self.cost is None:
            return 0
        # On a thread, because the first look-up loads the table of prices.
        costs: list[float | None] = await call_function(lambda: list(map(self._price, calls)), ledger.turn.threads)
        return None if None in costs else sum(filter(None, costs))

    def _price(self, call: ModelCall) -> float | None:
        if (cost := call.cost) is not None or self.price is None:
            return cost
        return (call.input_tokens * self.price[0] + call.output_tokens * self.price[1]) / 1e6


def share_with_task(effect: Effect) -> None:
    """The effect is about to start a background task, which is to draw on the same counts as its agent."""
    budgets = (item for item in effect.options.middleware.items if isinstance(item, CallBudget))
    hand_on([_Ledger(budget, effect.turn, effect).share(effect.id) for budget in budgets])


class _Ledger:
    """What a budget has spent. It is kept in the private state of the topmost agent that has the budget."""

    def __init__(self, budget: CallBudget, turn: TurnView, effect: Effect | None) -> None:
        self._budget, self._effect = budget, effect
        while (parent := turn.parent) and any(item is budget for item in parent.options.middleware.items):
            turn, effect = parent.turn, parent
        self._holder = effect
        """The effect of that agent which this call is, or works for."""
        self.turn = turn
        # By position and not by amounts, so that a budget which is raised keeps its count.
        options = (effect or turn).options
        alike = [item for item in options.middleware.items if isinstance(item, CallBudget) and item.per == budget.per]
        member = "" if budget in self.turn.options.middleware.items else options.role
        self._key = f"budget {budget.per} {member}/{alike.index(budget)}"
        self._period = self.turn.id if budget.per == "turn" else None

    @property
    def _spent(self) -> JsonObject:
        spent: JsonObject | None = self.turn.state.private.get(self._key)
        return spent if spent and spent["turn"] == self._period else {"turn": self._period}

    @property
    def _pool(self) -> Pool | None:
        return find_pool(self.turn, self._key, self._spent)

    def share(self, pool_id: str) -> Pool:
        return self._pool or create_pool(self.turn, self._key, self._spent, pool_id)

    def lock(self) -> asyncio.Lock:
        """The same lock for all the calls that draw on this count."""
        return _one_at_a_time.setdefault((id(self._pool or self.turn), self._key), asyncio.Lock())

    def add(self, name: str, amount: float) -> None:
        if amount:
            if pool := self._pool:
                pool.spent[name] = pool.spent.get(name, 0) + amount
            spent = self._spent
            self.turn.patch(True, {self._key: spent | {name: spent.get(name, 0) + amount}})

    def has(self, name: str) -> bool:
        return name in self._spent

    def require(self, *names: str) -> None:
        """Raise if nothing is left of one of these amounts."""
        for refusal in filter(None, map(self._refusal, names)):
            raise LimitExceeded(refusal)

    async def reserve(self, estimate: JsonObject) -> None:
        """Count a model call and its estimate, or raise. Nothing is awaited between the check and the count."""
        for name, amount in estimate.items():
            if refusal := self._refusal(name, amount):
                raise LimitExceeded(refusal)
        if refusal := self.count("model_calls"):
            raise LimitExceeded(refusal)
        for name, amount in estimate.items():
            self.add(name, amount)
        await (self.turn.commit() if estimate else self.store())

    def count(self, name: str) -> str | None:
        """Count the call, once however often its handler runs, or say why it cannot be made."""
        assert self._effect is not None and self._holder is not None
        counted = f"{self._key} {self._effect.id}"
        if getattr(self._budget, name) is None or counted in self._holder.notes:
            return None
        if refusal := self._refusal(name):
            return refusal
        # Both go in the same entry of the same journal, so a crash keeps both or neither.
        self._holder.note(counted, True)
        self.add(name, 1)
        return None

    def _refusal(self, name: str, needed: float = 0) -> str | None:
        """What to say, if nothing of this amount is left, or less than is needed."""
        amounts = pool.spent if (pool := self._pool) else self._spent
        limit, spent = getattr(self._budget, name), round(amounts.get(name, 0), 9)
        if limit is None or (spent < limit and spent + needed <= limit):
            return None
        used = f"the {self._budget.per} has used {round(spent, 6)} of CallBudget({name}={limit})"
        return used if spent >= limit else f"{used}, and the next call's input needs about {round(needed, 6)}"

    async def store(self) -> None:
        """A child has a journal of its own, which must not get ahead of the count."""
        if self._holder is not self._effect:
            await self.turn.commit()


def _name_of(llm: object) -> str | None:
    """The model string of a model that has one. A user's function has none."""
    name = llm if isinstance(llm, str) else getattr(llm, "name", None)
    return name if isinstance(name, str) else None


def _input_tokens(prompt: JsonObject) -> int:
    size = text_size(prompt["system"]) + len(encode(prompt["tools"])) + sum(map(body_size, prompt["messages"]))
    return size // BYTES_PER_TOKEN


def _output_tokens(reply: object) -> int:
    return (body_size({"content": ""} | reply) if isinstance(reply, dict) else text_size(str(reply))) // BYTES_PER_TOKEN
