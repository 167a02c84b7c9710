"""Telling middleware when an agent's actor starts and stops."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import suppress

from greenroom.actors.agent.address import AgentAddress
from greenroom.protocol.errors import Error
from greenroom.protocol.log import WARNING, log


def report_start(actor: AgentAddress) -> Callable[[], None]:
    """Returns the function that reports its stop, once. An idle actor that is collected has stopped too."""
    reports, loop = [hook(actor.name) for hook in actor.options.middleware.on_start], actor.ports.loop

    def report_stop() -> None:
        while reports:
            try:
                reports.pop()()
            except Exception as error:
                log(WARNING, "middleware failed as an agent stopped", exc_info=error)

    def collected() -> None:
        with suppress(Error):  # The loop has closed, or stayed with the parent of a fork.
            if reports:
                loop.soon(report_stop)  # The collector may have interrupted code that holds an exporter's lock.

    weakref.finalize(actor, collected).atexit = False
    return report_stop
