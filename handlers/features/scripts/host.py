"""The handlers for what a user's script can ask, beyond what the built-in loops do."""

from __future__ import annotations

from functools import partial

from greenroom.handlers.causes import withholding
from greenroom.handlers.effect import Effect, Handler, TurnView
from greenroom.handlers.features.scripts.handlers import call_handler
from greenroom.handlers.invocation import interrupt, invoke
from greenroom.handlers.tools.call import announce, call_tool, perform
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json
from greenroom.protocol.errors import ScriptError, ToolError
from greenroom.protocol.feature_events import Custom
from greenroom.protocol.log import DEBUG, ERROR, INFO, WARNING, log

_LEVELS = {"debug": DEBUG, "log": INFO, "info": INFO, "warn": WARNING, "error": ERROR}
_MAX_LOG_CHARS = 10_000


async def use_tool(effect: Effect, payload: Json) -> Json:
    """`host.tool(name, args)`, and code mode's calls. Gives whether the result is JSON text, and the result."""
    match payload:
        case [str(name), dict(arguments)]:
            with withholding(effect.turn):
                rendered = await perform(effect, name, arguments)
        case _:
            raise ScriptError(f"a tool is called with its name and one object of arguments; got {payload!r:.80}")
    announce(effect, name, rendered, rendered.content)
    if rendered.is_error:
        raise ToolError(text_of(rendered.content))
    return [rendered.is_json, rendered.content]


async def answer_call(effect: Effect, payload: Json) -> Message:
    """`host.tool(call)`. A call that the script has not changed comes as its id alone."""
    match payload:
        case [call_id, str(name), dict(arguments)]:
            instead: Json = {"name": name, "arguments": arguments}
        case list():
            raise ScriptError(f"host.tool: a call has an id, a name and one object of arguments; got {payload!r:.80}")
        case _:
            call_id, instead = payload, None
    with withholding(effect.turn):
        return await call_tool(effect, call_id, instead)


async def ask_person(effect: Effect, payload: Json) -> Json:
    """`host.interrupt(payload)`."""
    return await invoke(effect, partial(_interrupt, payload), on_loop=True, timeout=None, idempotent=True)


def emit(turn: TurnView, payload: Json) -> None:
    match payload:
        case [str(name), data]:
            turn.emit(Custom, name, data)
        case _:
            raise ScriptError(f"host.emit takes a name and data; got {payload!r:.80}")


def write_log(turn: TurnView, payload: Json) -> None:
    """The text is a field of the entry, so it cannot pass for another entry."""
    match payload:
        case [str(level), str(text)] if level in _LEVELS:
            log(_LEVELS[level], "script console", agent=turn.agent, turn=turn.id, text=text[:_MAX_LOG_CHARS])
        case _:
            raise ScriptError(f"the script sent a malformed log entry: {payload!r:.80}")


async def _interrupt(payload: Json) -> Json:
    return interrupt(payload)


EFFECTS: dict[str, Handler] = {"use": use_tool, "tool": answer_call, "call": call_handler, "interrupt": ask_person}
