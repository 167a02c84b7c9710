"""Applying a request's own settings to its turn, and keeping its live objects for as long as that turn is open."""

from __future__ import annotations

from functools import partial

from greenroom.actors.journal.conversation import Conversation
from greenroom.handlers.configuring import changed
from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.client_tools import add_client_tools
from greenroom.handlers.features.overrides import Attachment, changes_for, check_tools, overridden
from greenroom.handlers.options import Options
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import RecoveryError


class Attachments:
    """It implements `Overrides`. An actor could not keep them, since one that is paused may leave memory."""

    def __init__(self) -> None:
        self._kept: dict[str, dict[str, Attachment]] = {}

    def keep(self, agent: str, turn_id: str, attachment: Attachment) -> None:
        self._kept.setdefault(agent, {}).setdefault(turn_id, attachment)

    def release(self, agent: str, conversation: Conversation | None) -> None:
        kept = self._kept.pop(agent, None)
        if kept and conversation is not None:
            waiting = {id: each for id, each in kept.items() if id in conversation.queue or id == conversation.current}
            if waiting:
                self._kept[agent] = waiting

    def applied(
        self, agent: str, turn_id: str, stored: JsonObject, attachment: Attachment | None, options: Options
    ) -> Options:
        typed = {"output": stored["output"]} if "output" in stored else {}
        return overridden(changes_for(typed, attachment or self._kept.get(agent, {}).get(turn_id)), None, options)

    async def prepare(self, turn: TurnView) -> None:
        stored, attachment = turn.overrides, self._kept.get(turn.agent, {}).get(turn.id)
        live = (attachment and attachment.options) or {}
        if lost := [name for name in stored.get("live", ()) if name not in live]:
            raise RecoveryError(
                f"the turn was given {lost[0]}, which is never stored, and this process does not have it"
            )
        if changes := live | ({"system": stored["system"]} if "system" in stored else {}):
            turn.adjust(partial(changed, changes=changes))
        if "deps" in stored:
            if attachment is not None and attachment.deps is not None:
                turn.deps, turn.deps_owner = attachment.deps, turn.id
            elif "deps" not in turn.options.given:
                raise RecoveryError(
                    "the turn was given a deps object, which is never stored, and this process does not have it. "
                    "Give the agent deps=function, so that a turn can make its dependencies again"
                )
        if "tools" in stored and not turn.is_admitted:
            await check_tools(turn, stored["tools"])
        turn.adjust(partial(overridden, changes_for(stored, attachment), stored.get("tools")))
        if "client" in stored:
            add_client_tools(turn, stored["client"])
