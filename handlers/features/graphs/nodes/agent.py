"""An agent, or a function of its script, as a node."""

from __future__ import annotations

from greenroom.handlers.features.graphs.messages import MESSAGES
from greenroom.handlers.features.graphs.nodes.base import Keys, Node, NodeResult, Visit, check_whole, to_result
from greenroom.handlers.inheritance import with_defaults_from
from greenroom.handlers.options import Options
from greenroom.handlers.services import Agents
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, to_plain
from greenroom.protocol.replies import Reply


class AgentNode(Node):
    """Sends an agent the last message of its input."""

    def __init__(self, agent: str | Options, keys: Keys) -> None:
        self.writes_messages = keys.writes == MESSAGES
        self._agent = agent
        self.children = () if isinstance(agent, str) else (agent,)
        self._keys = keys

    async def run(self, visit: Visit) -> NodeResult:
        reply = await _ask(visit, self._agent, "chat", to_input(self._keys.read(visit)[-1].get("content")))
        return to_result(self._keys.write(reply.content, reply.output))


class ScriptNode(Node):
    """Calls a function of an agent's script with its input. What that returns is the patch."""

    def __init__(self, agent: str | Options, function: str) -> None:
        self._agent = agent
        self.children = () if isinstance(agent, str) else (agent,)
        self._function = function

    async def run(self, visit: Visit) -> NodeResult:
        reply = await _ask(visit, self._agent, self._function, [to_plain(visit.given, "its input")])
        return to_result(reply.output)


async def _ask(visit: Visit, agent: str | Options, function: str, given: Json) -> Reply:
    """`agent` is a running agent's name, or the options of a child that is new for each run of the node."""
    effect = visit.effect
    name, options = (agent, None) if isinstance(agent, str) else (visit.name, with_defaults_from(effect.options, agent))
    reply = await effect.turn.service(Agents).ask(effect, name, given, function=function, options=options)
    check_whole(reply.stop, reply.content)
    return reply
