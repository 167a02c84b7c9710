"""What branches and approvals cost on SQLite, by the length of the conversation: python benchmarks/branches.py"""

import tempfile
import time
from pathlib import Path

import greenroom


@greenroom.tool(approval=True)
async def pay() -> str:
    return "paid"


async def model(prompt):
    return {"tool_calls": [{"name": "pay"}]} if prompt["messages"][-1]["content"] == "pay" else "ok"


def milliseconds(work, times=5):
    """The least CPU time of several runs."""
    spent = []
    for _ in range(times):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return min(spent) * 1000


def measure(rt, length):
    options = {"llm": model, "tools": [pay], "window": 10}
    agent, copy = rt.spawn("parent", **options), rt.spawn("copy")
    for turn in [agent.send("x" * 200) for _ in range(length // 2)]:
        turn.result()
    text, head = agent.export_history(), agent.history()[-1]["id"]
    agent.stop()
    load = milliseconds(lambda: rt.get("parent").status())
    agent = rt.spawn("parent", **options)
    return {
        "load": load,
        "pause, approve": milliseconds(lambda: agent.approve(agent.chat("pay").pending[0].id)),
        "fork and start it": milliseconds(lambda: agent.fork("fork").stop(), 1),
        "load a fork": milliseconds(lambda: rt.get("fork").status()),
        "rewind": milliseconds(lambda: agent.rewind(head)),
        "export": milliseconds(lambda: agent.export_history()),
        "import": milliseconds(lambda: copy.import_history(text)),
        "delete": milliseconds(lambda: agent.delete(), 1),
    }


for length in (200, 2_000, 20_000):
    with tempfile.TemporaryDirectory() as folder, greenroom.Runtime(Path(folder, "store.db")) as rt:
        print(f"{length} messages:", ", ".join(f"{name} {ms:.1f} ms" for name, ms in measure(rt, length).items()))
