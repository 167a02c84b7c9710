"""Guardrails: the application's checks of what users say and of what the model answers."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.hooks import Hook, MiddlewareError, Proceed
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.result import ToolResult, render
from greenroom.handlers.turn_context import TurnContext, call_for
from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, clean_text, parse
from greenroom.protocol.errors import Error, Refused, UsageError
from greenroom.protocol.replies import Reply

Check = Callable[[str, TurnContext[Any]], Awaitable[str | None] | str | None]

REPLACED = "replaced"
"""The key of a note on the whole turn: an input guard has changed its input."""

_REFUSED = "(This message was refused.)"
"""Stands for an earlier message that a client sends again. To refuse the turn would end that conversation for good."""

_checking: ContextVar[tuple[Guard, ...]] = ContextVar("greenroom.guards", default=())
"""The guards that the running code works for. One that asks another agent must not check its own question."""


class Guard:
    """Middleware that checks text. Each function, plain or async, takes `(text, turn)`.

    It returns `None` to let the text pass, or text to use instead, or raises `greenroom.Refused` to fail the turn.

    Args:
        input: Sees each of the user's messages before the model and the history do.
        output: Sees the replies of the model, of sub-agents and of peers, before subscribers and the history do.
    """

    def __init__(self, *, input: Check | None = None, output: Check | None = None) -> None:
        if (input is None and output is None) or not all(each is None or callable(each) for each in (input, output)):
            raise UsageError("Guard takes input=, output= or both, each a function of (text, turn)")
        self._input, self._output = input, output
        self.holds_input = input is not None
        self.holds_replies = self.inherited = output is not None
        # A child's replies reach the parent's stream, but its task is not a user's message.
        self.for_children: Guard = Guard(output=output) if self.holds_input and self.holds_replies else self

    @property
    def turn(self) -> Hook | None:
        return self._guard_input if self.holds_input else None

    @property
    def model(self) -> Hook | None:
        return self._guard_reply if self.holds_replies else None

    @property
    def tool(self) -> Hook | None:
        return self._guard_result if self.holds_replies else None

    async def _guard_input(self, turn: TurnContext[Any], proceed: Proceed) -> Any:
        if not (turn.resumed or turn._is_from_runtime):
            await self._check_history(turn)
            given, turn.input = turn.input, await self._checked_input(turn)
            if turn.input != given and not turn.joins:
                turn._turn.note(REPLACED, REPLACED, True)
        return await proceed(turn)

    async def _check_history(self, turn: TurnContext[Any]) -> None:
        """A run's caller may have sent earlier messages with it."""
        view = turn._turn
        if turn.joins or not (count := view.overrides.get("history")):
            return
        for message in view.history.messages[-count:]:
            if message.body["role"] == "user" and message.body["content"] and not message.mark("excluded"):
                try:
                    content = await self._checked_content(message.body["content"], turn)
                except Refused:
                    content = _REFUSED
                if content != message.body["content"]:
                    view.rewrite(message.id, content or _REFUSED)

    async def _checked_input(self, turn: TurnContext[Any]) -> Json:
        match turn.function, turn.input:
            case "chat", str() | list() as content:
                return await self._checked_content(content, turn)
            case "/", [str(name), str(arguments)]:
                text = await self._check(self._input, "input", f"/{name} {arguments}".rstrip(), turn)
                return [name, text.removeprefix(f"/{name}").lstrip()]
            case "/prompt", [str(prefix), str(name), str(arguments), list(attached)]:
                command = f"/{prefix}:{name}"
                text = await self._check(self._input, "input", f"{command} {arguments}".rstrip(), turn)
                has_text = any(part["type"] == "text" for part in attached)
                rest = await self._checked_content(attached, turn) if has_text else attached
                return [prefix, name, text.removeprefix(command).lstrip(), rest]
            case "invoke", [{"messages": given} as state]:
                if isinstance(given, list):
                    return [state | {"messages": [await self._checked_message(each, turn) for each in given]}]
                return [state | {"messages": await self._checked_message(given, turn)}]
        return turn.input

    async def _checked_message(self, message: Json, turn: TurnContext[Any]) -> Json:
        if isinstance(message, str):
            return await self._checked_content(message, turn)
        if isinstance(message, dict) and message.get("role", "user") == "user" and message.get("content"):
            return message | {"content": await self._checked_content(to_input(message["content"]), turn)}
        return message

    async def _checked_content(self, content: Content, turn: TurnContext[Any]) -> Content:
        """Images and documents stay, after the new text."""
        if isinstance(content, str):
            return await self._check(self._input, "input", content, turn)
        text = "\n".join(part["text"] for part in content if part["type"] == "text")
        if (checked := await self._check(self._input, "input", text, turn)) == text:
            return content
        return [{"type": "text", "text": checked}, *(part for part in content if part["type"] != "text")]

    async def _guard_reply(self, request: ModelRequest, proceed: Proceed) -> Any:
        given = await proceed(request)
        reply = given if isinstance(given, Mapping) else {"content": given}
        if request.summarising or not (text := reply.get("content") or reply.get("refusal")):
            return given
        if (checked := await self._checked_output(text, request.effect.turn)) == text:
            return given
        # The reasoning, the sources and the provider's own form of the reply may all repeat the old text.
        return {name: reply[name] for name in ("tool_calls", "stop", "usage") if name in reply} | {"content": checked}

    async def _guard_result(self, call: ToolCall, proceed: Proceed) -> Any:
        """The result of a tool that ends the turn is the turn's reply."""
        given = await proceed(call)
        result = given if isinstance(given, ToolResult) else ToolResult(given)
        if result.is_error or not (result.ends_turn or call.tool.policy.ends_turn):
            return given
        text = text_of(render(result.value)[0])
        checked = await self._checked_output(text, call.effect.turn)
        return given if checked == text else ToolResult(checked, details=result.details, ends_turn=True)

    async def _guard_answer(self, reply: Reply, turn: TurnView) -> Reply:
        text = reply.content or ("" if reply.output is None else text_of(render(reply.output)[0]))
        if not text or (checked := await self._checked_output(text, turn)) == text:
            return reply
        output = None
        if reply.output is not None:
            with suppress(ValueError):
                output = parse(checked)
        return replace(reply, content=checked, output=output)

    async def _checked_output(self, text: str, turn: TurnView) -> str:
        try:
            return await self._check(self._output, "output", text, TurnContext(turn))
        finally:
            turn.working_state.save(turn)

    async def _check(self, function: Check | None, side: str, text: str, turn: TurnContext[Any]) -> str:
        assert function is not None
        if self in _checking.get():
            return text
        entered = _checking.set((*_checking.get(), self))
        try:
            instead = await call_for(turn._turn, f"the {side} guard", function, text, turn)
        except Error as error:
            if type(error) is Error:
                raise MiddlewareError(str(error)) from error.__cause__
            raise
        finally:
            _checking.reset(entered)
        if instead is not None and not isinstance(instead, str):
            raise MiddlewareError(
                f"the {side} guard returned {instead!r:.40}; it returns None or text, or raises greenroom.Refused"
            )
        return text if instead is None else clean_text(instead)


async def guard_peers_answer(effect: Effect, reply: Reply) -> Reply:
    """A peer has a conversation of its own and inherits no guard, so its asker's check the answer as it arrives."""
    options = effect.options
    for item in reversed(options.middleware.items):
        if isinstance(item, Guard) and item.holds_replies and item not in options.runtime_middleware.items:
            reply = await item._guard_answer(reply, effect.turn)
    return reply
