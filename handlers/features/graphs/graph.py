"""`Graph`, in which a user writes the shape of the work down."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

from greenroom.handlers.concurrency.calling import is_async
from greenroom.handlers.configuring import changed
from greenroom.handlers.features.graphs.control import END, START
from greenroom.handlers.features.graphs.drawing import Diagram, draw
from greenroom.handlers.features.graphs.nodes.agent import AgentNode, ScriptNode
from greenroom.handlers.features.graphs.nodes.base import Keys, Node
from greenroom.handlers.features.graphs.nodes.function import FunctionNode
from greenroom.handlers.features.graphs.nodes.model import ModelNode
from greenroom.handlers.features.graphs.nodes.policy import NodePolicy
from greenroom.handlers.features.graphs.nodes.subgraph import SubgraphNode
from greenroom.handlers.features.graphs.plan import ConditionalEdge, Edge, Plan
from greenroom.handlers.features.graphs.state import Reducer
from greenroom.handlers.models.backend import Backend, to_backend
from greenroom.handlers.options import Options, expect
from greenroom.handlers.tools.tool import policy_of
from greenroom.protocol.data import JsonObject, clean_text, to_plain
from greenroom.protocol.errors import UsageError

_POLICY = tuple(NodePolicy.__dataclass_fields__)
_KEYS = tuple(Keys.__dataclass_fields__)
_MAX_NAME_CHARS = 200
_MAX_NESTING = 32
_NOT_NODES = {
    "Kind": "a kind is many agents, so give one of them, as kind(key), or a dict of options",
    "ScriptedModel": "a callable model would be called with the state, so give it as llm=model",
    "Supervisor": "a team is an option of an agent, so give {'team': supervisor} as the node",
    "Swarm": "a team is an option of an agent, so give {'team': swarm} as the node",
}


class Graph:
    """Nodes that change a shared state, and the edges between them. Run it with `spawn(name, graph=graph)`.

    `reducers` gives, for a key of the state, a function `(value, new) -> value`. Other keys are overwritten.
    `defaults` gives the values of the keys that nothing has set.

    The first value of a key is taken as it is, unless the key has a default. A subgraph inherits the reducers that it
    does not set, and its defaults stay inside it.

    A step's patches merge in a fixed order, whichever node finishes first: the nodes that edges lead to, in the order
    of those edges, then the nodes that routes chose, then each `Send` in the order given.

    `spawn` refuses an edge to an unknown node, a node that nothing leads to, and a graph with no edge from `START`.
    """

    def __init__(
        self, reducers: Mapping[str, Reducer] | None = None, *, defaults: Mapping[str, Any] | None = None
    ) -> None:
        given = expect("defaults", {} if defaults is None else defaults, Mapping, "a dict of the state's keys")
        self._defaults: JsonObject = to_plain(dict(given), "defaults")
        self._reducers = dict(expect("reducers", {} if reducers is None else reducers, Mapping, "a dict of functions"))
        for key, reducer in self._reducers.items():
            expect(f"the reducer of {key!r}", reducer, Callable, "a function")
        self._nodes: dict[str, Graph | Callable[[], Node]] = {}
        self._edges: dict[Edge, None] = {}
        self._routes: list[ConditionalEdge] = []

    def add_node(self, name: str, action: object = None, **settings: Any) -> Self:
        """Add a node. `action` is a function of the state, a `Graph`, a model, an agent or a dict of agent options.

        A function takes the first six settings. A model, also given as `llm=`, takes the first five, `system`, `reads`
        and `writes`. An agent, also named by `agent=`, takes `reads` and `writes`, or `call`. JavaScript, given as
        `script=`, takes `call`. A model or agent node fails if its model refuses or runs out of tokens.

        Args:
            timeout: Seconds for each attempt. The default is `Limits.tool_seconds` for a plain function, and otherwise
                none. A plain function cannot be stopped: it runs on, and its result is dropped.
            retries: Further attempts after an exception or, for an `idempotent` node, a timeout. The default is 0. A
                denied question is not retried.
            retry_seconds: The first wait, 0.5 by default. It doubles each time, up to 60 s.
            cache: `True`, or a lifetime in seconds, to reuse the result for the same input and `context`. It keeps
                1,024 results for each node, in memory, and none of a run that asked a question.
            idempotent: Whether the node may run again after a crash or a timeout cut it off. By default only a model
                may. This and `timeout` may also come from `@greenroom.tool`, whose `approval` is refused.
            goto: The nodes that its `Command` chooses from, for drawing and for the checks of `spawn`.
            reads, writes: The keys of its input and its answer, if not `messages`.
            call: The script's function to call with the state, if it is not named like the node. With an agent, that
                script has the agent's tools and model.
        """
        if not 0 < len(_text("a node's name", name)) <= _MAX_NAME_CHARS or name in (START, END):
            raise UsageError(f"a node's name has 1 to {_MAX_NAME_CHARS} characters, and is not START or END")
        if name in self._nodes:
            raise UsageError(f"the graph has a node named {name!r} already")
        try:
            recipe = _recipe(name, action, settings)
            if settings:
                raise UsageError(f"this kind of node has no setting {next(iter(settings))!r}")
        except UsageError as error:
            raise UsageError(f"the node {name!r}: {error}") from None
        self._nodes[name] = recipe
        return self

    def add_edge(self, source: str | Sequence[str], target: str) -> Self:
        """Run `target` in the step after `source`. With a list of sources, run it once all of them have finished.

        Several edges into `target` in one step run it once. If one source of a join never runs, nor does `target`.
        """
        sources = tuple(dict.fromkeys(_names("an edge's source", source)))
        if not sources:
            raise UsageError("a join needs at least one source")
        if len(sources) > 1 and START in sources:
            raise UsageError("a join cannot wait for START")
        self._edges[Edge(sources, _text("an edge's target", target))] = None
        return self

    def add_conditional_edges(
        self, source: str, route: Callable[[Any], Any], mapping: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, go where `route(state)` says: a node's name, `END`, a `Send`, or a list of these.

        `mapping` turns what the route returns into names, or as a list, just says which nodes it may choose.

        The route runs once for each step in which `source` ran, even after many `Send`s, and sees the whole step's
        patches.
        """
        expect("a route", route, Callable, "a function of the state")
        if isinstance(mapping, Mapping):
            mapping = {choice: _text("a mapping's target", target) for choice, target in mapping.items()}
        elif mapping is not None:
            mapping = {name: name for name in _names("a mapping", mapping)}
        self._routes.append(ConditionalEdge(_text("a route's source", source), route, is_async(route), mapping))
        return self

    def compile(self, *_arguments: object, **_settings: object) -> NoReturn:
        """There is no such step. This only says what to do instead."""
        raise UsageError("a graph is not compiled; run it with greenroom.spawn(name, graph=graph).invoke(state)")

    def mermaid(self) -> Diagram:
        """The graph as Mermaid text, which a notebook draws. It raises for the same mistakes as `spawn`."""
        return draw(self._plan())

    def _plan(self, around: tuple[Graph, ...] = ()) -> Plan:
        if self in around or len(around) > _MAX_NESTING:
            raise UsageError(f"a graph cannot contain itself, or subgraphs more than {_MAX_NESTING} deep")
        nodes: dict[str, Node] = {}
        for name, recipe in self._nodes.items():
            try:
                nodes[name] = SubgraphNode(recipe._plan((*around, self))) if isinstance(recipe, Graph) else recipe()
            except UsageError as error:
                raise UsageError(f"in the node {name!r}: {error}") from None
        return Plan(nodes, list(self._edges), self._routes, self._reducers, self._defaults)


def _recipe(name: str, action: Any, settings: dict[str, Any]) -> Graph | Callable[[], Node]:
    """How to make the node for each spawn. It takes out of `settings` those that it uses."""

    def take(wanted: tuple[str, ...]) -> dict[str, Any]:
        return {setting: settings.pop(setting) for setting in wanted if setting in settings}

    def keys() -> Keys:
        return Keys(**{setting: _text(setting, key) for setting, key in take(_KEYS).items()})

    if isinstance(action, Graph):
        return action
    if advice := _advice(action):
        raise UsageError(advice)
    if action is None and "script" in settings:
        action = {"script": settings.pop("script")}
        settings.setdefault("call", name)
    if (agent := _agent(action, settings)) is not None:
        if "call" not in settings:
            return partial(AgentNode, agent, keys())
        if (function := _text("call", settings.pop("call"))) == "chat":
            raise UsageError("call names a function that takes the state, which chat does not")
        return partial(ScriptNode, agent, function)
    if isinstance(action, str | Backend) or (action is None and settings.keys() & {"llm", "system"}):
        llm = settings.pop("llm", None) if action is None else action
        system = _text("system", settings.pop("system")) if "system" in settings else None
        policy = NodePolicy(**{"idempotent": True} | take(_POLICY))  # Asking a model twice harms nothing.
        return partial(ModelNode, None if llm is None else to_backend(llm), system, keys(), policy)
    if callable(action):
        marked = policy_of(action)
        if marked.approval:
            raise UsageError("its function needs approval, which only a tool gets; use interrupt in it")
        goto = _names("goto", settings.pop("goto")) if "goto" in settings else None
        defaults: dict[str, Any] = {
            "idempotent": marked.idempotent,
            "timeout": marked.timeout if marked.has_timeout else ...,
        }
        return partial(FunctionNode, action, NodePolicy(**defaults | take(_POLICY)), goto)
    raise UsageError(f"a node is a function, a Graph, a model, an agent or a dict of agent options; got {action!r:.80}")


def _advice(action: object) -> str | None:
    """For what is easily taken for a node. It goes by name, since some of the classes are in a layer above."""
    kind = type(action)
    return _NOT_NODES.get(kind.__name__) if kind.__module__.startswith("greenroom.") else None


def _agent(action: Any, settings: dict[str, Any]) -> str | Options | None:
    if isinstance(action, Mapping):
        return changed(None, action)
    if action is None and "agent" in settings:
        return _text("agent", settings.pop("agent"))
    # An agent's handle, whose class is in a layer above this one.
    return action.name if hasattr(action, "chat_stream") else None


def _text(what: str, value: object) -> str:
    if not isinstance(value, str) or value != clean_text(value):
        raise UsageError(f"{what} is text; got {value!r:.80}")
    return value


def _names(what: str, given: object) -> tuple[str, ...]:
    return tuple(_text(what, name) for name in (given if isinstance(given, list | tuple) else (given,)))
