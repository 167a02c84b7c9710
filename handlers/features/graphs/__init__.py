"""Graphs: the option `graph`, and the names that a user builds one with."""

from __future__ import annotations

from typing import Any

from greenroom.handlers.feature import Feature
from greenroom.handlers.features.graphs.control import END, START, Command, Send, check_first_state
from greenroom.handlers.features.graphs.graph import Graph
from greenroom.handlers.features.graphs.messages import add_messages
from greenroom.handlers.features.graphs.nodes.function import NodeContext
from greenroom.handlers.features.graphs.turns import GraphTurns
from greenroom.handlers.options import Options, expect
from greenroom.protocol.errors import UsageError

__all__ = ["END", "START", "Command", "Graph", "NodeContext", "Send", "add_messages", "feature"]


def feature(options: Options) -> Feature:
    graph = expect("graph", options.given["graph"], Graph, "a greenroom.Graph")
    # A user's script could ask for any node in any order, and so go round a gate.
    for other in ("team", "script"):
        if other in options.given:
            raise UsageError(f"an agent has a graph or a {other}, not both; give the {other} to a node instead")
    if "output" in options.given:
        raise UsageError("a graph's result is its state, so its agent cannot have output; give that to an agent node")
    plan = graph._plan()
    turns = GraphTurns(plan)
    return Feature(
        scripts=("graph",),
        effects=turns.handlers(),
        route=_check_invocation,
        conclude=turns.conclude,
        children=tuple(child for node in plan.nodes.values() for child in node.children),
        exports={"plan": plan},
    )


def _check_invocation(given: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if settings.get("function") == "invoke" and len(given) == 1:
        check_first_state(given[0])
    return given, settings
