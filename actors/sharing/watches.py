"""What this runtime watches of the work that others do."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from greenroom.actors.agent.messages import Poke, Post, Waiter
from greenroom.actors.sharing.audience import RENEW_SECONDS
from greenroom.actors.sharing.channel import NoticeChannel
from greenroom.actors.sharing.notices import JournalChanged, Left, Relayed, Watching, WhoWatches, to_event
from greenroom.actors.sharing.topics import Topics, agent_in, changes_of, events_of, is_changes
from greenroom.protocol.events import Done, Event, Failed, StatusEvent

_LINGER_SECONDS = 1
"""A topic is kept this long after its last watcher, so one who comes straight back has missed nothing."""
_LAST_EVENTS_SECONDS = 0.25
"""How long a stream waits for the rest of a turn's events, once the store has shown that the turn is over."""


class Watcher:
    """Its methods are called on the loop."""

    def changed(self) -> None:
        """A journal that it watches may have changed."""

    def put(self, event: Event) -> None:
        """An event of a turn that runs elsewhere."""

    def missed(self) -> None:
        """Some events that it watches will not come."""


class Recorder(Protocol):
    """Keeps the events of turns that run elsewhere, whoever watches them."""

    def deliver_remote(self, event: Event) -> None: ...

    def forget_remote(self, agent: str) -> None:
        """The rest of the agent's running turn will not come."""


class _Follower(Watcher):
    """An agent's callers here, while their turn runs elsewhere or waits behind one that does."""

    def __init__(self, post: Post) -> None:
        self.post = post
        self.waiters: Sequence[Waiter] = ()
        self.streaming: Sequence[Waiter] = ()
        self.topics: list[bytes] = []
        self.stopped: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        """By the id of a turn that is streamed here. It is set when the turn's last event has come."""

    def changed(self) -> None:
        self.post(Poke())

    def put(self, event: Event) -> None:
        for waiter in self.streaming:
            if waiter.stream is not None and waiter.turn_id == event.turn and not waiter.outcome.done:
                if isinstance(event, Done | Failed):  # A stream's last event is made here, from the journal.
                    self.stopped[event.turn].set()
                else:
                    waiter.stream.put(event)

    async def await_events(self, turn_id: str) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.stopped[turn_id].wait(), _LAST_EVENTS_SECONDS)
        self.stopped.pop(turn_id, None)


class Watches:
    """The others keep the list in memory. They are told of each change, and ask for all of it if they miss one."""

    def __init__(self, channel: NoticeChannel) -> None:
        self.recorder: Recorder | None = None
        self._channel = channel
        self._topics = Topics[Watcher]()
        self._announced: dict[bytes, None] = {}
        self._version = 0
        self._followers: dict[str, _Follower] = {}
        self._numbers: dict[bytes, int] = {}
        self._running: dict[str, tuple[int, bool]] = {}
        """For each turn that is being relayed: its last `seq`, and whether all its events have come."""
        self._tidying: asyncio.Task[None] | None = None
        channel.on(WhoWatches, lambda *_: self._announce_all())
        channel.on(JournalChanged, lambda _, notice: self._changed(notice.agent))
        channel.on(Relayed, self._on_relayed)
        channel.on(Left, self._on_left)
        channel.on_live.append(self._on_live)

    def watch(self, topics: Iterable[bytes], watcher: Watcher) -> None:
        self._channel.start()
        added = []
        for topic in topics:
            self._topics.add(topic, watcher)
            if topic not in self._announced:
                self._announced[topic] = None
                added.append(topic)
            if not is_changes(topic) and not self._running.get(agent_in(topic) or "", (0, True))[1]:
                watcher.missed()
        if added:
            self._announce(added, [])
        if self._channel.is_possible:
            self._tidying = self._tidying or self._channel.start_task(self._tidy())

    def unwatch(self, topics: Iterable[bytes], watcher: Watcher) -> None:
        for topic in topics:
            self._topics.remove(topic, watcher)
            if not self._channel.is_possible:
                self._announced.pop(topic, None)

    def follow(self, agent: str, post: Post, waiters: Sequence[Waiter]) -> None:
        """Have an agent poked when another runtime changes it, until these callers have their answers."""
        if not self._channel.is_possible:
            return
        follower = self._followers.setdefault(agent, _Follower(post))
        follower.post, follower.waiters = post, waiters
        follower.streaming = [waiter for waiter in waiters if waiter.stream is not None and waiter.parent is None]
        wanted = [changes_of(agent), *([events_of(agent)] if follower.streaming or self.recorder else ())]
        added = [topic for topic in wanted if topic not in follower.topics]
        follower.topics += added
        self.watch(added, follower)

    def events_to_come(self, agent: str, turn_id: str) -> Callable[[], Awaitable[None]] | None:
        """What to await before a stream is told of a turn's end, since a reading can overtake the last chunks."""
        follower = self._followers.get(agent) if self._channel.is_live else None
        if follower is None or all(waiter.turn_id != turn_id or waiter.outcome.done for waiter in follower.streaming):
            return None
        return partial(follower.await_events, turn_id)

    def _announce(self, added: list[bytes], removed: list[bytes], is_whole: bool = False) -> None:
        if self._channel.is_live:
            self._version += 1
            self._channel.send(Watching(self._version, added, removed, is_whole))

    def _announce_all(self) -> None:
        if self._announced:
            self._announce(list(self._announced), [], is_whole=True)

    async def _tidy(self) -> None:
        unwatched, quiet = list[bytes](), 0
        while self._announced:
            await asyncio.sleep(_LINGER_SECONDS)
            for agent, follower in list(self._followers.items()):
                if all(waiter.outcome.done for waiter in follower.waiters):
                    self.unwatch(self._followers.pop(agent).topics, follower)
            removed = [topic for topic in unwatched if topic not in self._topics.members]
            for topic in removed:
                self._announced.pop(topic, None)
            unwatched = [topic for topic in self._announced if topic not in self._topics.members]
            quiet += _LINGER_SECONDS
            if removed or quiet >= RENEW_SECONDS:
                self._announce([], removed)
                quiet = 0
            if removed:
                self._forget_unwatched_turns()
        self._tidying = None

    def _forget_unwatched_turns(self) -> None:
        for agent in [agent for agent in self._running if not self._is_announced(agent)]:
            del self._running[agent]
            if self.recorder is not None:
                self.recorder.forget_remote(agent)

    def _is_announced(self, agent: str) -> bool:
        topic = events_of(agent)
        return topic in self._announced or any(self._topics.covering(topic))

    def _changed(self, agent: str) -> None:
        for watcher in list(self._topics.covering(changes_of(agent))):
            watcher.changed()

    def _on_left(self, address: bytes, notice: Left) -> None:
        self._numbers.pop(address, None)
        for agent in notice.changed:
            self._changed(agent)

    def _on_live(self) -> None:
        """Until it first hears, nothing has been promised, and so no event has been missed."""
        has_announced = bool(self._version)
        self._announce_all()
        self._assume_loss(of_events=has_announced and self._channel.is_live)

    def _assume_loss(self, of_events: bool) -> None:
        if of_events:
            self._running = {agent: (seq, False) for agent, (seq, _) in self._running.items()}
        for topic, watchers in list(self._topics.members.items()):
            agent = agent_in(topic)
            for watcher in list(watchers):
                if is_changes(topic):
                    watcher.changed()
                elif of_events and (agent is None or agent in self._running):
                    watcher.missed()

    def _on_relayed(self, address: bytes, notice: Relayed) -> None:
        last = self._numbers.get(address, 0)
        if notice.number <= last:
            return
        if notice.number != last + 1:
            self._assume_loss(of_events=True)
        self._numbers[address] = notice.number
        event = to_event(notice)
        if self._is_announced(event.agent) and self._is_new(event):
            if self.recorder is not None:
                self.recorder.deliver_remote(event)
            for watcher in list(self._topics.covering(events_of(event.agent))):
                watcher.put(event)

    def _is_new(self, event: Event) -> bool:
        """It also notes how far the event's turn has come, and tells those who lack its start."""
        agent, state = event.agent, event.state if isinstance(event, StatusEvent) else None
        seq, is_whole = self._running.get(agent, (None, False))
        if seq is not None and event.seq <= seq and state != "thinking":
            return False
        if state not in (None, "thinking"):
            self._running.pop(agent, None)
        elif state or seq is not None or not isinstance(event, Done | Failed):
            self._running[agent] = event.seq, is_whole or bool(state)
            if seq is None and not state:
                for watcher in list(self._topics.members.get(events_of(agent), ())):
                    watcher.missed()
        return True
