"""Running turn middleware: around a turn's script, and for a steering or follow-up message before it joins."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, cast

from greenroom.actors.agent.replies import result_of
from greenroom.actors.journal.turn_log import Ended, Request
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import TurnView
from greenroom.handlers.hooks import Hook, wrap
from greenroom.handlers.models.final_answer import validated_output
from greenroom.handlers.options import expect
from greenroom.handlers.state_changes import Changes, author
from greenroom.handlers.turn_context import TurnContext
from greenroom.protocol.conversation.messages import to_input
from greenroom.protocol.data import Json, copy, to_plain
from greenroom.protocol.errors import Error
from greenroom.protocol.replies import Reply


async def around_script(turn: OpenTurn, hooks: tuple[Hook, ...], run: Callable[[], Awaitable[Json]]) -> Json:
    """The turn's value. For a chat, middleware gets a `Reply` in place of the script's."""
    subject = _subject_for(turn, turn.log.request)
    changes = Changes("")
    value: Json = None
    reply: Reply | None = None

    async def proceed(_subject: object) -> Any:
        nonlocal value, reply
        author.set(None)
        if turn.is_admitted:  # The hooks run again, and what they changed the first time is stored.
            turn.working_state.undo(changes)
        else:
            _admit(turn, turn.log.request, subject)
        value = await run()
        if turn.function != "chat":
            return value
        reply = _reply_for(turn, value)
        return reply

    author.set(changes)
    try:
        result = await wrap(hooks, proceed)(subject)
    except Error:
        turn.working_state.save(turn)
        raise
    turn.working_state.save(turn)
    if isinstance(result, Reply):
        if reply is not None and result.content == reply.content and result.output is reply.output:
            return value
        is_new_output = result.output is not None and (reply is None or result.output is not reply.output)
        result = result.output if is_new_output else result.content
    return to_plain(result, "what turn middleware returned")


async def passes_middleware(turn: OpenTurn, request: Request, hooks: tuple[Hook, ...]) -> bool:
    """Run the hooks as far as `proceed`, and unwind them as a pause does.

    A message that they refuse or answer themselves gets a turn of its own later, in which they do so for good.
    """
    if request.admitted is not None:
        return True
    subject = _subject_for(turn, request)
    subject.id, subject.function, subject.input = request.id, "chat", copy(request.input)
    subject.joins, subject.resumed = True, False
    changes = Changes("")

    async def proceed(_subject: object) -> NoReturn:
        if turn.ending is None and request.id in turn.journal.conversation.joining:
            _admit(turn, request, subject)
        raise asyncio.CancelledError

    author.set(changes)
    try:
        await wrap(hooks, proceed)(subject)
    except (Error, asyncio.CancelledError):
        if (task := asyncio.current_task()) and task.cancelling():
            raise
    if request.admitted is None:
        turn.working_state.undo(changes)
    return request.admitted is not None


def _subject_for(turn: OpenTurn, request: Request) -> TurnContext[Any]:
    subject: TurnContext[Any] = TurnContext(cast(TurnView, turn))
    subject._is_from_runtime = bool(request.marks and request.marks.get("from_runtime"))
    return subject


def _admit(turn: OpenTurn, request: Request, subject: TurnContext[Any]) -> None:
    """Record that the input has passed, and in what form."""
    given = subject.input
    if given == request.input:
        given = None
    elif request.function == "chat":
        given = to_input(given)
    else:
        given = to_plain(
            expect("turn.input", given, list, "the list of the function's arguments"),
            "turn.input",
            turn.limits.message_mb,
        )
    turn.working_state.save(turn)
    turn.rewrite(request.id, given)


def _reply_for(turn: OpenTurn, value: Json) -> Reply:
    """The reply that the caller gets if the turn ends with this value."""
    message = turn.message_named(value)
    output = None if message is not None and "role" not in value else value
    ended = Ended(turn.id, "done", turn.clock.now(), message, output, tuple(turn.usage))
    validated = None if turn.options.output is None else validated_output(cast(TurnView, turn), value)
    return cast(Reply, result_of(ended, validated))
