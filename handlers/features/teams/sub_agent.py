"""An agent as another's tool."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

from greenroom.agent_scripts import builtin
from greenroom.handlers.causes import summarise
from greenroom.handlers.checks import check_count
from greenroom.handlers.effect import Effect, Held
from greenroom.handlers.features.teams.roles import read_options
from greenroom.handlers.inheritance import with_defaults_from
from greenroom.handlers.invocation import RUNNING, check_seconds, unknown_outcome
from greenroom.handlers.options import Options, expect
from greenroom.handlers.schema import Schema
from greenroom.handlers.services import Agents
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import (
    Error,
    RecoveryError,
    StoreError,
    Timeout,
    TooDeep,
    ToolError,
    UsageError,
)
from greenroom.protocol.replies import Reply

TIMEOUT = "timeout"
"""The note in which a script's request gives a time limit of its own."""

_MAX_TASKS = 10_000


class SubAgent(Tool):
    """A tool that gives a task to another agent, and returns its answer.

    Each call starts a fresh child, which sees only its task. It is named `<parent>/~<name>.<id>`, and no other
    agent's name may hold `/~`. It takes the parent's middleware that has `inherited = True`. One that began while
    nobody listened sends no `child` events. Its `RecoveryError` or `StoreError` fails the parent's turn too.

    Args:
        agent: An agent, whose options the children take, or a dict of the options of `spawn`.
        name: The tool's name. The default is the agent's.
        description: What the model is told of it. A dict of options may hold this too.
        shared: Send every call to the agent itself, so that all its callers share its one conversation.
        parallel: Take a list of up to 10,000 `tasks` in one call, and run this many at a time. The result lists
            `{"answer": ...}` or `{"error": ...}` for each, in order. One that waits for a person keeps its place.
        timeout: Seconds that one task may work before it is cancelled, counted afresh after a pause or a restart.
            The default is no limit: `Limits.tool_seconds` does not apply.
        approval, expires, on_expiry, ends_turn, background: As for `greenroom.tool`.
    """

    asks_an_agent = True

    def __init__(
        self,
        agent: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        shared: bool = False,
        parallel: int | None = None,
        timeout: float | None = None,
        approval: bool | Callable[[JsonObject], Any] = False,
        expires: float | None = None,
        on_expiry: Literal["continue", "halt"] = "continue",
        ends_turn: bool = False,
        background: bool = False,
    ) -> None:
        self._agent: Any = None
        self._options: Options | None = None
        if hasattr(agent, "_actor"):
            self._agent = agent
            name = name or re.sub(r"[^A-Za-z0-9_-]", "_", agent.name)[:64]
        elif not isinstance(agent, Mapping):
            raise UsageError(f"a sub-agent is an agent or a dict of options; got {type(agent).__name__}")
        elif shared:
            raise UsageError("shared=True needs a running agent, not a dict of options")
        else:
            name, description = name or "sub_agent", description or agent.get("description")
            self._options = read_options(f"the sub-agent {name!r}", agent, ("description",))
        check_count("parallel", parallel, 1, optional=True)
        self.parallel = parallel
        self._shared = shared
        self.stays_inside = not shared
        self._description = expect("description", description, str | None, "text")
        timeout = check_seconds("timeout", timeout)
        policy = Policy(
            approval=approval,
            expires=expires,
            on_expiry=on_expiry,
            ends_turn=ends_turn,
            background=background,
            idempotent=True,
            timeout=timeout,
        )
        self._name(name, "", policy)

    def _name(self, role: str, prefix: str, policy: Policy) -> None:
        self.role = role
        """What scripts call it, and what its children are named after."""
        what = "several tasks, to be done at once," if self.parallel else "a task"
        description = self._description or f"Give {what} to the agent {role}, and get the answer."
        super().__init__(f"{prefix}{role}", description, _parameters(self.parallel is not None), policy)

    def renamed(self, role: str, prefix: str = "") -> SubAgent:
        """A copy with another name."""
        twin = copy.copy(self)
        twin._name(role, prefix, self.policy)
        return twin

    def as_tool(self, name: str | None = None) -> SubAgent:
        """Lets `tools={"name": sub_agent}` name it."""
        return self if name is None else self.renamed(name)

    def reaches(self) -> Sequence[Options]:
        """A shared agent has middleware of its own, so its tools are its own affair."""
        return () if self._shared else [self._options or self._agent._actor.options]

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        if RUNNING not in effect.notes:
            effect.note(RUNNING, True)
        if self.parallel is None:
            return answer_of(self.role, await self._ask(effect, arguments["task"]))
        return await self._fan_out(effect, arguments["tasks"])

    async def _fan_out(self, effect: Effect, tasks: list[str]) -> list[JsonObject]:
        """The script sees only the tasks' positions and the answers' keys, so it cannot round a number."""

        async def ask(inner: Effect, request: JsonObject) -> Held:
            inner.options = effect.options
            reply = await self._ask(inner, tasks[request["message"]])
            return Held({"answer": to_plain(answer_of(self.role, reply), "the answer")}, shown=inner.key)

        requests = [{"message": index} for index in range(len(tasks))]
        start = {"function": "askAll", "args": [requests, {"parallel": self.parallel}], "length": 0, "window": None}
        outcomes = await effect.turn.run_script(effect, builtin("teams"), {"ask": ask}, start, trusted=True)
        return [effect.turn.results[outcome].value if isinstance(outcome, str) else outcome for outcome in outcomes]

    async def _ask(self, effect: Effect, task: str) -> Reply:
        limits = [seconds for seconds in (self.policy.timeout, effect.notes.get(TIMEOUT)) if seconds is not None]
        name, options = self._whom(effect)
        try:
            return await effect.turn.service(Agents).ask(
                effect, name, task, options=options, timeout=min(limits, default=None)
            )
        except Timeout as error:
            raise unknown_outcome(f"to {self.role} ran out of time: {error}") from None
        except (RecoveryError, StoreError, TooDeep):
            raise
        except Error as error:
            raise ToolError(f"{self.role} gave no answer. {summarise(error)}") from error

    def _whom(self, effect: Effect) -> tuple[str, Options | None]:
        if self._options is not None:
            return self.role, with_defaults_from(effect.options, self._options)
        actor = self._agent._actor
        if not actor.can_run or (self._shared and actor.loop is not effect.turn.loop):
            raise UsageError(f"the agent {self._agent.name!r} cannot be a tool here: this runtime is not running it")
        return (self._agent.name, None) if self._shared else (self.role, actor.options)


def answer_of(name: str, reply: Reply) -> object:
    """Raises `ToolError` for a reply that is not a whole answer. The asker may still read what there is of it."""
    if reply.stop:
        what = "refused to answer" if reply.stop == "refusal" else "ran out of tokens, so its answer is cut off"
        raise ToolError(f"{name} {what}." + (f" It said: {reply.content}" if reply.content else ""))
    return reply.content if reply.output is None else reply.output


@cache
def _parameters(many: bool) -> Schema:
    task = {"type": "string", "description": "What to do, with every detail. The agent sees nothing else."}
    name, schema = ("tasks", {"type": "array", "items": task, "maxItems": _MAX_TASKS}) if many else ("task", task)
    return Schema({"type": "object", "properties": {name: schema}, "required": [name]}, "a sub-agent's parameters")
