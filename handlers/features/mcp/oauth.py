"""Logging in to a server. The SDK keeps the tokens in a file of their own, and refreshes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from mcp.client import oauth


@dataclass(frozen=True)
class LoginSettings:
    """For an authorization server that does not register clients by itself, or suggests too few scopes."""

    client_id: str | None = None
    callback_port: int | None = None
    scopes: Sequence[str] | None = None


async def stored_auth(url: str) -> oauth.UserAuth | None:
    """What sends the stored token, if someone has logged in. It never opens a browser."""
    if not _folder().is_dir():  # The SDK would make it, and a server that needs no login must work without it.
        return None
    auth = _auth(url)
    return None if (await auth.status()).state == "not_authorized" else auth


async def log_in(url: str, settings: LoginSettings) -> None:
    client = None
    if settings.client_id is not None:
        issuer = (await _auth(url).discover()).authorization_server.issuer
        client = oauth.RegisteredClient(issuer=issuer, client_id=settings.client_id)
    # A client that was registered by hand has a fixed address, and this is the one that `.mcp.json` implies.
    redirect = None if settings.callback_port is None else f"http://localhost:{settings.callback_port}/callback"
    chosen = oauth.ServerSettings(
        client=client, scopes=settings.scopes, redirect_uri=redirect, allow_fixed_redirect_uri=redirect is not None
    )
    await oauth.authorize_in_browser(_auth(url, chosen))


async def log_out(url: str) -> bool:
    """Delete the tokens, and ask the server to revoke them. Returns whether there were any."""
    auth = await stored_auth(url)
    if auth is not None:
        await auth.delete_tokens()
    return auth is not None


def _auth(url: str, settings: oauth.ServerSettings | None = None) -> oauth.UserAuth:
    store = oauth.FileOAuthStore(_folder(), encryption_key=None)
    app = oauth.OAuthApp("Greenroom", store=store, server_settings={url: settings} if settings else None)
    return app.auth(url, user_id="local")


def _folder() -> Path:
    return platformdirs.user_data_path("greenroom", appauthor=False) / "mcp"
