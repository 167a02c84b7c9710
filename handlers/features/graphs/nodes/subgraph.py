"""A graph as a node of another."""

from __future__ import annotations

from greenroom.agent_scripts import builtin
from greenroom.handlers.features.graphs.nodes.base import Node, NodeResult, Visit
from greenroom.handlers.features.graphs.plan import Plan
from greenroom.handlers.features.graphs.walk import Walk
from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import NodeError

_START = {"function": "invoke", "args": [], "length": 0, "window": None}


class SubgraphNode(Node):
    """It starts from the node's input, and hands back only what its own nodes wrote."""

    subgraph: Plan
    passes = (*Node.passes, NodeError)

    def __init__(self, plan: Plan) -> None:
        self.subgraph = plan
        self.children = tuple(child for node in plan.nodes.values() for child in node.children)
        self.writes_messages = any(node.writes_messages for node in plan.nodes.values())

    async def run(self, visit: Visit) -> NodeResult:
        if type(visit.given) is not dict:
            raise NodeError(f"the subgraph {visit.name!r} needs a dict as its state; got {visit.given!r:.80}")
        effect, outer = visit.effect, visit.walk.reducers
        walk = Walk(self.subgraph, visit.given, outer, effect.id, within=visit)
        last = await effect.turn.run_script(effect, builtin("graph"), walk.handlers(), _START, trusted=True)
        await walk.merge(effect.turn, last)
        # Where the outer graph has a reducer it gets each write, since the sum would count its own items twice.
        patches: list[JsonObject] = []
        final = {}
        for key, values in walk.written.items():
            if key in outer:
                patches += ({key: value} for value in values)
            else:
                final[key] = walk.state.values[key]
        return [to_plain(final, "its state"), *patches] if final else patches, ()
