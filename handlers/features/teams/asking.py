"""The handler for `host.ask`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from greenroom.handlers.causes import summarise
from greenroom.handlers.effect import Effect
from greenroom.handlers.features.scripts.host import use_tool
from greenroom.handlers.features.teams.sub_agent import TIMEOUT, SubAgent, answer_of
from greenroom.handlers.inheritance import with_defaults_from
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.options import Options, expect
from greenroom.handlers.services import Agents
from greenroom.handlers.tools.result import render
from greenroom.protocol.conversation.content import Content, text_of
from greenroom.protocol.data import JsonObject, decode
from greenroom.protocol.errors import (
    AgentNotFound,
    Deadlock,
    Error,
    LimitExceeded,
    RecoveryError,
    ScriptError,
    StoreError,
    Timeout,
    TooDeep,
    ToolError,
    rebuild,
)


class Roster:
    """The agents that a script may ask: its sub-agents and workers, its swarm's members, and its peers."""

    def __init__(self, peers: object, members: Mapping[str, Options]) -> None:
        self._peers = {
            expect("a peer", peer.name if hasattr(peer, "_actor") else peer, str, "an agent or its name")
            for peer in expect("peers", peers, list | tuple, "a list of agents or their names")
        }
        self._members = members

    async def ask(self, effect: Effect, payload: Any) -> JsonObject:
        match payload:
            case {"agent": str(name), "message": str(message)}:
                timeout = check_seconds("timeout", payload.get("timeout"))
            case _:
                raise ScriptError(f"host.ask takes an agent's name and a text; got {payload!r:.80}")
        tools = await effect.options.tools.gather(effect.turn)
        own = {tool.role: tool for tool in tools.by_name.values() if isinstance(tool, SubAgent) and not tool.parallel}
        if name in own:
            return await _ask_through_tool(effect, own[name], message, timeout)
        if name not in self._members and name not in self._peers:
            allowed = ", ".join(sorted({*own, *self._members, *self._peers})) or "nobody"
            raise ScriptError(f"this agent cannot ask {name!r:.80}, which is not in its peers. It can ask {allowed}")
        if not message.strip():
            raise ScriptError("host.ask was given an empty message")
        options = with_defaults_from(effect.turn.options, self._members[name]) if name in self._members else None
        try:
            reply = await effect.turn.service(Agents).ask(effect, name, message, options=options, timeout=timeout)
        except (TooDeep, RecoveryError, StoreError, ToolError, Deadlock, Timeout, AgentNotFound):
            raise
        except Error as error:
            # As itself, a limit would end this turn too, though it is the other agent's.
            kind = ToolError if isinstance(error, LimitExceeded) else type(error)
            raise rebuild(kind.__name__, f"{name} gave no answer. {summarise(error)}") from error
        return _answer(*render(answer_of(name, reply)))


async def _ask_through_tool(effect: Effect, tool: SubAgent, message: str, timeout: float | None) -> JsonObject:
    """By the path of every tool call, so that a script cannot go round an approval or a budget."""
    if timeout is not None:
        effect.note(TIMEOUT, timeout)
    is_json, content = await use_tool(effect, [tool.name, {"task": message}])
    return _answer(content, is_json)


def _answer(content: Content, is_json: bool) -> JsonObject:
    text = text_of(content)
    return {"content": text, "output": decode(text) if is_json else None}
