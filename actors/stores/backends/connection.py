"""What a back end supplies. These methods run on threads of their own, and may block and raise anything."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgpack

from greenroom.actors.stores.base import Change, Tail

LAYOUT = 1
"""The version of the stores' tables and keys. The records in them have a version of their own."""

KEYRING = ("keyring", b"")
"""The row that an encrypted store has, and no other."""


class Unusable(Exception):
    """What is wrong with a store, in words that follow its name."""


class Get(NamedTuple):
    table: str
    key: bytes


class Scan(NamedTuple):
    table: str
    start: bytes
    stop: bytes | None
    limit: int | None


class ReadTail(NamedTuple):
    stream: int
    start: int
    snapshots: str | None


class IsListening(NamedTuple):
    address: bytes


class Connection(ABC):
    @abstractmethod
    def open(self, may_create: bool) -> None:
        """Connect, and check the layout or make it."""

    @abstractmethod
    def is_usable(self) -> bool:
        """Asked before each batch, so that a connection that was cut while idle is replaced unnoticed."""

    @abstractmethod
    def close(self) -> None:
        """Undo as much of `open` as was done."""

    @abstractmethod
    def commit(self, changes: list[Change]) -> list[bool]:
        """Apply the changes in order, in one transaction, and say which did not conflict."""

    @abstractmethod
    def fetch(self, queries: list[Any]) -> list[Any]:
        """Answer the queries in one round trip. One that fails alone has its exception for an answer."""


class Subscription(ABC):
    @abstractmethod
    def open(self, address: bytes) -> bool:
        """Start to listen, and say whether that is possible."""

    @abstractmethod
    def receive(self) -> list[bytes]:
        """Wait a while for bundles of payloads."""

    @abstractmethod
    def interrupt(self) -> None:
        """Make `receive` return or raise. The loop calls this, so it must not block."""

    @abstractmethod
    def close(self) -> None: ...


def check_layout(version: int | None, may_create: bool) -> None:
    """Refuse a layout that this release does not know, or the lack of one that may not be made."""
    if version is None and not may_create:
        raise Unusable("does not exist")
    if version is not None and version != LAYOUT:
        raise Unusable(f"is in format {version}; this release reads up to {LAYOUT}. Upgrade greenroom")


def whole(length: int, tail: Tail) -> Tail | Unusable:
    """The tail, unless it disagrees with its stream's recorded length."""
    if len(tail.entries) != max(length - tail.start, 0):
        return Unusable(f"is damaged: a journal of {length} entries has {tail.start + len(tail.entries)}")
    return tail


def bundles(changes: Iterable[Change]) -> dict[bytes, bytes]:
    """For each address, all that these changes send to it, as one message."""
    payloads: dict[bytes, list[bytes]] = {}
    for change in changes:
        for address, payload in change.notifications or ():
            payloads.setdefault(address, []).append(payload)
    return {address: msgpack.packb(each) for address, each in payloads.items()}


def unbundle(bundle: bytes) -> list[bytes]:
    """A message that is no bundle, as when a part of it was lost, has no payloads."""
    try:
        return [payload for payload in msgpack.unpackb(bundle) if payload and type(payload) is bytes]
    except (ValueError, TypeError):
        return []
