"""Who elsewhere watches this runtime's agents, and sending them what they ask for. With nobody, nothing is sent."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from greenroom.actors.journal.records import INBOX
from greenroom.actors.sharing.channel import NoticeChannel
from greenroom.actors.sharing.notices import JournalChanged, Left, Posted, Relayed, Watching, WhoWatches
from greenroom.actors.sharing.topics import Topics, agent_in, changes_of, events_of, is_changes
from greenroom.actors.stores.base import Change
from greenroom.protocol.events import Event

RENEW_SECONDS = 5
"""How often a runtime that watches anything says that it is still there."""
_RENEWALS_MISSED = 6
_LEARNING_SECONDS = 1
_MAX_UNTOLD = 256


@dataclass
class _Peer:
    version: int = 0
    topics: dict[bytes, None] = field(default_factory=dict)
    renewals_missed: int = 0


class Audience:
    """It is also the sink of each turn that is watched."""

    def __init__(
        self, channel: NoticeChannel, has_actor: Callable[[str], object], resubscribe: Callable[[str], None]
    ) -> None:
        """`resubscribe` has an agent's running turn choose its sinks again or, given no name, every running turn."""
        self.events_so_far: Callable[[str], Sequence[Event]] = lambda _: ()
        """Those of an agent's running turn, if they are kept."""
        self._channel = channel
        self._has_actor = has_actor
        self._resubscribe = resubscribe
        self.peers: dict[bytes, _Peer] = {}
        self._topics = Topics[bytes]()
        self._numbers: dict[bytes, int] = {}
        self._is_known = False
        """Whether the others have had time to say what they watch."""
        self._untold: dict[str, None] = {}
        self._ageing: asyncio.Task[None] | None = None
        channel.on(Watching, self._on_watching)
        channel.on(Left, self._on_left)
        channel.on_live.append(self._on_live)

    def watches(self, agent: str) -> bool:
        return any(self._topics.covering(events_of(agent)))

    def put(self, event: Event) -> None:
        self._relay(event, dict.fromkeys(self._topics.covering(events_of(event.agent))))

    async def room(self) -> None:
        """A model never waits for another process."""

    def announce(self, agent: str, change: Change) -> None:
        """Add to a journal's change what others should hear with it. Commit it at once, to keep the notices' order."""
        if change.append:
            self.tell_of_change(agent)
            change.notifications = self._channel.take()
        if change.rows and any(table == INBOX and value for (table, _), value in change.rows.items()):
            change.notifications = [*(change.notifications or ()), *self._channel.to_everyone(Posted(agent))]

    def tell_of_change(self, agent: str) -> None:
        if self._channel.is_possible and not self._is_known and len(self._untold) < _MAX_UNTOLD:
            self._channel.start()
            self._untold[agent] = None
        for address in self._topics.covering(changes_of(agent)) if self.peers else ():
            self._channel.send(JournalChanged(agent), address)

    def untold(self) -> list[str]:
        """The agents that were changed before it was known who watches them."""
        return list(self._untold)

    def _relay(self, event: Event, addresses: Iterable[bytes]) -> None:
        json = None
        for address in addresses:
            number = self._numbers[address] = self._numbers.get(address, 0) + 1
            try:
                json = json or event.to_json().encode()
            except Exception:  # The number that is left out tells the receiver.
                continue
            self._channel.send(Relayed(number, event.type, json), address)

    def _on_live(self) -> None:
        self._is_known = False
        if self._ageing is not None:
            self._ageing.cancel()
        if self._channel.is_live:
            self._channel.send(WhoWatches())
            self._ageing = self._channel.start_task(self._age())

    async def _age(self) -> None:
        await asyncio.sleep(_LEARNING_SECONDS)
        self._is_known, self._untold = True, {}
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            for address, peer in list(self.peers.items()):
                peer.renewals_missed += 1
                if peer.renewals_missed > _RENEWALS_MISSED:
                    self._forget(address)

    def _on_left(self, address: bytes, _notice: Left) -> None:
        self._numbers.pop(address, None)
        if address in self.peers:
            self._forget(address)

    def _forget(self, address: bytes) -> None:
        for topic in self.peers.pop(address).topics:
            self._topics.remove(topic, address)

    def _on_watching(self, address: bytes, notice: Watching) -> None:
        peer = self.peers.setdefault(address, _Peer())
        if notice.version <= peer.version:  # A commit that was repeated has sent it again.
            return
        if not notice.is_whole and notice.version != peer.version + 1:
            self._channel.send(WhoWatches(), address)
        peer.version, peer.renewals_missed = notice.version, 0
        added = dict.fromkeys(notice.added)
        for topic in [each for each in peer.topics if each not in added] if notice.is_whole else notice.removed:
            if topic in peer.topics:
                del peer.topics[topic]
                self._topics.remove(topic, address)
        for topic in added:
            if topic not in peer.topics:
                peer.topics[topic] = None
                self._welcome(address, topic)

    def _welcome(self, address: bytes, topic: bytes) -> None:
        """Make up for what happened while the notice was on its way."""
        agent, was_covered = agent_in(topic), address in self._topics.covering(topic)
        self._topics.add(topic, address)
        if agent is None:
            self._resubscribe("")
        elif is_changes(topic):
            if self._has_actor(agent) or agent in self._untold:
                self._channel.send(JournalChanged(agent), address)
        elif not was_covered:
            for event in self.events_so_far(agent):
                self._relay(event, [address])
            self._resubscribe(agent)
