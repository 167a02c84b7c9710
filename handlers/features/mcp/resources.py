"""A server's resources, as two tools that the model browses them with."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from mcp import Client, MCPError, types

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.mcp.connection import McpConnection
from greenroom.handlers.features.mcp.content import to_parts
from greenroom.handlers.features.mcp.remote_tool import RemoteTool, to_value
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.data import JsonObject

_SHOWN = {"uri", "uri_template", "name", "description", "mime_type"}


class ListResources(RemoteTool):
    listed = types.Tool(
        name="list_resources",
        description="List the resources of this server, such as files and records, and the templates of other URIs.",
        input_schema={
            "type": "object",
            "properties": {"cursor": {"type": "string", "description": "The next_cursor of the page before."}},
        },
    )

    async def _request(self, effect: Effect, arguments: JsonObject, client: Client, **given: Any) -> JsonObject:
        cursor = arguments.get("cursor") or None
        page = await client.list_resources(cursor=cursor)
        found: JsonObject = {
            "resources": [each.model_dump(include=_SHOWN, exclude_none=True) for each in page.resources]
        }
        if page.next_cursor:
            found["next_cursor"] = page.next_cursor
        if cursor is None:
            with suppress(MCPError):  # Many servers have no templates, nor this request.
                templates = (await client.list_resource_templates()).resource_templates
                found["templates"] = [each.model_dump(include=_SHOWN, exclude_none=True) for each in templates]
        return found

    async def _read(self, result: JsonObject, connection: McpConnection) -> ToolResult:
        return ToolResult(result)


class ReadResource(RemoteTool):
    listed = types.Tool(
        name="read_resource",
        description="Read a resource of this server by its URI.",
        input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    )

    async def _request(self, effect: Effect, arguments: JsonObject, client: Client, **given: Any) -> Any:
        return await client.session.read_resource(arguments["uri"], **given)

    async def _read(self, result: types.ReadResourceResult, connection: McpConnection) -> ToolResult:
        return ToolResult(to_value(to_parts(result.contents)))


RESOURCE_TOOLS: tuple[type[ListResources | ReadResource], ...] = (ListResources, ReadResource)
