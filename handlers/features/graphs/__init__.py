"""Graphs: the option `graph`, and the names that a user builds one with."""

from __future__ import annotations

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.features.graphs.control import END, START, Command, Send
from greenroom.handlers.features.graphs.graph import Graph
from greenroom.handlers.features.graphs.messages import add_messages
from greenroom.handlers.features.graphs.nodes.function import NodeContext
from greenroom.handlers.features.graphs.turns import GraphTurns
from greenroom.handlers.options import Options, expect
from greenroom.protocol.errors import UsageError

__all__ = ["END", "START", "Command", "Graph", "NodeContext", "Send", "add_messages", "apply"]


def apply(options: Options) -> None:
    graph = expect("graph", options.given["graph"], Graph, "a greenroom.Graph")
    # A user's script could ask for any node in any order, and so go round a gate.
    for other in ("team", "script"):
        if other in options.given:
            raise UsageError(f"an agent has a graph or a {other}, not both; give the {other} to a node instead")
    if "output" in options.given:
        raise UsageError("a graph's result is its state, so its agent cannot have output; give that to an agent node")
    options.plan = graph._plan()
    turns = GraphTurns(options.plan)
    options.program = Script(options.program.loops + builtin("graph").loops)
    options.effects = {**options.effects, **turns.handlers()}
    options.conclude = turns.conclude
