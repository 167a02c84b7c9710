"""Trying again after a failure, on the same model or another."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from greenroom.handlers.checks import ToolChoice, check_amount, check_count
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.models.backend import to_backend
from greenroom.handlers.models.repair.causes import cause_of, is_refusal
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.data import copy
from greenroom.protocol.errors import (
    AuthenticationError,
    ContextOverflow,
    InvalidRequest,
    ModelError,
    UnknownModel,
    UsageError,
)
from greenroom.protocol.log import WARNING, log

Kinds = type[Exception] | tuple[type[Exception], ...]

_LONGEST_DELAY = 60


class Retry:
    """Repeat a failed model call, with a delay that doubles each time, up to a minute.

    Args:
        attempts: How many there are in all, the first included.
        delay: The seconds before the second.
        on: The exceptions to retry. By default, every `ModelError` but `InvalidRequest`, `AuthenticationError` and
            `UnknownModel`. They are matched against the error and its cause.
        tools: True, or some names, to also repeat tools that fail. Only `idempotent` tools are ever repeated.
    """

    reads_history = False

    def __init__(
        self, attempts: int = 3, *, delay: float = 0.5, on: Kinds | None = None, tools: bool | Collection[str] = False
    ) -> None:
        check_count("attempts", attempts, 1)
        check_amount("delay", delay)
        self._attempts, self._delay = attempts, delay
        self._failures = _Failures(on, (InvalidRequest, AuthenticationError, UnknownModel))
        self._tools = ToolChoice(tools)

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        for delay in self._delays():
            try:
                return await proceed(_spare(request))
            except Exception as error:
                if not self._failures.excuse(error, request.effect):
                    raise
            await _sleep(request.effect, delay)
        return await proceed(request)

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        if call.name in self._tools and call.tool.policy.idempotent:
            for delay in self._delays():
                result = await proceed(replace(call, arguments=copy(call.arguments)))
                # A call that was denied, or whose arguments are wrong, never ran, and would fare no better.
                if not (isinstance(result, ToolResult) and result.is_error and RUNNING in call.effect.notes):
                    return result
                await _sleep(call.effect, delay)
        return await proceed(call)

    def _delays(self) -> Iterator[float]:
        delay = self._delay
        for _ in range(self._attempts - 1):
            yield delay * random.uniform(0.75, 1)
            delay = max(delay, min(2 * delay, _LONGEST_DELAY))


class Fallback:
    """When a model call fails, make it on each of these models in turn. Every call starts with the agent's own.

    Args:
        on: The exceptions to fall back on. By default, every `ModelError` but `ContextOverflow` and a refusal of
            stale reasoning, which are repaired.
    """

    reads_history = False

    def __init__(self, *models: object, on: Kinds | None = None) -> None:
        if not models or any(model is None for model in models):
            raise UsageError("Fallback takes one or more models, each a model string or a callable")
        self._models = [to_backend(model) for model in models]
        self._failures = _Failures(on, (ContextOverflow,))

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        refusal: ModelError | None = None
        for following in self._models:
            try:
                return await proceed(_spare(request))
            except Exception as error:
                if _has_stale_reasoning(request, error) or not self._failures.excuse(error, request.effect):
                    raise
                refusal = refusal or (error if is_refusal(error) else None)
            request = replace(request, llm=following)
        try:
            return await proceed(request)
        except ModelError as error:
            if not is_refusal(error):  # A refusal can be repaired, and a spare that is down must not hide it.
                error.refusal = refusal
            raise


class _Failures:
    """The failures that deserve another attempt. A pause or a cancel is no `Exception`, so it is never among them."""

    def __init__(self, on: Kinds | None, hopeless: Kinds) -> None:
        kinds = on if isinstance(on, tuple) else (on,)
        if on is not None and not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise UsageError(f"on is an exception class, or a tuple of them; got {on!r:.80}")
        self._on, self._hopeless = on, hopeless

    def excuse(self, error: Exception, effect: Effect) -> bool:
        """Whether to go on after this error. If so it is logged, because nobody else will see it."""
        if self._on is None:
            matches = isinstance(error, ModelError) and not isinstance(error, self._hopeless)
        else:  # What a callable raises arrives as the cause of a ModelError.
            matches = isinstance(error, self._on) or isinstance(error.__cause__, self._on)
        if matches and effect.active:
            log(WARNING, "model call failed, trying again", agent=effect.turn.agent, error=str(error))
        return matches and effect.active


def _has_stale_reasoning(request: ModelRequest, error: Exception) -> bool:
    """That needs a repair. Falling back would hide it, and the agent's own model would never answer again."""
    return (
        is_refusal(error)
        and cause_of(error) == "reasoning"
        and any("native" in message for message in request.prompt["messages"])
    )


def _spare(request: ModelRequest) -> ModelRequest:
    """A copy for one attempt, so that what inner middleware changes does not pile up over several."""
    return replace(request, prompt=copy(request.prompt))


async def _sleep(effect: Effect, seconds: float) -> None:
    clock = effect.turn.clock
    await (clock.sleep_until(clock.now() + seconds) if seconds else effect.turn.pace())
