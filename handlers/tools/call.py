"""The one path that every tool call takes: look-up, validation, approval, the function, events."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from greenroom.handlers.causes import cause_for
from greenroom.handlers.concurrency.calling import call as call_function
from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.effect import Effect
from greenroom.handlers.hooks import wrap
from greenroom.handlers.invocation import RUNNING, refusal, unknown_outcome
from greenroom.handlers.models.final_answer import accept
from greenroom.handlers.models.output import Output
from greenroom.handlers.playback import ARGUMENTS, CHANGED_ARGUMENTS, REWRITTEN, note_failure
from greenroom.handlers.schema import Invalid
from greenroom.handlers.tools.arguments import keep, take, validate
from greenroom.handlers.tools.clipping import clip
from greenroom.handlers.tools.lazy import serialised
from greenroom.handlers.tools.result import ToolResult, render
from greenroom.handlers.tools.tool import FunctionTool, Tool
from greenroom.handlers.tools.toolbox import Tools, blaming, sets_down
from greenroom.protocol.conversation.content import Content, size_of, text_of
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, copy, encode, to_json, to_plain
from greenroom.protocol.errors import Error, RecoveryError, ScriptError, ToolError, UsageError, describe
from greenroom.protocol.events import ToolEnd, ToolStart
from greenroom.protocol.limits import MB, over
from greenroom.protocol.log import WARNING, log

CALL = "call"
"""The note that names the tool, the model's id for the call if it has one, and the tool's fingerprint."""
FORWARDED = "forwarded"
"""The note that says that the model made the call through another tool, such as `call_tool`."""
BACKGROUND = "background"
"""The export that starts a call as a task. It gives what to tell the model, or `None` to have the call waited for."""
_APPROVAL = "approval"
_EDITS = "edits"


@dataclass(slots=True)
class ToolCall:
    """One tool call, as middleware sees it. Middleware may change `arguments` and set `needs_approval`."""

    name: str
    arguments: JsonObject
    tool: Tool
    effect: Effect
    needs_approval: bool | Callable[[JsonObject], Any] = False


class Rendered(msgspec.Struct):
    """A result that is ready to store."""

    content: Content
    is_json: bool = False
    is_error: bool = False
    ends_turn: bool = False
    details: Json = None


async def call_tool(effect: Effect, call_id: Any, instead: JsonObject | None = None) -> Message:
    """The handler for `host.tool(call)`: answer a call from one of this turn's model replies.

    `instead` has the `name` and `arguments` to run, if a script has changed them.
    """
    call = effect.turn.calls.get(call_id) if isinstance(call_id, str) else None
    if call is None:
        raise ScriptError(f"host.tool was given a call that no model reply of this turn holds: {call_id!r:.80}")
    call = instead or call
    rendered = await perform(effect, call["name"], call["arguments"], call_id, call.get("fault"))
    if _EDITS in effect.notes and not rendered.ends_turn:
        rendered.content = _with_edits(rendered.content, effect.notes[_EDITS])
    content, marks = clip(rendered.content, call_id, effect.options.limits.tool_result_chars)
    announce(effect, call["name"], rendered, content)
    body = {"role": "tool", "tool_call_id": call_id, "content": content}
    if rendered.is_error:
        body["is_error"] = True
    if rendered.ends_turn:
        marks |= {"ends_turn": True, "is_json": rendered.is_json}
    return Message(effect.id, 0, body, marks or None)  # The journal gives it its time.


def _with_edits(content: Content, edits: list[str]) -> Content:
    text = "".join(f"[A person changed a call's arguments. It ran as {edit}]\n" for edit in edits)
    return text + content if isinstance(content, str) else [{"type": "text", "text": text}, *content]


def _note_edit(call: ToolCall) -> None:
    """Code that made a call still shows the arguments that it gave, so the result of that code says what ran."""
    turn, key = call.effect.turn, call.effect.key
    while key := key.rpartition(".")[0]:
        if CALL in (notes := turn.notes_on(key)):
            turn.note(key, _EDITS, [*notes.get(_EDITS, ()), f"{call.name}({encode(call.arguments).decode()})"])


def announce(effect: Effect, name: str, rendered: Rendered, shown: Content) -> None:
    if effect.active:
        effect.turn.emit(ToolEnd, effect.id, name, text_of(shown), rendered.is_error, rendered.details)


async def perform(
    effect: Effect, name: str, arguments: JsonObject, call_id: str | None = None, fault: str | None = None
) -> Rendered:
    """Run a call. Whatever the model could put right comes back as an error result, not as an exception."""
    turn, options = effect.turn, effect.options
    tools: Tools = await options.tools.gather(turn)
    tool, given, is_forwarded = tools.resolve(name, arguments)
    if CALL in effect.notes and effect.notes[CALL][2] != (tool and tool.fingerprint):
        try:
            tools = await _wait_for_tools(effect)
        except ToolError as error:
            cause = unknown_outcome("was cut off") if effect.notes.get(RUNNING) else f"{error} The tool did not run."
            return Rendered(str(cause), is_error=True)
        tool, given, is_forwarded = tools.resolve(name, arguments)
    if tool is not None:
        name, arguments = tool.name, tool.schema.read_json_text(given)
    if CALL not in effect.notes:
        effect.note(CALL, [name, call_id, tool and tool.fingerprint])
        if is_forwarded:
            effect.note(FORWARDED, True)
        if call_id is None or arguments != turn.calls[call_id]["arguments"]:
            effect.note(ARGUMENTS, arguments)
        if turn.listening:
            turn.emit(ToolStart, effect.id, name, copy(arguments))
    elif effect.notes[CALL][2] != (tool and tool.fingerprint):
        if effect.notes.get(RUNNING) and not (tool and tool.policy.idempotent):
            return Rendered(str(unknown_outcome("was cut off")), is_error=True)
        change = "has changed its parameters" if tool else "is gone"
        raise RecoveryError(f"the tool {name!r} {change} since this turn called it, so the call cannot go on")
    if tool is None:
        return Rendered(f"There is no tool named {name!r:.100}. {_listing(tools)}", is_error=True)
    if fault:
        return Rendered(f"{fault} The tool did not run.", is_error=True)

    if options.middleware.tool:
        result = await _through_middleware(ToolCall(name, copy(arguments), tool, effect), arguments)
    else:
        result = await _execute(ToolCall(name, arguments, tool, effect))
    result = result if isinstance(result, ToolResult) else ToolResult(result)
    try:
        if effect.active:
            turn.working_state.save(turn)
        return await _prepare(result, tool, effect)
    except UsageError as error:
        log(WARNING, "tool result refused", agent=turn.agent, turn=turn.id, tool=name, exc_info=error)
        return Rendered(f"The tool ran, but {error}.", is_error=True)


async def _through_middleware(call: ToolCall, arguments: JsonObject) -> object:
    """The journal is told that middleware changed something, but not what: it may have added a key, or hidden one."""
    effect = call.effect
    given: tuple[object, bool] | None = None

    async def execute(changed: ToolCall) -> ToolResult:
        nonlocal given
        if given is not None and given[1]:
            note_failure(effect, given[0] if isinstance(given[0], str) else "the tool gave an error")
        if changed.arguments != arguments:
            with suppress(UsageError):
                digest = hashlib.sha256(to_json(changed.arguments, "the arguments")).hexdigest()[:8]
                effect.note(CHANGED_ARGUMENTS, digest)
        result = await _execute(changed)
        given = result.value, result.is_error
        return result

    result = await wrap(effect.options.middleware.tool, execute)(call)
    value, is_error = (result.value, result.is_error) if isinstance(result, ToolResult) else (result, False)
    if given is not None and (value is not given[0] or is_error != given[1]):
        effect.note(REWRITTEN, True)
    return result


async def _wait_for_tools(effect: Effect) -> Tools:
    """A recovered call's tool may be missing only because its server is down. Its question stays open meanwhile."""
    turn, toolbox = effect.turn, effect.options.tools
    down = sets_down(toolbox.sets, turn)
    if down and _APPROVAL in effect.notes:
        _, decision = await turn.ask(effect, _APPROVAL, "approval", None)
        if decision.verdict != "approved":
            raise refusal(decision)
    failure = None
    for tool_set in down:
        try:
            with blaming(tool_set):
                await tool_set.wait_until_up(turn)
        except ToolError as error:
            failure = error
    tools: Tools = await toolbox.gather(turn)
    name, _, fingerprint = effect.notes[CALL]
    if failure and fingerprint != getattr(tools.find(name), "fingerprint", None):
        raise failure
    return tools


async def _execute(call: ToolCall) -> ToolResult:
    effect, tool = call.effect, call.tool
    try:
        if _APPROVAL in effect.notes:
            arguments = await _seek_approval(call)
        else:
            arguments = await validate(tool, call.arguments, effect.turn.threads, tool.policy.seconds(effect))
            if (call.needs_approval and await _is_gated(call, call.needs_approval, arguments)) or (
                tool.policy.approval and await _is_gated(call, tool.policy.approval, arguments)
            ):
                keep(effect.turn.history, effect.turn.id, effect.id, tool, call.arguments, arguments)
                arguments = await _seek_approval(call)
        start = tool.policy.background and effect.options.exports.get(BACKGROUND)
        result = (start and await start(call)) or await tool.run(effect, arguments)
    except Invalid as error:
        return ToolResult(f"The arguments are not valid, so the tool did not run. {error}", is_error=True)
    except ToolError as error:
        return ToolResult(describe(error, kind=False), is_error=True)
    except Exception as error:
        # From a user's function, our errors are its own affair. From the runtime's tools, they end the turn.
        if not effect.active or (isinstance(error, Error) and not isinstance(tool, FunctionTool)):
            raise
        return ToolResult(cause_for(effect.turn, error, tool.policy.show_errors, tool=tool.name), is_error=True)
    return result if isinstance(result, ToolResult) else ToolResult(result)


async def _is_gated(call: ToolCall, predicate: bool | Callable[[JsonObject], Any], arguments: JsonObject) -> bool:
    """The predicate sees validated values, so "5000" cannot slip past `amount > 100`."""
    effect = call.effect
    if not callable(predicate) or RUNNING in effect.notes:
        return predicate is True
    properties = call.tool.schema.json.get("properties", {})
    defaults = {
        name: spec["default"] for name, spec in properties.items() if isinstance(spec, dict) and "default" in spec
    }
    threads = None if is_async(predicate) else effect.turn.threads
    seconds = call.tool.policy.seconds(effect)
    return bool(await call_function(partial(predicate, copy(defaults) | arguments), threads, seconds))


async def _seek_approval(call: ToolCall) -> JsonObject:
    """The arguments to run with. They are exactly those that the person saw or gave."""
    effect, policy = call.effect, call.tool.policy
    if "shown" not in effect.notes:
        effect.note("shown", to_plain(call.arguments, "the arguments"))
    shown = effect.notes["shown"]
    payload = {"tool": call.name, "arguments": shown}
    question, decision = await effect.turn.ask(effect, _APPROVAL, "approval", payload, policy.expires)
    given, key = (shown, effect.id) if decision.value is None else (decision.value, question.id)
    validated = take(effect.turn.history, key, call.tool, given)
    if decision.verdict == "expired" and policy.on_expiry == "halt":
        effect.turn.cancel()
    if decision.verdict != "approved":
        raise ToolError(f"{refusal(decision)} The tool did not run.")
    call.arguments = given
    if validated is None:
        validated = await validate(call.tool, copy(given), effect.turn.threads, policy.seconds(effect))
    if decision.value is not None and "revised" not in effect.notes:
        effect.note("revised", True)
        if (call_id := effect.notes[CALL][1]) is not None:
            effect.turn.revise_call(
                call_id, {"name": call.name, "arguments": given} if FORWARDED in effect.notes else given
            )
        elif effect.active and given != shown:
            _note_edit(call)
        effect.turn.emit(ToolStart, effect.id, call.name, copy(decision.value), True)
    return validated


async def _prepare(result: ToolResult, tool: Tool, effect: Effect) -> Rendered:
    ends_turn = result.ends_turn or (tool.policy.ends_turn and not result.is_error)
    answers = effect.options.output if ends_turn else None
    work = partial(_render, result, ends_turn, answers, effect.options.limits.message_mb)
    value = result.value if result.details is None else (result.value, result.details)
    rendered = await serialised(effect, work, value, tool.policy.seconds(effect))
    if answers:
        try:
            await accept(effect.turn, effect.options, text_of(rendered.content))
        except Invalid as error:
            raise UsageError(f"its result is not a valid final answer: {error}") from error
    return rendered


def _render(result: ToolResult, ends_turn: bool, answers: Output | None, limit: float | None) -> Rendered:
    content, is_json = (
        (to_json(answers.named(result.value), "the result").decode(), False) if answers else render(result.value)
    )
    if over(size_of(content), limit, MB):
        raise UsageError(f"its result is over Limits.message_mb={limit}")
    details = to_plain(result.details, "the result's details", limit)
    return Rendered(content, is_json, result.is_error, ends_turn, details)


def _listing(tools: Tools) -> str:
    return f"The tools are: {', '.join(tools.by_name)}." if tools.by_name else "There are no tools."
