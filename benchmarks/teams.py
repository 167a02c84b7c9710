"""The CPU time of a handoff, a delegation, a task of a fan-out and a child's question, beside a plain tool round.

python benchmarks/teams.py
"""

import asyncio

from timing import answer, calling, temporary_store, timed

import greenroom
from greenroom.testing import call

UNLIMITED = greenroom.Limits(tool_result_chars=None)


async def work(task: str):
    return "ok"


def fan_out(size, child, parallel):
    many = greenroom.SubAgent(child, name="many", parallel=parallel)
    return {"llm": calling(call("many", tasks=["x"] * size)), "tools": [many]}, 1, size


def cases():
    """Options, the number of turns, and how many of the thing measured each turn holds."""
    members = {name: {"llm": calling(call(f"transfer_to_{other}"))} for name, other in ("ab", "ba")}
    lead = {"llm": calling(call("delegate_to_w", task="x"))}
    asker = {"llm": calling(call("work", task="x")), "tools": [greenroom.tool(approval=True)(work)]}
    return {
        "turn with a tool": ({"llm": calling(call("work", task="x")), "tools": [work]}, 300, 1),
        "turn with a handoff": ({"team": greenroom.Swarm(members)}, 300, 1),
        "turn with a delegation": ({"team": greenroom.Supervisor(lead, {"w": {"llm": answer}})}, 300, 1),
        "task, of 300": fan_out(300, {"llm": answer}, 32),
        "task, of 3,000": fan_out(3000, {"llm": answer}, 32),
        "question, of 100": fan_out(100, asker, 100),
        "question, of 1,000": fan_out(1000, asker, 1000),
    }


async def approve_at_once(agent, questions):
    await asyncio.gather(*(agent.aio.approve(question.id) for question in questions))


def take_turn(agent):
    if questions := agent.chat("go").pending:
        asyncio.run(approve_at_once(agent, questions))


def microseconds(store, options, turns, each):
    with greenroom.Runtime(store) as runtime:
        agent = runtime.spawn("measured", **options, window=0, limits=UNLIMITED)
        return timed(lambda: take_turn(agent), turns).cpu / each * 1e6


def main():
    print(f"{'µs of CPU':<24}{'memory':>10}{'SQLite':>10}")
    for name, (options, turns, each) in cases().items():
        microseconds(None, options, 1, each)  # Imports and caches are not what is measured.
        with temporary_store() as path:
            costs = [microseconds(store, options, turns, each) for store in (None, path)]
        print(f"{name:<24}{costs[0]:>10.0f}{costs[1]:>10.0f}")


if __name__ == "__main__":
    main()
