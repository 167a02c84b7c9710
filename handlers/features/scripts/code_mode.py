"""Code mode: the model writes JavaScript that calls its tools."""

from __future__ import annotations

import re
from collections.abc import Sequence

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.checks import check_count
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.scripts import declarations, variables
from greenroom.handlers.features.scripts.host import use_tool
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.call import CALL
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import Toolbox, Tools, ToolSet, to_toolbox
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import LimitExceeded, ScriptError, ToolError

_PROGRAM = Script(builtin("sandbox", "code_mode").loops, source="", filename="code.js")
_SCHEMA = Schema(
    {
        "type": "object",
        "properties": {"code": {"type": "string", "maxLength": 100_000}},
        "required": ["code"],
        "additionalProperties": False,
    },
    "run_js",
)
_OPENING_FENCE = re.compile(r"(`{3,}+)[\w ]*+\r?\n")
_HOW = (
    "Run JavaScript (not TypeScript) in a sandbox with no files, network or modules. Top-level await works. "
    "The result is what console.log printed, then the value of the last expression. "
    "A tool takes one object and throws if it fails; use Promise.all to run several at once. "
    "Integers beyond 2**53 are BigInts."
)
_KEPT = (
    "Top-level variables and functions are kept for later calls, and may be declared again. "
    "Manage them with variables.list(), variables.forget(...names) and variables.reset()."
)


class CodeMode(ToolSet):
    """A tool set with one tool, `run_js(code)`. The code calls `await tools.name({...})`.

    A tool named `files-read` is both `tools.files_read` and `tools["files-read"]`. A failed call throws a `ToolError`.
    Code manages its variables with `variables.list()`, `variables.forget(...names)` and `variables.reset()`.

    The smallest new variables are kept first, and a frozen object comes back unfrozen. These are dropped: closures,
    promises, symbols, getters, cycles, nesting past 100, instances of other than the built-in classes, functions inside
    other values, classes with static fields, and functions whose properties or prototype were changed.

    Args:
        tools: What the code can call, given like an agent's `tools`. The model cannot call these directly.
        variables_kb: The room for variables that last between calls. With 0, every call starts afresh.
    """

    def __init__(self, tools: object = (), *, variables_kb: int = 1024) -> None:
        check_count("variables_kb", variables_kb, 0)
        self._toolbox = to_toolbox(tools)
        self._budget = variables_kb * 1024
        self._latest: _RunJs | None = None

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        turn.prepare_script(_PROGRAM)  # A worker starts, and makes a context, while the model thinks.
        inner = await self._toolbox.gather(turn)
        tool = self._latest
        if tool is None or tool.inner.specs != inner.specs or tool.inner.instructions != inner.instructions:
            tool = self._latest = _RunJs(self._toolbox, inner, self._budget)
        return [tool]


class _RunJs(Tool):
    only_calls_tools = stays_inside = True

    def __init__(self, toolbox: Toolbox, inner: Tools, budget: int) -> None:
        about = [_HOW, _KEPT if budget else "", inner.instructions, declarations.declare(inner.specs)]
        super().__init__("run_js", "\n\n".join(filter(None, about)), _SCHEMA, Policy())
        self.inner = inner
        self._toolbox = toolbox
        self._aliases = declarations.aliases(inner.by_name)
        self._budget = budget

    def reaches(self) -> Sequence[Toolbox]:
        return [self._toolbox]

    async def run(self, effect: Effect, arguments: JsonObject) -> str:
        start = {
            "code": _without_fences(arguments["code"]),
            "filename": _PROGRAM.filename,
            "tools": self._aliases,
            "variables": variables.load(effect) if self._budget else {},
            "budget": self._budget,
        }
        calls = _Calls(effect, self._toolbox)
        try:
            text, changes, skipped, sharing = _read(
                await effect.turn.run_script(effect, _PROGRAM, {"use": calls.serve}, start, trusted=False)
            )
        except (ScriptError, LimitExceeded) as error:
            if error is calls.breach:
                raise
            raise ToolError(f"{calls.warning()}{error}") from error
        if self._budget and effect.active:
            crowded_out = variables.save(effect.turn, changes, self._budget)
            skipped |= dict.fromkeys(crowded_out, "it is over the size budget")
        notices = [f"[The variable {name} was not kept: {why}.]" for name, why in skipped.items()]
        if names := sorted({name for pair in sharing if skipped.keys().isdisjoint(pair) for name in pair}):
            notices.append(f"[In later calls, objects shared in {', '.join(names)} are separate copies.]")
        return "\n".join([text or "(no output)", *notices])


class _Calls:
    """The tool calls of one piece of code. They take the path of any other, with code mode's tools."""

    def __init__(self, effect: Effect, toolbox: Toolbox) -> None:
        self._options = effect.options.replace(tools=toolbox)
        self._unfinished: set[Effect] = set()
        self.breach: LimitExceeded | None = None
        """A limit that a call reached. It ends the turn, as it would have for a direct call."""

    async def serve(self, effect: Effect, payload: Json) -> Json:
        effect.options = self._options
        self._unfinished.add(effect)
        try:
            return await use_tool(effect, payload)
        except LimitExceeded as error:
            self.breach = self.breach or error
            raise
        finally:
            if effect.active:
                self._unfinished.remove(effect)

    def warning(self) -> str:
        """What the model must know of the calls that its code's failure cut off."""
        names = sorted({effect.notes[CALL][0] for effect in self._unfinished if effect.notes.get(RUNNING)})
        return f"Calls of {', '.join(names)} were still running, so their outcome is unknown.\n" if names else ""


def _without_fences(code: str) -> str:
    """A pattern that matched both fences would take quadratic time on a long run of backticks."""
    text = code.strip()
    opening = _OPENING_FENCE.match(text)
    return text[opening.end() : -len(opening[1])] if opening and text.endswith(opening[1]) else code


def _read(result: Json) -> tuple[str, dict[str, str | None], dict[str, str], list[list[str]]]:
    match result:
        case [str(text), dict(changes), dict(skipped), list(sharing)] if all(
            source is None or type(source) is str for source in changes.values()
        ) and all(type(pair) is list and all(type(name) is str for name in pair) for pair in sharing):
            return text, changes, skipped, sharing
    raise ScriptError("the code sent a malformed result")
