"""One process of the service under load. A message is `verb:number`, and the verb tells the model what to do."""

import asyncio
import socket
import sys
import time

import uvicorn

import greenroom
from greenroom.server import Access, create_app

MODEL_SECONDS, TOOL_SECONDS, PONDER_SECONDS, HOG_SECONDS = 0.2, 0.2, 1, 8
HOGS_PER_TURN = 12


def calls_for(message):
    """The tools that the model calls before it answers, each with the mark that its side effect leaves."""
    names = {"tools": ["plain", "awaited"], "guarded": ["guarded"], "hog": ["hog"] * HOGS_PER_TURN}
    return [(name, f"{message}/{n}") for n, name in enumerate(names.get(message.partition(":")[0], []))]


async def _model(prompt):
    message = next(each["content"] for each in reversed(prompt["messages"]) if each["role"] == "user")
    await asyncio.sleep(PONDER_SECONDS if message.startswith("ponder") else MODEL_SECONDS)
    if prompt["messages"][-1]["role"] == "user" and (calls := calls_for(message)):
        yield {"tool_calls": [{"name": name, "arguments": {"mark": mark}} for name, mark in calls]}
    else:
        yield "answer to "
        yield message


def _tools(effects):
    def record(mark):
        with open(effects, "a") as file:
            file.write(f"{mark}\n")
        return f"recorded {mark}"

    def plain(mark: str):
        result = record(mark)
        time.sleep(TOOL_SECONDS)
        return result

    async def awaited(mark: str):
        await asyncio.sleep(TOOL_SECONDS)
        return record(mark)

    @greenroom.tool(approval=True)
    def guarded(mark: str):
        return plain(mark)

    def hog(mark: str):
        result = record(mark)
        time.sleep(HOG_SECONDS)
        return result

    return [plain, awaited, guarded, hog]


def _authorize(request):
    return Access(tenant=request.headers["tenant"], kinds=["support"], can=["approve"])


async def _serve(store, effects):
    async with greenroom.Runtime(store) as rt:
        rt.define("support", llm=_model, tools=_tools(effects))
        await rt.aio.agents()
        config = uvicorn.Config(create_app(rt, authorize=_authorize), log_level="warning", timeout_keep_alive=3600)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            print(listener.getsockname()[1], flush=True)
            await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
