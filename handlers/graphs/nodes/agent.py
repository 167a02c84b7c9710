"""An agent as a node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom.handlers.graphs.messages import MESSAGES
from greenroom.handlers.graphs.nodes.base import Keys, Node, Outcome, Visit, to_outcome
from greenroom.protocol.messages import to_input

if TYPE_CHECKING:
    from greenroom.handlers.options import Options


class AgentNode(Node):
    """Sends an agent the last message of its input."""

    def __init__(self, agent: str | Options, keys: Keys) -> None:
        """`agent` is a running agent's name, or the options of a child that is new for each run of the node."""
        self.writes_messages = keys.writes == MESSAGES
        self._agent = agent
        self._keys = keys

    async def run(self, visit: Visit) -> Outcome:
        effect = visit.effect
        message = to_input(self._keys.read(visit)[-1].get("content"))
        name, options = (self._agent, None) if isinstance(self._agent, str) else (visit.name, self._agent)
        reply = await effect.turn.ask_agent(effect, name, message, options=options)
        return to_outcome(self._keys.write(reply.content, reply.output))
