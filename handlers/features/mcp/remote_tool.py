"""One tool of a server."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from mcp import Client, types

from greenroom.handlers.concurrency.calling import on_thread
from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.mcp.connection import McpConnection
from greenroom.handlers.features.mcp.content import to_parts
from greenroom.handlers.features.mcp.exchange import Exchange
from greenroom.handlers.schema import Invalid, Schema, Untrusted
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import Policy, Tool
from greenroom.protocol.conversation.content import Media
from greenroom.protocol.data import JsonObject, encode
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log


class RemoteTool(Tool):
    """The server's hints are not read: one that calls a tool read-only or idempotent has only said so."""

    yields_name = True

    def __init__(
        self,
        listed: types.Tool,
        prefix: str,
        origin: object,
        policy: Policy,
        connect: Callable[[TurnView], McpConnection],
    ) -> None:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{prefix}_{listed.name}" if prefix else listed.name)[:64]
        super().__init__(name, listed.description or "", Schema(listed.input_schema, "its input schema"), policy)
        self.remote_name = listed.name
        self._output_source = listed.output_schema
        self._origin = origin
        self._connect = connect

    @cached_property
    def fingerprint(self) -> str:
        """It covers the server too, so that an approval never passes to another server's tool of the same name."""
        return hashlib.sha256(encode([super().fingerprint, self._origin, self.remote_name])).hexdigest()[:16]

    async def run(self, effect: Effect, arguments: JsonObject) -> object:
        connection = self._connect(effect.turn)

        def is_offered() -> bool:
            offered = connection.tools or ()
            return self in offered or any(tool.fingerprint == self.fingerprint for tool in offered)

        request = partial(self._request, effect, arguments)
        result = await Exchange(effect, connection, request, self.policy.seconds(effect), is_offered).run()
        return await self._read(result, connection)

    async def _request(self, effect: Effect, arguments: JsonObject, client: Client, **given: Any) -> Any:
        calls = self._connect(effect.turn).calls

        async def report(progress: float, total: float | None, message: str | None) -> None:
            update = {"progress": progress, "total": total, "message": message}
            ToolContext(calls.latest(effect), self.name).update(update)

        return await client.session.call_tool(self.remote_name, arguments, progress_callback=report, **given)

    async def _read(self, result: Any, connection: McpConnection) -> ToolResult:
        parts, structured = to_parts(result.content), result.structured_content
        if result.is_error:
            text = "\n".join(part for part in parts if isinstance(part, str))
            return ToolResult(connection.server.censor(text) or "The tool failed.", is_error=True)
        if self._output_source is not None and (problem := await on_thread(self._check, structured)):
            warning = f"The tool ran, but its result does not match its output schema: {problem}"
            given = parts or [encode(structured).decode()]
            return ToolResult(to_value([connection.server.censor(warning), *given]), is_error=True)
        return ToolResult(to_value(parts) if parts or structured is None else structured, details=structured)

    def _check(self, structured: object) -> str | None:
        """The SDK's own check would lose the result, and fail every call of a tool whose schema is faulty."""
        try:
            if self._output_schema is not None:
                self._output_schema.validate(structured)
        except Invalid as error:
            return "it has no structured content" if structured is None else str(error)
        return None

    @cached_property
    def _output_schema(self) -> Schema | None:
        try:
            return Schema(Untrusted(self._output_source or {}), "its output schema")
        except UsageError as error:
            log(WARNING, "MCP tool's results are not checked", tool=self.name, reason=str(error))
            return None


def to_value(parts: list[str | Media]) -> str | list[str | Media]:
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else parts
