"""A turn as the application's own functions and middleware see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

from greenroom.handlers.concurrency.calling import Overdue, call, is_async
from greenroom.handlers.effect import TurnView
from greenroom.handlers.metering import meter
from greenroom.protocol.data import Json, JsonObject, copy
from greenroom.protocol.errors import Error, LimitExceeded, describe
from greenroom.protocol.generics import DepsT
from greenroom.protocol.usage import ModelCall


class TurnContext(Generic[DepsT]):
    """What turn middleware, guards, `system` and `validate` are given as `turn`."""

    _is_from_runtime = False
    """Whether `input` is a message that no user wrote, such as a background task's result."""

    def __init__(self, turn: TurnView) -> None:
        self._turn = turn
        self.id: str = turn.id
        self.agent: str = turn.agent
        """The agent's name."""
        self.function: str = turn.function
        """`chat`, or the function that the turn runs."""
        self.input: Json = turn.input
        """The user's message, or a function's arguments. Middleware may replace it before it proceeds."""
        self.context: Json = copy(turn.context)
        """What the caller gave as `context`."""
        self.deps: DepsT = turn.deps
        self.joins: bool = False
        """Whether `input` is a steering or follow-up message that is about to join the running turn."""
        self.resumed: bool = turn.is_admitted
        """Whether middleware has let this input through before, as when a turn goes on after a pause."""

    @property
    def state(self) -> JsonObject:
        """The conversation's durable state, which may be changed."""
        return self._turn.working_state.get(self._turn)

    @property
    def history(self) -> list[JsonObject]:
        """The conversation so far, as `agent.history()` gives it."""
        return [message.to_dict() for message in self._turn.history.messages]

    @property
    def usage(self) -> list[ModelCall]:
        """The turn's model calls so far."""
        return list(self._turn.usage)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The built-in middleware uses more of the turn than is public."""
            return getattr(object.__getattribute__(self, "_turn"), name)


async def call_for(turn: TurnView, what: str, function: Callable[..., Any], *arguments: object) -> Any:
    """Call a plain or async function of the application's. The models that it calls count as the turn's usage."""
    seconds, spent = turn.limits.tool_seconds, list[ModelCall]()

    def spend(model_call: ModelCall) -> None:
        spent.append(model_call)
        turn.loop.call_if_open(turn.spend, model_call)

    run = partial(call, partial(function, *arguments), None if is_async(function) else turn.threads, seconds)
    for item in turn.options.middleware.items:
        if hasattr(item, "around_function"):  # A budget.
            run = partial(item.around_function, turn, what, spent, run)
    metered = meter.set(spend)
    try:
        return await run()
    except Overdue:
        raise LimitExceeded(f"{what} took over Limits.tool_seconds={seconds}") from None
    except Error:
        raise
    except Exception as error:
        raise Error(f"{what} raised {describe(error)}") from error
    finally:
        meter.reset(metered)
