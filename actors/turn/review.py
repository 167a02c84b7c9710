"""Finding out whether a turn that paused or was cut off can go on, and how."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from greenroom.actors.agent.messages import Post
from greenroom.actors.journal import questions
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import NOTE
from greenroom.actors.journal.turn_log import CANCELLED
from greenroom.actors.runtime.ports import Ports
from greenroom.actors.turn.turn import Launch
from greenroom.actors.turn.view import flush
from greenroom.agent_scripts import Script
from greenroom.handlers.options import Options
from greenroom.protocol.errors import Error, RecoveryError
from greenroom.protocol.limits import over
from greenroom.protocol.replies import Decision, Question


class Review(Struct):
    asked: Sequence[Question]
    """The paused turn's questions that are still open."""
    decisions: list[Decision]
    is_cancelled: bool
    stored_script: Script | RecoveryError | None = None
    settled: tuple[str, ...] = ()
    """If a warm turn can go on: the ids of the decided questions. Then `asked` is empty."""

    @property
    def still_waits(self) -> bool:
        return bool(self.asked) and not self.decisions


async def review(
    journal: Journal, ports: Ports, post: Post, program: Script | None, is_cancelled: bool, is_edited: bool
) -> Review:
    """`program` is the agent's script. A runtime that lacks its code has none, and withdraws nothing."""
    conversation, turn, now = journal.conversation, journal.conversation.turn, ports.clock.now()
    assert turn is not None
    await flush(journal, post)  # A message must be stored before it can cost the turn its questions.
    asked, decisions = await questions.of_pause(ports.store, journal.name, turn, now)
    found = Review(asked, decisions, is_cancelled or CANCELLED in turn.notes)
    if program is not None and asked and (found.is_cancelled or is_edited or conversation.is_superseded(asked)):
        reason = "cancelled" if found.is_cancelled else "a new message came first"
        found.asked, found.decisions = [], decisions + await questions.withdraw(ports.store, asked, reason, now)
    if program is not None and program.digest != turn.script and not found.still_waits:
        try:
            found.stored_script = await ports.scripts.load(turn.script)
        except RecoveryError as error:
            found.stored_script = error
    return found


def plan_resumption(journal: Journal, found: Review, options: Options, error: Error | None) -> Launch:
    """`error` is given if the agent crashed in this turn."""
    turn, script = journal.conversation.turn, found.stored_script
    assert turn is not None
    if error is None and over(turn.recoveries, options.limits.recoveries):
        error = RecoveryError(f"the turn was cut off {turn.recoveries} times, so it was given up")
    is_withdrawn = bool(found.decisions) and all(decision.verdict == "withdrawn" for decision in found.decisions)
    if found.is_cancelled or is_withdrawn:
        journal.add([NOTE, CANCELLED, CANCELLED, True])
        return Launch(options, ending="failed" if error else "cancelled", error=error)
    if isinstance(script, RecoveryError):
        return Launch(options, ending="failed", error=error or script)
    open_questions = {question.id: question for question in found.asked}
    return Launch(options, script, open_questions, "failed" if error else None, error, () if error else found.settled)
