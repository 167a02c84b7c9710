"""What a chat has, however it is shown."""

from __future__ import annotations

import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

from greenroom.agent import Agent
from greenroom.protocol.events import Event, Failed, StatusEvent

if TYPE_CHECKING:
    from greenroom.workspace import Workspace

GO_ON = "Go on."
"""The message that starts a new turn after the round limit."""


class Inbox:
    """The agent's events. A subscriber also gets those of a turn that goes on after a restart or a distant answer."""

    def __init__(self) -> None:
        self.events: SimpleQueue[Event | None] = SimpleQueue()
        self.opened = time.time()
        self.expects_more = False
        self.notify: Callable[[], object] = lambda: None
        """Called on the runtime's loop after each event."""

    async def receive(self, event: Event) -> None:
        self.events.put(event)
        if isinstance(event, StatusEvent):
            self.expects_more = event.state == "thinking"
        self.notify()


class ChatSession:
    def __init__(self, agent: Agent, inbox: Inbox, model: str | None, workspace: Workspace | None) -> None:
        self.agent, self.inbox, self.workspace = agent, inbox, workspace
        self.model = model
        """Its name, or `None` if it is the agent's own."""
        self.commands = agent.commands()
        self.has_ended = False


def is_round_limit(event: Event) -> bool:
    return isinstance(event, Failed) and event.error == "LimitExceeded" and "Limits.rounds=" in event.message
