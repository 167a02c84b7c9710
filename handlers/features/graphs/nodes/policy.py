"""Timeouts, retries and the cache, for nodes that call a function or a model."""

from __future__ import annotations

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import EllipsisType
from typing import Any

from greenroom.handlers.checks import check_count
from greenroom.handlers.features.graphs.control import Command
from greenroom.handlers.features.graphs.nodes.base import NodeResult, Visit, to_result
from greenroom.handlers.features.graphs.state import explain, isolate
from greenroom.handlers.invocation import check_seconds, invoke
from greenroom.handlers.playback import note_failure
from greenroom.handlers.tools.lazy import reading_result, serialised
from greenroom.protocol.data import to_json
from greenroom.protocol.errors import LimitExceeded, OutcomeUnknown, ToolError, unquoted
from greenroom.protocol.log import INFO, log

_FAILURES = "failures"
_CACHE_ENTRIES = 1024
_LONGEST_WAIT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class NodePolicy:
    timeout: float | EllipsisType | None = None
    """With `...`, a plain function has `Limits.tool_seconds`, since one that hangs would hold a thread."""
    retries: int = 0
    retry_seconds: float = 0.5
    cache: bool | float = False
    idempotent: bool = False

    def __post_init__(self) -> None:
        if self.timeout is not ...:
            check_seconds("timeout", self.timeout)
        check_seconds("retry_seconds", self.retry_seconds)
        if type(self.cache) is not bool:
            check_seconds("cache", self.cache)
        check_count("retries", self.retries, 0)


class Runner:
    """Calls one node's function under its policy. Each spawn or definition has its own, and so its own cache."""

    def __init__(self, policy: NodePolicy, *, on_loop: bool) -> None:
        self._policy = policy
        self._on_loop = on_loop
        self._cache: OrderedDict[bytes, tuple[float, NodeResult]] = OrderedDict()

    async def run(self, visit: Visit, function: Callable[[], Any], depends_on: object) -> NodeResult:
        """`depends_on` is all that the function's result may depend on, besides the turn's `context` and `deps`."""
        lifetime, effect = self._policy.cache, visit.effect
        if not lifetime:
            return await self._outcome(visit, function)
        key = hashlib.sha256(to_json([depends_on, effect.turn.context, effect.turn.deps_owner], "its input")).digest()
        found = self._cache.get(key)
        if found and effect.turn.clock.now() < found[0] and not effect.notes:
            self._cache.move_to_end(key)
            return isolate(found[1][0]), found[1][1]
        patches, goto = await self._outcome(visit, function)
        if "question 0" not in effect.notes:  # A person's answer holds for one run only.
            expires = math.inf if lifetime is True else effect.turn.clock.now() + lifetime
            self._cache[key] = expires, (isolate(patches), isolate(goto))
            if len(self._cache) > _CACHE_ENTRIES:
                self._cache.popitem(last=False)
        return patches, goto

    async def _outcome(self, visit: Visit, function: Callable[[], Any]) -> NodeResult:
        returned = await self._call(visit, reading_result(visit.effect, function, on_loop=self._on_loop))
        patch = returned.update if isinstance(returned, Command) else returned
        return await serialised(visit.effect, partial(to_result, returned), patch, self._seconds(visit))

    def _seconds(self, visit: Visit) -> float | None:
        if self._policy.timeout is not ...:
            return self._policy.timeout
        return None if self._on_loop else visit.effect.options.limits.tool_seconds

    async def _call(self, visit: Visit, function: Callable[[], Any]) -> Any:
        policy, effect = self._policy, visit.effect
        while True:
            try:
                return await invoke(
                    effect, function, on_loop=self._on_loop, timeout=self._seconds(visit), idempotent=policy.idempotent
                )
            except Exception as error:
                failures = effect.notes.get(_FAILURES, 0)
                if failures >= policy.retries or not (effect.active and self._may_retry(error)):
                    raise
                log(INFO, "node will be retried", agent=effect.turn.agent, node=visit.name, exc_info=error)
                note_failure(effect, unquoted(explain(error), error))
            effect.note(_FAILURES, failures + 1)
            wait = min((policy.retry_seconds or 0) * 2 ** min(failures, 30), _LONGEST_WAIT_SECONDS)
            await effect.turn.clock.sleep_until(effect.turn.clock.now() + wait)

    def _may_retry(self, error: Exception) -> bool:
        if isinstance(error, OutcomeUnknown):
            return self._policy.idempotent
        return not isinstance(error, ToolError | LimitExceeded)  # A question that was denied stays denied.
