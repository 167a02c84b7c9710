"""`greenroom mcp`: agents as MCP tools, on standard input and output; and logging in to an MCP server."""

from __future__ import annotations

import argparse
import asyncio
import os
import re
from importlib.metadata import version
from typing import Any, TextIO

import msgspec

from greenroom.agent import Agent
from greenroom.cli.mcp_login import ACTIONS, add_login_arguments, run_login
from greenroom.cli.piped import PipedLines
from greenroom.cli.target import add_target_arguments, import_target, open_target
from greenroom.kind import Kind
from greenroom.protocol.errors import Error, UsageError
from greenroom.protocol.extras import needs_extra
from greenroom.protocol.replies import Reply
from greenroom.runtime import Runtime
from greenroom.turn import Turn

_MESSAGE = {"message": {"type": "string", "description": "What to say to the agent."}}
_KEY = {"key": {"type": "string", "description": "Names the conversation. A new key starts one; an old one goes on."}}


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    message: str
    key: str | None = None


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [--store STORE] TARGET\n       %(prog)s login|logout [options] SERVER"
    add_target_arguments(parser)
    add_login_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.server is not None or (arguments.target in ACTIONS and not os.path.exists(arguments.target)):
        return run_login(arguments)
    asyncio.run(_serve(arguments, import_target(arguments)))
    return 0


async def _serve(arguments: argparse.Namespace, imported: Runtime | None) -> None:
    with needs_extra("mcp"):
        import anyio
        from mcp import types
        from mcp.server.lowlevel import Server
        from mcp.server.stdio import stdio_server

    refusals: list[Error] = []

    class Input(anyio.AsyncFile[str]):
        """The library's own reader takes a line of any length, and replaces what is not UTF-8."""

        async def readline(self) -> str:
            try:
                return await anyio.to_thread.run_sync(lines.readline)
            except Error as error:
                refusals.append(error)
                return ""

    async def list_tools(context: object, request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool(name=name, **_describe(each)) for name, each in offered.items()])

    async def call_tool(context: object, request: types.CallToolRequestParams) -> types.CallToolResult:
        text, failed = await _call(offered.get(request.name), request.arguments or {})
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    server = Server("greenroom", version=version("greenroom"), on_list_tools=list_tools, on_call_tool=call_tool)
    with _take_stdin() as stdin:
        lines = PipedLines(stdin)
        async with stdio_server(Input(stdin)) as (incoming, outgoing), open_target(arguments, imported) as runtime:
            offered = await _offer(runtime)
            await server.run(incoming, outgoing, server.create_initialization_options())
    if refusals:
        raise refusals[0]


def _take_stdin() -> TextIO:
    """Tools and their child processes are left an empty input, so that none takes the client's messages."""
    taken = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return open(taken, encoding="utf-8")


async def _offer(runtime: Runtime) -> dict[str, Agent | Kind]:
    """Each named agent and kind, by a tool name that every model takes."""
    from greenroom.server.engine import named_agents

    found: list[Agent | Kind] = [await runtime.aio.get(name) for name in named_agents(runtime)]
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


async def _call(target: Agent | Kind | None, given: dict[str, Any]) -> tuple[str, bool]:
    """A call's text, and whether it failed. The client is a model, so it is told what a caller with no grants is."""
    from greenroom.server.web.errors import explain

    has_run = False
    try:
        agent, message = _addressed(target, given)
        turn = agent.send(message)
        await turn.accepted
        has_run = True
        reply = await _reply_of(turn)
    except Error as error:
        problem = explain(error, is_operator=False, has_run=has_run)[1]
        return f"{problem.type}: {problem.message}", True
    return _text_of(reply), reply.status != "done" or reply.stop is not None


async def _reply_of(turn: Turn) -> Reply:
    try:
        return await turn
    except asyncio.CancelledError:  # The client gave up, and has no other way to get the reply.
        turn.cancel()
        raise


def _addressed(target: Agent | Kind | None, given: dict[str, Any]) -> tuple[Agent, str]:
    if target is None:
        raise UsageError("there is no such tool")
    try:
        arguments = msgspec.convert(given, _Arguments)
    except msgspec.ValidationError as error:
        raise UsageError(f"the arguments are wrong: {error}") from None
    if isinstance(target, Kind) != (arguments.key is not None):
        raise UsageError("this tool needs a key" if arguments.key is None else "this tool takes no key")
    agent = target(str(arguments.key)) if isinstance(target, Kind) else target
    return agent, arguments.message


def _text_of(reply: Reply) -> str:
    if reply.stop:
        return f"The reply is not whole: the model stopped with {reply.stop!r}. Its text so far:\n{reply.content}"
    if reply.status == "paused":
        ids = ", ".join(question.id for question in reply.pending)
        return f"The agent waits for a person to answer {ids}, with `greenroom approve` or `greenroom deny`."
    return reply.content if reply.status == "done" else "The turn was cancelled."
