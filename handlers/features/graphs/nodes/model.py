"""One model call as a node."""

from __future__ import annotations

from greenroom.handlers.features.graphs.messages import MESSAGES, message_id
from greenroom.handlers.features.graphs.nodes.base import Keys, Node, NodeResult, Visit, check_whole
from greenroom.handlers.features.graphs.nodes.policy import NodePolicy, Runner
from greenroom.handlers.models.backend import Backend
from greenroom.handlers.models.draft import Draft
from greenroom.handlers.models.request import ModelRequest, generate
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ModelError

_SENT = (
    "role",
    "content",
    "name",
    "tool_calls",
    "tool_call_id",
    "is_error",
    "thinking",
    "native",
    "excluded",
    "cancelled",
)


def _for_model(message: JsonObject) -> JsonObject:
    """A graph may keep notes of its own on a message. They stay in its state."""
    return {key: message[key] for key in _SENT if key in message}


class ModelNode(Node):
    """It streams, is counted and passes through middleware like any other model call. It offers no tools."""

    def __init__(self, llm: Backend | None, system: str | None, keys: Keys, policy: NodePolicy) -> None:
        """With no `llm` or `system` of its own, it uses the agent's."""
        self.writes_messages = keys.writes == MESSAGES
        self._llm = llm
        self._system = system
        self._keys = keys
        self._runner = Runner(policy, on_loop=True)

    async def run(self, visit: Visit) -> NodeResult:
        effect = visit.effect
        turn, options = effect.turn, effect.options
        messages = self._keys.read(visit)
        draft = Draft(message_id(effect.id), turn, options.limits.message_mb)

        async def attempt() -> JsonObject:
            draft.restart("the node is running again")
            history = History(to_messages(map(_for_model, messages), 0))
            system = options.system if self._system is None else self._system
            prompt = {
                "system": "\n\n".join(filter(None, (system, *history.system))),
                "messages": history.bodies(0, len(messages)),
                "tools": [],
            }
            reply = await generate(ModelRequest(prompt, self._llm or options.llm, effect), draft)
            check_whole(reply["stop"], reply["content"])
            if reply["tool_calls"]:
                raise ModelError("the model called a tool, and a model node has none; use an agent as the node")
            return self._keys.write(reply["content"])

        if visit.walk.chatting and self.writes_messages:
            turn.drafts[draft.id] = draft  # A cancel keeps the text that the user has seen.
        try:
            return await self._runner.run(visit, attempt, [message | {"id": None} for message in messages])
        finally:
            if effect.active:
                turn.drafts.pop(draft.id, None)
