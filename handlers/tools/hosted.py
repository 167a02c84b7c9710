"""Tools that the provider runs itself."""

from __future__ import annotations

from greenroom.protocol.data import JsonObject


class HostedTool:
    """A tool of the provider's, described as its API describes it."""

    def __init__(self, spec: JsonObject) -> None:
        self.spec = spec
