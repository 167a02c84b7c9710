"""Finding a script's syntax errors when it is given. Parsing can be made to take seconds, so a worker does it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from greenroom.actors.runtime.ports import Ports
from greenroom.handlers.configuring import changed
from greenroom.handlers.options import Options
from greenroom.jsruntime import ContextLost
from greenroom.protocol.data import JsonObject, decode, encode
from greenroom.protocol.errors import LimitExceeded, ScriptError, Timeout

_PATIENCE_SECONDS = 10
_MAX_REMEMBERED = 100_000
_sound: set[bytes] = set()
"""The digests of scripts that have passed."""


async def check_syntax(ports: Ports, given: Mapping[str, Any]) -> None:
    """Raise `ScriptError` if the `script` among these options does not parse. None of it runs."""
    if given.get("script") is None:
        return
    options = changed(None, {name: given.get(name) for name in ("script", "trusted")})
    if options.program.digest not in _sound:
        with suppress(Timeout):  # The workers are busy, so the first turn will tell.
            await ports.loop.start(_parse(ports, options)).wait(_PATIENCE_SECONDS)


async def _parse(ports: Ports, options: Options) -> None:
    script = options.program
    start: JsonObject = {
        "source": script.source,
        "filename": script.filename,
        "onlyParse": True,
        "seed": "",
        "state": {},
    }
    session = ports.engines.open(script, options.limits, trusted=options.trusted)
    try:
        answer = session.feed(encode((0, [("start", start)])).decode())
        effects = decode(answer if isinstance(answer, str) else await answer())
    except (ContextLost, LimitExceeded, ScriptError):
        return  # There is no verdict. If the trouble lasts, the first turn meets it under the agent's own limits.
    finally:
        session.close()
    for _, kind, payload in effects:
        if kind == "fail":
            raise ScriptError(payload["message"])
    if len(_sound) >= _MAX_REMEMBERED:
        _sound.clear()
    _sound.add(script.digest)
