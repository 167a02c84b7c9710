"""`greenroom.CodeTools`."""

from __future__ import annotations

import asyncio
import os
import sys
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.effect import TurnView, current_effect
from greenroom.handlers.features.code_tools.changes import summarise
from greenroom.handlers.features.code_tools.interpreter import Interpreter
from greenroom.handlers.features.code_tools.rewriting import rewrite, search
from greenroom.handlers.features.subprocesses import environment, existing_folder, find_program
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import FunctionTool, Policy, Tool, tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra
from greenroom.protocol.names import lasting_name

_MAX_INTERPRETERS = 16
_OWN_PYTHONS = (".venv/bin/python", "venv/bin/python", ".venv/Scripts/python.exe", "venv/Scripts/python.exe")


class CodeTools(ToolSet):
    """`python_eval`, `ast_search` and `ast_replace`, for the Python project in `root`. Nothing here is sandboxed.

    Args:
        root: The project's folder.
        python: Its interpreter. The default is the one in its `.venv` or `venv`, or else the host's.
        startup: Code that each new interpreter runs first, such as the application's set-up.
        env: Variables for the interpreter. Of the host's own, it gets only the likes of `PATH` and `HOME`.
        kernel: The connection file of a running Jupyter kernel, to evaluate there instead.
        approval: Whether a person must approve each evaluation, and each replacement that writes.
        timeout: Seconds for one call, or `None` for no limit. The default is `Limits.tool_seconds`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        python: str | os.PathLike[str] | None = None,
        startup: str = "",
        env: Mapping[str, str] | None = None,
        kernel: str | os.PathLike[str] | None = None,
        approval: bool = True,
        timeout: float | None = Policy.timeout,
    ) -> None:
        self._root = existing_folder("root", root)
        if not isinstance(approval, bool):
            raise UsageError(f"approval is True or False; got {approval!r:.40}")
        if not isinstance(startup, str):
            raise UsageError(f"startup is Python source, such as 'from app import *'; got {type(startup).__name__}")
        if not isinstance(python, str | os.PathLike | None):
            raise UsageError(f"python is the path of an interpreter; got {python!r:.80}")
        self._in_kernel = None
        if kernel is not None:
            if python or startup or env:
                raise UsageError("a kernel is already running, so it takes no python, startup or env")
            if not isinstance(kernel, str | os.PathLike) or not os.path.isfile(kernel):
                raise UsageError(f"kernel is the path of a Jupyter connection file; got {kernel!r:.200}")
            with needs_extra("code"):
                from greenroom.handlers.features.code_tools.kernel import evaluate_in_kernel
            self._in_kernel = partial(evaluate_in_kernel, Path(kernel).resolve())
        variables = environment(env)
        python = python or next((name for name in _OWN_PYTHONS if (self._root / name).exists()), sys.executable)
        program = find_program(os.fspath(python), self._root, variables)
        self._new_interpreter = partial(Interpreter, program, self._root, variables, startup)
        self._interpreters: dict[Loop, OrderedDict[str, Interpreter]] = {}
        self._tools = [
            FunctionTool(tool(function, name=name, timeout=timeout, **policy))
            for name, function, policy in (
                ("python_eval", self._evaluate, {"approval": approval}),
                ("ast_search", self._search, {"idempotent": True}),
                ("ast_replace", self._replace, {"approval": approval and _writes}),
            )
        ]

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return self._tools

    @tool(idempotent=True)
    def changes(self, base: str = "HEAD", head: str | None = None) -> list[JsonObject]:
        """List the Python functions and classes that a git change adds, removes or changes.

        Args:
            base: The revision to compare from.
            head: The revision to compare to, if not the files as they are now.
        """
        return summarise(self._root, base, head)

    async def _evaluate(self, code: str) -> ToolResult:
        """Run Python in the project. Gives what it prints and its last expression. Variables last between calls.

        Args:
            code: Python source. It may use `await` at the top level.
        """
        if self._in_kernel is not None:
            return await self._in_kernel(code)
        effect = current_effect.get()
        assert effect is not None
        turn = effect.turn
        if turn.loop not in self._interpreters:
            self._interpreters[turn.loop] = OrderedDict()
            turn.on_close(self, partial(self._close, turn.loop))
        by_agent = self._interpreters[turn.loop]
        while turn.agent not in by_agent and len(by_agent) >= _MAX_INTERPRETERS:
            unused = (agent for agent, interpreter in by_agent.items() if not interpreter.callers)
            idle = min(unused, key=lambda agent: lasting_name(agent) == agent, default=None)  # Children's go first.
            if idle is None:
                break
            await by_agent.pop(idle).close()
        if turn.agent not in by_agent:
            by_agent[turn.agent] = self._new_interpreter()
        by_agent.move_to_end(turn.agent)
        return await by_agent[turn.agent].evaluate(code)

    def _search(self, context: ToolContext, pattern: str, path: str = ".") -> str:
        """Find Python code by its syntax.

        Args:
            pattern: One expression or statement, in which $NAME stands for one node and $$$NAME for any number, as in
                `print($$$ARGS)`.
            path: A file or folder, from the project's root.
        """
        return search(self._root, pattern, path, context.cancelled)

    def _replace(
        self, context: ToolContext, pattern: str, replacement: str, path: str = ".", dry_run: bool = True
    ) -> str:
        """Rewrite Python code by its syntax, and give the diff.

        Args:
            pattern: As for ast_search.
            replacement: The new code, which may use the pattern's $NAME and $$$NAME. They are put in as text, so add
                brackets where precedence needs them.
            path: A file or folder, from the project's root.
            dry_run: Set it to false to write the files.
        """
        return rewrite(self._root, pattern, replacement, path, dry_run, context.cancelled)

    async def _close(self, loop: Loop) -> None:
        await asyncio.gather(*(interpreter.close() for interpreter in self._interpreters.pop(loop).values()))


def _writes(arguments: JsonObject) -> bool:
    return not arguments["dry_run"]
