"""A model's reply while it arrives."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from greenroom.handlers.models.think_tags import ThinkTags
from greenroom.protocol.conversation.empty import EMPTY
from greenroom.protocol.conversation.messages import to_arguments
from greenroom.protocol.data import JsonObject, clean_text, encode, to_plain
from greenroom.protocol.errors import LimitExceeded, ModelError
from greenroom.protocol.events import Chunk, Event, Retry, Thinking, ToolDelta
from greenroom.protocol.limits import MB
from greenroom.protocol.usage import PRICED, ModelCall, Tokens

PACE_EVERY = 64
"""Pieces that a back end may add before it awaits `Draft.pace`."""
MOST_PIECES = 2_000_000
"""Pieces of one reply, empty ones included, which the limit on its size would never stop."""
ITEM_SIZE = 256
"""The least that a call or a citation counts towards a reply's size."""
EMPTY_REPLY = "the model's reply was empty"

_CALL_KEYS = {"id", "name", "arguments", "raw_arguments", "native", "type", "index"}
_UNBILLED: dict[str, int | None] = {"input_tokens": None, "output_tokens": None}
_MAPPINGS = (dict, Mapping)  # The first is the usual case, and much the quicker test.


class Recipient(Protocol):
    """Whoever the reply is for."""

    @property
    def listening(self) -> bool: ...

    def emit(self, kind: type[Event], *fields: object) -> None: ...

    async def pace(self) -> None: ...

    def spend(self, call: ModelCall) -> None: ...


class Draft:
    """Collects the pieces of a reply, and passes each on to the audience as it comes."""

    model: str | None = None
    """The name that usage is counted under."""
    host: str | None = None
    failures: tuple[str, ...] = ()
    """Why each request that the back end repeated by itself had failed."""
    tool_names: Mapping[str, str] = EMPTY
    """The real names of the tools that the provider knows by others."""
    _billed: dict[str, int | None] = _UNBILLED
    _pieces = 0
    _reads_tags = False

    def __init__(self, message_id: str, audience: Recipient, limit_mb: float | None) -> None:
        self.id = message_id
        self.audience = audience
        self.usage: dict[str, int] = {}
        """This attempt's tokens, by the field names of `ModelCall`."""
        self._limit_mb = limit_mb
        self._most = math.inf if limit_mb is None else limit_mb * MB
        self._clear()

    def _clear(self) -> None:
        self.calls: list[Mapping[str, Any]] = []
        self.stop: str | None = None
        self.native: JsonObject | None = None
        """Opaque fields, such as signatures, to send back to the provider that made them."""
        self._texts: list[str] = []
        self._thoughts: list[str] = []
        self._citations: dict[tuple[str | None, str | None], None] = {}
        self._showed_arguments = False
        self._shown = self._size = 0
        self._half_pair = ""
        self._may_have_tags = self._reads_tags
        self._tags: ThinkTags | None = None

    def begin_text(self) -> None:
        """A model's own text follows, so reasoning in tags at its start is thinking."""
        self._reads_tags = self._may_have_tags = True

    def end_text(self) -> None:
        """Add whatever text was waiting for its next piece."""
        if self._half_pair:
            self._half_pair = ""
            self.add_text("\ufffd")
        self._reads_tags = self._may_have_tags = False
        if self._tags is not None:
            self._tags.flush()
            self._tags = None

    @property
    def content(self) -> str:
        return "".join(self._texts)

    @property
    def empty(self) -> bool:
        """It has no text, no call, and no reason for having neither."""
        return not (self._texts or self.stop or any(call.get("name") for call in self.calls))

    def add_text(self, delta: str) -> None:
        if self._half_pair or not delta.isascii():
            # A surrogate pair may be split between two pieces.
            delta, self._half_pair = self._half_pair + delta, ""
            if "\ud800" <= delta[-1] <= "\udbff":
                delta, self._half_pair = delta[:-1], delta[-1]
            delta = clean_text(delta)
        if not delta:
            return
        if self._may_have_tags:
            self._may_have_tags = False
            if self._tags or delta[0] == "<" or delta[0].isspace():
                self._tags = self._tags or ThinkTags(self.add_text, self.add_thinking)
                self._may_have_tags = self._tags.feed(delta)
                return
        self._size += len(delta)
        if self._size > self._most:
            self.check_size()
        self._texts.append(delta)
        self.audience.emit(Chunk, self.id, delta)

    def add_thinking(self, delta: str) -> None:
        if delta := clean_text(delta):
            self._grow(len(delta))
            self._thoughts.append(delta)
            self.audience.emit(Thinking, self.id, delta)

    def show_arguments(self, index: int, name: str, delta: str) -> None:
        """Pass on a piece of a call's arguments. The caller adds the whole call later."""
        if delta and self.audience.listening:
            self._showed_arguments = True
            self.audience.emit(
                ToolDelta, self.id, index, self.tool_names.get(name) or clean_text(name), clean_text(delta)
            )

    def cite(self, url: object, title: object) -> None:
        """Add a source. One that is there already, or that has neither a URL nor a title, is left out."""
        url, title = (clean_text(text) if text and isinstance(text, str) else None for text in (url, title))
        if (url or title) and (url, title) not in self._citations:
            self._grow(ITEM_SIZE + len(url or "") + len(title or ""))
            self._citations[url, title] = None

    def _grow(self, size: int) -> None:
        self._size += size
        self.check_size()

    def add(self, piece: object) -> None:
        """Merge in what a callable returned or yielded."""
        if isinstance(piece, str):
            self.add_text(str.__str__(piece))
            return
        if not isinstance(piece, _MAPPINGS) or (piece and _KEYS.isdisjoint(piece)):
            raise ModelError(f"a model gives text, or a dict with content or tool_calls; got {piece!r:.80}")
        for key in sorted(piece.keys() & _FIELDS, key=_ORDER):
            if value := piece[key]:
                kinds, merge = _FIELDS[key]
                merge(self, _expect(key, value, kinds))

    def _add_calls(self, calls: Sequence[object]) -> None:
        for call in calls:
            self._add_call(_expect("tool call", call, _MAPPINGS))

    def _add_citations(self, sources: Sequence[Any]) -> None:
        for source in sources:
            self.cite(_expect("citation", source, _MAPPINGS).get("url"), source.get("title"))

    def _add_usage(self, usage: Mapping[str, Any]) -> None:
        self.usage.update((kind, _expect(kind, usage[kind], int)) for kind in PRICED if usage.get(kind))
        if isinstance(usage, Tokens) and usage.calls:
            self.model, self.host = usage.calls[-1].model, usage.calls[-1].host

    def _show_fragment(self, fragment: Mapping[str, Any]) -> None:
        """It only shows. A function that drops a call from another model's stream must not find it run after all."""
        name, delta = (_expect(f"tool_delta's {key}", fragment.get(key), str) for key in ("name", "delta"))
        self._shown += len(delta)
        self.check_size(self._shown)
        self.show_arguments(_expect("tool_delta's index", fragment.get("index", 0), int), name, delta)

    def _add_call(self, call: Mapping[str, Any]) -> None:
        if "function" in call:
            raise ModelError('a tool call is {"name", "arguments"}, not nested under "function"')
        for key in call.keys() - _CALL_KEYS:
            if call[key] is not None:  # It may hold the arguments, and the tool would run without them.
                raise ModelError(f'a tool call has "name", "arguments" and perhaps "id"; it cannot have {key!r:.60}')
        try:
            size = len(encode(call))
        except (TypeError, ValueError, RecursionError):  # It is converted, or refused, when the reply ends.
            size = len(repr(call))
        self._grow(ITEM_SIZE + size)
        self.calls.append(call)

    async def pace(self) -> None:
        self._pieces += PACE_EVERY
        if self._pieces > MOST_PIECES and self._limit_mb is not None:
            raise LimitExceeded(f"the model's reply came in over {MOST_PIECES:,} pieces")
        await self.audience.pace()

    def check_size(self, extra: int = 0) -> None:
        if self._size + extra > self._most:
            raise LimitExceeded(f"the model's reply is over Limits.message_mb={self._limit_mb}")

    def restart(self, reason: str) -> None:
        """Discard this attempt, though not its cost, and tell the audience if it has seen any of it."""
        if self._texts or self._thoughts or self._showed_arguments:
            self.audience.emit(Retry, self.id, clean_text(reason))
        self.bill()
        self._clear()

    def bill(self) -> None:
        """Count this attempt's tokens."""
        if self.usage:
            self.audience.spend(ModelCall(self.model, host=self.host, **self.usage))
            added = {kind: (self._billed.get(kind) or 0) + tokens for kind, tokens in self.usage.items()}
            self._billed, self.usage = self._billed | added, {}
        self.model = self.host = None  # The next attempt may be another model's.

    def finish(self) -> JsonObject:
        """The whole reply: `content`, `thinking`, `tool_calls`, `stop`, `usage`, and any `native` or `citations`."""
        self.end_text()
        self.bill()
        calls = self._read_calls() if self.calls else []
        reply: JsonObject = {
            "content": "".join(self._texts),
            "thinking": "".join(self._thoughts),
            "tool_calls": calls,
            "stop": self.stop if self.stop in ("length", "refusal") else "tool_calls" if calls else "end",
            "usage": self._billed.copy(),
        }
        if self._citations:
            reply["citations"] = [{"url": url, "title": title} for url, title in self._citations]
        return reply | {"native": self.native} if self.native else reply

    def _read_calls(self) -> list[JsonObject]:
        calls = [_read_call(call) for call in self.calls if call.get("name")]
        if self.stop == "length" and calls and not self.calls[-1].get("arguments"):
            calls[-1].update(arguments=None, raw_arguments="")  # Cut off before its arguments began.
        return calls


_FIELDS: dict[str, tuple[Any, Callable[[Draft, Any], object]]] = {
    "retry": (object, lambda draft, reason: draft.restart(str(reason))),
    "thinking": (str, Draft.add_thinking),
    "content": (str, lambda draft, text: draft.add_text(str.__str__(text))),
    "refusal": (str, Draft.add_text),
    "tool_delta": (_MAPPINGS, Draft._show_fragment),
    "tool_calls": ((list, tuple), Draft._add_calls),
    "citations": ((list, tuple), Draft._add_citations),
    "usage": (_MAPPINGS, Draft._add_usage),
    "native": (dict, lambda draft, native: setattr(draft, "native", to_plain(native, "native"))),
    "stop": (str, lambda draft, stop: setattr(draft, "stop", stop)),
}
"""What each field of a piece must be, and how it is merged, in the order that they are."""
_ORDER = list(_FIELDS).index
_KEYS = {*_FIELDS, "role"}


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
