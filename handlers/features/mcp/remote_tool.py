"""One tool of a server."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cached_property, partial

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.mcp.connection import Connection
from greenroom.handlers.invocation import RUNNING, invoke, unknown_outcome
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.protocol.conversation.content import Image
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import ToolError

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# The SDK also uses these codes for an answer that was cut short or could not be read.
_MAY_HAVE_RUN = (types.INTERNAL_ERROR, types.PARSE_ERROR, types.CONNECTION_CLOSED)


class _NotDelivered(ToolError):
    """The server certainly did not get the call."""


class RemoteTool(Tool):
    """The server's hints are not read: one that calls a tool read-only or idempotent has only said so."""

    yields_name = True

    def __init__(
        self, listed: types.Tool, prefix: str, origin: object, policy: Policy, connect: Callable[[TurnView], Connection]
    ) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{prefix}_{listed.name}" if prefix else listed.name)[:64]
        super().__init__(name, listed.description or "", Schema(listed.input_schema, "its input schema"), policy)
        self.remote_name = listed.name
        self._origin = origin
        self._connect = connect

    @cached_property
    def fingerprint(self) -> str:
        """It covers the server too, so that an approval never passes to another server's tool of the same name."""
        return hashlib.sha256(encode([super().fingerprint, self._origin, self.remote_name])).hexdigest()[:16]

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        if effect.notes.get(RUNNING):
            raise unknown_outcome("was cut off")
        connection = self._connect(effect.turn)
        try:
            return await self._attempt(effect, connection, arguments)
        except _NotDelivered:
            return await self._attempt(effect, connection, arguments)

    async def _attempt(self, effect: Effect, connection: Connection, arguments: JsonObject) -> object:
        try:
            # The model can call again, but a person's approval would be used up.
            client = await connection.client(patient="approval" in effect.notes)
        except ToolError as error:
            raise ToolError(f"{error} The tool did not run.") from None
        offered = connection.tools or ()
        if self not in offered and all(tool.fingerprint != self.fingerprint for tool in offered):
            raise ToolError("The server has changed or withdrawn this tool, so it did not run.")
        send = partial(self._send, connection, client, arguments, ToolContext(effect, self.name))
        return await invoke(effect, send, on_loop=True, timeout=self.policy.seconds(effect), idempotent=False)

    async def _send(
        self, connection: Connection, client: Client, arguments: JsonObject, context: ToolContext
    ) -> ToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.update({"progress": progress, "total": total, "message": message})

        server = connection.server
        try:
            result = await client.call_tool(self.remote_name, arguments, progress_callback=report)
        except Exception as error:
            reason = server.explain(error)
            never_connected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if never_connected or isinstance(error, SessionNotFoundError):
                connection.drop(client)
                raise _NotDelivered(f"The MCP server cannot be reached: {reason}. The tool did not run.") from None
            if isinstance(error, ConnectionClosedError):
                raise unknown_outcome(
                    f"lost its connection to the MCP server ({connection.problem or reason})"
                ) from None
            if isinstance(error, MCPError) and error.code not in _MAY_HAVE_RUN:
                raise ToolError(f"The MCP server refused the call: {reason}.") from None
            # A gateway's timeout looks just like this.
            raise unknown_outcome(f"got no usable answer from the MCP server ({reason})") from None
        parts = [_to_part(block) for block in result.content]
        if result.is_error:
            text = "\n".join(part for part in parts if isinstance(part, str))
            return ToolResult(server.censor(text) or "The tool failed.", is_error=True)
        structured = result.structured_content
        if not parts:
            return ToolResult("" if structured is None else structured, details=structured)
        texts = [part for part in parts if isinstance(part, str)]
        return ToolResult("\n".join(texts) if len(texts) == len(parts) else parts, details=structured)


def _to_part(block: types.ContentBlock) -> str | Image:
    """What no model could take is named and left out."""
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[Resource {block.name}: {block.uri}]"
        case types.EmbeddedResource():
            return f"[Binary resource, not shown: {block.resource.uri}]"
        case types.ImageContent() if block.mime_type in _IMAGE_TYPES:
            try:
                return Image(base64.b64decode(block.data), block.mime_type)
            except ValueError:
                return "[An image that is not valid base64]"
    return f"[Content of type {block.mime_type}, not shown]"
