"""Agents on Ray. Only `greenroom.Cluster` imports this.

The caller's process has a stand-in for each agent's actor (`caller/remote.py`), so its handles are ordinary `Agent`s.
What a stand-in is asked becomes a call, which a link (`caller/link.py`) keeps until a shard (`shard/actor.py`) answers.
"""

from greenroom.protocol.extras import needs_extra

with needs_extra("cluster"):
    import ray  # noqa: F401
