"""An agent's graph as plain data."""

from __future__ import annotations

from greenroom.handlers.features.graphs.plan import Plan
from greenroom.handlers.options import Options
from greenroom.protocol.data import JsonObject


def outline(options: Options) -> JsonObject | None:
    """The plan that its turns follow, which later changes to the user's `Graph` do not reach."""
    return _describe(options.exports["plan"]) if "plan" in options.exports else None


def _describe(plan: Plan) -> JsonObject:
    nodes = [
        {
            "name": name,
            "kind": type(node).__name__.removesuffix("Node").lower(),
            "graph": node.subgraph and _describe(node.subgraph),
        }
        for name, node in plan.nodes.items()
    ]
    return {"nodes": nodes, "edges": [link._asdict() for link in plan.links]}
