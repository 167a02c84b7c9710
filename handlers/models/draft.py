"""A model's reply while it arrives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from greenroom.protocol.conversation.messages import to_arguments
from greenroom.protocol.data import JsonObject, clean_text, to_plain
from greenroom.protocol.errors import LimitExceeded, ModelError
from greenroom.protocol.events import Chunk, Event, Retry, Thinking
from greenroom.protocol.limits import MB, over
from greenroom.protocol.usage import TOKEN_KINDS, ModelCall, Tokens

PACE_EVERY = 64
"""Pieces that a back end may add before it awaits `Draft.pace`."""

_KEYS = {"content", "thinking", "tool_calls", "stop", "usage", "native", "retry", "refusal", "role"}
_MAPPINGS = (dict, Mapping)  # The first is the usual case, and much the quicker test.


class Audience(Protocol):
    """Whoever the reply is for."""

    @property
    def listening(self) -> bool: ...

    def emit(self, kind: type[Event], *fields: object) -> None: ...

    async def pace(self) -> None: ...

    def spend(self, call: ModelCall) -> None: ...


class Draft:
    """Collects the pieces of a reply, and passes each on to the audience as it comes."""

    def __init__(self, message_id: str, audience: Audience, limit_mb: float | None) -> None:
        self.id = message_id
        self.audience = audience
        self.model: str | None = None
        """The name that usage is counted under."""
        self.host: str | None = None
        self.usage: dict[str, int] = {}
        """This attempt's tokens, by the field names of `ModelCall`."""
        self._billed: dict[str, int | None] = {"input_tokens": None, "output_tokens": None}
        self._limit_mb = limit_mb
        self._clear()

    def _clear(self) -> None:
        self.calls: list[Mapping[str, Any]] = []
        self.stop: str | None = None
        self.native: JsonObject | None = None
        """Opaque fields, such as signatures, to send back to the provider that made them."""
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._half_pair = ""
        self._size = 0

    @property
    def content(self) -> str:
        return "".join(self._texts)

    @property
    def empty(self) -> bool:
        """It has no text, no call, and no reason for having neither."""
        return not (self._texts or self._half_pair or self.stop or any(call.get("name") for call in self.calls))

    def add_text(self, delta: str) -> None:
        if self._half_pair or not delta.isascii():
            # A surrogate pair may be split between two pieces.
            delta, self._half_pair = self._half_pair + delta, ""
            if "\ud800" <= delta[-1] <= "\udbff":
                delta, self._half_pair = delta[:-1], delta[-1]
            delta = clean_text(delta)
        if delta:
            self._texts.append(delta)
            self._size += len(delta)
            self.audience.emit(Chunk, self.id, delta)

    def add_thinking(self, delta: str) -> None:
        if delta := clean_text(delta):
            self._thoughts.append(delta)
            self._size += len(delta)
            self.audience.emit(Thinking, self.id, delta)

    def add(self, piece: object) -> None:
        """Merge in what a callable returned or yielded."""
        if isinstance(piece, str):
            self.add_text(str.__str__(piece))
            return
        if not isinstance(piece, _MAPPINGS) or (piece and _KEYS.isdisjoint(piece)):
            raise ModelError(f"a model gives text, or a dict with content or tool_calls; got {piece!r:.80}")
        if reason := piece.get("retry"):
            self.restart(str(reason))
        if thinking := piece.get("thinking"):
            self.add_thinking(_expect("thinking", thinking, str))
        if content := piece.get("content"):
            self.add_text(str.__str__(_expect("content", content, str)))
        if refusal := piece.get("refusal"):
            self.add_text(_expect("refusal", refusal, str))
        if calls := piece.get("tool_calls"):
            self.calls += [
                _expect("tool call", call, _MAPPINGS) for call in _expect("tool_calls", calls, (list, tuple))
            ]
            self._size += 256 * len(calls)
        if usage := piece.get("usage"):
            _expect("usage", usage, Mapping)
            self.usage.update((kind, _expect(kind, usage[kind], int)) for kind in TOKEN_KINDS if usage.get(kind))
            if isinstance(usage, Tokens) and usage.calls:
                self.model, self.host = usage.calls[-1].model, usage.calls[-1].host
        if native := piece.get("native"):
            self.native = to_plain(_expect("native", native, dict), "native")
        if stop := piece.get("stop"):
            self.stop = _expect("stop", stop, str)

    async def pace(self) -> None:
        self.check_size()
        await self.audience.pace()

    def check_size(self, extra: int = 0) -> None:
        if over(self._size + extra, self._limit_mb, MB):
            raise LimitExceeded(f"the model's reply is over Limits.message_mb={self._limit_mb}")

    def restart(self, reason: str) -> None:
        """Discard this attempt, though not its cost, and tell the audience if it has seen any of it."""
        if self._texts or self._thoughts:
            self.audience.emit(Retry, self.id, clean_text(reason))
        self.bill()
        self._clear()

    def bill(self) -> None:
        """Count this attempt's tokens."""
        if self.usage:
            self.audience.spend(ModelCall(self.model, host=self.host, **self.usage))
            for kind, tokens in self.usage.items():
                self._billed[kind] = (self._billed.get(kind) or 0) + tokens
            self.usage = {}
        self.model = self.host = None  # The next attempt may be another model's.

    def finish(self) -> JsonObject:
        """The whole reply: `content`, `thinking`, `tool_calls`, `stop`, `usage`, and `native` if there is any."""
        if self._half_pair:
            self._half_pair = ""
            self.add_text("\ufffd")
        self.check_size()
        self.bill()
        calls = self._read_calls() if self.calls else []
        reply = {
            "content": "".join(self._texts),
            "thinking": "".join(self._thoughts),
            "tool_calls": calls,
            "stop": self.stop if self.stop in ("length", "refusal") else "tool_calls" if calls else "end",
            "usage": self._billed.copy(),
        }
        return reply | {"native": self.native} if self.native else reply

    def _read_calls(self) -> list[JsonObject]:
        calls = [_read_call(call) for call in self.calls if call.get("name")]
        if len(calls) < len(self.calls) and any("function" in call for call in self.calls):
            raise ModelError('a tool call is {"name", "arguments"}, not nested under "function"')
        if self.stop == "length" and calls and not self.calls[-1].get("arguments"):
            calls[-1].update(arguments=None, raw_arguments="")  # Cut off before its arguments began.
        return calls


def _read_call(call: Mapping[str, Any]) -> JsonObject:
    """Arguments that are not a JSON object become `None`, with what was sent under `raw_arguments`."""
    given = call.get("arguments")
    read: JsonObject = {"id": call.get("id") or None, "name": clean_text(_expect("tool name", call["name"], str))}
    try:
        read["arguments"] = to_arguments(call.get("raw_arguments", given))
        if call.get("raw_arguments") == "":
            raise ValueError("cut off")
    except ValueError:
        raw = call.get("raw_arguments", given)
        read.update(arguments=None, raw_arguments=clean_text(raw) if isinstance(raw, str) else f"{raw!r:.200}")
    if native := call.get("native"):
        read["native"] = to_plain(_expect("native", native, dict), "native")
    return read


def _expect(name: str, value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ModelError(f"the model's {name} has the wrong type: {type(value).__name__} {value!r:.60}")
    return value
