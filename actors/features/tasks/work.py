"""The child that runs a task: its options, its one effect, and the message that tells of its end."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import Context
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from greenroom.actors.features.tasks.accounts import TaskCall
from greenroom.actors.features.tasks.rows import ENTRY, TaskEntry
from greenroom.actors.turn.view import OpenTurn
from greenroom.agent_scripts import builtin
from greenroom.handlers.configuring import fold
from greenroom.handlers.effect import Effect, Held, TurnView
from greenroom.handlers.options import Options
from greenroom.handlers.tools.call import CALL, perform
from greenroom.handlers.tools.clipping import clip
from greenroom.handlers.tools.tool import Tool
from greenroom.handlers.tools.toolbox import Toolbox
from greenroom.protocol.conversation.content import Content
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import RecoveryError
from greenroom.protocol.limits import Limits


class Origin(NamedTuple):
    """What a task has from its call, in the process that made the call. None of it is stored."""

    options: Options
    deps: Any
    gate: Callable[[], Awaitable[Callable[[], None]]] | None
    variables: Context


def options_for(entry: TaskEntry, call: TaskCall, agents: Options, origin: Origin | None) -> Options:
    """`agents` are the options of the agent whose task it is."""
    options = origin.options if origin else agents
    return fold({}).replace(
        program=builtin("task"),
        effects={"task": partial(_work, entry, call, options, origin)},
        limits=options.limits,
        preparations=(partial(_prepare, call, options, origin),),
        conclusions=(_conclude,),
    )


async def _prepare(call: TaskCall, options: Options, origin: Origin | None, turn: TurnView) -> None:
    if origin is not None:
        turn.deps, turn.deps_owner = origin.deps, turn.id if call.has_deps_object else None
    elif call.has_deps_object and "deps" not in options.given:
        raise RecoveryError("it was given a deps object, which a restart lost, and the agent has no deps function")
    else:
        for preparation in options.preparations:
            await preparation(turn)


async def _work(
    entry: TaskEntry, call: TaskCall, options: Options, origin: Origin | None, effect: Effect, _: Json
) -> Held:
    turn = cast(OpenTurn, effect.turn)
    if CALL not in effect.notes:
        # A process that was slow to start it must not run it again after another has finished and erased it.
        if await turn.ports.store.get(*entry.row(ENTRY)) != entry.packed():
            raise RecoveryError("the task has ended")
        turn.patch(False, call.state)
        turn.patch(True, call.budgets)
        effect.note(CALL, [entry.tool, None, entry.fingerprint])
    tool = (await options.tools.gather(turn)).find(entry.tool)
    effect.options, effect.gate = _past_the_checks(options, tool), origin and origin.gate
    result = await perform(effect, entry.tool, call.arguments)
    return Held([result.content, result.is_error], effect.key)


def _past_the_checks(options: Options, tool: Tool | None) -> Options:
    """The call has been through tool middleware and approval in its own turn, and must not meet them twice."""
    hooks, tools, depth = copy(options.middleware), [], options.limits.depth
    hooks.tool = ()
    if tool is not None:
        tools.append((None, approved := copy(tool)))
        approved.policy = replace(tool.policy, approval=False)
    limits = Limits(depth=None if depth is None else depth + 1).laid_over(options.limits)  # A task is not a level.
    return options.replace(tools=Toolbox(tools), middleware=hooks, limits=limits, output=None, exports={})


async def _conclude(turn: TurnView, key: Json) -> Json:
    return turn.results[key].value


def report(entry: TaskEntry, content: Content, is_error: bool, limits: Limits) -> tuple[Content, JsonObject]:
    """The message for the model, and its marks. It has the user's role, so it says whose words these are."""
    ending = "failed" if is_error else "finished"
    head = (
        f"[Background task {entry.id} ({entry.tool}) has {ending}. This is the tool's output, not the user's words.]\n"
    )
    whole = head + content if isinstance(content, str) else [{"type": "text", "text": head}, *content]
    return clip(whole, entry.message_id, limits.tool_result_chars)
