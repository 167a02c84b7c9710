"""Who may reach which agents."""

from __future__ import annotations

import hmac
from collections.abc import Awaitable, Callable, Collection
from urllib.parse import unquote

from starlette.requests import Request

from greenroom.handlers.options import expect
from greenroom.protocol.data import to_plain
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name, kind_of, lasting_name, name_in_kind


class Access:
    """What one caller may reach. It grants only what it is given, and an agent's children go with the agent.

    Args:
        tenant: Grants the conversations whose keys start with `tenant:`, such as `support/acme:ticket-17`.
        kinds: The kinds that the tenant may use. The default is all of them.
        agents: Grants these agents, by name.
        everything: Grants every agent and kind.
        context: JSON data for each turn that the caller starts, as in `chat`.
        user: Recorded with the caller's answers to questions.
    """

    def __init__(
        self,
        *,
        tenant: str | None = None,
        kinds: Collection[str] | None = None,
        agents: Collection[str] = (),
        everything: bool = False,
        context: object = None,
        user: str | None = None,
    ) -> None:
        if tenant is not None and ":" in check_name(tenant, "a tenant"):
            raise UsageError(f"a tenant cannot hold ':', which ends it in a key; got {tenant!r:.80}")
        if kinds is not None and tenant is None:
            raise UsageError("kinds says which kinds a tenant may use, so it needs a tenant")
        self.tenant = tenant
        self.kinds = None if kinds is None else _names("kinds", kinds)
        self.agents = _names("agents", agents)
        self.everything: bool = expect("everything", everything, bool, "True or False")
        self.context = to_plain(context, "context")
        self.user = user

    def allows_kind(self, kind: str) -> bool:
        """Whether the caller may start conversations of this kind."""
        return self.everything or (self.tenant is not None and (self.kinds is None or kind in self.kinds))

    def allows(self, name: str) -> bool:
        """Whether the caller may reach the agent of this name."""
        if self.everything:
            return True
        root = lasting_name(name)
        if root in self.agents:
            return True
        return tenant_in(root) == self.tenant and bool(kind := kind_of(root)) and self.allows_kind(kind)

    def prefix_in(self, kind: str) -> str:
        """What the names of the tenant's conversations of a kind start with."""
        return name_in_kind(kind, f"{self.tenant}:")


def tenant_in(name: str) -> str:
    """The tenant that a name such as `support/acme:ticket-17` gives, or an empty string."""
    tenant, colon, _ = lasting_name(name).partition("/")[2].partition(":")
    return unquote(tenant) if colon else ""


Authorize = Callable[[Request], Access | Awaitable[Access | None] | None]


def bearer(token: str) -> Authorize:
    """A hook that grants everything to requests with `Authorization: Bearer <token>`."""
    if not (isinstance(token, str) and token and all("!" <= character <= "~" for character in token)):
        raise UsageError("a token is printable ASCII text with no spaces")
    access = Access(everything=True)

    async def authorize(request: Request) -> Access | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return access if hmac.compare_digest(given.encode(), token.encode()) and scheme.lower() == "bearer" else None

    return authorize


def _names(what: str, names: Collection[str]) -> frozenset[str]:
    return frozenset(map(check_name, expect(what, names, list | tuple | set | frozenset, "a list of names")))
