"""The subscribers that have been added to an agent or a runtime."""

from __future__ import annotations

from collections.abc import Iterable

from greenroom.handlers.delivery.outlet import Outlet


class Subscriptions:
    """One outlet for each target, in the order that they came."""

    __slots__ = ("_by_target", "_outlets")

    def __init__(self) -> None:
        self._by_target: dict[object, Outlet] = {}
        self._outlets: tuple[Outlet, ...] | None = None

    def add(self, outlet: Outlet) -> None:
        self._by_target.setdefault(_key(outlet.target), outlet)
        self._outlets = None

    def replace(self, outlets: Iterable[Outlet]) -> None:
        self._by_target, self._outlets = {_key(outlet.target): outlet for outlet in outlets}, None

    def remove(self, target: object) -> None:
        self._by_target.pop(_key(target), None)
        self._outlets = None

    def outlets(self) -> tuple[Outlet, ...]:
        """The same tuple until there is a change, which also drops the actors that have stopped."""
        if self._outlets is None:
            self._by_target = {key: outlet for key, outlet in self._by_target.items() if not outlet.dead}
            self._outlets = tuple(self._by_target.values())
        return self._outlets


def _key(target: object) -> object:
    """A method is a new object each time that it is named, so this goes by equality where it can."""
    try:
        hash(target)
    except TypeError:
        return id(target)
    return target
