"""A swarm: members that share one conversation, and hand it to each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from greenroom.handlers.effect import Effect, Handler, TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.features.teams.roles import as_feature, check_team, read_role
from greenroom.handlers.models.system import system_for
from greenroom.handlers.options import Options, expect
from greenroom.handlers.playback import call_outside
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.tool import Policy, Tool, policy_of
from greenroom.handlers.user_function import run_function
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import LimitExceeded, ScriptError, ToolError, UsageError
from greenroom.protocol.feature_events import Handoff

_PREFIX = "transfer_to_"
_MEMBER_OPTIONS = ("llm", "system", "tools", "middleware", "limits")

# In `state.private`
_ACTIVE = "swarm member"
_COUNT = "swarm handoffs"  # a turn's id, and how many it has made

_AUTHOR = "member"
"""The mark on a model's reply that names the member who gave it."""


class Swarm:
    """The option `team`: one member at a time has the conversation, and keeps it until it hands it on.

    A reply's other calls finish first, approvals included. Then its first transfer wins, and sends a `handoff` event. A
    transfer is a tool call, so middleware sees it. Middleware that wraps whole turns goes on the agent. `Limits.rounds`
    counts all members' model calls.

    The first member takes over after `clear_history`, or if the active one has left the swarm.

    Args:
        members: Each member's `llm`, `system`, `tools`, `middleware` and `limits`, by name. The first one starts.
            `description` tells the others what a member is for, and `handoffs` lists those that it may transfer to,
            by default all. `on_handoff` is a function, plain or async, that runs before the member takes over. It
            gets a `ToolContext`, and refuses the transfer by raising `ToolError`.
    """

    def __init__(self, members: Mapping[str, Mapping[str, Any]]) -> None:
        self.members = {
            name: read_role(f"the member {name!r}", given, _MEMBER_OPTIONS, ("description", "handoffs", "on_handoff"))
            for name, given in check_team("a swarm", members, _PREFIX).items()
        }
        for name, member in self.members.items():
            if member.middleware.turn:
                raise UsageError(f"{name!r} has middleware that wraps whole turns, so give that to spawn instead")
        self._transfers = {
            name: [_Transfer(self, name, target, members[target]) for target in _targets(name, members)]
            for name in members
        }
        self._prompts: WeakKeyDictionary[TurnView, dict[str, str]] = WeakKeyDictionary()
        """What each member's `system` function has given in a turn."""
        self._played: WeakKeyDictionary[Options, dict[str, Options]] = WeakKeyDictionary()

    def feature(self, options: Options) -> Feature:
        """What makes an agent serve each effect as a member."""
        if "graph" in options.given:
            raise UsageError("an agent has a graph or a swarm, not both; make the swarm an agent, and that a node")
        return Feature(
            scripts=("swarm",),
            effects={"llm": partial(self._sign, options.effects["llm"]), "transfers": self._find_transfers},
            options_for=self._speakers_options,
            children=tuple(self._play(options, name) for name in self.members),
        )

    def active(self, turn: TurnView) -> str:
        """The member who has the conversation. If the code no longer has that one, it is the first."""
        name: str = turn.state.private.get(_ACTIVE, "")
        return name if name in self.members else next(iter(self.members))

    def _speaker(self, turn: TurnView) -> str:
        """A reply's calls belong to its author, even once one of them has handed the conversation on."""
        if turn.history.unanswered:
            reply = next(message for message in reversed(turn.history.messages) if "tool_calls" in message.body)
            if (author := reply.mark(_AUTHOR)) in self.members:
                return str(author)
        return self.active(turn)

    def _play(self, options: Options, name: str) -> Options:
        return as_feature(self.members[name], self._transfers[name], options, name).added_to(options)

    def _speakers_options(self, turn: TurnView) -> Options:
        name, played = self._speaker(turn), self._played.setdefault(turn.options, {})
        if name not in played:
            played[name] = self._play(turn.options, name)
        return played[name]

    async def _sign(self, call_model: Handler, effect: Effect, payload: Any) -> Message:
        author = effect.options.role
        if callable(function := self.members[author].given.get("system")):
            prompts = self._prompts.setdefault(effect.turn, {})
            if author not in prompts:
                prompts[author] = await system_for(effect.turn, function)
            system = "\n\n".join(filter(None, (effect.options.system, prompts[author])))
            effect.options = effect.options.replace(system=system)
        reply: Message = await call_model(effect, payload)
        reply.marks = {**(reply.marks or {}), _AUTHOR: author}
        return reply

    async def _find_transfers(self, effect: Effect, call_ids: Any) -> list[str]:
        """Which of a reply's calls are transfers."""
        calls = effect.turn.calls
        if not isinstance(call_ids, list) or not all(isinstance(given, str) and given in calls for given in call_ids):
            raise ScriptError(f"a swarm runs only the calls of its own model replies; got {call_ids!r:.80}")
        names = {tool.name for tool in self._transfers[self._speaker(effect.turn)]}
        return [call_id for call_id in call_ids if calls[call_id]["name"] in names]


class _Transfer(Tool):
    stays_inside = True

    def __init__(self, swarm: Swarm, source: str, target: str, about: Mapping[str, Any]) -> None:
        purpose = expect(f"the description of {target!r}", about.get("description", ""), str, "text")
        description = f"Hand the conversation to {target}, who then answers the user. {purpose}".strip()
        super().__init__(_PREFIX + target, description, _no_parameters(), Policy(idempotent=True))
        self._swarm, self._source, self._target = swarm, source, target
        self._on_handoff: Callable[..., object] | None = about.get("on_handoff")
        if self._on_handoff is not None and not callable(self._on_handoff):
            raise UsageError(f"on_handoff of {target!r} is a function; got {type(self._on_handoff).__name__}")

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        if "transferred" not in effect.notes:
            if self._on_handoff is not None:
                self._next_count(effect.turn)  # It must not run for a transfer that cannot happen.
                run = partial(run_function, effect, self._on_handoff, lambda: [ToolContext(effect, self.name)])
                await call_outside(
                    effect, "handler", "on_handoff", [self._target], run, policy_of(self._on_handoff).idempotent
                )
            self._hand_over(effect)
        return f"Transferred to {self._target}."

    def _next_count(self, turn: TurnView) -> int:
        """How many transfers the turn will have made. Raises if it may not make this one."""
        if (active := self._swarm.active(turn)) != self._source:
            raise ToolError(f"Not transferred: only a reply's first transfer counts, so {active} has the conversation.")
        counted_turn, count = turn.state.private.get(_COUNT, ("", 0))
        count = count + 1 if counted_turn == turn.id else 1
        limit = turn.options.limits.handoffs
        if limit is not None and count > limit * (1 + turn.follow_ups):
            raise LimitExceeded(
                f"the swarm has reached Limits.handoffs={limit} in one turn, "
                f"and {self._source} asked for another, to {self._target}"
            )
        return int(count)

    def _hand_over(self, effect: Effect) -> None:
        turn, count = effect.turn, self._next_count(effect.turn)
        effect.note("transferred", True)
        turn.patch(True, {_ACTIVE: self._target, _COUNT: [turn.id, count]})
        turn.emit(Handoff, self._source, self._target)


def _targets(name: str, members: Mapping[str, Mapping[str, Any]]) -> list[str]:
    others = [other for other in members if other != name]
    targets = expect(f"handoffs of {name!r}", members[name].get("handoffs", others), list | tuple, "a list of names")
    for target in targets:
        if target not in others:
            raise UsageError(f"{name!r} cannot hand off to {target!r:.80}; the other members are {others}")
    return list(dict.fromkeys(targets))


@cache
def _no_parameters() -> Schema:
    return Schema({"type": "object", "properties": {}}, "a transfer's parameters")
