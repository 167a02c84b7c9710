import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom import SubAgent
from greenroom.testing import call
from support import PATIENCE
from support.teams import Stall, billed, caller, names, parrot, payer, task_of


def fan_out(worker, tasks, **settings):
    return {"llm": caller(call("many", tasks=tasks)), "tools": [SubAgent(worker, name="many", **settings)]}


def test_no_more_than_the_cap_work_at_once_and_answers_keep_their_order(any_rt):
    full, working, most = asyncio.Barrier(3), set(), []

    async def worker(prompt):
        working.add(task := task_of(prompt))
        most.append(len(working))
        await full.wait()
        working.remove(task)
        return billed(task)

    tasks = [f"t{index}" for index in range(12)]
    reply = any_rt.spawn("boss", **fan_out({"llm": worker}, tasks, parallel=3)).chat("go", timeout=PATIENCE)
    assert json.loads(reply.content) == [{"answer": task} for task in tasks]
    assert (max(most), reply.usage.input_tokens, names(any_rt)) == (3, 14, ["boss"])


def test_a_failure_and_a_timeout_leave_the_other_answers(rt):
    async def worker(prompt):
        if task_of(prompt) == "slow":
            await asyncio.Event().wait()
        return str(1 // int(task_of(prompt)))

    slow = rt.spawn("slow", **fan_out({"llm": worker}, ["slow"] * 3, parallel=2, timeout=0.01))
    assert ["ran out of time" in outcome["error"] for outcome in json.loads(slow.chat("go").content)] == [True] * 3
    failed, fine = json.loads(rt.spawn("boss", **fan_out({"llm": worker}, ["0", "1"], parallel=1)).chat("go").content)
    assert "gave no answer. ModelError" in failed["error"] and fine == {"answer": "1"}


def test_typed_answers_keep_every_digit(rt):
    worker = {"llm": parrot(), "output": int}
    boss = rt.spawn("boss", **fan_out(worker, [str(2**64 + 1)], parallel=1, ends_turn=True))
    assert boss.chat("go").output == [{"answer": 2**64 + 1}]


def test_paused_tasks_keep_their_places_across_restarts(path):
    paid = []
    options = fan_out(payer(paid), list("abc"), parallel=2)
    with greenroom.Runtime(path) as rt:
        reply = rt.spawn("boss", **options).chat("go")
    for waiting in (2, 2, 1):
        assert len(reply.pending) == waiting
        with greenroom.Runtime(path) as rt:
            reply = rt.spawn("boss", **options).approve(reply.pending[0].id)
    assert json.loads(reply.content) == [{"answer": f"paid {task}"} for task in "abc"]
    assert sorted(paid) == list("abc")


def test_cancel_starts_no_further_task(rt):
    stall = Stall()
    boss = rt.spawn("boss", **fan_out(stall.options, list("abcdef"), parallel=1))
    boss.send("go")
    assert stall.began.wait(PATIENCE) and boss.cancel()
    assert (len(stall.options["llm"].prompts), names(rt)) == (1, ["boss"])


def test_a_scripts_timeout_applies_to_workers_and_peers(rt):
    rt.spawn("peer", **Stall().options)
    boss = rt.spawn("boss", team=greenroom.Supervisor({}, {"w": Stall().options}), peers=["peer"])
    requests = [{"agent": name, "message": "go"} for name in ("w", "peer")]
    outcomes = boss.call("askAll", requests, {"timeout": 0.01}, timeout=PATIENCE).output
    assert ["within 0.01 s" in outcome["error"] for outcome in outcomes] == [True, True]
    assert rt.get("peer").status().state == "idle"


@pytest.mark.parametrize("arguments", [["x"], [[], {"parallel": 0}], [[], {"timeout": -1}]])
def test_bad_arguments_are_refused(rt, arguments):
    with pytest.raises(greenroom.ScriptError, match="TypeError"):
        rt.spawn("boss", peers=[]).call("askAll", *arguments)


@settings(max_examples=20)
@given(st.lists(st.text(min_size=1).filter(str.strip), max_size=6), st.integers(1, 4))
def test_any_text_comes_back_unchanged_and_in_order(tasks, parallel):
    with greenroom.Runtime() as rt:
        reply = rt.spawn("boss", **fan_out({"llm": parrot()}, tasks, parallel=parallel)).chat("go")
    assert json.loads(reply.content) == [{"answer": task} for task in tasks]
