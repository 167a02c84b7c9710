"""Several runtimes on one store, with things happening in any order."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call, check_prompt
from support import PATIENCE, wait_until
from support.durable import process, rows

WORKER = """
    import asyncio, sys, greenroom

    @greenroom.tool(approval=True)
    async def pay(order: str) -> str:
        with open(sys.argv[2], "a") as ledger:
            print(order, file=ledger)
        await asyncio.sleep(0.02)
        return "paid"

    async def model(prompt):
        last = prompt["messages"][-1]
        if last["role"] == "tool":
            return "ok"
        return {"tool_calls": [{"name": "pay", "arguments": {"order": last["content"] + half}} for half in "ab"]}

    limits = greenroom.Limits(recoveries=None)
    shop = greenroom.Runtime(sys.argv[1]).define("shop", llm=model, tools=[pay], limits=limits)
    for turn in [shop(str(number)).send(str(number), key="order") for number in range(30)]:
        turn.accepted.result()
    print("accepted")
    sys.stdin.read()
"""


@pytest.mark.slow
def test_workers_that_keep_being_killed_pay_each_approved_order_at_most_once(durable_store, tmp_path):
    ledger, chance = tmp_path / "ledger", random.Random(1)
    with greenroom.Runtime(durable_store) as desk, process(WORKER, durable_store, ledger):
        for _ in range(10):
            with process(WORKER, durable_store, ledger) as doomed:
                assert doomed.stdout.readline() == "accepted\n"
                for question in chance.sample(wait_until(lambda: desk.pending()[5:] and desk.pending()), 6):
                    desk.get(question.agent).approve(question.id)
        wait_until(lambda: all(agent.status().state == "idle" for agent in desk.agents()))
        paid = Counter(ledger.read_text().split())
        for agent in desk.agents():
            _, asking, *results, _ = agent.history()
            for made, result in zip(asking["tool_calls"], results, strict=True):
                times = paid[made["arguments"]["order"]]
                assert times == 1 if result["content"] == "paid" else times <= 1 and "unknown" in result["content"]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 40))])
def test_any_mix_of_calls_from_two_runtimes_runs_only_what_was_approved_and_only_once(path, seed):
    runs = Counter()

    @greenroom.tool(approval=True)
    async def pay(order: str) -> str:
        runs[order] += 1
        return "paid"

    def step(prompt):
        check_prompt(prompt)
        last, place = prompt["messages"][-1], len(prompt["messages"])
        return (
            [call("pay", order=f"{last['content']} {place} {half}") for half in "ab"]
            if last["role"] == "user"
            else "ok"
        )

    def act(number):
        chance = random.Random(f"{seed} {number}")
        agent, text = chance.choice(agents), str(number)
        with suppress(greenroom.AlreadyDecided):
            match chance.choice(["chat", "steer", "follow_up", "cancel", *["approve", "deny", "approve"] * 3]):
                case "chat":
                    agent.chat(text, timeout=PATIENCE)
                case "steer" | "follow_up" as name:
                    getattr(agent, name)(text)
                case "cancel":
                    agent.cancel()
                    return None
                case name:
                    for question in agent.pending()[:1]:
                        assert getattr(agent, name)(question.id).status in ("done", "paused", "cancelled")
                    return None
        return text

    with ExitStack() as stack:
        runtimes = [stack.enter_context(greenroom.Runtime(path)) for _ in range(2)]
        agents = [rt.spawn("a", llm=ScriptedModel(then=step), tools=[pay]) for rt in runtimes]
        sent = set(stack.enter_context(ThreadPoolExecutor(4)).map(act, range(60)))
        agent = agents[0]
        while agent.status().state != "idle":
            agent.cancel()
        heard = [message["content"] for message in agent.history() if message["role"] == "user"]
        approved = {
            q.payload["arguments"]["order"] for q, decision in agent.decisions() if decision.verdict == "approved"
        }
        assert len(heard) == len(set(heard)) and set(heard) <= sent
        assert runs.keys() <= approved and set(runs.values()) <= {1}
        assert (agent.pending(), [other.status().restarts for other in agents]) == ([], [0, 0])
        assert agents[1].history() == agent.history()
    assert rows(path, "open") == []
