"""An agent's graph as plain data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.protocol.data import JsonObject

if TYPE_CHECKING:
    from greenroom.actors.agent import AgentActor
    from greenroom.handlers.features.graphs.plan import Plan


def outline(actor: AgentActor) -> JsonObject | None:
    """The plan that its turns follow, which later changes to the user's `Graph` do not reach."""
    plan = actor.driver.options.plan
    return None if plan is None else _describe(plan)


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
