"""Scripts are stored by digest, so that an open turn can finish on the one that it began with."""

from __future__ import annotations

from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import SCRIPTS
from greenroom.actors.stores.base import Store
from greenroom.agent_scripts import Script
from greenroom.protocol.errors import RecoveryError


class Scripts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: set[bytes] = set()

    def keep(self, script: Script, journal: Journal) -> None:
        """Store the script with the journal's next write, unless this runtime has done so."""
        if script.digest not in self._stored:
            journal.put(SCRIPTS, script.digest, script.pack())
            journal.when_stored(lambda failure: None if failure else self._stored.add(script.digest))

    async def load(self, digest: bytes) -> Script:
        packed = await self._store.get(SCRIPTS, digest)
        if packed is None:
            raise RecoveryError("the script that the open turn began on is not in the store")
        return Script.unpack(packed)
