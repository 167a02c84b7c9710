"""The durable values that live beside a conversation's messages."""

from __future__ import annotations

from typing import Any

from greenroom.protocol.data import Json

Patch = dict[str, Any]
"""New values by key; `None` removes a key."""

Version = tuple[Any, bool, Patch] | None
"""A chain of patches, newest first: the version before, whether the patch is private, and the patch."""


class State:
    """Changed only by patches, so that an old version costs no copy and storage grows with the changes."""

    __slots__ = ("private", "values", "version")

    def __init__(self, version: Version = None) -> None:
        self.values: dict[str, bytes] = {}
        """The `state` that scripts and tools see, each key's value as JSON text."""
        self.private: dict[str, Json] = {}
        """What the runtime's own features keep with the conversation. Scripts and tools cannot see it."""
        self.version = version
        patches = []
        while version is not None:
            version, private, patch = version
            patches.append((private, patch))
        for private, patch in reversed(patches):
            self._merge(private, patch)

    def apply(self, private: bool, patch: Patch) -> None:
        self.version = (self.version, private, patch)
        self._merge(private, patch)

    def _merge(self, private: bool, patch: Patch) -> None:
        target = self.private if private else self.values
        for key, value in patch.items():
            if value is None:
                target.pop(key, None)
            else:
                target[key] = value
