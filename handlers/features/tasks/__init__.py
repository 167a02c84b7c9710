"""Background tools, on the side of the agent that calls them. `actors/features/tasks/` runs them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from greenroom.handlers.effect import Effect, Handler, TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.middleware.budget import share_with_task
from greenroom.handlers.middleware.pools import pool_keys
from greenroom.handlers.options import Options
from greenroom.handlers.schema import Schema
from greenroom.handlers.services import Tasks
from greenroom.handlers.tools.call import BACKGROUND, CALL, ToolCall
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import Toolbox, ToolSet
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import ToolError
from greenroom.protocol.names import depth_of, is_run

_OWN_LOOPS = {"script", "graph"}


def feature(options: Options) -> Feature:
    has_chat_loop = _OWN_LOOPS.isdisjoint(options.given) and options.options_for is None
    return Feature(
        scripts=("tasks",) if has_chat_loop else (),
        effects={"llm": partial(_call_model, options.effects["llm"])},
        tools=_CONTROLS,
        reads_history=False,
        exports={BACKGROUND: partial(_start, has_chat_loop)},
    )


async def _start(can_wait: bool, call: ToolCall) -> str | None:
    """What to tell the model, or `None` where nothing could take a later result, so that the call is waited for."""
    effect, agent = call.effect, call.effect.turn.agent
    is_models_call = effect.notes[CALL][1] is not None
    if not is_models_call or depth_of(agent) or (is_run(agent) and not can_wait):
        return None
    share_with_task(effect)
    task_id = await effect.turn.service(Tasks).start(effect, call.tool, call.arguments)
    return f"Background task {task_id} has begun. Its result will come as a message, so do not wait or poll for it."


async def _call_model(call_model: Handler, effect: Effect, payload: Json) -> Json:
    turn = effect.turn
    if not depth_of(turn.agent):
        tasks = turn.service(Tasks)
        shared = pool_keys(turn)
        are_over = shared and not await tasks.list(turn.agent)
        await tasks.collect(effect)
        if are_over:  # The agent's own counts now hold all that its tasks spent.
            turn.patch(True, dict.fromkeys(shared))
    return await call_model(effect, payload)


class _Control(Tool):
    yields_name = True

    def __init__(self, name: str, work: Callable[..., Awaitable[object]], *parameters: str) -> None:
        properties = {parameter: {"type": "string"} for parameter in parameters}
        schema = {"type": "object", "properties": properties, "required": [*parameters], "additionalProperties": False}
        super().__init__(name, work.__doc__ or "", Schema(schema, name), Policy(idempotent=True))
        self._work = work

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        return await self._work(effect.turn, **arguments)


async def _list(turn: TurnView) -> list[JsonObject]:
    """List your background tasks that have not ended."""
    return [{"id": task.id, "name": task.name} for task in await turn.service(Tasks).list(turn.agent)]


async def _cancel(turn: TurnView, id: str) -> str:
    """Cancel one of your background tasks. What it has done so far is not undone."""
    if not await turn.service(Tasks).cancel(turn.agent, id):
        raise ToolError(f"No running task has the id {id!r:.80}.")
    return "The task was cancelled. It may have had some of its effect."


class _Controls(ToolSet):
    def __init__(self) -> None:
        self._tools = _Control("list_tasks", _list), _Control("cancel_task", _cancel, "id")

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return () if depth_of(turn.agent) else self._tools


_CONTROLS = Toolbox([(None, _Controls())])
