"""Which shard an agent lives on."""

from __future__ import annotations

from hashlib import blake2b


def shard_of(name: str, shards: int) -> int:
    """Lamping and Veach's jump hash: a new last shard takes an even share from the others, and nothing else moves."""
    state = int.from_bytes(blake2b(name.encode(), digest_size=8).digest())
    shard = candidate = 0
    while candidate < shards:
        shard = candidate
        state = (state * 2862933555777941757 + 1) % 2**64
        candidate = (shard + 1) * 2**31 // ((state >> 33) + 1)
    return shard
