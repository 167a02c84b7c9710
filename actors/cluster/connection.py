"""Starting Ray or joining it. This is the only module that leans on Ray's private names."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.node import Node

from greenroom.protocol.errors import UsageError, describe

LOOPBACK = "127.0.0.1"
_OBJECT_STORE_BYTES = 200 * 2**20  # It holds only batches that are too large to travel inside a call.
_LOCAL_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    "RAY_worker_niceness": "0",  # By default any other busy process starves Ray's workers.
}

_lock = threading.Lock()
_users: set[object] = set()
"""The clusters that use a connection made here. The last to leave ends it."""


@contextmanager
def on_loopback() -> Iterator[None]:
    """A Ray node that is started inside this listens on loopback only, and contacts nothing outside the machine."""
    with (
        patch.dict(os.environ, _LOCAL_SETTINGS),
        # Otherwise Ray replaces a loopback address with the one that it finds by a route to a public DNS server.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage reports off, that process asks the clouds' metadata servers where it is.
        patch.object(Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


def join(user: object, address: str | None, store: str) -> None:
    """Connect, unless this process has done so already, and check that every node can reach the store."""
    is_file = "://" not in store
    if is_file and address is not None:
        raise UsageError("the nodes of a cluster cannot share an SQLite file; give a postgresql:// or a redis:// URL")
    with _lock:
        if not ray.is_initialized():
            _connect(address)
            _users.add(user)
        elif _users:
            _users.add(user)
    others = {node["NodeManagerHostname"] for node in _nodes()} - {socket.gethostname()}
    if others and (is_file or urlsplit(store).hostname in (LOOPBACK, "localhost", "::1")):
        leave(user)
        raise UsageError(
            f"the store is on this machine alone, so the node on {min(others)!r} cannot share it; "
            "give a postgresql:// or a redis:// URL with a host that every node can reach"
        )


def leave(user: object) -> None:
    with _lock:
        if user in _users:
            _users.remove(user)
            if not _users:
                ray.shutdown()


def cores() -> int:
    return max(1, int(sum(node["Resources"].get("CPU", 0) for node in _nodes())))


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _connect(address: str | None) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if address is None:
            with on_loopback():
                ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.WARNING,
                    _node_ip_address=LOOPBACK,
                )
        else:
            ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(f"Ray could not be {'reached' if address else 'started'}. {describe(error)}") from error
    finally:
        with suppress(ValueError, TypeError):  # Ray replaces the application's handler, on the main thread only.
            signal.signal(signal.SIGTERM, on_terminate)
