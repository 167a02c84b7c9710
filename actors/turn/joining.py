"""A steering or follow-up message meets the same turn middleware as any other message, before it joins."""

from __future__ import annotations

import asyncio
from typing import Any, NoReturn

from greenroom.actors.journal.turn_log import Request
from greenroom.handlers.hooks import Hook, wrap
from greenroom.protocol.data import copy
from greenroom.protocol.errors import Error


class _JoiningTurn:
    """The running turn, as it would look if this message had begun it."""

    joins = True
    function = "chat"

    def __init__(self, turn: Any, request: Request) -> None:
        self._turn = turn
        self.id = request.id
        self.input = copy(request.input)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._turn, name)


async def passes_middleware(turn: object, request: Request, hooks: tuple[Hook, ...]) -> bool:
    """Run the hooks as far as `proceed`, and unwind them as a pause does.

    A message that they refuse or answer themselves gets a turn of its own later, in which they do so for good.
    """
    has_passed = False

    async def proceed(_turn: object) -> NoReturn:
        nonlocal has_passed
        has_passed = True
        raise asyncio.CancelledError

    try:
        await wrap(hooks, proceed)(_JoiningTurn(turn, request))
    except (Error, asyncio.CancelledError):
        if (task := asyncio.current_task()) and task.cancelling():
            raise
    return has_passed
