"""The tool set that lets a model remember and recall."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from greenroom.handlers.concurrency.calling import call, is_async
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.memory.entries import MAX_QUERY_CHARS, MAX_TEXT_CHARS, Embed, Entry, Namespace
from greenroom.handlers.invocation import invoke
from greenroom.handlers.options import expect
from greenroom.handlers.schema import Schema
from greenroom.handlers.services import Memories
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError, ToolError, UsageError
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.names import lasting_name

__all__ = ["Entry", "Memory"]

_Work = Callable[[Namespace, Effect, JsonObject], Awaitable[object]]
_KEY = {"type": "string", "minLength": 1, "maxLength": 200}
_DEFAULT_LIMIT = 5


class Memory(ToolSet):
    """The tools `remember`, `recall` and `forget`, on one namespace of the runtime's memory.

    Args:
        namespace: Text, or a function that makes it from the call's `ToolContext`, as in
            `lambda call: call.context["user"]`. The model has no say in it. The default is the agent's name, which in a
            sub-agent or a node is that of its topmost ancestor; what the model stores is then erased with that agent.
        embed: A function from a list of texts to a list of vectors, to search by meaning too.
    """

    def __init__(
        self, namespace: str | Callable[[ToolContext], str] | None = None, *, embed: Embed | None = None
    ) -> None:
        if not (namespace is None or callable(namespace) or (isinstance(namespace, str) and namespace)):
            raise UsageError(f"namespace is text, or a function that returns it; got {namespace!r:.80}")
        self._namespace = namespace
        self._embed = expect("embed", embed, Callable | None, "a function of a list of texts")
        text = {"type": "string", "minLength": 1, "maxLength": MAX_TEXT_CHARS}
        query = {"type": "string", "maxLength": MAX_QUERY_CHARS}
        limit = {"type": "integer", "minimum": 1, "maximum": 50, "default": _DEFAULT_LIMIT}
        self._tools = [
            _MemoryTool(self, "remember", self._remember, {"text": text, "key": _KEY}, ["text"]),
            _MemoryTool(self, "recall", self._recall, {"query": query, "limit": limit}, []),
            _MemoryTool(self, "forget", self._forget, {"key": _KEY}, ["key"]),
        ]

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return self._tools

    async def _open(self, effect: Effect) -> Namespace:
        """A namespace that cannot be worked out fails the turn. Falling back on a shared one would leak."""
        turn, namespace = effect.turn, self._namespace
        if not callable(namespace):
            return _opened(turn, namespace or lasting_name(turn.agent))
        context = ToolContext(effect, "memory")
        context.agent = lasting_name(turn.agent)
        try:
            threads = None if is_async(namespace) else turn.threads
            name = await call(partial(namespace, context), threads, Policy().seconds(effect))
        except Exception as error:
            failure = "the function that gives the memory's namespace raised"
            log(WARNING, failure, agent=turn.agent, exc_info=error)
            raise UsageError(f"{failure} {type(error).__name__}") from error
        return _opened(turn, name)

    async def _remember(self, namespace: Namespace, effect: Effect, arguments: JsonObject) -> object:
        await effect.turn.commit()  # An entry can belong only to a conversation that the store has.
        # With the effect's id as its key, a call that is repeated after a crash adds nothing.
        [key] = await namespace.put([{"key": effect.id} | arguments], self._embed, is_owned=self._namespace is None)
        return {"key": key}

    async def _recall(self, namespace: Namespace, _effect: Effect, arguments: JsonObject) -> object:
        query, limit = arguments.get("query", "").strip(), int(arguments.get("limit", _DEFAULT_LIMIT))
        entries = await (namespace.search(query, limit, self._embed) if query else namespace.recent(limit))
        return [_show(entry) for entry in entries]

    async def _forget(self, namespace: Namespace, _effect: Effect, arguments: JsonObject) -> object:
        return "Forgotten." if await namespace.delete(arguments["key"]) else "Nothing is stored under that key."


_DESCRIPTIONS = {
    "remember": "Save a fact for later conversations. Give the key of an earlier memory to replace it.",
    "recall": "Search what was saved in this and earlier conversations, best first. With no query, the newest.",
    "forget": "Delete a memory by its key.",
}


class _MemoryTool(Tool):
    def __init__(self, memory: Memory, name: str, work: _Work, properties: JsonObject, required: list[str]) -> None:
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        super().__init__(name, _DESCRIPTIONS[name], Schema(schema, name), Policy(idempotent=True))
        self._memory = memory
        self._work = work

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        work = partial(self._work, await self._memory._open(effect), effect, arguments)
        try:
            return await invoke(effect, work, on_loop=True, timeout=self.policy.seconds(effect), idempotent=True)
        except (UsageError, ModelError) as error:
            log(WARNING, "a memory tool failed", agent=effect.turn.agent, tool=self.name, exc_info=error)
            raise ToolError(str(error)) from error


def _show(entry: Entry) -> JsonObject:
    saved = datetime.fromtimestamp(entry.timestamp, UTC).isoformat(timespec="seconds")
    return {"key": entry.key, "text": entry.text, "saved": saved} | ({} if entry.data is None else {"data": entry.data})


def _opened(turn: TurnView, name: object) -> Namespace:
    namespace: Namespace = turn.service(Memories).open(name)
    return namespace
