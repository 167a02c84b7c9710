"""Who may reach which agents, and what they may do there."""

from __future__ import annotations

import hmac
from collections.abc import Awaitable, Callable, Collection
from typing import Literal, get_args
from urllib.parse import unquote

from starlette.requests import Request

from greenroom.handlers.options import expect
from greenroom.protocol.data import to_context
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import check_name, kind_of, lasting_name, name_in_kind

Grant = Literal["answer", "approve", "edit", "invoke", "manage", "inspect"]
_GRANTS: tuple[Grant, ...] = get_args(Grant)


class Access:
    """What one caller may reach, and do there. An agent's children go with the agent.

    Any caller can chat, steer, cancel, read, and give the result of its own client's tool.
    All else needs a grant in `can`.

    Args:
        tenant: Reaches the conversations whose keys start with `tenant:`, such as `support/acme:ticket-17`.
        kinds: The kinds that the tenant may use, or `"all"`. A tenant needs it.
        agents: Reaches these agents, by name.
        can: Any of `"answer"` (what `interrupt` asks), `"approve"` (or deny a call), `"edit"` (change its arguments
            too), `"invoke"` (a graph), `"manage"` and `"inspect"` (system messages, `details` and the like).
        everything: Reaches every agent and kind, with every grant.
        context: JSON data for each turn that the caller starts, as in `chat`.
        user: Recorded with the caller's answers to questions.
    """

    def __init__(
        self,
        *,
        tenant: str | None = None,
        kinds: Collection[str] | Literal["all"] | None = None,
        agents: Collection[str] = (),
        can: Collection[Grant] = (),
        everything: bool = False,
        context: object = None,
        user: str | None = None,
    ) -> None:
        self.everything: bool = expect("everything", everything, bool, "True or False")
        if tenant is not None and ":" in check_name(tenant, "a tenant"):
            raise UsageError(f"a tenant cannot hold ':', which ends it in a key; got {tenant!r:.80}")
        if kinds is not None and tenant is None:
            raise UsageError("kinds says which kinds a tenant may use, so it needs a tenant")
        if kinds is None and tenant is not None and not everything:
            raise UsageError('a tenant needs kinds: a list of the kinds that it may use, or "all"')
        self.tenant = tenant
        self.kinds: frozenset[str] | Literal["all"] = "all" if kinds == "all" else _names("kinds", kinds or ())
        self.agents = _names("agents", agents)
        granted = _names("can", can)
        if unknown := sorted(granted.difference(_GRANTS)):
            raise UsageError(f"can takes any of {', '.join(_GRANTS)}; got {unknown[0]!r:.80}")
        if "edit" in granted:
            granted |= {"approve"}
        self.can: frozenset[Grant] = frozenset(grant for grant in _GRANTS if everything or grant in granted)
        self.context = to_context(context)
        self.user = user

    def allows_kind(self, kind: str) -> bool:
        """Whether the caller may start conversations of this kind."""
        return self.everything or self.kinds == "all" or kind in self.kinds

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
