"""Tools that a caller brings to one turn and runs itself. A call is a question, whose answer is the result."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.invocation import RUNNING, refusal
from greenroom.handlers.options import Options, ToolSource
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.reach import names_within
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import Tools
from greenroom.protocol.conversation.content import Media, to_content
from greenroom.protocol.data import Json, JsonObject, to_plain
from greenroom.protocol.errors import UsageError

_ANY_OBJECT = Schema({"type": "object"}, "a client's arguments")
_RUNTIME_NAMES = ("read_result",)
"""The runtime adds these only when it needs them."""


def add_client_tools(turn: TurnView, client: JsonObject) -> None:
    """`client` has the specs as `tools`, an `id` for whoever runs them, and the `seconds` that a result may take."""
    offer = _Offer(turn.options, [_ClientTool(spec, client["id"], client["seconds"]) for spec in client["tools"]])
    turn.adjust(partial(_extended, offer))


def _extended(offer: _Offer, options: Options) -> Options:
    return options.replace(tools=_Extended(options.tools, offer))


class _ClientTool(Tool):
    """The client checks its own arguments, so no pattern of its schema is ever matched here."""

    def __init__(self, spec: JsonObject, client: str, seconds: float) -> None:
        super().__init__(spec["name"], spec["description"], _ANY_OBJECT, Policy())
        self.spec["parameters"] = spec["parameters"]
        # No tool of the agent's has this, so a call never passes from one side to the other across a pause.
        self.fingerprint = "client"
        self._client, self._seconds = client, seconds

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        payload = {"tool": self.name, "arguments": to_plain(arguments, "the arguments"), "client": self._client}
        _, decision = await effect.turn.ask(effect, "client", "client_tool", payload, self._seconds)
        if decision.verdict in ("answered", "denied"):
            effect.note(RUNNING, True)  # The client has run it, so a replay takes its result as any tool's.
        if decision.verdict == "answered":
            return _read(decision.value)
        if decision.verdict == "denied" and decision.reason:
            return ToolResult(decision.reason, is_error=True)
        if decision.verdict == "expired":  # The client has gone, so nobody would read what the model made of it.
            effect.turn.cancel()
        raise refusal(decision)


def _read(result: Json) -> object:
    """A result with images or documents comes as `content_parts`, as in a message. An address stays text."""
    match result:
        case {"content_parts": list(parts)} if not any(isinstance(part, dict) and "url" in part for part in parts):
            with suppress(UsageError):
                content = to_content(parts)
                return content if isinstance(content, str) else list(map(_Part, content))
    return result


class _Part(Media):
    def __init__(self, part: JsonObject) -> None:
        self.part = part


class _Offer:
    """A client's tools, without those that could be taken for the agent's own."""

    def __init__(self, options: Options, tools: list[Tool]) -> None:
        self._options = options
        self._tools = tools
        self._reserved: set[str] | None = None

    async def beside(self, own: Tools, turn: TurnView) -> list[Tool]:
        if self._reserved is None:
            self._reserved = await names_within(self._options, turn)
        if self._reserved is None:  # A tool set is down, so any name might be one of its tools'.
            return []
        # A hosted tool is named by a field, or for Gemini, by a key.
        hosted = (str(name) for spec in own.hosted for name in (*spec, spec.get("name"), spec.get("type")))
        taken = set(map(_folded, (*self._reserved, *own.by_name, *hosted, *_RUNTIME_NAMES)))
        if own.hosted:
            taken.add(_folded("web_search"))
        return [tool for tool in self._tools if _folded(tool.name) not in taken]


def _folded(name: str) -> str:
    """Neither a model nor a person would tell `Send-Mail` from `send_mail`."""
    return name.lower().replace("-", "").replace("_", "")


class _Extended:
    """A toolbox, and after its tools, a client's."""

    def __init__(self, toolbox: ToolSource, offer: _Offer) -> None:
        self._toolbox, self._offer = toolbox, offer
        self.entries, self.own, self.sets = toolbox.entries, toolbox.own, toolbox.sets

    async def gather(self, turn: TurnView) -> Tools:
        whole: Tools = await self._toolbox.gather(turn)
        own = [whole.by_name[str(spec["name"])] for spec in whole.specs]
        return Tools([*own, *await self._offer.beside(whole, turn)], whole.instructions, whole.hosted).complete(turn)

    def plus(self, other: Any) -> _Extended:
        return _Extended(self._toolbox.plus(other), self._offer)

    def minus(self, unwanted: Iterable[object]) -> _Extended:
        return _Extended(self._toolbox.minus(unwanted), self._offer)
