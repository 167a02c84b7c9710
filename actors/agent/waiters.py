"""Those who wait on an agent, and the one function that chooses what it does next."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Literal

from greenroom.actors.agent.messages import Answered, Cancel, Edit, Forwarded, Poke, Read, Stop, Submit, Waiter, Watch
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.turn_log import Request
from greenroom.protocol.errors import Error, StoreError

Interest = Submit | Watch | Cancel
"""The messages whose senders wait for a turn."""
Arrival = Interest | Edit | Read | Forwarded | Answered | Poke

_FATES = {
    True: "The message was accepted, and its turn goes on when the store does",
    False: "The message was not accepted",
    None: "The message may have been accepted; only one with a key can safely be sent again",
}


class Waiters:
    """Messages, from their arrival until their senders have an answer."""

    __slots__ = ("_by_turn", "_seen", "answers", "arrivals", "edits", "readers", "stop", "unreported")

    def __init__(self) -> None:
        self.arrivals: list[Arrival] = []
        """Those that the journal has not been asked about."""
        self._seen = 0
        """How many of them came before the store was last read."""
        self._by_turn: dict[str, list[Interest]] = {}
        self.edits: tuple[tuple[Edit, int], ...] = ()
        """Each with the number of the last request before it."""
        self.readers: tuple[Read, ...] = ()
        self.answers: dict[str, bytes | None] | None = None
        """The questions that were settled since the open turn was last reviewed, with their rows in `DUE`."""
        self.stop: Stop | None = None
        self.unreported: Error | None = None
        """Why a turn that nobody waited for could not be recovered. The next message raises it."""

    def count(self) -> int:
        return len(self.arrivals) + len(self._by_turn) + len(self.edits)

    @property
    def has_callers(self) -> bool:
        """Whether anyone waits for a turn or an edit."""
        return bool(self._by_turn or self.edits) or any(isinstance(each, Interest | Edit) for each in self.arrivals)

    def callers(self) -> list[Waiter]:
        """Those who wait for a turn or an edit."""
        messages = [*self.arrivals, *(edit for edit, _ in self.edits), *chain.from_iterable(self._by_turn.values())]
        return [
            Waiter(message.outcome) if isinstance(message, Edit) else message.waiter
            for message in messages
            if isinstance(message, Interest | Edit)
        ]

    @property
    def has_news(self) -> bool:
        """Whether anything has arrived that the agent has not looked at."""
        return len(self.arrivals) > self._seen

    # Arriving

    def needs_reading(self) -> bool:
        """Whether an arrival depends on what other processes have stored. A request does not: its write is fenced."""
        return any(type(message) is not Submit for message in self.arrivals[self._seen :])

    def begin_reading(self) -> None:
        """The store is being read again, so each caller has to find out what became of its turn."""
        if self._by_turn:
            self.arrivals[:0] = [message for messages in self._by_turn.values() for message in messages]
            self._by_turn = {}
        self._seen = len(self.arrivals)

    def take_arrivals(self, is_current: bool) -> list[Arrival]:
        """The arrivals in order: all if the journal `is_current`, and otherwise up to one that needs a reading."""
        taken, self.arrivals = self.arrivals, []
        if not is_current:
            for index in range(self._seen, len(taken)):
                if type(taken[index]) is not Submit:
                    taken, self.arrivals = taken[:index], taken[index:]
                    break
        self._seen = 0
        return taken

    def take_requests(self) -> list[Arrival]:
        """The requests that arrived first."""
        self._seen = 0
        return self.take_arrivals(False)

    def put_back(self, messages: list[Arrival]) -> None:
        self.arrivals[:0] = messages
        self._seen = len(messages)

    # Waiting

    def resolve(self, message: Interest, conversation: Conversation) -> str | None:
        """The id of the turn that a message means. Once "the current one" has been found, it stays that one."""
        target, waiter = message.target, message.waiter
        if isinstance(target, Request):
            waiter.turn_id = conversation.find(target) or target.id
        elif waiter.turn_id is None:
            waiter.turn_id = target or conversation.current
        return waiter.turn_id

    def wait(self, turn_id: str, message: Interest) -> None:
        self._by_turn.setdefault(turn_id, []).append(message)

    def of(self, turn_id: str) -> Sequence[Interest]:
        return self._by_turn.get(turn_id, ())

    def take(self, turn_id: str) -> list[Interest]:
        """Those who wait for a turn, whom the caller is to answer."""
        taken = self._by_turn.pop(turn_id, [])
        if not self._by_turn:
            self._by_turn.clear()  # This frees its table.
        return taken

    def add_edit(self, edit: Edit, behind: int) -> None:
        self.edits += ((edit, behind),)

    def take_edit(self) -> Edit:
        (edit, _), self.edits = self.edits[0], self.edits[1:]
        return edit

    def add_reader(self, reader: Read) -> None:
        self.readers += (reader,)

    def serve_readers(self, journal: Journal) -> None:
        readers, self.readers = self.readers, ()
        for reader in readers:
            serve(reader, journal)

    def add_answer(self, message: Answered) -> None:
        self.answers = self.answers or {}
        self.answers[message.question_id] = message.due or self.answers.get(message.question_id)

    def take_answers(self, question_ids: Sequence[str]) -> list[bytes]:
        """Forget some answers, and give their rows."""
        answers = self.answers or {}
        rows = [row for question_id in question_ids if (row := answers.pop(question_id, None))]
        self.answers = answers or None
        return rows

    def ask_to_stop(self, message: Stop) -> None:
        self.stop = self.stop or message

    def report(self, error: Error | None) -> Error | None:
        """Keep an error for the next message, in place of the one that this returns."""
        kept, self.unreported = self.unreported, error
        return kept

    def fail_all(self, error: BaseException) -> None:
        self.begin_reading()
        messages = [*(edit for edit, _ in self.edits), *self.arrivals, *self.readers]
        self.arrivals, self._seen, self.edits, self.readers = [], 0, (), ()
        for message in messages:
            refuse(message, error)


def serve(reader: Read, journal: Journal) -> None:
    try:
        reader.outcome.set(reader.view(journal))
    except Exception as error:
        reader.outcome.fail(error)


def refuse(message: object, error: BaseException) -> None:
    """Give an error to whoever waits for the answer to a message."""
    if type(message) is Submit and isinstance(error, StoreError):
        message.waiter.settle(_with_fate(error, message.waiter))
    elif isinstance(message, Interest):
        message.waiter.settle(error)
    elif outcome := getattr(message, "outcome", None):
        outcome.fail(error)


def _with_fate(error: StoreError, waiter: Waiter) -> StoreError:
    """The error, saying what has become of the caller's message."""
    accepted = True if waiter.is_stored else None if waiter.is_in_doubt or waiter.forwarded else False
    told = StoreError(f"{error}. {_FATES[accepted]}")
    told.accepted, told.__cause__ = accepted, error.__cause__
    return told


Work = Literal["stop", "follow", "review", "edit", "begin", "rest"]


def next_work(conversation: Conversation, waiters: Waiters, may_write: bool, can_run: bool) -> Work:
    """What an agent that runs no turn does next. It changes nothing."""
    if waiters.stop is not None:
        return "stop"
    if not may_write:
        return "follow"
    if conversation.turn is not None:
        return "review"
    queue = conversation.queue
    if waiters.edits and not (queue and next(iter(queue.values())).number <= waiters.edits[0][1]):
        return "edit"
    return "begin" if queue and can_run else "rest"
