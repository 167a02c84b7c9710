"""Work that is more than one turn. Given a runtime and a size, each returns the timer of the whole job."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from timing import Timer, answer, calling, conversation, temporary_store, timed

import greenroom
from greenroom.testing import FakeClock, ScriptedModel, call
from wide_cases.calls import spoken
from wide_cases.runtimes import RUNTIMES
from wide_cases.turns import new_tool, workspace

LOCAL = "blocking", "SQLite"
"""For a job that ends its runtime. A shard's CPU clock ends with its process."""

JOBS = {}
"""By title: the case, its usual size, its large one, and the runtimes that it is timed on."""


def job(title, usual, large, runtimes=tuple(RUNTIMES)):
    def register(case):
        JOBS[title] = case, usual, large, runtimes

    return register


@greenroom.tool(approval=True)
async def pay() -> str:
    return "paid"


def payments(count):
    return {"llm": calling({"tool_calls": [{"name": "pay"}] * count}), "tools": [pay]}


def talked(rt, count, **options):
    """Agents that have each had one turn."""
    agents = [rt.spawn(f"a{number}", **{"llm": answer} | options) for number in range(count)]
    for turn in [agent.send("Hello") for agent in agents]:
        turn.result()
    return agents


def new_kind(rt, **options):
    """The cluster outlasts each case, and keeps its kinds."""
    return rt.define(f"kind{len(rt.kinds())}", **options)


async def stuck(prompt):
    await asyncio.Event().wait()


@contextmanager
def provider():
    """A model behind HTTP, in another process so that only our side is counted."""
    command = [sys.executable, Path(__file__).parents[1] / "peers/fake_server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
            yield greenroom.model("openai:r0-c0-d0-t0", base_url=url, api_key="none")
        finally:
            server.terminate()


def provider_turn(rt, **options):
    with provider() as model:
        agent = rt.spawn("a", llm=model, **options)
        return timed(lambda: agent.chat("Go on."), 7)


@job("messages, in a turn with a provider", 1000, 10_000)
def provider_messages(rt, size):
    return provider_turn(rt, history=conversation(size, "Grüße 世界 🎭" * 10))


@job("tools, in a turn with a provider", 20, 200)
def provider_tools(rt, size):
    return provider_turn(rt, tools={f"tool{number}": new_tool(number) for number in range(size)})


@job("KB of an earlier image, in a turn with a provider", 500, 5000)
def provider_image(rt, size):
    return provider_turn(rt, history=conversation(1, [greenroom.Image(b"\x89PNG" + bytes(size * 1000))]))


@job("messages, in a turn of a user's script", 1000, 10_000)
def scripted(rt, size):
    script = "async function chat(message) { host.append(message); return await host.llm(); }"
    agent = rt.spawn("a", llm=answer, script=script, history=conversation(size), trusted=True)
    return timed(lambda: agent.chat("Go on."), 7)


@job("items in a graph's state, through 10 nodes", 2000, 20_000)
def graph_state(rt, size):
    graph, names = greenroom.Graph(), [f"n{number}" for number in range(10)]
    for name in names:
        graph.add_node(name, lambda state: {"count": state["count"] + 1})
    for edge in pairwise([greenroom.START, *names, greenroom.END]):
        graph.add_edge(*edge)
    agent, state = rt.spawn("a", graph=graph), {"count": 0, "rows": [{"id": number} for number in range(size)]}
    return timed(lambda: agent.invoke(state), 3)


@job("follow-ups to one turn", 100, 1000)
def follow_ups(rt, size):
    def model(prompt):
        while os.path.exists(hold):  # A file, since the model may be in another process.
            time.sleep(0.02)
        return "ok"

    with Timer() as timer:
        with tempfile.TemporaryDirectory() as hold:
            agent = rt.spawn("a", llm=model)
            turn = agent.send("Hello")
            for _ in range(size):
                agent.follow_up("And this.")
        turn.result()
    return timer


@job("queued messages", 500, 5000)
def queued(rt, size):
    agent = rt.spawn("a", llm=answer, window=0)
    return timed(lambda: [turn.result() for turn in [agent.send("Hello") for _ in range(size)]])


@job("queued messages, cancelled from the last", 300, 3000)
def cancelled(rt, size):
    agent = rt.spawn("a", llm=stuck)
    turns = [agent.send("Hello") for _ in range(size)]
    turns[-1].accepted.result()
    with Timer() as timer:
        for turn in reversed(turns):
            turn.cancel()
        assert all(turn.result().status == "cancelled" for turn in turns)
    return timer


@job("turns with a key", 200, 2000)
def keyed(rt, size):
    agent = rt.spawn("a", llm=answer, window=0)
    return timed(lambda: [agent.chat("Hello", key=str(number)) for number in range(size)])


@job("tool rounds in one turn", 50, 500)
def rounds(rt, size):
    left = iter(range(size))

    async def model(prompt):
        return "ok" if next(left, None) is None else {"tool_calls": [{"name": "look_up"}]}

    agent = rt.spawn("a", llm=model, tools=[new_tool(0)], limits=greenroom.Limits(rounds=None))
    return timed(lambda: agent.chat("Go on."))


@job("tool calls at once", 200, 2000)
def calls(rt, size):
    agent = rt.spawn("a", llm=calling({"tool_calls": [{"name": "look_up"}] * size}), tools=[new_tool(0)])
    return timed(lambda: agent.chat("Go on."))


@job("questions of one turn, asked and listed", 100, 1000)
def asked(rt, size):
    agent = rt.spawn("a", **payments(size))
    with Timer() as timer:
        assert len(agent.chat("Pay.").pending) == len(agent.pending()) == size
    return timer


@job("questions of one turn, approved at once", 20, 200)
def approved_together(rt, size):
    async def approve(questions):
        await asyncio.gather(*(agent.aio.approve(question.id) for question in questions))

    agent = rt.spawn("a", **payments(size))
    timer = timed(lambda: asyncio.run(approve(agent.chat("Pay.").pending)))
    assert agent.status().state == "idle"
    return timer


@job("questions of one turn, approved one by one", 100, 1000)
def approved_one_by_one(rt, size):
    agent = rt.spawn("a", **payments(size))
    with Timer() as timer:
        for question in agent.chat("Pay.").pending:
            reply = agent.approve(question.id)
    assert reply.status == "done"
    return timer


@job("paused agents, listed and approved", 100, 1000)
def paused(rt, size):
    talked(rt, size, **payments(1))
    with Timer() as timer:
        replies = [rt.get(question.agent).approve(question.id) for question in rt.pending()]
    assert len(replies) == size
    return timer


@job("agents, each with 3 closures as tools", 30, 300)
def closures(rt, size):
    with Timer() as timer:
        for number in range(size):
            rt.spawn(f"a{number}", llm=answer, tools={name: new_tool(number) for name in "abc"}).chat("Hello")
    return timer


@job("tools, added one by one", 20, 200)
def added(rt, size):
    agent = rt.spawn("a", llm=answer)
    return timed(lambda: [agent.add_tools(**{f"tool{number}": new_tool(number)}) for number in range(size)])


@job("subscribers, added one by one", 100, 1000)
def subscribed(rt, size):
    agent = rt.spawn("a", llm=answer)
    return timed(lambda: [agent.subscribe(lambda event: None) for _ in range(size)])


@job("messages, in `set_history()`", 1000, 10_000)
def set_history(rt, size):
    agent, messages = rt.spawn("a"), conversation(size)
    return timed(lambda: agent.set_history(messages), 3)


@job("agents, a first turn each, at once", 300, 3000)
def at_once(rt, size):
    return timed(lambda: talked(rt, size))


@job("agents, `history()` of each", 100, 1000)
def histories(rt, size):
    talked(rt, size)
    return timed(lambda: [agent.history() for agent in rt.agents()])


@job("idle agents, in `close()`", 300, 3000, LOCAL)
def close_idle(rt, size):
    talked(rt, size)
    return timed(rt.close)


@job("busy agents, in `close()`", 100, 1000, LOCAL)
def close_busy(rt, size):
    for turn in [rt.spawn(f"a{number}", llm=stuck).send("Hello") for number in range(size)]:
        turn.accepted.result()
    return timed(rt.close)


@job("runs, at once", 100, 1000)
def runs(rt, size):
    async def run_all():
        await asyncio.gather(*(kind.aio.run("Hello") for _ in range(size)))

    kind = new_kind(rt, llm=answer)
    return timed(lambda: asyncio.run(run_all()))


@job("background tasks of a run, to their end", 20, 200)
def background(rt, size):
    async def model(prompt):
        return {"tool_calls": [{"name": "look_up"}] * size} if len(prompt["messages"]) == 1 else "ok"

    tools = [greenroom.tool(background=True)(new_tool(0))]
    kind = new_kind(rt, llm=model, tools=tools, limits=greenroom.Limits(tasks=size, rounds=None))
    return timed(lambda: kind.run("Go on."))


@job("tasks of a sub-agent's fan-out", 100, 1000)
def fan_out(rt, size):
    many = greenroom.SubAgent({"llm": answer}, name="many", parallel=32)
    agent = rt.spawn("a", llm=calling(call("many", tasks=["x"] * size)), tools=[many])
    return timed(lambda: agent.chat("Go on."))


@job("turns, in `replay()`", 50, 500, ["blocking"])
def replayed(rt, size):
    recording = spoken(rt, size).record()
    with Timer() as timer:
        assert greenroom.replay(recording, tools=[new_tool(0)]).same
    return timer


@job("edits of a workspace file, and their `undo()`", 10, 100, LOCAL)
def edits(rt, size):
    steps = [call("edit_file", path="m0.py", old=f"v0_{line} = 1", new=f"v0_{line} = 2") for line in range(size)]
    with workspace(1, 1000) as tools:
        agent = rt.spawn("a", llm=ScriptedModel(*steps, "ok"), tools=[tools], limits=greenroom.Limits(rounds=None))
        with Timer() as timer:
            agent.chat("Go on.")
            assert tools.undo(agent) == ["m0.py"]
    return timer


def tool_turns(rt, tools, request):
    """The median leaves out the first turn, which may start a process."""
    agent = rt.spawn("a", llm=calling(request), tools=[tools], window=0)
    return timed(lambda: agent.chat("Go on."), 7)


_MCP_SERVER = """
import sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("bench", log_level="ERROR")
for number in range(int(sys.argv[1])):
    server.add_tool(lambda text: text, name=f"echo{number}")
server.run()
"""


@job("tools of an MCP server, in a turn that calls one", 20, 200, LOCAL)
def mcp(rt, size):
    return tool_turns(rt, greenroom.MCP([sys.executable, "-c", _MCP_SERVER, str(size)]), call("echo0", text="hi"))


@job("files, in `ast_search`", 20, 200, LOCAL)
def ast_search(rt, size):
    with folder_of(size, "m{}.py", "total = old(a, {})\n" * 200) as folder:
        return tool_turns(rt, greenroom.CodeTools(folder, approval=False), call("ast_search", pattern="rare($A)"))


@job("objects in a variable of code mode", 500, 5000, LOCAL)
def code_variable(rt, size):
    code = f"const rows = Array.from({{length: {size}}}, (_, id) => ({{id}}))"
    return tool_turns(rt, greenroom.CodeMode(), call("run_js", code=code))


@contextmanager
def folder_of(count, name, text):
    """Each file has its number in the place of `{}`, in its name and its text."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            path = Path(folder, name.format(number))
            path.parent.mkdir(exist_ok=True)
            path.write_text(text.replace("{}", str(number)))
        yield Path(folder)


_SKILL = f"---\nname: s{{}}\ndescription: {'word ' * 40}\n---\n{'Step $1. ' * 400}"


@job("skills, loaded and offered in a turn", 100, 1000, LOCAL)
def skills(rt, size):
    with folder_of(size, "s{}/SKILL.md", _SKILL) as folder:
        return timed(lambda: rt.spawn("a", llm=answer, skills=folder).chat("Hello"))


@job("prompt templates, loaded and one used", 100, 1000, LOCAL)
def templates(rt, size):
    with folder_of(size, "s{}.md", _SKILL) as folder:
        return timed(lambda: rt.spawn("a", llm=answer, prompts=folder).chat("/s0 one"))


@job("definitions, in `load()`", 100, 1000, ["blocking"])
def definitions(rt, size):
    text = json.dumps({"id": "a{}", "name": "A", "description": "d" * 200, "goal": "g", "tools": ["answer"]})
    with folder_of(size, "a{}.json", text) as folder:
        return timed(lambda: rt.load(folder, tools=[answer]))


@job("signals, one by one", 100, 1000)
def signals(rt, size):
    agent = rt.spawn("a", signals=[greenroom.Signal("ping", abs, schema=int)])
    return timed(lambda: [agent.signal("ping", -1).result() for _ in range(size)])


@job("agents whose schedules are due at once", 100, 1000, ["SQLite"])
def schedules(_, size):
    """It makes its own runtime, for the clock."""
    clock, ran = FakeClock(), threading.Semaphore(0)
    every_minute = greenroom.Schedule("s", every=60, tool="note")
    with temporary_store() as store, greenroom.Runtime(store, clock=clock) as rt:
        kind = rt.define("a", tools={"note": lambda: ran.release()}, schedules=[every_minute])
        for key in range(size):
            kind(str(key)).schedules()
        with Timer() as timer:
            clock.advance(60)
            assert all(ran.acquire(timeout=60) for _ in range(size))
    return timer


@job("turns with a tool call, traced by OpenTelemetry's SDK", 50, 500, LOCAL)
def traced(rt, size):
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    sdk = {"tracer_provider": TracerProvider(), "meter_provider": MeterProvider([InMemoryMetricReader()])}
    middleware = [greenroom.Telemetry(**sdk)]
    agent = rt.spawn("a", llm=calling(call("look_up")), tools=[new_tool(0)], middleware=middleware, window=0)
    return timed(lambda: [agent.chat("Hello") for _ in range(size)])


@job("agents, in `stats()` and a page of `summaries()`", 300, 3000)
def overview(rt, size):
    talked(rt, size)
    return timed(lambda: (rt.stats(), rt.summaries()), 5)


@job("messages, in `compact()`", 1000, 10_000)
def compacted(rt, size):
    agent = rt.spawn("a", llm=answer, history=conversation(size), compaction=greenroom.Compaction(context_window=8000))
    agent.status()
    return timed(agent.compact)


@job("messages, forked, exported and imported", 1000, 10_000)
def copied(rt, size):
    agent = rt.spawn("a", history=conversation(size))
    agent.status()
    return timed(lambda: rt.spawn("c").import_history(agent.fork("b").export_history()))


@job("turns with a swarm's handoff", 30, 300)
def handoffs(rt, size):
    members = {name: {"llm": calling(call(f"transfer_to_{other}"))} for name, other in ("ab", "ba")}
    agent = rt.spawn("a", team=greenroom.Swarm(members), window=0)
    return timed(lambda: [agent.chat("Go on.") for _ in range(size)])


@job("turns with a supervisor's delegation", 30, 300)
def delegations(rt, size):
    team = greenroom.Supervisor({"llm": calling(call("delegate_to_w", task="x"))}, {"w": {"llm": answer}})
    agent = rt.spawn("a", team=team, window=0)
    return timed(lambda: [agent.chat("Go on.") for _ in range(size)])
