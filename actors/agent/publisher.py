"""The numbering of an agent's events, and who gets them."""

from __future__ import annotations

from collections.abc import Sequence

from greenroom.actors.agent.waiters import Interest
from greenroom.actors.runtime.ports import Ports
from greenroom.handlers.delivery.outlet import Outlet, Sink
from greenroom.handlers.delivery.subscriptions import Subscriptions
from greenroom.handlers.options import Options


class Publisher:
    __slots__ = ("_added", "_agent", "_ports", "seq")

    def __init__(self, agent: str, ports: Ports) -> None:
        self._agent = agent
        self._ports = ports
        self._added: Subscriptions | None = None
        self.seq = 0
        """The number of the last event."""

    def next_seq(self) -> int:
        self.seq += 1
        return self.seq

    def skip_to(self, seq: int) -> None:
        self.seq = max(self.seq, seq)

    def add(self, outlet: Outlet, options: Options) -> None:
        if all(other.target != outlet.target for other in options.subscribers):
            self._added = self._added or Subscriptions()
            self._added.add(outlet)

    def remove(self, subscriber: object) -> None:
        if self._added is not None:
            self._added.remove(subscriber)

    def own_outlets(self, options: Options) -> tuple[Outlet, ...]:
        return options.subscribers if self._added is None else options.subscribers + self._added.outlets()

    def outlets(self, options: Options) -> list[Outlet]:
        outlets = self.own_outlets(options) + self._ports.subscribers.outlets()
        return [outlet for outlet in outlets if not outlet.dead] if outlets else []

    def sinks(self, options: Options, waiting: Sequence[Interest]) -> list[Sink]:
        """Where the events go of the turn that these callers wait for."""
        is_subscribed = options.subscribers or self._added or self._ports.subscribers.outlets()
        sinks: list[Sink] = [*self.outlets(options)] if is_subscribed else []
        if self._ports.audience.peers and self._ports.audience.watches(self._agent):
            sinks.append(self._ports.audience)
        for message in waiting:
            if message.waiter.stream is not None:
                sinks.append(message.waiter.stream)
        return sinks
