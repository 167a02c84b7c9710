"""`greenroom.CodeTools`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from greenroom.handlers.checks import check_count
from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.code_tools.changes import summarise
from greenroom.handlers.features.code_tools.evaluation.application import InApplication
from greenroom.handlers.features.code_tools.evaluation.evaluator import Evaluator
from greenroom.handlers.features.code_tools.evaluation.interpreter import Interpreter, find_cloudpickle
from greenroom.handlers.features.code_tools.evaluation.tool import PROJECT, PythonEval
from greenroom.handlers.features.code_tools.rewriting import rewrite, search
from greenroom.handlers.features.subprocesses import environment, existing_folder, find_program
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import FunctionTool, Policy, Tool, tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra

_OWN_PYTHONS = (".venv/bin/python", "venv/bin/python", ".venv/Scripts/python.exe", "venv/Scripts/python.exe")


class CodeTools(ToolSet):
    """`python_eval`, `ast_search` and `ast_replace`, for the Python project in `root`. Nothing here is sandboxed.

    The interpreter is Python 3.8 or later, starts in `root`, and needs no package. Top-level `await` works, and
    `input()` does not. Of output over 1 MB, the start and the end are kept. A runtime keeps 16 interpreters, and past
    that ends the idle one that was least recently used. They end with the host, even if it is killed. On Windows,
    running code then runs to its end, and a timeout kills at once. While code waits for a tool, another `python_eval`
    call to its interpreter is refused.

    The smallest variables are stored first. Changes to the objects of `startup`, to `sys.path` and to the working
    folder are not stored. Functions and classes are lost when the project moves to another minor version of Python.

    Code in one of `targets` has its own event loop, and only its own `print` calls are captured. A `kernel` is never
    stopped, and its death is noticed at `timeout`.

    Searches read `.py` and `.pyi` files, without links, hidden folders, virtual environments and `node_modules`, and do
    not consult `.gitignore`. They skip and name files over 1 MB or not in UTF-8, and stop at 200 matches. A rewrite
    keeps line endings and permissions, and leaves a match inside another for a second call.

    In the results of `changes`, `kind` is `function`, `class` or `module`, and `change` is `added`, `removed`,
    `changed` or `unparsable`. Untracked files count, and moving code within a file does not. A change to a method
    counts for the method, not its class.

    Args:
        root: The project's folder. Without one, there is only `python_eval`, for the `targets`.
        targets: Namespaces of the running application, by name, in which the model may also evaluate.
        python: Its interpreter. The default is the one in its `.venv` or `venv`, or else the host's.
        startup: Code that each new interpreter runs first, such as the application's set-up. If it fails, nothing
            else runs, and its error is logged.
        env: Variables for the interpreter. Of the host's own, it gets only the likes of `PATH` and `HOME`.
        kernel: The connection file of a running Jupyter kernel, to evaluate there instead.
        variables_kb: The room for the project's variables in the store. With 0, none is stored.
        approval: Whether a person must approve each evaluation, and each replacement that writes.
        timeout: Seconds for one call, or `None` for no limit. The default is `Limits.tool_seconds`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str] | None = None,
        *,
        targets: Mapping[str, Mapping[str, Any]] | None = None,
        python: str | os.PathLike[str] | None = None,
        startup: str = "",
        env: Mapping[str, str] | None = None,
        kernel: str | os.PathLike[str] | None = None,
        variables_kb: int = 1024,
        approval: bool = True,
        timeout: float | None = Policy.timeout,
    ) -> None:
        places = _in_application(targets)
        check_count("variables_kb", variables_kb, 0)
        if not isinstance(approval, bool):
            raise UsageError(f"approval is True or False; got {approval!r:.40}")
        if not isinstance(startup, str):
            raise UsageError(f"startup is Python source, such as 'from app import *'; got {type(startup).__name__}")
        if not isinstance(python, str | os.PathLike | None):
            raise UsageError(f"python is the path of an interpreter; got {python!r:.80}")
        budget, policy = variables_kb * 1024, Policy(approval=approval, timeout=timeout)
        self._folder = None if root is None and places else existing_folder("root", root)
        if self._folder is None:
            if python or startup or env or kernel:
                raise UsageError("python, startup, env and kernel are for a project, so they need a root")
            self._tools: list[Tool] = [PythonEval(places, budget, policy)]
            return
        evaluate: Tool
        if kernel is not None:
            if python or startup or env or places:
                raise UsageError("a kernel is already running, so it takes no python, startup, env or targets")
            if not isinstance(kernel, str | os.PathLike) or not os.path.isfile(kernel):
                raise UsageError(f"kernel is the path of a Jupyter connection file; got {kernel!r:.200}")
            with needs_extra("code"):
                from greenroom.handlers.features.code_tools.evaluation.kernel import evaluate_in_kernel
            self._in_kernel = partial(evaluate_in_kernel, Path(kernel).resolve())
            evaluate = FunctionTool(tool(self._evaluate, name="python_eval", approval=approval, timeout=timeout))
        else:
            with needs_extra("code"):
                find_cloudpickle()
            variables = environment(env)
            python = python or next((name for name in _OWN_PYTHONS if (self._root / name).exists()), sys.executable)
            program = find_program(os.fspath(python), self._root, variables)
            project = partial(Interpreter, program, self._root, variables, startup, budget)
            evaluate = PythonEval({PROJECT: (project, "the project's own interpreter"), **places}, budget, policy)
        self._tools = [
            evaluate,
            FunctionTool(tool(self._search, name="ast_search", idempotent=True, timeout=timeout)),
            FunctionTool(tool(self._replace, name="ast_replace", approval=approval and _writes, timeout=timeout)),
        ]

    @property
    def _root(self) -> Path:
        if self._folder is None:
            raise UsageError("these CodeTools were given no root, so they have no project")
        return self._folder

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
        return await self._in_kernel(code)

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


def _in_application(targets: object) -> dict[str, tuple[Callable[[], Evaluator], str]]:
    if not isinstance(targets, Mapping | None):
        raise UsageError(f"targets is a dict of name to namespace; got {type(targets).__name__}")
    places: dict[str, tuple[Callable[[], Evaluator], str]] = {}
    for name, namespace in (targets or {}).items():
        if not isinstance(name, str) or not is_identifier(name) or name == PROJECT:
            raise UsageError(f"a target's name is letters, digits, _ or -, and not {PROJECT!r}; got {name!r:.80}")
        if not isinstance(namespace, Mapping):
            raise UsageError(f"targets[{name!r}] is a dict of name to object; got {type(namespace).__name__}")
        names = [each for each in namespace if isinstance(each, str) and not each.startswith("_")]
        about = f"the running application, with {', '.join(names[:50]) or 'no names yet'}"
        places[name] = partial(InApplication, namespace), about
    return places


def _writes(arguments: JsonObject) -> bool:
    return not arguments["dry_run"]
