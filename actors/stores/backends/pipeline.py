"""Transactions on Postgres that take one round trip, have a deadline, and leave nothing in the session.

They go through psycopg's `pq` module, because its cursors cannot time out on a silent server. Statements are not
prepared and settings are local, so a pooler may give each transaction to another server connection.
"""

from __future__ import annotations

import selectors
import socket
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg import pq

Statement = tuple[str, Sequence[bytes]]
"""SQL, and its parameters in Postgres's binary form."""

BYTEA, BIGINT, INTEGER, TEXT = 17, 20, 23, 25

# A commit must see what was written while it waited for its locks. Compiling a query takes longer than running it.
_BEGIN: Sequence[Statement] = (
    ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
    ("SELECT set_config('lock_timeout', '10s', true), set_config('jit', 'off', true)", ()),
)
_COMMIT: Statement = ("COMMIT", ())
_SIZE = struct.Struct(">i").pack
_NULL = _SIZE(-1)
_NUMBERS = {INTEGER: struct.Struct(">ii"), BIGINT: struct.Struct(">iq")}


class ServerError(Exception):
    def __init__(self, result: pq.abc.PGresult) -> None:
        message = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        super().__init__(message.decode(errors="replace"))
        self.sqlstate = (result.error_field(pq.DiagnosticField.SQLSTATE) or b"").decode()


def array(kind: int, values: Iterable[Any]) -> bytes:
    """An array in Postgres's binary form."""
    if number := _NUMBERS.get(kind):
        items = [_NULL if value is None else number.pack(number.size - 4, value) for value in values]
    else:
        encoded = [value and value.encode() for value in values] if kind == TEXT else values
        items = [_NULL if value is None else _SIZE(len(value)) + (value or b"") for value in encoded]
    return b"".join([struct.pack(">5i", 1, 1, kind, len(items), 1), *items])


class Pipeline:
    def __init__(self, settings: dict[str, Any], silence: float) -> None:
        """`silence` is for how many seconds the server may neither send nor take a byte."""
        self._connection = psycopg.connect(**settings, autocommit=True)
        self._silence = silence
        self.pq = self._connection.pgconn
        self.pq.nonblocking = 1
        self.pq.enter_pipeline_mode()
        self._socket = socket.socket(fileno=socket.dup(self.pq.socket))
        self._selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def run(self, *statements: Statement) -> list[tuple[Any, ...]]:
        """Run statements as one transaction, and give the rows of the first."""
        for sql, values in (*_BEGIN, *statements, _COMMIT):
            self.pq.send_query_params(sql.encode(), values, param_formats=[1] * len(values), result_format=1)
        self.pq.pipeline_sync()
        while self.pq.flush():
            self._await_server(selectors.EVENT_READ | selectors.EVENT_WRITE)
        results = []
        while (result := self._next_result()).status != pq.ExecStatus.PIPELINE_SYNC:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise ServerError(result)
            results.append(result)
        result = results[len(_BEGIN)]
        value, columns = result.get_value, range(result.nfields)
        return [tuple([value(row, column) for column in columns]) for row in range(result.ntuples)]

    def wait(self, seconds: float, events: int = selectors.EVENT_READ) -> bool:
        """Take in what the server sends, and say whether it stirred in time."""
        self._selector.modify(self._socket, events)
        if is_ready := bool(self._selector.select(seconds)):
            self.pq.consume_input()
        return is_ready

    def is_usable(self) -> bool:
        """A server speaks unasked only to say that it is leaving."""
        return self.pq.transaction_status == pq.TransactionStatus.IDLE and not self._selector.select(0)

    def interrupt(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _await_server(self, events: int) -> None:
        if not self.wait(self._silence, events):
            raise TimeoutError(f"it was silent for {self._silence} seconds")

    def _next_result(self) -> pq.abc.PGresult:
        while self.pq.status == pq.ConnStatus.OK:
            while self.pq.is_busy():
                self._await_server(selectors.EVENT_READ)
            if (result := self.pq.get_result()) is not None:  # `None` only ends one statement's results.
                return result
        raise ConnectionError("the connection was lost")
