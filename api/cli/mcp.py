"""`greenroom mcp`: agents as MCP tools, on standard input and output."""

from __future__ import annotations

import argparse
import asyncio
import re
from importlib.metadata import version
from typing import Any

import msgspec

from greenroom.agent import Agent
from greenroom.cli.target import add_target_arguments, import_target, open_target
from greenroom.protocol.errors import Error, UsageError, describe
from greenroom.protocol.extras import needs_extra
from greenroom.protocol.replies import Reply
from greenroom.runtime import Kind, Runtime

_MESSAGE = {"message": {"type": "string", "description": "What to say to the agent."}}
_KEY = {"key": {"type": "string", "description": "Names the conversation. A new key starts one; an old one goes on."}}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    message: str
    key: str | None = None


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add_target_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    asyncio.run(_serve(arguments, import_target(arguments)))
    return 0


async def _serve(arguments: argparse.Namespace, imported: Runtime | None) -> None:
    with needs_extra("mcp"):
        from mcp import types
        from mcp.server.lowlevel import Server
        from mcp.server.stdio import stdio_server

    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool(name=name, **_describe(each)) for name, each in offered.items()])

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            reply = await _ask(offered.get(request.name), request.arguments or {})
            text, failed = _text_of(reply), reply.status != "done"
        except Error as error:
            text, failed = describe(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    server = Server("greenroom", version=version("greenroom"), on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing), open_target(arguments, imported) as runtime:
        offered = await _offer(runtime)
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _offer(runtime: Runtime) -> dict[str, Agent | Kind]:
    """Each named agent and kind, by a tool name that every model takes."""
    from greenroom.server.service import named_agents

    found: list[Agent | Kind] = [await runtime.aio.get(name) for name in named_agents(runtime._registry)]
    offered: dict[str, Agent | Kind] = {}
    for each in (*found, *runtime.kinds().values()):
        name = stem = re.sub(r"[^A-Za-z0-9_-]", "_", each.name)[:56]
        number = 1
        while name in offered:
            name = f"{stem}_{(number := number + 1)}"
        offered[name] = each
    return offered


def _describe(target: Agent | Kind) -> dict[str, Any]:
    properties = _MESSAGE | _KEY if isinstance(target, Kind) else _MESSAGE
    return {
        "description": f"Send a message to the agent {target.name!r}, and get its reply. It remembers earlier ones.",
        "input_schema": {"type": "object", "properties": properties, "required": list(properties)},
    }


async def _ask(target: Agent | Kind | None, given: dict[str, Any]) -> Reply:
    if target is None:
        raise UsageError("there is no such tool")
    try:
        arguments = msgspec.convert(given, _Arguments)
    except msgspec.ValidationError as error:
        raise UsageError(f"the arguments are wrong: {error}") from None
    if isinstance(target, Kind) != (arguments.key is not None):
        raise UsageError("this tool needs a key" if arguments.key is None else "this tool takes no key")
    agent = target(str(arguments.key)) if isinstance(target, Kind) else target
    return await agent.aio.chat(arguments.message)


def _text_of(reply: Reply) -> str:
    """The client is a model, so it is told of a question but cannot answer it."""
    if reply.status == "paused":
        ids = ", ".join(question.id for question in reply.pending)
        return f"The agent waits for a person to answer {ids}, with `greenroom approve` or `greenroom deny`."
    return reply.content if reply.status == "done" else "The turn was cancelled."
