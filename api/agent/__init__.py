"""The handle on an agent. Each module beside this one has one subject's methods, in both faces."""

from __future__ import annotations

from greenroom.agent.commands import AsyncCommands, Commands
from greenroom.agent.conversation import AsyncConversation, ConversationCalls, check_message_id
from greenroom.agent.functions import AsyncFunctions, Functions
from greenroom.agent.questions import AsyncQuestions, QuestionCalls
from greenroom.agent.replay import AsyncReplaying, Replaying
from greenroom.agent.settings import AsyncSettings, SettingCalls
from greenroom.agent.tasks import AsyncTasks, TaskCalls
from greenroom.agent.timeline import AsyncTimeline, TimelineCalls
from greenroom.agent.triggers import AsyncTriggers, Triggers
from greenroom.agent.turns import AsyncTurns, Turns
from greenroom.faces import blocking
from greenroom.protocol.generics import OutputT


class AsyncAgent(
    AsyncTurns[OutputT],
    AsyncSettings,
    AsyncConversation,
    AsyncQuestions[OutputT],
    AsyncFunctions,
    AsyncTriggers,
    AsyncCommands,
    AsyncTimeline,
    AsyncTasks,
    AsyncReplaying[OutputT],
):
    """`agent.aio`: the methods of `Agent` as coroutines, for any event loop."""

    async def fork(self, name: str, at: str | None = None) -> Agent[OutputT]:
        """Start an agent with the same options, whose conversation goes on from this one's. Nothing is copied.

        Args:
            name: A name that no agent has.
            at: The id of the last message to share, such as a reply's. The default is the last finished turn.
        """
        from greenroom.actors.features.branches import changes

        return Agent(await self._actor.perform(changes.fork, name, check_message_id(at)))


class Agent(
    Turns[OutputT],
    SettingCalls,
    ConversationCalls,
    QuestionCalls[OutputT],
    Functions,
    Triggers,
    Commands,
    TimelineCalls,
    TaskCalls,
    Replaying[OutputT],
):
    """A named agent. Its methods block, and work from any thread; `aio` has them as coroutines."""

    fork = blocking(AsyncAgent.fork)

    @property
    def aio(self) -> AsyncAgent[OutputT]:
        """The same methods as coroutines."""
        return AsyncAgent(self._actor)
