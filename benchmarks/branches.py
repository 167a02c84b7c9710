"""What branches and approvals cost on SQLite, by the length of the conversation: python benchmarks/branches.py"""

from timing import temporary_store, timed

import greenroom


@greenroom.tool(approval=True)
async def pay() -> str:
    return "paid"


async def model(prompt):
    return {"tool_calls": [{"name": "pay"}]} if prompt["messages"][-1]["content"] == "pay" else "ok"


def milliseconds(work, times=5):
    """The least CPU time of several runs."""
    return min(timed(work, times).cpu_samples) * 1000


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
    with temporary_store() as store, greenroom.Runtime(store) as rt:
        print(f"{length} messages:", ", ".join(f"{name} {ms:.1f} ms" for name, ms in measure(rt, length).items()))
