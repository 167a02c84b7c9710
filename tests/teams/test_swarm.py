import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import Swarm
from greenroom.testing import ScriptedModel, call
from support.teams import caller, parrot, payer, results_of, task_of


def to(name):
    return call(f"transfer_to_{name}")


def tool_names(prompt):
    return [tool["name"] for tool in prompt["tools"] if tool["name"] != "read_result"]


def results(agent):
    return [(m["content"], m.get("is_error", False)) for m in agent.history() if m["role"] == "tool"]


def test_text_without_a_handoff_ends_the_turn(rt):
    other = ScriptedModel()
    agent = rt.spawn("desk", team=Swarm({"a": {"llm": parrot("a:")}, "b": {"llm": other}}))
    assert agent.chat("hi").content == "a:hi"
    assert other.prompts == []


def test_each_member_has_its_own_prompt_and_tools_after_the_agents(rt):
    def shared(): ...
    def refund(): ...

    model = ScriptedModel(to("billing"), "done")
    members = {
        "triage": {"system": "Sort."},
        "billing": {"system": "Bill.", "tools": [refund], "description": "Refunds.", "handoffs": ["triage"]},
        "tech": {},
    }
    agent = rt.spawn("desk", llm=model, system="Be kind.", tools=[shared], team=Swarm(members))
    agent.chat("hi")
    first, second = model.prompts
    assert (first["system"], second["system"]) == ("Be kind.\n\nSort.", "Be kind.\n\nBill.")
    assert tool_names(first) == ["shared", "transfer_to_billing", "transfer_to_tech"]
    assert tool_names(second) == ["shared", "refund", "transfer_to_triage"]
    assert "Refunds." in first["tools"][1]["description"]
    assert [m["member"] for m in agent.history() if m["role"] == "assistant"] == ["triage", "billing"]


def test_a_member_cannot_call_anothers_tool_or_an_unlisted_transfer(rt):
    paid = []
    members = {"a": {"llm": caller(call("pay", to="x"), to("b")), "handoffs": []}, "b": payer(paid)}
    assert rt.spawn("desk", team=Swarm(members)).chat("hi").content.count("There is no tool") == 2
    assert paid == []


def test_the_active_member_lasts_across_turns_and_restarts_until_the_history_is_cleared(path):
    swarm = Swarm({"a": {"llm": ScriptedModel(to("b"), "a again")}, "b": {"llm": parrot("b:")}})
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("desk", team=swarm)
        assert [agent.chat("1").content, agent.chat("2").content] == ["b:1", "b:2"]
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("desk", team=swarm)
        assert agent.chat("3").content == "b:3"
        agent.clear_history()
        assert agent.chat("4").content == "a again"


def test_a_member_that_was_removed_gives_way_to_the_first(rt):
    agent = rt.spawn("desk", team=Swarm({"a": {"llm": ScriptedModel(to("b"))}, "b": {"llm": parrot()}}))
    agent.chat("hi")
    agent.configure(team=Swarm({"c": {"llm": parrot("c:")}}))
    assert agent.chat("hi").content == "c:hi"


def test_conversations_of_one_kind_have_their_own_active_member(rt):
    router = ScriptedModel(then=lambda prompt: to("b") if task_of(prompt) == "move" else "a")
    desk = rt.define("desk", team=Swarm({"a": {"llm": router}, "b": {"llm": ScriptedModel(then="b")}}))
    assert [desk("1").chat("move").content, desk("2").chat("x").content, desk("1").chat("x").content] == ["b", "a", "b"]


def test_endless_handoffs_stop_at_a_named_limit_that_each_turn_has_afresh(rt):
    a, b = ScriptedModel(then=to("b")), ScriptedModel(then=to("a"))
    agent = rt.spawn("desk", team=Swarm({"a": {"llm": a}, "b": {"llm": b}}), limits=greenroom.Limits(handoffs=3))
    for turns in (1, 2):
        with pytest.raises(greenroom.LimitExceeded, match=r"Limits\.handoffs=3"):
            agent.chat("hi")
        assert len(a.prompts) + len(b.prompts) == 4 * turns


def test_the_first_of_two_handoffs_wins_and_every_call_has_a_result(rt):
    members = {"a": {"llm": caller(to("c"), to("b"))}, "b": {"llm": parrot("b:")}, "c": {"llm": parrot("c:")}}
    agent = rt.spawn("desk", team=Swarm(members))
    events = list(agent.chat_stream("hi"))
    assert [(e.source, e.target) for e in events if e.type == "handoff"] == [("a", "c")]
    assert agent.history()[-1]["content"] == "c:hi"
    won, lost = results(agent)
    assert won == ("Transferred to c.", False)
    assert lost[1] and "c has the conversation" in lost[0]


def test_the_first_handoff_wins_even_if_middleware_delays_it(rt):
    class Slow:
        async def tool(self, call, proceed):
            for _ in range(20 if call.name == "transfer_to_b" else 0):
                await asyncio.sleep(0)
            return await proceed(call)

    members = {"a": {"llm": caller(to("b"), to("c"))}, "b": {"llm": parrot("b:")}, "c": {"llm": parrot("c:")}}
    assert rt.spawn("desk", team=Swarm(members), middleware=[Slow()]).chat("hi").content == "b:hi"


def test_a_handoff_waits_for_its_members_approval_across_a_restart(path):
    paid = []
    swarm = Swarm({"a": payer(paid) | {"llm": caller(to("b"), call("pay", to="x"))}, "b": {"llm": parrot("b:")}})
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("desk", team=swarm).chat("hi").pending
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("desk", team=swarm)
        assert agent.approve(question.id).content == "b:hi"
        assert results(agent) == [("Transferred to b.", False), ("paid x", False)]
    assert paid == ["x"]


def test_a_cancelled_reply_does_not_hand_over(rt):
    swarm = Swarm({"a": payer([]) | {"llm": ScriptedModel([to("b"), call("pay", to="x")], "still a")}, "b": {}})
    agent = rt.spawn("desk", team=swarm)
    assert agent.chat("hi").status == "paused"
    assert agent.cancel()
    assert agent.chat("hi").content == "still a"


def test_a_members_middleware_wraps_only_its_own_calls(rt):
    seen = []

    class Watch:
        def __init__(self, label):
            self.label = label

        async def model(self, request, proceed):
            seen.append(self.label)
            return await proceed(request)

    members = {"a": {"llm": caller(to("b"))}, "b": {"llm": parrot(), "middleware": [Watch("b")]}}
    rt.spawn("desk", team=Swarm(members), middleware=[Watch("all")]).chat("hi")
    assert seen == ["all", "all", "b"]


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=3), min_size=1, max_size=5))
def test_the_conversation_follows_each_replys_first_possible_transfer(turns):
    def member(name):
        def step(prompt):
            wanted = task_of(prompt).split()[1:]
            return [to(target) for target in wanted] if wanted and not results_of(prompt) else name

        return {"llm": ScriptedModel(then=step)}

    with greenroom.Runtime() as rt:
        agent, active = rt.spawn("desk", team=Swarm({name: member(name) for name in "abc"})), "a"
        for wanted in turns:
            active = next((target for target in wanted if target != active), active)
            assert agent.chat(" ".join(["to", *wanted])).content == active


class AroundTurns:
    async def turn(self, turn, proceed):
        return await proceed(turn)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "at least one"),
        ({"two words": {}}, "letters, digits"),
        ({"a": {}, "b": "gpt-5"}, "'b' is a dict of options"),
        ({"a": {"sytem": ""}}, "the member 'a'.*did you mean 'system'"),
        ({"a": {"window": 3}}, "give it to spawn"),
        ({"a": {"middleware": [AroundTurns()]}}, "wraps whole turns"),
        ({"a": {"handoffs": ["z"]}, "b": {}}, "cannot hand off to 'z'"),
        ({"a": {"tools": {"transfer_to_b": lambda: None}}, "b": {}}, "two tools"),
    ],
)
def test_a_mistake_in_a_swarm_is_named_before_it_runs(rt, members, message):
    with pytest.raises(greenroom.UsageError, match=message):
        rt.spawn("desk", team=Swarm(members))
