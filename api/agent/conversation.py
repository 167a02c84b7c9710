"""Reading and changing an agent's history, and its branches."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from greenroom.actors import commands
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import JsonObject
from greenroom.protocol.names import check_name

if TYPE_CHECKING:
    from greenroom.actors.features.branches.tree import Branch
    from greenroom.actors.journal.records import Record
    from greenroom.agent import Agent


class AsyncConversation(Handle):
    async def history(self, at: str | None = None) -> list[JsonObject]:
        """The conversation, as plain dicts with `id`, `role`, `content` and `timestamp`.

        Args:
            at: The id of a message, on any branch, to end at.
        """
        messages: list[JsonObject] = await self._actor.command(commands.history, _check_id(at))
        return messages

    async def state(self) -> JsonObject:
        """A copy of the conversation's `state`, as its tools and scripts last stored it."""
        values: JsonObject = await self._actor.command(commands.state)
        return values

    async def set_history(self, messages: Iterable[object]) -> None:
        """Go on from these message dicts instead, once earlier turns have ended. `state` starts afresh."""
        now = self._actor.driver.services.clock.now()
        await self._actor.between_turns(partial(commands.replace_history, to_messages(messages, now)))

    async def clear_history(self) -> None:
        """Start afresh, once earlier turns have ended. The old messages stay in the store, as a branch."""
        await self.set_history([])

    async def branches(self) -> list[Branch]:
        """Every way through the conversation, oldest first. Give a branch's `id` to `history`, `rewind` or `fork`."""
        from greenroom.actors.features.branches import tree

        found: list[Branch] = await self._actor.command(commands.read, tree.branches)
        return found

    async def rewind(self, message_id: str) -> None:
        """Go on from a message of any branch, with the `state` that it had, once earlier turns have ended."""
        from greenroom.actors.features.branches import changes, tree

        # Checked first, so that a wrong id does not cost a paused turn its questions.
        check_name(message_id, "a message's id")
        await self._actor.command(commands.read, partial(tree.check_head, message_id=message_id))
        await self._actor.between_turns(partial(changes.rewind, message_id))

    async def fork(self, name: str, at: str | None = None) -> Agent:
        """Start an agent with the same options, whose conversation goes on from this one's. Nothing is copied.

        Args:
            name: A name that no agent has.
            at: The id of the last message to share, such as a reply's. The default is the last finished turn.
        """
        from greenroom.actors.features.branches import changes
        from greenroom.agent import Agent

        return Agent(await self._actor.command(changes.fork, name, _check_id(at)))

    async def export_history(self, at: str | None = None) -> str:
        """The finished turns, or the way to the message `at`, as JSON Lines, with `state` and whole tool results."""
        from greenroom.actors.features.branches import lines, tree

        records: list[Record] = await self._actor.command(commands.read, partial(tree.snapshot, at=_check_id(at)))
        return lines.write(records)

    async def import_history(self, source: str | bytes | Path) -> None:
        """Go on from JSON Lines instead, once earlier turns have ended. `source` is the text, or a `Path` to read."""
        from greenroom.actors.features.branches import changes, lines

        driver = self._actor.driver
        items = await off_loop(partial(lines.read, source, driver.services.clock.now(), driver.options.limits))
        await self._actor.between_turns(partial(changes.import_history, items))

    async def delete(self) -> None:
        """Stop the agent, and erase its branches, state, questions, decisions and children. Its forks stay whole."""
        from greenroom.actors.features.branches import deletion

        actor = self._actor
        actor.check_wait()
        await actor.driver.services.loop.start(deletion.delete(actor))


class Conversation(Handle):
    history = blocking(AsyncConversation.history)
    state = blocking(AsyncConversation.state)
    set_history = blocking(AsyncConversation.set_history)
    clear_history = blocking(AsyncConversation.clear_history)
    branches = blocking(AsyncConversation.branches)
    rewind = blocking(AsyncConversation.rewind)
    fork = blocking(AsyncConversation.fork)
    export_history = blocking(AsyncConversation.export_history)
    import_history = blocking(AsyncConversation.import_history)
    delete = blocking(AsyncConversation.delete)


def _check_id(message_id: str | None) -> str | None:
    return None if message_id is None else check_name(message_id, "a message's id")
