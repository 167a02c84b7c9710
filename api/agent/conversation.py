"""Reading and changing an agent's history, and its branches."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from greenroom.actors.agent import views
from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.protocol.conversation.messages import to_messages
from greenroom.protocol.data import JsonObject
from greenroom.protocol.names import check_name

if TYPE_CHECKING:
    from greenroom.actors.features.branches.tree import Branch


class AsyncConversation(Handle):
    async def history(
        self,
        at: str | None = None,
        *,
        limit: int | None = None,
        before: str | None = None,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
    ) -> list[JsonObject]:
        """The conversation, oldest first, as plain dicts with `id`, `role`, `content` and `timestamp`.

        Args:
            at: The id of a message, on any branch, to end at.
            limit: Give only the newest messages, up to this many.
            before: The id of a message to end before. For the page before another, give that page's first id.
            since: Leave out the messages from before this time.
            until: Leave out those from this time on.
        """
        from greenroom.actors.features.history.pages import Page

        return await self._actor.read(Page(check_message_id(at), limit, check_message_id(before), since, until))

    async def search(self, query: str, limit: int = 10) -> list[JsonObject]:
        """The messages of `history()` that best match the query's words, best first."""
        from greenroom.actors.features.history.search import search

        return await self._actor.perform(search, query, limit)

    async def state(self) -> JsonObject:
        """A copy of the conversation's `state`, as its tools and scripts last stored it."""
        return await self._actor.read(views.state, whole=False)

    async def set_history(self, messages: Iterable[object]) -> None:
        """Go on from these message dicts instead, once earlier turns have ended. `state` starts afresh."""
        now = self._actor.ports.clock.now()
        await self._actor.edit(partial(views.replace_history, to_messages(messages, now)))

    async def clear_history(self) -> None:
        """Start afresh, once earlier turns have ended. The old messages stay in the store, as a branch."""
        await self.set_history([])

    async def branches(self) -> list[Branch]:
        """Every way through the conversation, oldest first. Give a branch's `id` to `history`, `rewind` or `fork`."""
        from greenroom.actors.features.branches import tree

        return await self._actor.read(tree.branches)

    async def rewind(self, message_id: str) -> None:
        """Go on from a message of any branch, with the `state` that it had, once earlier turns have ended."""
        from greenroom.actors.features.branches import changes, tree

        # Checked first, so that a wrong id does not cost a paused turn its questions.
        check_name(message_id, "a message's id")
        await self._actor.read(partial(tree.check_head, message_id=message_id))
        await self._actor.edit(partial(changes.rewind, message_id))

    async def export_history(self, at: str | None = None) -> str:
        """The finished turns, or the way to the message `at`, as JSON Lines, with `state` and whole tool results."""
        from greenroom.actors.features.branches import lines

        records = await self._actor.read(partial(views.records_to, check_message_id(at)))
        return lines.write(records)

    async def import_history(self, source: str | bytes | Path) -> None:
        """Go on from JSON Lines instead, once earlier turns have ended. `source` is the text, or a `Path` to read.

        A file is UTF-8, UTF-16 or UTF-32, and blank lines are skipped. A line is a message as `history` gives it, or a
        change to `state`, which with `"private": true` is the runtime's own. A message's `timestamp`, `marks` and `id`
        are optional, and it keeps its `id` unless another message has it.

        Raises:
            UsageError: A line is wrong. The error gives its number.
            LimitExceeded: A message or the state is over its limit, or the whole is over 512 MB.
        """
        from greenroom.actors.features.branches import changes, lines

        actor = self._actor
        items = await off_loop(partial(lines.read, source, actor.ports.clock.now(), actor.options.limits))
        await self._actor.edit(partial(changes.import_history, items))

    async def delete(self) -> None:
        """Stop the agent, and erase its branches, state, questions, decisions and children. Its forks stay whole.

        Waiting callers get `AgentStopped`, in any process.
        """
        from greenroom.actors.features.branches import deletion

        actor = self._actor
        actor.check_wait()
        await actor.loop.start(deletion.delete(actor))


class ConversationCalls(Handle):
    history = blocking(AsyncConversation.history)
    search = blocking(AsyncConversation.search)
    state = blocking(AsyncConversation.state)
    set_history = blocking(AsyncConversation.set_history)
    clear_history = blocking(AsyncConversation.clear_history)
    branches = blocking(AsyncConversation.branches)
    rewind = blocking(AsyncConversation.rewind)
    export_history = blocking(AsyncConversation.export_history)
    import_history = blocking(AsyncConversation.import_history)
    delete = blocking(AsyncConversation.delete)


def check_message_id(message_id: str | None) -> str | None:
    return None if message_id is None else check_name(message_id, "a message's id")
