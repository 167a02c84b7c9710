"""A graph as an agent's program: the state that a turn starts from, and what the turn makes of the final one."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from greenroom.handlers.effect import Effect, Handler, TurnView
from greenroom.handlers.features.graphs.messages import MESSAGES, add_messages, message_id
from greenroom.handlers.features.graphs.plan import Plan
from greenroom.handlers.features.graphs.walk import Walk
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import Json, JsonObject, decode, to_plain
from greenroom.protocol.errors import NodeError, UsageError

_walks: WeakKeyDictionary[TurnView, Walk] = WeakKeyDictionary()


class GraphTurns:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def handlers(self) -> dict[str, Handler]:
        return {
            "graph.node": lambda effect, payload: self._walk(effect.turn).node(effect, payload),
            "graph.route": lambda effect, payload: self._walk(effect.turn).route(effect, payload),
            "graph.reply": self._reply,
        }

    async def conclude(self, turn: TurnView, returned: Json) -> Json:
        """The output of `invoke` is the host's own copy of the state. That of a chat with no reply is what it wrote."""
        if turn.function not in ("invoke", "chat") or type(returned) is not int:
            return returned
        walk = self._walk(turn)
        await walk.merge(turn, returned)
        return to_plain(walk.state.values if turn.function == "invoke" else _written(walk) or None, "state")

    def _walk(self, turn: TurnView) -> Walk:
        """A turn keeps the graph that it was taken up with, even if the agent is configured meanwhile."""
        walk = _walks.get(turn)
        if walk is None:
            if turn.function == "chat":
                walk = Walk(self._plan, _conversation(turn), {MESSAGES: add_messages}, turn.id, chatting=True)
            else:
                walk = Walk(self._plan, _given_state(turn.input), {}, turn.id)
            _walks[turn] = walk
        return walk

    async def _reply(self, effect: Effect, last: int) -> JsonObject:
        """End a chat: stage the new messages for the script to append, and keep the other keys for the next turn."""
        turn, walk = effect.turn, self._walk(effect.turn)
        await walk.merge(turn, last)
        # Nothing below waits, so it is all stored together with this effect's result.
        values = walk.state.values
        known = {message.id for message in turn.history.messages}
        try:
            new = [message for message in values[MESSAGES] if message.get("id") not in known]
            # Beside the earlier calls, a call whose id is taken gets another.
            earlier = turn.history.messages if any(message.get("tool_calls") for message in new) else []
            checked = to_messages([*(message.body for message in earlier), *new], 0)[len(earlier) :]
        except (UsageError, TypeError, AttributeError) as error:
            raise NodeError(f"the graph's new messages cannot join the conversation: {error}") from None
        if kept := _written(walk):
            turn.working_state.get(turn).update(kept)
            turn.working_state.save(turn)
        added, reply = [], None
        for place, (given, message) in enumerate(zip(new, checked, strict=True)):
            key = _own_key(turn, given.get("id")) or message_id(effect.key, place)
            added.append({"id": turn.stage(key, message.body).id})
            if message.body["role"] == "assistant":
                reply = added[-1]
        return {"added": added, "reply": reply or last}


def _written(walk: Walk) -> JsonObject:
    return {key: value for key, value in walk.state.values.items() if key in walk.written and key != MESSAGES}


def _given_state(arguments: list[Json]) -> JsonObject:
    match arguments:
        case [dict(state)]:
            return state
        case [] | [None]:
            return {}
    raise UsageError(f"a graph's state is a dict; got {arguments[0] if len(arguments) == 1 else arguments!r:.80}")


def _conversation(turn: TurnView) -> JsonObject:
    """The agent's `state`, and under `messages` its history, which ends with the turn's own message."""
    messages = turn.history.messages
    if turn.window is not None:
        messages = messages[-turn.window - 1 :]
    start = next(index for index, message in enumerate(messages) if message.body["role"] != "tool")
    values = {key: decode(text) for key, text in turn.state.values.items()}
    values[MESSAGES] = [{"id": each.id, **each.body} for each in messages[start:] if not each.mark("excluded")]
    return values


def _own_key(turn: TurnView, given_id: Any) -> str | None:
    """A message keeps the id that this turn gave it, since its chunks had that id."""
    return given_id.removeprefix(f"{turn.id}.") if str(given_id).startswith(f"{turn.id}.") else None
