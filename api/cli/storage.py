"""Which store a command uses."""

from __future__ import annotations

import argparse
import os

import platformdirs

from greenroom.actors.stores import to_store
from greenroom.protocol.errors import StoreError
from greenroom.runtime import Runtime

DEFAULT_AGENT = "assistant"


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        help="an SQLite file, or a postgresql:// or redis:// URL (default: $GREENROOM_STORE, or a file in your data "
        "folder); $GREENROOM_KEY is its encryption key",
    )


def open_runtime(location: str | None, *, create: bool, read_only: bool = False) -> Runtime:
    """Passwords and keys can come from the environment, where other users' `ps` does not show them."""
    if location is None:
        location = os.environ.get("GREENROOM_STORE") or default_file(create)
    if read_only:
        return Runtime(location, key=os.environ.get("GREENROOM_KEY"), read_only=True)
    return Runtime(to_store(location, os.environ.get("GREENROOM_KEY"), create=create))


def default_file(create: bool) -> str:
    folder = platformdirs.user_data_path("greenroom", appauthor=False)
    if create:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"the data folder cannot be made: {error}. Name a file with --store") from error
    return str(folder / "conversations.db")
