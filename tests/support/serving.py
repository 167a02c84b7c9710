"""Servers on loopback, and agents whose model does what the message says."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
import uvicorn

import greenroom
from greenroom.server import bearer, create_app
from support import PATIENCE, ROOT, wait_until

TOKEN = "token-of-the-tests"
AUTHORIZATION = {"authorization": f"Bearer {TOKEN}"}


class Model:
    """`call NAME JSON` calls a tool, `hold` waits for `go` between two chunks, `flood N` gives N kilobytes, `fail`
    raises, `stop REASON` is cut off, and anything else is answered with the conversation's texts."""

    def __init__(self):
        self.go = threading.Event()
        self.prompts = []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        text = str(prompt["messages"][-1]["content"])
        if text.startswith("call "):
            _, name, arguments = text.split(" ", 2)
            yield {"content": "Let me see.", "tool_calls": [{"name": name, "arguments": arguments}]}
        elif text == "hold":
            yield "before "
            while not self.go.is_set():
                await asyncio.sleep(0.002)
            yield "after"
        elif text.startswith("flood "):
            for number in range(int(text.split()[1])):
                yield f"{number:999} "
        elif text.startswith("stop "):
            yield {"content": "Transfer 10", "stop": text.split()[1]}
        elif text == "fail":
            raise greenroom.ModelError("no way")
        else:
            for message in prompt["messages"]:
                yield f"[{message['content']}]"


@greenroom.tool(approval=True)
def pay(amount: int) -> str:
    """Send money."""
    return f"paid {amount}"


def ask_name() -> str:
    """Ask a person."""
    return f"they said {greenroom.interrupt('Your name?')}"


def whose(call: greenroom.ToolContext) -> object:
    """The turn's context."""
    return call.context


def populate(rt):
    """Give a runtime the agent `alice` and the kind `support`. Returns their model."""
    model = Model()
    options = {"llm": model, "system": "Be kind.", "tools": [pay, ask_name, whose]}
    rt.spawn("alice", **options)
    rt.define("support", **options)
    return model


def runtime_of_process():
    """For a module that `greenroom serve` imports."""
    rt = greenroom.Runtime(os.environ.get("TEST_STORE"))
    model = populate(rt)
    if os.environ.get("TEST_GO"):
        model.go.set()
    return rt, model


def connect(url, headers=AUTHORIZATION):
    return httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, verify=False)


class _Server(uvicorn.Server):
    """It stops at once, where uvicorn's own polls and pauses would add a fifth of a second to every test."""

    def __init__(self, config):
        super().__init__(config)
        self.stop = threading.Event()

    async def main_loop(self):
        await asyncio.to_thread(self.stop.wait)

    async def shutdown(self, sockets=None):
        for listening in self.servers:
            listening.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)


@contextmanager
def serving(rt, authorize=None, **settings):
    """A client of a server on a thread of this process."""
    app = create_app(rt, authorize=authorize or bearer(TOKEN), **settings)
    server = _Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=asyncio.run, args=(server.serve([listener]),), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            with connect(url) as client:
                yield client
        finally:
            server.stop.set()
            thread.join(PATIENCE)


def write_target(folder, more=""):
    """Make `served:rt` importable from a folder. Returns the environment to run in."""
    source = f"from support.serving import runtime_of_process\nrt, model = runtime_of_process()\n{more}"
    (folder / "served.py").write_text(source)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GREENROOM_")}
    return environment | {"PYTHONPATH": str(ROOT / "tests"), "HOME": str(folder), "XDG_DATA_HOME": str(folder)}


@contextmanager
def server_process(folder, *words, more="", **variables):
    """`greenroom serve`, and the address that it printed."""
    command = [sys.executable, "-m", "greenroom", "serve", *map(str, words or ["served:rt"]), "--port", "0"]
    environment = write_target(folder, more) | {"GREENROOM_TOKEN": TOKEN} | variables
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().removeprefix("Serving at ").strip()
        finally:
            process.kill()


class Stream:
    """Server-sent events, read on demand."""

    def __init__(self, response):
        assert response.status_code == 200, response.read()
        self._lines = response.iter_lines()
        self.last_id = None

    def __iter__(self):
        for line in self._lines:
            if line.startswith("id: "):
                self.last_id = line[4:]
            elif line.startswith("data: "):
                yield json.loads(line[6:])

    def until(self, *types):
        """The events up to, and with, the first of one of these types."""
        seen = []
        for event in self:
            seen.append(event)
            if event["type"] in types:
                return seen
        raise AssertionError(f"the stream ended after {seen[-3:]}")


@contextmanager
def attached(client, agent="", last_id=None):
    headers = {"last-event-id": last_id} if last_id else {}
    with client.stream("GET", "/api/events", params={"agent": agent}, headers=headers) as response:
        yield Stream(response)


def post(client, route, agent, **body):
    return client.post(f"/api/{route}", params={"agent": agent}, json=body)


def get(client, route, **query):
    return client.get(f"/api/{route}", params=query)


def text_of(events):
    return "".join(event["delta"] for event in events if event["type"] == "chunk")
