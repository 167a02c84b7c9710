import asyncio
import cProfile
import pstats

import pytest

import greenroom
from greenroom import SubAgent
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, wait_until
from support.teams import boss_of, caller, names, payer, relay


def test_a_finished_sibling_does_not_run_again_when_a_child_resumes(any_rt):
    paid, sent = [], []

    def send_email():
        sent.append(1)
        return "sent"

    lead = caller(call("send_email"), call("worker", task="x"))
    boss = any_rt.spawn("boss", llm=lead, tools=[send_email, SubAgent(payer(paid), name="worker")])
    paused = boss.chat("go")
    (question,) = paused.pending
    assert (question.agent, question.payload["tool"], paused.usage.input_tokens) == ("boss", "pay", 2)
    assert question.asker.startswith("boss/~worker.") and boss.pending() == any_rt.pending() == [question]
    reply = boss.approve(question.id)
    assert (reply.content, reply.usage.input_tokens) == ("sent | paid x", 4)
    assert (paid, sent, len(lead.prompts)) == (["x"], [1], 2)


def test_work_before_a_nested_pause_is_not_repeated_and_each_gate_stops_the_run(path):
    paid = []

    def two_payments(prompt):
        done = sum(message["role"] == "tool" for message in prompt["messages"])
        return call("pay", to=f"p{done}") if done < 2 else "both paid"

    options = boss_of(boss_of(payer(paid) | {"llm": two_payments}))
    with greenroom.Runtime(path) as rt:
        reply = rt.spawn("worker", **options).chat("go")  # Named like its children.
    for expected in (["p0"], ["p0", "p1"]):
        with greenroom.Runtime(path) as rt:
            reply = rt.spawn("worker", **options).approve(reply.pending[0].id)
        assert paid == expected
    assert (reply.content, len(options["llm"].prompts)) == ("both paid", 2)


def test_parallel_childrens_questions_are_listed_together_and_each_gets_its_own_answer(any_rt):
    def ask(task: str):
        return f"{task}={greenroom.interrupt(task)}"

    worker = SubAgent({"llm": relay("ask"), "tools": [ask]}, name="worker")
    boss = any_rt.spawn("boss", llm=caller(*(call("worker", task=task) for task in "abc")), tools=[worker])
    reply = boss.chat("go")
    for left, question in enumerate(sorted(reply.pending, key=lambda q: q.payload, reverse=True)):
        assert len(reply.pending) == 3 - left and question in reply.pending
        reply = boss.resume(question.id, question.payload.upper())
    assert (reply.content, reply.usage.input_tokens) == ("a=A | b=B | c=C", 8)


def test_an_answer_reaches_a_grandchild_that_is_still_busy(any_rt):
    approved = asyncio.Event()

    @greenroom.tool(approval=True)
    async def open_gate():
        approved.set()
        return "opened"

    async def pass_gate():
        await approved.wait()
        return "passed"

    worker = {"llm": caller(call("open_gate"), call("pass_gate")), "tools": [open_gate, pass_gate]}
    boss = any_rt.spawn("boss", **boss_of(boss_of(worker)))
    boss.send("go")
    (question,) = wait_until(boss.pending)
    assert boss.approve(question.id).content == "opened | passed"


def test_a_childs_tool_sees_the_first_callers_context_after_a_restart(path):
    @greenroom.tool(approval=True)
    def whoami(task: str, context: greenroom.ToolContext):
        return context.context

    options = boss_of({"llm": relay("whoami"), "tools": [whoami]})
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("boss", **options).chat("go", context="user U").pending
    with greenroom.Runtime(path) as rt:
        assert rt.spawn("boss", **options).approve(question.id, by="operator").content == "user U"


def test_a_paused_child_that_is_missing_is_an_error_and_never_an_answer(path):
    paid = []
    options = boss_of(payer(paid))
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("boss", **options).chat("go").pending
        rt.get(question.asker).delete()
    with greenroom.Runtime(path) as rt, pytest.raises(greenroom.RecoveryError, match="its conversation is gone"):
        rt.spawn("boss", **options).approve(question.id)
    assert paid == []


def test_a_childs_tool_that_was_removed_during_the_pause_fails_the_turn_once(path):
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("boss", **boss_of(payer([]))).chat("go").pending
    with greenroom.Runtime(path) as rt:
        boss = rt.spawn("boss", **boss_of({"llm": ScriptedModel(then="fine")}))
        with pytest.raises(greenroom.RecoveryError, match="'pay' is gone"):
            boss.approve(question.id)
        assert boss.chat("again").content == "fine"
        assert names(rt) == ["boss"]


def test_a_denial_and_an_expiry_reach_the_childs_model(any_rt):
    paid = []
    denied = any_rt.spawn("denied", **boss_of(payer(paid)))
    assert "was denied: no" in denied.deny(denied.chat("x").pending[0].id, "no").content
    expired = any_rt.spawn("expired", **boss_of(payer(paid, expires=0.01)))
    expired.send("x").accepted.result(PATIENCE)
    wait_until(lambda: expired.status().state == "idle")
    assert "expired" in expired.history()[-1]["content"]
    assert paid == []


@pytest.mark.parametrize("how", ["cancel", "new message"])
def test_paused_descendants_end_with_their_parents_turn_after_a_restart(path, how):
    paid = []
    options = boss_of(boss_of(payer(paid)))
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("boss", **options).chat("go").pending
        assert len(names(rt)) == 3
    with greenroom.Runtime(path) as rt:
        boss = rt.spawn("boss", **options | {"llm": ScriptedModel("moved on")})
        assert boss.cancel() if how == "cancel" else boss.chat("never mind").content == "moved on"
        assert (names(rt), rt.pending(), boss.usage().input_tokens) == (["boss"], [], 3)
        with pytest.raises(greenroom.AlreadyDecided, match="withdrawn"):
            boss.approve(question.id)
    assert paid == []


def test_a_sub_agent_can_itself_need_approval(rt):
    worker = ScriptedModel("done")
    boss = rt.spawn("boss", **boss_of({"llm": worker}, approval=True))
    (question,) = boss.chat("go").pending
    assert worker.prompts == []
    assert boss.approve(question.id, arguments={"task": "edited"}).content == "done"
    assert worker.prompts[0]["messages"][0]["content"] == "edited"


def test_deleting_a_parent_erases_its_paused_descendants(any_rt):
    boss = any_rt.spawn("boss", **boss_of(boss_of(payer([]))))
    assert boss.chat("go").status == "paused"
    boss.delete()
    assert (names(any_rt), any_rt.pending()) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["approve", "cancel"])
def test_settling_every_childs_question_at_once_takes_linear_work(how):
    async def calls_for_each(size):
        async def stall():
            await asyncio.Event().wait()

        async with greenroom.Runtime() as rt:
            calls = [call("worker", task="x")] * size + [call("stall")] * (how == "cancel")
            boss = rt.spawn("boss", llm=caller(*calls), tools=[stall, SubAgent(payer([]), name="worker")])
            boss.send("go")
            while len(asked := await boss.aio.pending()) < size or len(await rt.aio.agents()) > 1:
                await asyncio.sleep(0.01)
            with cProfile.Profile() as profile:
                await asyncio.gather(
                    *([boss.aio.cancel()] if how == "cancel" else [boss.aio.approve(q.id) for q in asked])
                )
            assert await boss.aio.pending() == []
            return pstats.Stats(profile).total_calls / size

    assert asyncio.run(calls_for_each(600)) < 1.5 * asyncio.run(calls_for_each(60))
