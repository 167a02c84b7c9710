"""A server on the official SDK: `mcp_server.py FOLDER [LABEL [PORT]]`. It will not start while FOLDER/down exists."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

folder = Path(sys.argv[1])
label = sys.argv[2] if len(sys.argv) > 2 else "first"


def record(name, line):
    with (folder / name).open("a") as file:
        print(line, file=file)


if (folder / "down").exists():
    record("refused", os.getpid())
    sys.exit(1)
record("pids", os.getpid())

import anyio  # noqa: E402
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, MCPServer, RequestStateSecurity, Resolve  # noqa: E402
from mcp.server.mcpserver.exceptions import ToolError  # noqa: E402
from mcp.types import ToolAnnotations  # noqa: E402
from pydantic import BaseModel  # noqa: E402

server = MCPServer("test", log_level="CRITICAL", request_state_security=RequestStateSecurity(keys=["k" * 32]))


@server.tool()
def echo(text: str) -> str:
    """Say it back."""
    return f"{label}: {text}"


@server.tool(name="files.read/all")
def oddly_named() -> str:
    return "odd"


@server.tool(annotations=ToolAnnotations(read_only_hint=True, idempotent_hint=True))
def die() -> str:
    record("calls", "die")
    os._exit(1)


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
async def block() -> str:
    record("calls", "block")
    time.sleep(100)  # On its loop, so that it does not see its input end.


@server.tool()
def variables() -> str:
    return " ".join(os.environ)


@server.tool()
def refuse(context: Context) -> str:
    request = context.request_context.request
    raise ToolError(f"bad key {request.headers['authorization'] if request else os.environ['SERVICE_TOKEN']}")


@server.tool()
async def picture(context: Context):
    await context.report_progress(1, 2, "half")
    return ["a picture", Image(data=b"\x89PNG", format="png")]


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await context.notify_tools_changed()
    return "done"


class Seats(BaseModel):
    seats: int
    window: bool = False


class Name(BaseModel):
    name: str


def ask_seats():
    return Elicit("How many seats?", Seats)


def ask_name(seats: Annotated[ElicitationResult[Seats], Resolve(ask_seats)]):
    return Elicit("In whose name?", Name) if seats.action == "accept" else Name(name="nobody")


@server.tool()
def book(
    seats: Annotated[ElicitationResult[Seats], Resolve(ask_seats)], name: Annotated[Name, Resolve(ask_name)]
) -> str:
    if seats.action != "accept":
        return seats.action
    record("calls", "book")
    if name.name == "block":
        time.sleep(100)
    return f"{name.name}: {seats.data}"


@server.prompt()
def review(path: str, focus: str = "bugs") -> str:
    """Review a file."""
    record("calls", "review")
    return f"Review {path} for {focus}."


@server.prompt(name="say hello")
def say_hello():
    return [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Ahoy."}]


if label == "library":
    server.resource("notes://today", name="today", description="Today's notes.")(lambda: "Buy bolts.")
    server.resource("notes://logo", name="logo", mime_type="image/png")(lambda: b"\x89PNG")
    server.resource("notes://day/{day}", name="day")(lambda day: f"Nothing on {day}.")

if len(sys.argv) > 3:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[3]))
else:
    server.run()
