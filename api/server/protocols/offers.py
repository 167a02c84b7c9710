"""The tools that a client offers with a request, and will run itself."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from msgspec import Struct

from greenroom.handlers.schema import Schema
from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.data import JsonObject, encode, to_plain
from greenroom.protocol.errors import UsageError
from greenroom.server.protocols.content import QUESTION_TOOL
from greenroom.server.service import HttpCaller

_MAX_TOOLS = 512
_MAX_KB = 512
_MAX_CHECKED = 4096

_checked: set[bytes] = set()
"""Digests of valid schemas. A check takes about a millisecond, and a client sends its tools with every request."""


class Offer(Struct):
    """A tool of the client's."""

    name: str = ""
    description: str | None = None
    parameters: JsonObject | None = None


async def to_specs(caller: HttpCaller, offers: Sequence[Offer]) -> list[JsonObject]:
    """The tools as a model is told of them."""
    if len(offers) > _MAX_TOOLS or len(encode(offers)) > _MAX_KB * 1024:
        raise UsageError(f"a client may offer at most {_MAX_TOOLS} tools, which take at most {_MAX_KB} KB")
    specs: dict[str, JsonObject] = {}
    for offer in offers:
        if not is_identifier(offer.name):
            raise UsageError(f"a tool's name is 1 to 64 letters, digits, _ or -; got {offer.name!r:.80}")
        if offer.name in specs:
            raise UsageError(f"two of the client's tools are named {offer.name!r}")
        parameters = offer.parameters or {"type": "object", "properties": {}}
        spec = {"name": offer.name, "description": offer.description or "", "parameters": parameters}
        specs[offer.name] = to_plain(spec, f"the tool {offer.name!r}")
    specs.pop(QUESTION_TOOL, None)
    if new := [spec for spec in specs.values() if _digest(spec) not in _checked]:
        await caller.off_loop(lambda: _check(new))
    return list(specs.values())


def _check(specs: list[JsonObject]) -> None:
    for spec in specs:
        Schema(spec["parameters"], f"the schema of the tool {spec['name']!r}")
        if len(_checked) >= _MAX_CHECKED:
            _checked.clear()
        _checked.add(_digest(spec))


def _digest(spec: JsonObject) -> bytes:
    return hashlib.sha256(encode(spec["parameters"])).digest()
