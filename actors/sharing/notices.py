"""What runtimes on one store tell each other. Any of it may be lost, so nothing but speed depends on it."""

from __future__ import annotations

import msgspec

from greenroom.protocol.events import Event


class _Notice(msgspec.Struct, frozen=True, array_like=True, tag=True):
    pass


class JournalChanged(_Notice, frozen=True):
    """An agent's journal has changed."""

    agent: str


class Posted(_Notice, frozen=True):
    """An agent has a new row in `INBOX`."""

    agent: str


class Deleted(_Notice, frozen=True):
    agent: str


class Decided(_Notice, frozen=True):
    agent: str
    question_id: str
    needs_runner: bool
    """Whether the sender lacks the agent's code, and so will not go on with a paused turn itself."""


class Watching(_Notice, frozen=True):
    """A change to the topics that the sender watches. With none, it says that the sender is still there."""

    version: int
    added: list[bytes] = []
    removed: list[bytes] = []
    is_whole: bool = False


class WhoWatches(_Notice, frozen=True):
    """Asks for a whole `Watching`."""


class Relayed(_Notice, frozen=True):
    """An event, numbered among those that the sender has sent to this receiver."""

    number: int
    kind: str
    json: bytes


class Left(_Notice, frozen=True):
    """The sender has closed."""

    changed: list[str]
    """Agents that it changed before it knew who watches them."""


Notice = JournalChanged | Posted | Deleted | Decided | Watching | WhoWatches | Relayed | Left

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[bytes, list[Notice]]).decode
_event_types: dict[str, type[Event]] = {}


def to_payload(sender: bytes, notices: list[Notice]) -> bytes:
    return _encode((sender, notices))


def from_payload(payload: bytes) -> tuple[bytes, list[Notice]]:
    """One that cannot be read, as from another release, has no notices."""
    try:
        return _decode(payload)
    except msgspec.DecodeError:
        return b"", []


def to_event(relayed: Relayed) -> Event:
    if relayed.kind not in _event_types:
        kinds = Event.__subclasses__()
        for kind in kinds:
            kinds += kind.__subclasses__()
            _event_types[str(kind.__struct_config__.tag)] = kind
    return msgspec.json.decode(relayed.json, type=_event_types[relayed.kind])
