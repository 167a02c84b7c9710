"""The tool `python_eval`."""

from __future__ import annotations

import asyncio
import json
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from greenroom.agent_scripts import builtin
from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.effect import Effect, Handler, TurnView
from greenroom.handlers.features.code_tools.evaluation.evaluator import Cell, Evaluator
from greenroom.handlers.features.code_tools.evaluation.variables import StoredVariables
from greenroom.handlers.features.scripts.host import use_tool
from greenroom.handlers.invocation import RUNNING, invoke, unknown_outcome
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import Json, JsonObject, clean_text
from greenroom.protocol.errors import ToolError
from greenroom.protocol.names import lasting_name

PROJECT = "project"
_MAX_EVALUATORS = 16
_MAX_RESTORES = 2
_MAX_NAMES = 30
_START = {"function": "python_eval", "args": [], "length": 0, "window": None}
_BEGUN = "cell"
_STALE = (
    "[Stale modules: {}. Their files have changed since they were imported, so they still run the old code. Call "
    "importlib.reload on each and on the modules that import from it, then repeat your `from` imports.]\n"
)
_ABOUT = (
    "Run Python. Gives what it prints and its last expression. Variables last between calls, and a call that raises "
    "changes none of their bindings. Call your other tools as tools.name(argument=value), without await; one that "
    "fails raises tools.Error."
)


class PythonEval(Tool):
    """`targets` makes each target's evaluator, and says what it is."""

    def __init__(self, targets: Mapping[str, tuple[Callable[[], Evaluator], str]], budget: int, policy: Policy) -> None:
        self._targets = targets
        self._default = next(iter(targets))
        self._budget = budget
        self._evaluators: dict[Loop, OrderedDict[tuple[str, str], Evaluator]] = {}
        code = {"type": "string", "description": "Python source. It may use `await` at the top level."}
        properties: JsonObject = {"code": code}
        if len(targets) > 1:
            about = " ".join(f"{name}: {where}." for name, (_, where) in targets.items())
            properties["target"] = {
                "type": "string",
                "enum": list(targets),
                "default": self._default,
                "description": about,
            }
        schema = {"type": "object", "properties": properties, "required": ["code"], "additionalProperties": False}
        where = "" if len(targets) > 1 else f" It runs in {targets[self._default][1]}."
        super().__init__("python_eval", _ABOUT + where, Schema(schema, "python_eval"), policy)

    async def run(self, effect: Effect, arguments: JsonObject) -> ToolResult:
        if _BEGUN not in effect.notes:
            if effect.notes.get(RUNNING):  # The journal has no steps of it to go by.
                raise unknown_outcome("was cut off")
            effect.note(_BEGUN, True)
            effect.note(RUNNING, True)
        turn, target = effect.turn, arguments.get("target") or self._default
        evaluator = await self._evaluator(turn, target)
        steps = _Steps(effect, evaluator, target, arguments["code"], self._budget, self.policy.seconds(effect))
        handlers: dict[str, Handler] = {"step": steps.take, "use": partial(_use, effect)}
        evaluator.callers += 1
        try:
            result = await turn.run_script(effect, builtin("python_eval"), handlers, _START, trusted=True)
        finally:
            evaluator.callers -= 1
            # A cell that is in a step is stopped by that step.
            if turn.ending != "paused" and evaluator.cell is not None and evaluator.cell.phase == "calling":
                evaluator.abandon(effect.id)
        return ToolResult(result["output"], is_error=result["failed"])

    def repeat_changes(self, turn: TurnView, call_id: str, patches: Iterable[Patch]) -> None:
        """A regenerated turn is given an earlier call's result, so it gets that cell's variables too."""
        for patch in patches:
            for target in self._targets:
                StoredVariables(turn, target).repeat(call_id, patch)

    async def _evaluator(self, turn: TurnView, target: str) -> Evaluator:
        if turn.loop not in self._evaluators:
            self._evaluators[turn.loop] = OrderedDict()
            turn.on_close(self, partial(self._close, turn.loop))
        live, key = self._evaluators[turn.loop], (turn.agent, target)
        while key not in live and len(live) >= _MAX_EVALUATORS:
            # Children's go first, and those with a paused cell last.
            unused = (each for each, evaluator in live.items() if not evaluator.callers)
            idle = min(unused, key=lambda each: (bool(live[each].cell), lasting_name(each[0]) == each[0]), default=None)
            if idle is None:
                break
            await live.pop(idle).close()
        if key not in live:
            live[key] = self._targets[target][0]()
        live.move_to_end(key)
        return live[key]

    async def _close(self, loop: Loop) -> None:
        await asyncio.gather(*(evaluator.close() for evaluator in self._evaluators.pop(loop).values()))


class _Steps:
    """A cell runs in steps, each of which lasts until it calls a tool or ends. No step ever runs twice."""

    def __init__(
        self, effect: Effect, evaluator: Evaluator, target: str, code: str, budget: int, seconds: float | None
    ) -> None:
        self._effect = effect
        self._evaluator = evaluator
        self._target = target
        self._code = code
        self._budget = budget
        self._seconds = seconds

    async def take(self, step: Effect, answer: str | None) -> Json:
        """`answer` is that of the tool which the last step called."""
        cell = self._evaluator.cell
        if answer is None:
            cell, step.gate = Cell(self._effect.id, step.turn.id, self._seconds), self._effect.gate
        elif cell is None or cell.id != self._effect.id:
            raise ToolError(
                "The interpreter was restarted while the code waited for a tool. The code before that call has run, "
                f"and the rest has not. No variable has changed. The tool's answer was: {json.loads(answer)[1]}"
            )

        async def run() -> Json:
            try:
                if not step.active:
                    raise asyncio.CancelledError
                return await self._advance(cell, answer)
            except BaseException:
                self._evaluator.abandon(cell.id)
                raise

        return await invoke(step, run, on_loop=True, timeout=cell.seconds, idempotent=False)

    async def _advance(self, cell: Cell, answer: str | None) -> Json:
        evaluator, began = self._evaluator, time.monotonic()
        if answer is None:
            await evaluator.acquire(cell)
            await evaluator.start()
            cell.notice = await self._restore()
        cell.phase = "running"
        try:
            reply = await evaluator.exchange(
                json.loads(answer) if answer else {"code": self._code, "budget": self._budget}
            )
        except EOFError:
            raise unknown_outcome("ended the interpreter") from None
        if "call" in reply:
            if cell.seconds is not None:
                cell.seconds = max(round(cell.seconds - (time.monotonic() - began), 3), 0)
            evaluator.mark_calling(cell)
            return {"call": reply["call"]}
        output = cell.notice + (reply["output"] or "[No output]")
        if stale := reply.get("stale"):
            output = _STALE.format(_listed(stale)) + output
        if not reply["failed"]:
            stored = StoredVariables(self._effect.turn, self._target)
            evaluator.revision = stored.save(cell.id, reply)
            new = [f"{name} ({why})" for name, why in reply["unstored"].items() if why and name not in stored.unstored]
            if new and self._budget:
                output = output.removesuffix("\n") + f"\n[Not stored, so a restart would lose: {_listed(new)}]"
        evaluator.release()
        return {"output": clean_text(output), "failed": reply["failed"]}

    async def _restore(self) -> str:
        """Give the evaluator this branch's variables, if it holds others. Returns what the model must know of that."""
        evaluator, stored = self._evaluator, StoredVariables(self._effect.turn, self._target)
        if evaluator.revision == stored.revision:
            return ""
        pickles, lost = stored.pickles(), stored.unstored
        if evaluator.failed_restores >= _MAX_RESTORES:  # A value that hangs or crashes it must not do so for ever.
            pickles, lost = {}, lost + " ".join(pickles).split()
        evaluator.failed_restores += 1
        try:
            lost += (await evaluator.exchange({"restore": pickles}))["lost"]
        except EOFError:
            raise ToolError("The interpreter died while it read the stored variables. The code did not run.") from None
        evaluator.revision, evaluator.failed_restores = stored.revision, 0
        return f"[These variables could not be restored, and are gone: {_listed(sorted(lost))}]\n" if lost else ""


async def _use(outer: Effect, effect: Effect, call: str) -> str:
    """Code that is itself called from code mode has code mode's tools, and no others."""
    effect.options = outer.options
    try:
        is_json, content = await use_tool(effect, json.loads(call))
    except ToolError as error:
        return json.dumps(["error", str(error)])
    return json.dumps(["json" if is_json else "text", text_of(content)])


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    return ", ".join(every[:_MAX_NAMES]) + (f" and {len(every) - _MAX_NAMES} more" if len(every) > _MAX_NAMES else "")
