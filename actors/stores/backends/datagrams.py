"""Notifications between the processes that share a file, as datagrams on Unix sockets.

Each listener has a socket in a folder that is named after the file and that only its user can enter. Where there can
be no such folder, as on Windows, nobody listens and nothing is sent.
"""

from __future__ import annotations

import os
import socket
import stat
import tempfile
from contextlib import suppress

from greenroom.actors.stores.backends.connection import Subscription
from greenroom.actors.stores.base import EVERYONE

_PART_BYTES = 32 * 1024
_BUFFER_BYTES = 2**20
_ID_BYTES = 8
_SEND_SECONDS = 0.05
_MAX_UNFINISHED = 64


def _folder_for(file: os.stat_result) -> str:
    return os.path.join(tempfile.gettempdir(), f"greenroom-{os.geteuid()}-{file.st_dev:x}-{file.st_ino:x}")


def _is_private(folder: str) -> bool:
    """Anyone can make a folder of this name first."""
    found = os.lstat(folder)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077


def _new_socket() -> socket.socket:
    made = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    for buffer in socket.SO_SNDBUF, socket.SO_RCVBUF:
        made.setsockopt(socket.SOL_SOCKET, buffer, _BUFFER_BYTES)
    return made


def _sockets(file: os.stat_result, address: bytes) -> list[str]:
    with suppress(OSError):
        if os.name == "posix" and _is_private(folder := _folder_for(file)):
            names = os.listdir(folder) if address == EVERYONE else [address.hex()]
            return [os.path.join(folder, name) for name in names]
    return []


def _send(path: str, parts: list[bytes]) -> bool:
    """Returns whether anybody listens there. A listener that is far behind loses the message."""
    try:
        with _new_socket() as sender:
            sender.settimeout(_SEND_SECONDS)
            sender.connect(path)
            with suppress(OSError):
                for part in parts:
                    sender.send(part)
    except OSError as error:
        if isinstance(error, ConnectionRefusedError):  # Its process was killed.
            with suppress(OSError):
                os.unlink(path)
        return False
    return True


def send(file: os.stat_result, address: bytes, message: bytes) -> None:
    """Each part starts with its message's id and whether it is the last, since several senders' parts can mingle."""
    name, starts = os.urandom(_ID_BYTES), range(0, len(message), _PART_BYTES)
    parts = [name + bytes([at == starts[-1]]) + message[at : at + _PART_BYTES] for at in starts]
    for path in _sockets(file, address):
        _send(path, parts)


def is_listening(file: os.stat_result, address: bytes) -> bool:
    return any(_send(path, []) for path in _sockets(file, address))


class DatagramSubscription(Subscription):
    def __init__(self, file_path: str) -> None:
        self._file_path = file_path
        self._unfinished: dict[bytes, list[bytes]] = {}

    def open(self, address: bytes) -> bool:
        if os.name != "posix":
            return False
        folder = _folder_for(os.stat(self._file_path))
        self._socket, self._path = _new_socket(), os.path.join(folder, address.hex())
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
            if not _is_private(folder):
                return False
            self._socket.bind(self._path)
        except FileNotFoundError:  # The last listener has just removed the folder, so another try will work.
            raise
        except OSError:
            return False
        return True

    def receive(self) -> list[bytes]:
        part = self._socket.recv(_ID_BYTES + 1 + _PART_BYTES)
        name, is_last = part[:_ID_BYTES], part[_ID_BYTES : _ID_BYTES + 1] != b"\0"
        self._unfinished.setdefault(name, []).append(part[_ID_BYTES + 1 :])
        if is_last:
            return [b"".join(self._unfinished.pop(name))]
        if len(self._unfinished) > _MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return []

    def interrupt(self) -> None:
        _send(self._path, [b"\0"])
        self._socket.shutdown(socket.SHUT_RD)  # This is for a socket whose file has been removed.

    def close(self) -> None:
        self._socket.close()
        os.unlink(self._path)
        os.rmdir(os.path.dirname(self._path))
