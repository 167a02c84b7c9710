"""A graph that has been checked, and can no longer change."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from greenroom.handlers.features.graphs.control import END, START, Send
from greenroom.handlers.features.graphs.messages import MESSAGES, add_messages
from greenroom.handlers.features.graphs.nodes.base import Node
from greenroom.handlers.features.graphs.state import Reducer
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError


class Edge(NamedTuple):
    """With several sources, a join."""

    sources: tuple[str, ...]
    target: str


class ConditionalEdge(NamedTuple):
    source: str
    function: Callable[[Any], Any]
    on_loop: bool
    mapping: Mapping[Any, str] | None

    def resolve(self, choice: Any) -> Any:
        """Where one of the function's choices leads."""
        if self.mapping is None or isinstance(choice, Send):
            return choice
        if choice not in self.mapping and choice != END:
            raise UsageError(f"it chose {choice!r:.80}, and its mapping has only {list(self.mapping)!r:.200}")
        return self.mapping.get(choice, END)


class Link(NamedTuple):
    """One way from a node, for checking and drawing. With no target, it may lead to any node."""

    source: str
    target: str | None
    kind: Literal["edge", "join", "choice"]
    label: str | None = None


class Plan:
    def __init__(
        self,
        nodes: Mapping[str, Node],
        edges: list[Edge],
        routes: list[ConditionalEdge],
        reducers: Mapping[str, Reducer],
        defaults: JsonObject,
    ) -> None:
        self.defaults = defaults
        self.nodes = nodes
        self.reducers = dict(reducers)
        if any(node.writes_messages for node in nodes.values()):
            self.reducers.setdefault(MESSAGES, add_messages)
        self.links = list(_links(nodes, edges, routes))
        self._check_names()
        self._check_reach(edges)

        self.routes: dict[str, list[ConditionalEdge]] = {}
        self.exits: dict[str, JsonObject] = {name: {} for name in (START, *nodes)}
        """The part of each node's `GraphExit` (see types/graph.d.ts) that is the same every time."""
        for route in routes:
            self.routes.setdefault(route.source, []).append(route)
            self.exits[route.source]["routes"] = len(self.routes[route.source])
        joins: dict[str, int] = {}
        for sources, target in edges:
            if target == END:
                continue
            if len(sources) == 1:
                self.exits[sources[0]].setdefault("next", []).append(target)
                continue
            joins[target] = joins.get(target, 0) + 1
            for source in sources:
                self.exits[source].setdefault("joins", []).append([f"{joins[target]} {target}", len(sources), target])

    def unknown(self, name: object) -> str:
        """The end of a sentence about a name that no node has."""
        close = difflib.get_close_matches(name, self.nodes, 1) if isinstance(name, str) else None
        return f"{name!r:.80}, which is not a node of the graph" + (f"; did you mean {close[0]!r}?" if close else "")

    def _check_names(self) -> None:
        for link in self.links:
            if link.source != START and link.source not in self.nodes:
                raise UsageError(f"an edge leads from {self.unknown(link.source)}")
            if link.target not in (END, None) and link.target not in self.nodes:
                raise UsageError(f"an edge leads from {link.source!r} to {self.unknown(link.target)}")
        if not any(link.source == START for link in self.links):
            raise UsageError("the graph has no edge from START")

    def _check_reach(self, edges: list[Edge]) -> None:
        # Each way into a node, with the sources that it still waits for.
        ways: list[tuple[set[str], str | None]] = [(set(sources), target) for sources, target in edges]
        ways += [({link.source}, link.target) for link in self.links if link.kind == "choice"]
        by_source: dict[str, list[tuple[set[str], str | None]]] = {}
        for way in ways:
            for source in way[0]:
                by_source.setdefault(source, []).append(way)
        reached, pending = {START}, [START]
        while pending:
            source = pending.pop()
            for waiting, target in by_source.get(source, ()):
                if target is None:
                    return
                waiting.discard(source)
                if not waiting and target not in reached:
                    reached.add(target)
                    pending.append(target)
        if lost := [name for name in self.nodes if name not in reached]:
            raise UsageError(
                f"the graph has unreachable nodes: {', '.join(map(repr, lost[:10]))}. Add an edge to each, "
                "or name it in the `goto` of the node whose Command leads there"
            )


def _links(nodes: Mapping[str, Node], edges: list[Edge], routes: list[ConditionalEdge]) -> Iterable[Link]:
    for sources, target in edges:
        yield from (Link(source, target, "edge" if len(sources) == 1 else "join") for source in sources)
    for route in routes:
        if not route.mapping:
            yield Link(route.source, None if route.mapping is None else END, "choice")
        for choice, target in (route.mapping or {}).items():
            yield Link(route.source, target, "choice", None if choice == target else str(choice))
    leading_on = {source for edge in edges for source in edge.sources} | {route.source for route in routes}
    for name, node in nodes.items():
        if node.goto is None and name not in leading_on:
            yield Link(name, None, "choice")
        yield from (Link(name, target, "choice") for target in node.goto or ())
