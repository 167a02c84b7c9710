"""A crash before and after every write."""

import asyncio
from collections import Counter

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call, crash_everywhere
from support import said
from support.durable import answer_with_results, calling
from support.servers import new_store

UNKNOWN = "outcome is unknown"


def results(history):
    return [message["content"] for message in history if message["role"] == "tool"]


def settle(agent, reply, answer):
    while reply.status == "paused":
        reply = answer(reply.pending[0]) if reply.pending else agent.chat("go", key="go")
    return reply


@pytest.mark.parametrize("backend", ["memory", "sqlite", "postgres", "redis"])
def test_a_turn_with_parallel_tools_steering_and_an_approval_survives_every_crash(request, backend):
    runs, keys, steered = Counter(), set(), []

    async def email() -> str:
        runs["email"] += 1
        return "sent"

    @greenroom.tool(idempotent=True)
    async def look_up(context: greenroom.ToolContext) -> str:
        keys.add(context.call_id)
        context.state["looked"] = True
        return "found"

    @greenroom.tool(approval=True)
    async def pay() -> str:
        runs["pay"] += 1
        return "paid"

    def scenario(rt):
        agent = rt.spawn("a", llm=calling(call("email"), call("look_up"), call("pay")), tools=[email, look_up, pay])
        reply = agent.chat("go", key="go")
        if reply.status == "paused" and not agent.status().queued:
            agent.steer("hurry")
            steered.append(True)
        assert settle(agent, reply, lambda question: agent.approve(question.id, by="ops")).status == "done"
        assert agent.chat("next", key="next").content == "seen 8"
        assert (agent.pending(), agent.status().state, agent.state()) == ([], "idle", {"looked": True})
        assert [(decision.verdict, decision.by) for _, decision in agent.decisions()] == [("approved", "ops")]
        return agent.history()

    seen = set()
    for crash in crash_everywhere(scenario, store=new_store(request, backend)):
        mailed, found, paid = results(crash.result)
        assert [m["content"] for m in crash.result if m["role"] == "user"] == ["go", "hurry", "next"], crash
        assert runs["email"] == 1 if mailed == "sent" else runs["email"] <= 1 and UNKNOWN in mailed, crash
        assert runs["pay"] == 1 if paid == "paid" else runs["pay"] <= 1 and UNKNOWN in paid, crash
        assert (found, len(keys), len(steered) <= 1) == ("found", 1, True), crash
        seen.add((mailed == "sent", paid == "paid"))
        runs.clear(), keys.clear(), steered.clear()
    assert (True, True) in seen and len(seen) > 1, "some crashes cut a call off, and some do not"


def test_work_before_a_question_is_done_once_and_each_answer_reaches_its_question():
    drafts = []

    async def write() -> str:
        greenroom.once("draft", lambda: drafts.append(1))
        return f"{greenroom.interrupt('first')} {greenroom.interrupt('second')}"

    def scenario(rt):
        agent = rt.spawn("a", llm=calling(call("write")), tools=[write])
        return settle(agent, agent.chat("go", key="go"), lambda q: agent.resume(q.id, q.payload.upper())).content

    contents = set()
    for crash in crash_everywhere(scenario):
        assert len(drafts) <= 1
        assert crash.result == "FIRST SECOND" or UNKNOWN in crash.result
        contents.add(crash.result)
        drafts.clear()
    assert "FIRST SECOND" in contents


def test_a_tool_that_raised_is_not_run_again_when_middleware_was_still_at_work():
    runs = []

    async def charge() -> str:
        runs.append(1)
        raise ValueError("the receipt could not be printed")

    class Audit:
        async def tool(self, tool_call, call_next):
            result = await call_next(tool_call)
            await tool_call.effect.turn.commit()
            await asyncio.sleep(0)
            return result

    def scenario(rt):
        return rt.spawn("a", llm=calling(call("charge")), tools=[charge], middleware=[Audit()]).chat("go", key="go")

    for crash in crash_everywhere(scenario):
        assert len(runs) <= 1, crash
        runs.clear()


@pytest.mark.slow
def test_a_scripts_handlers_and_state_survive_every_crash():
    script = """
        async function order() {
          state.runs = (state.runs ?? 0) + 1;
          const charged = await host.call("charge").catch((error) => error.message);
          return [charged, await host.interrupt("ship?"), state.runs];
        }
    """
    charges = []

    def scenario(rt):
        agent = rt.spawn("a", script=script, handlers={"charge": lambda: charges.append(1) or "charged"})
        reply = agent.call("order", key="order")
        return (agent.resume(reply.pending[0].id, "yes") if reply.pending else reply).output, agent.state()

    for crash in crash_everywhere(scenario):
        (charged, *rest), state = crash.result
        assert len(charges) == 1 if charged == "charged" else len(charges) <= 1 and UNKNOWN in charged, crash
        assert (rest, state) == (["yes", 1], {"runs": 1}), crash
        charges.clear()


def test_accepted_messages_are_answered_in_order_without_being_sent_again():
    accepted = []

    def scenario(rt):
        agent = rt.spawn("a", llm=ScriptedModel(then="ok"))
        if not accepted:
            accepted.append(None)
            for text in "123":
                agent.send(text).accepted.result()
                accepted.append(text)
        agent.chat("end", key="end")
        return said(agent)

    for crash in crash_everywhere(scenario):
        asked = [text for _, text in crash.result[::2]]
        assert asked[: len(accepted) - 1] == accepted[1:] and asked == [*"123"[: len(asked) - 1], "end"]
        assert crash.result[1::2] == [("assistant", "ok")] * len(asked)
        accepted.clear()


def test_a_new_message_to_a_paused_turn_is_answered_whenever_the_crash_comes():
    @greenroom.tool(approval=True)
    def pay() -> str:
        pytest.fail("nobody approved")

    def scenario(rt):
        agent = rt.spawn("a", llm=calling(call("pay")), tools=[pay])
        agent.chat("go", key="go")
        agent.chat("never mind", key="other")
        return [decision.verdict for _, decision in agent.decisions()], rt.pending(), said(agent)[-2]

    for crash in crash_everywhere(scenario):
        assert crash.result == (["withdrawn"], [], ("user", "never mind"))


def test_forks_stay_whole_whenever_deleting_their_parent_is_cut_off():
    def scenario(rt):
        options = {"llm": ScriptedModel(then=answer_with_results)}
        if not any(agent.name == "copy" for agent in rt.agents()):
            parent = rt.spawn("parent", **options)
            parent.chat("one", key="one")
            parent.fork("copy")
        for agent in rt.agents():
            if agent.name == "parent":
                agent.delete()
        return [agent.name for agent in rt.agents()], said(rt.get("copy"))

    for crash in crash_everywhere(scenario):
        assert crash.result == (["copy"], [("user", "one"), ("assistant", "seen 1")])
