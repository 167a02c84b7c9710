"""The program under load. A message is `verb:number`, and the verb tells the model what to do."""

import asyncio
import operator
import threading
import time

import greenroom
from greenroom import START, Graph, Send
from support.soak.provider import TIMEOUT
from support.wire import MODELS

SCRIPT = """
async function count(mark) { await host.call("record", mark); return state.count = (state.count ?? 0) + 1 }
function spin() { for (;;) {} }
function backtrack() { /(a+)+$/.test("a".repeat(60) + "!") }
function hoard() { const all = []; for (;;) all.push("x".repeat(1e5) + all.length) }
"""
LIMITS = greenroom.Limits(restarts=None, script_seconds=0.1, script_memory_mb=16)


def _calls(verb, message):
    """The tool calls that the model makes before it answers."""
    code = f"const seen = await Promise.all([1, 2].map((n) => tools.awaited({{mark: '{message}/' + n}}))); seen.length"
    return {
        "tools": [("plain", {"mark": f"{message}/1"}), ("awaited", {"mark": f"{message}/2"}), ("broken", {})],
        "guarded": [("guarded", {"mark": message})],
        "delegate": [("helper", {"task": f"tools:{message}/{n}"}) for n in range(2)],
        "escalate": [("helper", {"task": f"guarded:{message}"})],
        "code": [("run_js", {"code": code})],
        "runaway": [("run_js", {"code": "for (;;) {}"})],
    }.get(verb)


async def _model(prompt):
    message = next(each["content"] for each in reversed(prompt["messages"]) if each["role"] == "user")
    verb = message.partition(":")[0]
    if prompt["messages"][-1]["role"] == "user" and (calls := _calls(verb, message)):
        yield {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls]}
        return
    for piece in f"answer to {message}":
        yield piece
        if verb == "slow":
            await asyncio.sleep(0.005)


class Service:
    """A runtime on an SQLite file, which can be restarted. Each side effect is a line of the file `effects`."""

    def __init__(self, path, effects, url):
        self.path, self._effects, self._url = path, effects, url
        self._lock = threading.Lock()
        self._start()

    def agent(self, kind, key):
        with self._lock:
            return self._kinds[kind](key)

    def restart(self):
        with self._lock:
            self.runtime.close()
            self._start()

    def _record(self, mark):
        with open(self._effects, "a") as file:
            file.write(f"{mark}\n")

    def _start(self):
        self.runtime = rt = greenroom.Runtime(self.path)
        rt.subscribe(lambda event: None)
        rt.define("chat", llm=_model, tools=self._tools(), limits=LIMITS)
        rt.define("script", script=SCRIPT, handlers={"record": self._record}, limits=LIMITS)
        rt.define("graph", graph=self._graph(), limits=LIMITS)
        for form, name in MODELS.items():
            model = greenroom.model(name, base_url=f"{self._url}/{form}", api_key="k", timeout=TIMEOUT, max_retries=1)
            rt.define(form, llm=model, limits=LIMITS)
        self._kinds = rt.kinds()

    def _tools(self):
        def plain(mark: str):
            self._record(mark)
            time.sleep(0.02)
            return "recorded"

        async def awaited(mark: str):
            self._record(mark)
            await asyncio.sleep(0.02)
            return "recorded"

        @greenroom.tool(approval=True)
        def guarded(mark: str):
            return plain(mark)

        def broken():
            raise OSError("out of order")

        tools = [plain, awaited, guarded, broken]
        return [*tools, greenroom.SubAgent({"tools": tools}, name="helper"), greenroom.CodeMode([awaited])]

    def _graph(self):
        def work(mark):
            self._record(mark)
            return {"done": [mark]}

        graph = Graph(reducers={"done": operator.add})
        graph.add_node("work", work)
        graph.add_conditional_edges(START, lambda state: [Send("work", mark) for mark in state["marks"]])
        return graph
