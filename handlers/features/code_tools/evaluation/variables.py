"""A target's variables in the conversation's private state, where they follow branches and outlast a restart.

They are kept as bytes. An imported history is JSON, which has none, so no value of its own is ever opened.
"""

from __future__ import annotations

import hashlib
from base64 import b64decode, b64encode

from greenroom.handlers.effect import TurnView
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import JsonObject, clean_text


class StoredVariables:
    def __init__(self, turn: TurnView, target: str) -> None:
        self._turn = turn
        self._key = f"python_eval.{target}"
        own = {key: value for key, value in turn.state.private.items() if key.partition(" ")[0] == self._key}
        self._kept = {key: value for key, value in own.items() if type(value) is bytes}
        revision, *unstored = self._kept.get(self._key, b"").decode().split(" ")
        self.revision = revision
        """The id of the last cell that succeeded, and a digest of the revision that it began from."""
        self.unstored = unstored
        self._foreign = own.keys() - self._kept.keys()

    def pickles(self) -> dict[str, str]:
        """In base 64, by the names that each holds."""
        return {key.partition(" ")[2]: b64encode(data).decode() for key, data in self._kept.items() if key != self._key}

    def save(self, cell_id: str, reply: JsonObject) -> str:
        """Store what a cell has changed. Returns the new revision."""
        revision = self._after(cell_id)
        new = {f"{self._key} {clean_text(names)}": b64decode(text) for names, text in reply["stored"].items()}
        new[self._key] = clean_text(" ".join([revision, *reply["unstored"]])).encode()
        patch: Patch = dict.fromkeys((self._kept.keys() | self._foreign) - new.keys())
        self._turn.patch(True, patch | {key: data for key, data in new.items() if data != self._kept.get(key)})
        return revision

    def repeat(self, cell_id: str, patch: Patch) -> None:
        """Make the changes that a cell made on another branch, if this patch holds them."""
        if type(head := patch.get(self._key)) is bytes:
            revision, *unstored = head.decode().split(" ")
            if revision.partition(":")[0] == cell_id:
                self._turn.patch(True, patch | {self._key: " ".join([self._after(cell_id), *unstored]).encode()})

    def _after(self, cell_id: str) -> str:
        """The same cells in the same order give the same revision, so an evaluator that ran them keeps all it has."""
        return f"{cell_id}:{hashlib.sha256(self.revision.encode()).hexdigest()[:16]}"
