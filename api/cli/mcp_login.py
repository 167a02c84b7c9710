"""`greenroom mcp login` and `greenroom mcp logout`."""

from __future__ import annotations

import argparse
import asyncio
from dataclasses import replace

from greenroom.cli.terminal import as_line
from greenroom.protocol.errors import UsageError
from greenroom.protocol.extras import needs_extra

ACTIONS = ("login", "logout")


def add_login_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("login and logout")
    group.add_argument("server", metavar="SERVER", nargs="?", help="a server's URL, or its name in .mcp.json")
    group.add_argument("--config", metavar="FILE", default=".mcp.json", help="the file that names the server")
    group.add_argument("--scope", dest="scopes", metavar="SCOPE", action="append", help="ask for this; may be repeated")
    group.add_argument("--client-id", metavar="ID", help="a client that you have registered with the server")
    group.add_argument("--callback-port", metavar="PORT", type=int, help="of http://localhost:PORT/callback")


def run_login(arguments: argparse.Namespace) -> int:
    if arguments.target not in ACTIONS or arguments.server is None:
        raise UsageError("give one TARGET to offer, or `login SERVER`, or `logout SERVER`")
    with needs_extra("mcp"):
        from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

        from greenroom.handlers.features.mcp.config import read_entries
        from greenroom.handlers.features.mcp.oauth import LoginSettings, log_in, log_out
        from greenroom.handlers.features.mcp.servers import HttpServer

    if "://" in arguments.server:
        server, settings = HttpServer(arguments.server), LoginSettings()
    else:
        entries = read_entries(arguments.config)
        if (entry := entries.get(arguments.server)) is None:
            raise UsageError(f"{arguments.config} has no server {arguments.server!r}; it has: {', '.join(entries)}")
        with entry.blame():
            options, settings = entry.options(), entry.login_settings()
            if "url" not in options:
                raise UsageError("only a server with a url has a login")
            server = HttpServer(options["url"])
        server.keys += entry.keys
    given = {name: value for name in vars(settings) if (value := getattr(arguments, name)) is not None}
    try:
        if arguments.target == "login":
            asyncio.run(log_in(server.url, replace(settings, **given)))
            outcome = "Logged in to"
        else:
            outcome = "Logged out of" if asyncio.run(log_out(server.url)) else "Nobody was logged in to"
    except PreRegistrationRequiredError:
        raise UsageError(
            f"{server.label} does not register clients by itself. Register one, "
            "with the redirect URI http://localhost:PORT/callback, and give --client-id and --callback-port"
        ) from None
    except (OAuthError, ValueError, OverflowError) as error:
        raise UsageError(f"the {arguments.target} failed: {server.explain(error)}") from None
    print(as_line(f"{outcome} {server.label}."))
    return 0
