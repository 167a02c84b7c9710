"""Importing an application without letting its stored work go on before the chat's options apply."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.options import Options
from greenroom.runtime import make_registry


class _HeldRegistry(Registry):
    """Until it is released, an agent does only what it is asked to, so a module may still chat as it is imported."""

    _is_held = True

    def release(self) -> None:
        self._is_held = False
        if self.ports.store.durable and not self.is_closed:
            self.ports.loop.soon(self._keep_sweeping)

    def options_of(self, name: str) -> Options | None:
        """A kind's other conversations are left alone, since each may have begun with other options."""
        return None if self.running(name) is None else super().options_of(name)

    def _start(self, name: str, options: Options, wakes: bool = True) -> AgentAddress:
        return super()._start(name, options, wakes and not self._is_held)

    def _keep_sweeping(self) -> None:
        if not self._is_held:
            super()._keep_sweeping()


@contextmanager
def holding_stored_work() -> Iterator[None]:
    """Runtimes that start within this look for their stored work once it has ended without an error."""
    held: list[_HeldRegistry] = []

    def make(*settings: Any) -> Registry:
        held.append(registry := _HeldRegistry(*settings))
        return registry

    entered = make_registry.set(make)
    try:
        yield
    finally:
        make_registry.reset(entered)
    for registry in held:
        registry.release()
