"""What takes the place of a model and of a tool in a replay."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import msgspec

from greenroom.actors.features.replay.results import error_of
from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.handlers.effect import Effect
from greenroom.handlers.models.backend import Backend, Caller
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.playback import WINDOW
from greenroom.handlers.tools.tool import Tool
from greenroom.protocol.data import Json, JsonObject, copy
from greenroom.protocol.errors import LimitExceeded, ModelError
from greenroom.protocol.usage import PRICED

_sorted = msgspec.json.Encoder(order="sorted").encode


def signature(kind: str, name: str, arguments: Json) -> bytes:
    """Equal for two calls that are the same, whatever the order of their keys, and whether a whole number has `.0`."""
    return _sorted([kind, name, _whole(arguments)])


def _whole(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class PlayedModel(Backend):
    """It has the name, the window and the reply of the first of `calls()`. It awaits `ended()` before it finishes."""

    changes_prompts = False

    def __init__(
        self, calls: Callable[[], Sequence[RecordedCall]], ended: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._calls = calls
        self._ended = ended

    @property
    def _call(self) -> RecordedCall:
        return next(iter(self._calls()), None) or RecordedCall("", "model", "")

    @property
    def name(self) -> str:
        return self._call.name

    async def context_window(self) -> int | None:
        """It is known only where it made the prompt be compacted, and elsewhere it made no difference."""
        return self._call.notes.get(WINDOW)

    def takes_root(self, schema: JsonObject) -> bool:
        sent = (each.prompt["output"] for each in self._calls() if each.prompt and "output" in each.prompt)
        return bool(next(sent, schema) == schema)

    async def fill(self, prompt: JsonObject, draft: Draft, caller: Caller) -> None:
        if self._ended is None:
            raise ModelError("a replay's model answers only through the replay")
        call = self._call
        for spent in call.usage:  # Budgets see what they saw before.
            draft.model, draft.host = spent.model, spent.host
            draft.usage = {kind: getattr(spent, kind) for kind in PRICED if getattr(spent, kind)}
            draft.bill()
        if call.result:
            draft.add(copy(call.result))
        await self._ended()
        if call.error is not None and isinstance(error := error_of(call), ModelError | LimitExceeded):
            raise error


class PlayedTool(Tool):
    """It is checked and approved as the real one is."""

    def __init__(self, tool: Tool, play: Callable[[], Awaitable[object]]) -> None:
        self.name, self.schema, self.spec, self.fingerprint = tool.name, tool.schema, tool.spec, tool.fingerprint
        self.policy = replace(tool.policy, background=False) if tool.policy.background else tool.policy
        self._play = play

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        return await self._play()
