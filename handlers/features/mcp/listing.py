"""Listing what a server offers, so that a faulty tool costs only itself."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import OAuthError
from mcp.types.methods import validate_server_result
from pydantic import ValidationError

from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import ToolError
from greenroom.protocol.limits import MB

_MAX_TOOLS = 2000
_MAX_PAGES = 2000
_MAX_BYTES = 16 * MB
_EXTRAS_SECONDS = 5  # A server that is slow to list anything else must not lose its tools for it.


@dataclass
class Listing:
    tools: dict[str, types.Tool] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """Why each tool that could not be read was left out, by name."""
    has_resources: bool = False
    prompts: dict[str, types.Prompt] = field(default_factory=dict)
    """By their names as commands."""


class Lister:
    """Lists the tools of one client, whose middleware must include `screen`."""

    def __init__(self) -> None:
        self._faults: dict[str, str] = {}
        self._outputs: dict[str, JsonObject] = {}

    async def list(self, client: Client) -> Listing:
        listing = Listing()
        self._faults, self._outputs = listing.faults, {}
        cursors: set[str | None] = set()
        cursor, size = None, 0
        while client.server_capabilities.tools is not None:
            cursors.add(cursor)
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                # An empty cursor is a cursor like any other, but some servers mark their last page with it.
                if cursor == "" and error.code not in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT):
                    break
                raise
            for tool in page.tools:
                tool.output_schema = self._outputs.get(tool.name)
                listing.tools[tool.name] = tool
            size += len(page.model_dump_json())
            if len(listing.tools) + len(listing.faults) > _MAX_TOOLS:
                raise ToolError(f"it offers more than {_MAX_TOOLS} tools")
            if size > _MAX_BYTES or len(cursors) > _MAX_PAGES:
                raise ToolError(f"its list of tools is over the limit of {_MAX_BYTES // MB} MB or {_MAX_PAGES} pages")
            if (cursor := page.next_cursor) in cursors:
                break
        listing.has_resources, listing.prompts = await _has_resources(client), await _list_prompts(client)
        return listing

    async def screen(self, message: MCPMessage[Any], call_next: SendNext) -> JsonObject:
        """Take faulty tools off a page before the SDK sees it, since the SDK would refuse the whole page."""
        page = await call_next(message)
        if message.method != "tools/list" or not isinstance(entries := page.get("tools"), list):
            return page
        if len(entries) > _MAX_TOOLS:
            raise ToolError(f"it offers more than {_MAX_TOOLS} tools")
        version, tools = message.context.protocol_version, []
        validate_server_result(message.method, version, page | {"tools": []})
        for entry in entries:
            tool = _essentials(entry)
            try:
                validate_server_result(message.method, version, page | {"tools": [tool]})
                tools.append(tool)
                if isinstance(output := entry.get("outputSchema"), dict):
                    self._outputs[tool["name"]] = output
            except ValidationError as error:
                first = error.errors()[0]
                self._faults[f"{tool['name']!s:.200}"] = f"{'.'.join(map(str, first['loc'])):.200}: {first['msg']}"
        return page | {"tools": tools}


async def _has_resources(client: Client) -> bool:
    """Many servers declare resources and have none, and two idle tools would cost tokens in every request."""
    if client.server_capabilities.resources is None:
        return False
    with anyio.move_on_after(_EXTRAS_SECONDS), suppress(MCPError, OAuthError, ValueError):
        page = await client.list_resources()
        return bool(page.resources or page.next_cursor or (await client.list_resource_templates()).resource_templates)
    return False


async def _list_prompts(client: Client) -> dict[str, types.Prompt]:
    prompts: dict[str, types.Prompt] = {}
    cursors: set[str | None] = set()
    cursor = None
    with anyio.move_on_after(_EXTRAS_SECONDS), suppress(MCPError, OAuthError, ValueError):
        while client.server_capabilities.prompts is not None and cursor not in cursors and len(prompts) < _MAX_TOOLS:
            cursors.add(cursor)
            page = await client.list_prompts(cursor=cursor)
            prompts |= {"_".join(prompt.name.split()): prompt for prompt in page.prompts}
            cursor = page.next_cursor
    return prompts


def _essentials(entry: object) -> JsonObject:
    """Only what a model is shown, so that a fault in an icon, a hint or an output schema loses no tool or result."""
    given = entry if isinstance(entry, dict) else {}
    schema = given.get("inputSchema") or {}
    if isinstance(schema, dict):
        schema = {"type": "object"} | schema  # Arguments are always an object, so servers often leave that unsaid.
    return {"name": given.get("name"), "description": given.get("description") or "", "inputSchema": schema}
