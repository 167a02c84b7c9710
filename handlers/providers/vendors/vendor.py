"""The description of one prefix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import httpx

from greenroom.handlers.providers.provider import Provider


@dataclass(frozen=True, kw_only=True)
class Vendor:
    format: Callable[[str, str], type[Provider]]
    """Chooses by the model's name and the host."""
    base_url: str | Callable[[], str] | None
    base_url_variable: str | None = None
    expand_url: Callable[[str], str] = str
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    hosts: str | None = None
    """A pattern for the vendor's other hosts, which may have its key over HTTPS."""
    sign_in: Callable[[str], httpx.Auth] | None = None
    """Gives the machine's cloud credentials for a host, when there is no key."""

    @staticmethod
    def of(kind: type[Provider]) -> Vendor:
        return Vendor(
            format=lambda model, host: kind,
            base_url=getattr(kind, "base_url", None),
            base_url_variable=kind.base_url_variable,
            expand_url=kind.expand_url,
            key_variables=kind.key_variables,
            needs_key=kind.needs_key,
        )
