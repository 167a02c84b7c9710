"""`greenroom.MCP`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2

from greenroom.handlers.concurrency.loop import Loop
from greenroom.handlers.effect import TurnView
from greenroom.handlers.feature import Feature
from greenroom.handlers.features.mcp.config import read_entries
from greenroom.handlers.features.mcp.connection import McpConnection
from greenroom.handlers.features.mcp.listing import Listing
from greenroom.handlers.features.mcp.prompts import OnClose, Prompts
from greenroom.handlers.features.mcp.remote_tool import RemoteTool
from greenroom.handlers.features.mcp.resources import RESOURCE_TOOLS
from greenroom.handlers.features.mcp.servers import HttpServer, Server, StdioServer
from greenroom.handlers.options import Options
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log

_MAX_PREFIX = 32

Approval = bool | Collection[str] | Callable[[str, JsonObject], Any]


class MCP(ToolSet):
    """The tools of one MCP server. Each runtime connects on first use, and its agents share the connection.

    In a tool's name, characters that providers refuse become `_`, and it is cut to 64 characters. A name that is taken
    becomes `name_2`, or the next that is free, which depends on which servers have answered. A name in `tools` or
    `approval` that the server has never listed fails the turn with `UsageError`.

    Structured content is the `details` of the `tool_end` event, and also the result if there is no other. A result that
    does not match its output schema reaches the model as an error, with the result attached. Progress arrives as
    `tool_update`. A command's standard error goes to the host's.

    Past 64 MB in one message, the call's outcome is unknown, and a command is restarted. Past 2,000 tools, 2,000 pages
    or 16 MB in the list of tools, the server counts as down, and any earlier list stays. Retries of a server that is
    down come at intervals that grow to 30 s.

    A prompt of several messages becomes one. It always gets a turn of its own, even through `steer`, and turn
    middleware sees it with the `function` `/prompt`. A form with one field also takes the bare value as its answer.

    Args:
        command: A program and its arguments, for a server on stdio.
        url: The address of a server on streamable HTTP.
        env: Variables for the command. Of the host's own, it gets only the likes of `PATH` and `HOME`.
        cwd: The command's folder.
        headers: Sent with each request to the URL.
        auth: Authorizes each request to the URL. The default is what `greenroom mcp login` has stored for it.
        sse: The URL speaks the older transport, HTTP with server-sent events.
        prefix: Names each tool `prefix_name`, and makes each of the server's prompts a command, `/prefix:name`.
        tools: The server's names for the tools to offer, if not all.
        exclude: The server's names for tools to leave out.
        approval: `True`, the server's names for the tools that need approval, or a function of a name and arguments.
        timeout: Seconds for one call, or `None` for no limit. The default is `Limits.tool_seconds`.
        connect_timeout: Seconds for the server to start and list its tools.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        sse: bool = False,
        prefix: str = "",
        tools: Collection[str] | None = None,
        exclude: Collection[str] = (),
        approval: Approval = False,
        timeout: float | None = Policy.timeout,
        connect_timeout: float = 30,
    ) -> None:
        self._server: Server
        if command is not None and url is None and headers is None and auth is None and not sse:
            self._server = StdioServer(command, env, cwd)
        elif url is not None and command is None and env is None and cwd is None:
            self._server = HttpServer(url, headers, auth, sse)
        else:
            raise UsageError("MCP takes either command (with env and cwd) or url (with headers, auth and sse)")
        if not isinstance(prefix, str) or (prefix and not is_identifier(prefix)) or len(prefix) > _MAX_PREFIX:
            raise UsageError(f"prefix is up to {_MAX_PREFIX} letters, digits, _ or -; got {prefix!r:.80}")
        if type(connect_timeout) not in (int, float) or not connect_timeout > 0:
            raise UsageError(f"connect_timeout is a number of seconds above 0; got {connect_timeout!r:.40}")
        self._server.label = prefix or self._server.label
        self._prefix = prefix
        self._wanted = None if tools is None else _names("tools", tools)
        self._unwanted = _names("exclude", exclude)
        self._approval = approval if isinstance(approval, bool) or callable(approval) else _names("approval", approval)
        self._policy = Policy(timeout=timeout)
        self._connect_timeout = connect_timeout
        self._connections: dict[Loop, McpConnection] = {}
        self._unseen = set(self._wanted or ()) | (self._approval if isinstance(self._approval, frozenset) else set())
        """Names that the user gave, and the server has never listed."""
        self._listed: list[str] = []

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] = ".mcp.json",
        *,
        servers: Collection[str] | None = None,
        approval: bool | Mapping[str, Approval] = False,
        timeout: float | None = Policy.timeout,
        connect_timeout: float = 30,
    ) -> list[MCP]:
        """The servers of an `.mcp.json` file, each with its name as its prefix. Nothing starts until it is used.

        The file names programs to run and variables to send, so load only one that you trust.

        The servers are under `mcpServers`, under `servers`, or at the top. Comments and trailing commas are allowed.
        Programs run in the project's folder: the file's own, or the one above `.vscode`, `.cursor`, `.gemini` or
        `.roo`.

        - `type` (`stdio`, `http` or `sse`), `command`, `args`, `env`, `cwd`, `url` and `headers` describe a server.
        - `disabled` and `enabled` switch it. `tools` or `includeTools`, and `disabledTools` or `excludeTools`, choose
          its tools.
        - `oauth`, with `clientId`, `callbackPort` and `scopes`, gives defaults for `greenroom mcp login`.
        - `headersHelper` and `envFile` are refused. Any other field is ignored.
        - `${NAME}`, `${env:NAME}` and `${NAME:-default}` read the environment, and `${input:api-key}` reads `API_KEY`.
        - `${workspaceFolder}` and `${CLAUDE_PLUGIN_ROOT}` are the project's folder, and `${userHome}` is your home.

        Args:
            servers: The names of those to load. The default is all that the file has not disabled.
            approval: `True` for every tool, or a dict of a server's name to its `approval`.
        """
        entries = read_entries(path)
        if not isinstance(approval, bool | Mapping):
            raise UsageError(f"approval is True, False or a dict by server name; got {approval!r:.80}")
        rules = dict.fromkeys(entries, approval) if isinstance(approval, bool) else approval
        enabled = {name for name, entry in entries.items() if entry.is_enabled}
        chosen = enabled if servers is None else _names("servers", servers)
        if unknown := {*chosen, *rules} - entries.keys():
            raise UsageError(f"{path} has no server {min(unknown)!r:.80}; it has: {', '.join(entries):.1000}")
        loaded: dict[str, MCP] = {}
        for entry in (entry for name, entry in entries.items() if name in chosen):
            prefix = re.sub(r"[^A-Za-z0-9_-]", "_", entry.name)[:_MAX_PREFIX]
            with entry.blame():
                if prefix in loaded:
                    raise UsageError(f"its tools would have the same prefix as another server's, {prefix}; rename it")
                rule = rules.get(entry.name, False)
                loaded[prefix] = cls(
                    **entry.options(), prefix=prefix, approval=rule, timeout=timeout, connect_timeout=connect_timeout
                )
            loaded[prefix]._server.keys += entry.keys
        return list(loaded.values())

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        connection = self._connection(turn)
        await connection.discover()
        if self._unseen and connection.tools is not None:  # A slip in `approval` must not leave a tool unguarded.
            raise UsageError(
                f"the MCP server {self._server.label} has no tool {min(self._unseen)!r}; "
                f"it has: {', '.join(self._listed):.1000}"
            )
        return connection.tools or ()

    def instructions(self, turn: TurnView) -> str:
        down = self.is_down(turn)
        return f"The MCP server {self._server.label} cannot be reached, so its tools are missing." if down else ""

    def is_down(self, turn: TurnView) -> bool:
        return self._connection(turn).tools is None

    async def wait_until_up(self, turn: TurnView) -> None:
        await self._connection(turn).client(patient=True)

    def _connection(self, turn: TurnView) -> McpConnection:
        return self._connection_on(turn.loop, turn.on_close)

    def _connection_on(self, loop: Loop, on_close: OnClose) -> McpConnection:
        connection = self._connections.get(loop)
        if connection is None:
            connection = self._connections[loop] = McpConnection(self._server, self._connect_timeout, self._adopt)
            on_close(self, partial(self._close, loop))
        return connection

    async def _close(self, loop: Loop) -> None:
        await self._connections.pop(loop).close()

    def _adopt(self, listing: Listing) -> list[Tool]:
        offered = {name: (RemoteTool, listed) for name, listed in listing.tools.items()}
        for kind in RESOURCE_TOOLS if listing.has_resources else ():
            offered.setdefault(kind.listed.name, (kind, kind.listed))
        self._listed = [*offered, *listing.faults]
        self._unseen = self._unseen.difference(self._listed)
        origin = self._prefix or self._server.address
        tools: list[Tool] = []
        faults = dict(listing.faults)
        for name in filter(self._is_wanted, offered):
            make, listed = offered[name]
            try:
                tools.append(make(listed, self._prefix, origin, self._policy_of(name), self._connection))
            except UsageError as error:
                faults[name] = str(error)
        for name in filter(self._is_wanted, faults):
            log(WARNING, "MCP tool left out", server=self._server.label, tool=name, reason=faults[name])
        return tools

    def _is_wanted(self, name: str) -> bool:
        return name not in self._unwanted and (self._wanted is None or name in self._wanted)

    def _policy_of(self, name: str) -> Policy:
        rule = self._approval
        if callable(rule):
            return replace(self._policy, approval=partial(rule, name))
        return replace(self._policy, approval=rule if isinstance(rule, bool) else name in rule)


def feature(options: Options) -> Feature:
    """The prompts of the servers that have a prefix. A script or a graph has its own `chat`, which they would skip."""
    servers = {each._prefix: each._connection_on for each in reversed(options.tools.sets) if isinstance(each, MCP)}
    servers.pop("", None)
    if not servers or options.given.keys() & {"script", "graph"}:
        return Feature(reads_history=False)
    prompts = Prompts(servers)
    return Feature(
        scripts=("prompts",),
        effects={"prompt": prompts.fetch},
        route=prompts.route,
        exports={"prompts": prompts},
        reads_history=False,
    )


def _names(option: str, given: object) -> frozenset[str]:
    if not isinstance(given, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in given):
        raise UsageError(f"{option} takes a list of names; got {given!r:.80}")
    return frozenset(given)
