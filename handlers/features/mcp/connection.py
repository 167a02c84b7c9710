"""One runtime's connection to one server, made again whenever it is lost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.features.mcp.calls import Calls
from greenroom.handlers.features.mcp.listing import Lister, Listing
from greenroom.handlers.features.mcp.servers import Server
from greenroom.handlers.tools.tool import Tool
from greenroom.protocol.errors import ToolError
from greenroom.protocol.log import WARNING, log

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_GOODBYE_SECONDS = 5


class McpConnection:
    """A task of its own enters and leaves the SDK's contexts, so no turn's end or cancel can close them."""

    def __init__(self, server: Server, seconds: float, adopt: Callable[[Listing], Sequence[Tool]]) -> None:
        self.server = server
        self.tools: Sequence[Tool] | None = None
        """As last listed. They are kept while the server is down."""
        self.prompts: dict[str, types.Prompt] = {}
        self.problem = ""
        """Why the last attempt to connect failed, or why the connection was given up."""
        self.calls = Calls()
        self._seconds = seconds
        self._adopt = adopt
        self._link: _Link | None = None
        self._tasks: dict[asyncio.Task[None], _Link] = {}
        self._pause = _FIRST_PAUSE
        self._retry_at = 0.0

    async def discover(self) -> None:
        """Wait for the very first attempt. Later ones happen in the background, at growing intervals."""
        if time.monotonic() >= self._retry_at:
            link = self._current()
            if self.tools is None and not self.problem:
                await link.settled.wait()

    async def client(self, *, patient: bool = False) -> Client:
        """Connect if need be, or raise `ToolError`. A patient caller keeps trying until the time limit."""
        deadline = time.monotonic() + (self._seconds if patient else 0)
        while True:
            link = self._current()
            await link.settled.wait()
            if link.client is not None and not link.ended:
                return link.client
            if time.monotonic() >= deadline:
                reason = self.problem or "it closed the connection"
                raise ToolError(f"The MCP server {self.server.label} cannot be reached: {reason}.")
            await asyncio.sleep(min(self._pause, 1))

    def drop(self, client: Client) -> None:
        """The server has forgotten this client's session."""
        if self._link is not None and self._link.client is client:
            self._link.end()

    async def close(self) -> None:
        self.calls.close()
        for link in self._tasks.values():
            link.end()
        await asyncio.gather(*self._tasks)

    def _current(self) -> _Link:
        if self._link is None or self._link.ended:
            link = self._link = _Link()
            task = asyncio.create_task(self._hold(link), context=Context())
            self._tasks[task] = link
            task.add_done_callback(self._tasks.pop)
        return self._link

    async def _hold(self, link: _Link) -> None:
        link.scope.deadline = anyio.current_time() + self._seconds
        reason = f"it did not answer within {self._seconds} s"
        try:
            with link.scope:
                transport = _watched(self.server, link, partial(self._give_up, link))
                async with Client(
                    transport,
                    message_handler=link.hear,
                    elicitation_callback=self.calls.elicit,
                    middleware=[link.lister.screen],
                    cache=None,
                    validate_tool_results=False,  # `RemoteTool` does.
                ) as client:
                    await self._list(client, link)
                    link.scope.deadline = float("inf")
                    link.client, self.problem = client, ""
                    link.settled.set()
                    await self._follow(client, link)
        except Exception as error:
            reason = link.fault or self.server.explain(error)
        finally:
            if link.client is None:
                self.problem = reason
                log(WARNING, "MCP server cannot be reached", server=self.server.label, reason=reason)
            if link is self._link:
                self._retry_at = time.monotonic() + self._pause
                self._pause = _FIRST_PAUSE if link.client else min(self._pause * 2, _LONGEST_PAUSE)
            link.ended = True
            link.settled.set()

    async def _follow(self, client: Client, link: _Link) -> None:
        """List the tools again whenever they change, until the link ends."""
        async with anyio.create_task_group() as group:
            group.start_soon(_subscribe, client, link)
            while not link.ended:
                await link.news.wait()
                link.news.clear()
                if not link.ended:
                    try:
                        with anyio.fail_after(self._seconds):
                            await self._list(client, link)
                    except (MCPError, OAuthError, ToolError, ValueError, TimeoutError) as error:
                        reason = self.server.explain(error)
                        log(WARNING, "MCP server keeps its old list of tools", server=self.server.label, reason=reason)
            group.cancel_scope.cancel()

    async def _list(self, client: Client, link: _Link) -> None:
        listing = await link.lister.list(client)
        link.has_resources, self.prompts = listing.has_resources, listing.prompts
        self.tools = await on_thread(self._adopt, listing)  # Checking a schema takes a millisecond or so.

    def _give_up(self, link: _Link, reason: str) -> None:
        self.problem = link.fault = reason
        log(WARNING, "MCP connection closed", server=self.server.label, reason=reason)


class _Link:
    """One attempt to connect, and the session that comes of it."""

    def __init__(self) -> None:
        self.client: Client | None = None
        self.lister = Lister()
        self.has_resources = False
        self.fault = ""
        """Why the transport gave up on the server, if it did."""
        self.ended = False
        self.settled = asyncio.Event()
        self.news = asyncio.Event()
        """Set when the tools have changed, or the link has ended."""
        self.scope = anyio.CancelScope()

    def end(self) -> None:
        self.ended = True
        self.news.set()
        self.scope.deadline = anyio.current_time() + (_GOODBYE_SECONDS if self.client else 0)

    async def hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification | types.PromptListChangedNotification) or (
            isinstance(message, types.ResourceListChangedNotification) and not self.has_resources
        ):
            self.news.set()


async def _subscribe(client: Client, link: _Link) -> None:
    """Newer versions of the protocol announce changes only to a client that has asked."""
    offers = client.server_capabilities
    tools, prompts, resources = (
        bool(each and each.list_changed) for each in (offers.tools, offers.prompts, offers.resources)
    )
    resources = resources and not link.has_resources
    if tools or prompts or resources:
        with suppress(Exception):  # Older versions have no such request, and calls work without it.
            async with client.listen(
                tools_list_changed=tools, prompts_list_changed=prompts, resources_list_changed=resources
            ) as changes:
                async for _ in changes:
                    link.news.set()


@asynccontextmanager
async def _watched(server: Server, link: _Link, on_fault: Callable[[str], None]) -> AsyncIterator[Any]:
    """The server's streams. The SDK would not tell of a server that exits while idle until a call was lost to it."""
    relay_in, relay_out = anyio.create_memory_object_stream[Any]()

    async def relay(incoming: Any) -> None:
        with relay_in, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await relay_in.send(server.screen(message))
        if link.client is not None:
            link.end()

    with relay_in, relay_out:
        async with server.open(on_fault) as (incoming, outgoing), anyio.create_task_group() as group:
            group.start_soon(relay, incoming)
            yield relay_out, outgoing
            group.cancel_scope.cancel()
