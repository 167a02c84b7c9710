"""What the stores on servers share: URLs with passwords, and commits that are sent whole."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from greenroom.actors.stores.backends.threaded import ThreadedStore
from greenroom.actors.stores.base import Change
from greenroom.protocol.errors import UsageError

CONNECT_SECONDS = 10
SILENCE_SECONDS = 15
"""A query fails when the server has been silent for this long."""
_HEARTBEAT_SILENCE_SECONDS = 3
PING_SECONDS = 5
"""A listener that has heard nothing for this long checks its connection."""


def silence_for(is_heartbeat: bool) -> float:
    return _HEARTBEAT_SILENCE_SECONDS if is_heartbeat else SILENCE_SECONDS


class CommitStep(NamedTuple):
    """A part of a change, for the server to run. One that conflicts skips the steps up to the next `begin`."""

    action: str
    stream: int = 0
    position: int = 0
    table: str = ""
    key: bytes = b""
    value: bytes = b""


def to_steps(changes: list[Change]) -> Iterator[CommitStep]:
    """In each change, every step that can conflict comes before anything is written."""
    for change in changes:
        yield CommitStep("begin")
        for (table, key), value in (change.expect or {}).items():
            yield CommitStep("absent" if value is None else "equal", 0, 0, table, key, value or b"")
        if change.append:
            stream, position, entry = change.append
            yield CommitStep("append", stream, position, value=entry)
        for (table, key), value in (change.rows or {}).items():
            yield CommitStep("delete" if value is None else "put", 0, 0, table, key, value or b"")
        if change.drop is not None:
            yield CommitStep("drop", change.drop)


class RemoteStore(ThreadedStore):
    """No error shows more of the URL than the host and the database."""

    is_remote = True

    def __init__(self, product: str, url: str, create: bool) -> None:
        try:
            parts = urlsplit(url)
            # With a stray delimiter, a piece of the password would be taken for the host, and be shown.
            if url.count("@") != parts.netloc.count("@") or url.count("@") > 1 or "#" in url:
                raise ValueError
            self._parse(url)
        except Exception:
            parts = None
        if parts is None:  # Raised here, it has no link to the parser's error, which quotes the URL.
            raise UsageError(f"the {product} URL is not valid. In a password, percent-encode any of @ : / ? # % &")
        options = (option.partition("=") for option in parts.query.split("&"))
        passwords = [parts.password or "", *(value for name, _, value in options if name.endswith("password"))]
        self._secrets = [form for password in passwords if password for form in (password, unquote(password))]
        super().__init__(f"the {product} store {parts.netloc.rpartition('@')[2]}{parts.path}", create)

    @abstractmethod
    def _parse(self, url: str) -> None:
        """Take the driver's settings from the URL, without connecting."""

    def _describe(self, error: Exception) -> str:
        text = super()._describe(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return " ".join(text.split())
