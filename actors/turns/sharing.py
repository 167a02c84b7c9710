"""An agent that other runtimes use too: waiting for its owner, and the letters by which callers reach that owner.

Only the owner writes the journal. Another runtime leaves a request or a cancel as a row of `INBOX`, which the owner
removes in the write that acts on it. The sender learns what became of it by reading the journal.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import msgspec

from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS, INBOX, RELEASE, SEPARATOR, pack, unpack
from greenroom.actors.journal.turn_log import Request
from greenroom.actors.stores.base import Change, Row
from greenroom.actors.turns import admission
from greenroom.actors.turns.tickets import Chore, Ticket
from greenroom.handlers.concurrency.outcome import Outcome
from greenroom.protocol.errors import StoreError
from greenroom.protocol.log import WARNING, log

if TYPE_CHECKING:
    from greenroom.actors.turns.driver import Driver

_FIRST_POLL_SECONDS = 0.002
_LONGEST_POLL_SECONDS = 0.1

Letter = Request | str
"""A request, or the id of a turn to cancel."""


class Sharing:
    """A driver gets one at the first sign of another runtime, so an agent that is not shared pays for none of this."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._leases = driver.services.leases
        self._posted: dict[Ticket, bytes | None] = {}
        """The tickets that a letter has gone for, and who the owner was."""
        self._position = 0
        self._poll_seconds = _FIRST_POLL_SECONDS

    async def take_turn(self, journal: Journal) -> bool:
        """Whether this runtime may write the journal now. If not, the driver is woken when it should ask again."""
        driver, conversation = self._driver, journal.conversation
        owner = conversation.owner
        if await self._leases.is_another_alive(owner):
            await journal.flush()
            await self._wait(journal)
            return False
        if driver.stopping or not driver.has_code:
            if owner == self._leases.owner and driver.services.registry.options_of(driver.name) is None:
                journal.add([RELEASE, conversation.seq])  # The agent was stopped here before its turn came.
            return True
        rows = await journal.store.scan_prefix(INBOX, driver.name.encode() + SEPARATOR)
        if await self._claim_if_idle(journal, rows) and conversation.owner in (owner, self._leases.owner):
            deliver(driver, journal, rows)
            if conversation.owner in (owner, None, self._leases.owner):
                self._posted = {ticket: to for ticket, to in self._posted.items() if not ticket.outcome.done}
                return True
        driver.wake()
        return False

    async def _claim_if_idle(self, journal: Journal, rows: list[tuple[bytes, bytes]]) -> bool:
        """Runtimes race for an idle agent. The loser of this write keeps the conversation that it has loaded."""
        conversation = journal.conversation
        if conversation.turn or conversation.queue or not journal.position or self._driver.unreported:
            return True
        letters = [_read(*row) for row in rows] + [self._own(ticket.request) for ticket in self._unsent(conversation)]
        for letter in letters:
            if isinstance(letter, Request) and conversation.is_new(letter):
                return await journal.offer(admission.acceptance(letter), self._leases.heartbeat())
        return True

    async def _wait(self, journal: Journal) -> None:
        driver = self._driver
        driver.serve_readers()
        if driver.stopping:
            return
        driver.callers.arrive_again()
        self._follow(journal)
        await self._post(journal)
        if driver.callers.arrivals or driver.callers.chores:
            # Quick turns are followed closely, and a long one costs the store little.
            if journal.position != self._position:
                self._position, self._poll_seconds = journal.position, _FIRST_POLL_SECONDS
            await asyncio.sleep(self._poll_seconds)
            self._poll_seconds = min(self._poll_seconds * 1.5, _LONGEST_POLL_SECONDS)
            driver.wake()

    def _follow(self, journal: Journal) -> None:
        """Tell the callers what the owner has stored of their turns."""
        callers, conversation = self._driver.callers, journal.conversation
        arrivals, callers.arrivals = callers.arrivals, []
        for caller in arrivals:
            if isinstance(caller, Ticket):
                admission.locate(conversation, caller)
                if caller.turn_id in conversation.ended:
                    admission.admit_ticket(self._driver, journal, caller)
                    continue
                if caller.turn_id and conversation.knows(caller.turn_id):
                    caller.was_stored = True
                    if caller.accepted is not None:
                        caller.accepted.set()
            callers.arrivals.append(caller)

    async def _post(self, journal: Journal) -> None:
        conversation, posted = journal.conversation, self._posted
        arrivals, owner = self._driver.callers.arrivals, conversation.owner
        letters: list[tuple[Ticket, object]] = [
            (ticket, msgspec.structs.asdict(self._own(ticket.request)))
            for ticket in self._unsent(conversation)
            if ticket not in posted
        ]
        # An owner may take a cancel and die before the turn ends, so each new owner is told again.
        letters += [
            (ticket, ticket.turn_id)
            for ticket in arrivals
            if isinstance(ticket, Ticket) and ticket.cancels and posted.get(ticket) != owner
            if ticket.turn_id and conversation.knows(ticket.turn_id)
        ]
        if letters:
            name = journal.name.encode()
            rows: dict[Row, bytes | None] = self._leases.heartbeat()
            for _, letter in letters:
                rows[INBOX, name + SEPARATOR + self._leases.next_serial()] = pack(letter)
            await journal.store.commit(Change(rows=rows, expect={(AGENTS, name): pack([journal.stream])}))
            self._posted = {ticket: to for ticket, to in posted.items() if not ticket.outcome.done}
            self._posted.update((ticket, owner) for ticket, _ in letters)

    def _unsent(self, conversation: Conversation) -> list[Ticket]:
        """The tickets whose requests the journal lacks, up to the first chore, which they must not overtake."""
        tickets = []
        for caller in self._driver.callers.arrivals:
            if isinstance(caller, Chore):
                break
            if (
                caller.request
                and not (caller.was_stored or caller.outcome.done)
                and conversation.is_new(caller.request)
            ):
                tickets.append(caller)
        return tickets

    def _own(self, request: Request | None) -> Request:
        assert request is not None
        return msgspec.structs.replace(request, sender=self._leases.owner)


def deliver(driver: Driver, journal: Journal, rows: list[tuple[bytes, bytes]]) -> None:
    """Act on letters, as the owner. One that comes twice has no effect the second time."""
    for key, value in rows:
        journal.put(INBOX, key, None)
        letter = _read(key, value)
        if isinstance(letter, str):
            admission.admit_ticket(driver, journal, Ticket(Outcome(), letter, cancels=True))
        elif letter is not None and journal.conversation.is_new(letter):
            admission.accept(driver, journal, letter)
    journal.flush_soon()


def _read(key: bytes, value: bytes) -> Letter | None:
    """A damaged letter is dropped. Its sender still has the request, and enters it once the agent is free."""
    try:
        fields = unpack(value)
        return fields if isinstance(fields, str) else msgspec.convert(fields, Request)
    except (StoreError, msgspec.ValidationError) as error:
        log(WARNING, "bad row skipped", table=INBOX, key=repr(key), error=str(error))
        return None
