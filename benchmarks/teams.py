"""The CPU time of a handoff, a delegation and one task of a fan-out, beside that of a plain tool round.

python benchmarks/teams.py
"""

from timing import answer, calling, temporary_store, timed

import greenroom
from greenroom.testing import call

UNLIMITED = greenroom.Limits(tool_result_chars=None)


async def work(task: str):
    return "ok"


def fan_out(size):
    many = greenroom.SubAgent({"llm": answer}, name="many", parallel=32)
    return {"llm": calling(call("many", tasks=["x"] * size)), "tools": [many]}, 1, size


def cases():
    """Options, the number of turns, and how many of the thing measured each turn holds."""
    members = {name: {"llm": calling(call(f"transfer_to_{other}"))} for name, other in ("ab", "ba")}
    lead = {"llm": calling(call("delegate_to_w", task="x"))}
    return {
        "turn with a tool": ({"llm": calling(call("work", task="x")), "tools": [work]}, 300, 1),
        "turn with a handoff": ({"team": greenroom.Swarm(members)}, 300, 1),
        "turn with a delegation": ({"team": greenroom.Supervisor(lead, {"w": {"llm": answer}})}, 300, 1),
        "task, of 300": fan_out(300),
        "task, of 3,000": fan_out(3000),
    }


def microseconds(store, options, turns, each):
    with greenroom.Runtime(store) as runtime:
        agent = runtime.spawn("measured", **options, window=0, limits=UNLIMITED)
        return timed(lambda: agent.chat("go"), turns).cpu / each * 1e6


def main():
    print(f"{'µs of CPU':<24}{'memory':>10}{'SQLite':>10}")
    for name, (options, turns, each) in cases().items():
        microseconds(None, options, 1, each)  # Imports and caches are not what is measured.
        with temporary_store() as path:
            costs = [microseconds(store, options, turns, each) for store in (None, path)]
        print(f"{name:<24}{costs[0]:>10.0f}{costs[1]:>10.0f}")


if __name__ == "__main__":
    main()
