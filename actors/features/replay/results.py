"""Handing a recorded result back in the form that its call gave it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.graphs.control import Send
from greenroom.handlers.hooks import Hooks, Proceed
from greenroom.handlers.options import Options
from greenroom.handlers.playback import PLAYED
from greenroom.handlers.tools.result import ToolResult, render
from greenroom.protocol.conversation.content import Content, Media
from greenroom.protocol.data import Json, copy, parse
from greenroom.protocol.errors import Error, ModelError, NodeError, rebuild
from greenroom.protocol.replies import Reply
from greenroom.protocol.usage import Usage

Hook = Callable[[Any, Proceed], Awaitable[Any]]


class Layer:
    """Middleware made of two functions."""

    def __init__(self, model: Hook | None, tool: Hook) -> None:
        self.model, self.tool = model, tool


def between(outer: Layer, options: Options, inner: Layer, items: Iterable[object] | None = None) -> Options:
    """The options, with a layer on each side of their middleware, or of these items of it."""
    return options.replace(middleware=Hooks([outer, *(options.middleware.items if items is None else items), inner]))


def play(effect: Effect, call: RecordedCall) -> Any:
    """Return or raise what a call did."""
    effect.note(PLAYED, True)
    if call.kind == "tool":
        return tool_result(call)
    if call.error is not None:
        raise error_of(call)
    result = copy(call.result)
    if call.kind == "node":
        return result["patches"], [*result["goto"], *(Send(*send) for send in result["sends"])] or ()
    if call.kind == "agent":
        now = effect.turn.clock.now()
        return Reply(effect.id, result["content"], "done", now, Usage(), result["output"], stop=result["stop"])
    return result


def error_of(call: RecordedCall) -> Error:
    assert call.error is not None
    kind, message, *status = call.error
    if call.kind == "node":  # The graph names the node again.
        return NodeError(message.removeprefix(f"the node {call.name!r} failed: "))
    error = rebuild(kind, message)
    if isinstance(error, ModelError) and status:
        error.status = status[0]
    return error


def tool_result(call: RecordedCall) -> ToolResult:
    if call.error is not None:
        return ToolResult(call.error[1], is_error=True)
    result = call.result
    value = _value_of(result["content"], False if result["is_error"] else result.get("is_json"))
    return ToolResult(value, is_error=result["is_error"], ends_turn=result.get("ends_turn", False))


def change_state(effect: Effect, call: RecordedCall, applied: dict[str, int]) -> None:
    """`applied` has the place of each key's latest change. Each holds a whole value, so an earlier one is stale."""
    for key, (place, *value) in call.state.items():
        if place >= applied.get(key, 0):
            applied[key], state = place, effect.turn.working_state.get(effect.turn)
            state.update({key: copy(value[0])}) if value else state.pop(key, None)
    if call.state:
        effect.turn.working_state.save(effect.turn)


def _value_of(content: Content, is_json: bool | None) -> object:
    """Middleware expects the tool's value. A message holds only text, so what reads as a value is taken for one."""
    if not isinstance(content, str):
        return [part["text"] if part["type"] == "text" else _media(part) for part in content]
    if is_json is not False:
        with suppress(ValueError):
            if render(value := parse(content)) == (content, True):
                return value
    return content


def _media(part: Json) -> Media:
    media = Media()
    media.part = part
    return media
