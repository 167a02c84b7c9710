import asyncio

import pytest

import greenroom
from greenroom.testing import call
from support import PATIENCE, said, wait_until
from support.teams import Stall, boss_of, caller, parrot, payer, relay


def ask(agent, *requests, **options):
    return agent.call("askAll", [{"agent": to, "message": text} for to, text in requests], options, timeout=PATIENCE)


def test_only_peers_members_and_sub_agents_can_be_asked(rt):
    stranger = rt.spawn("stranger")
    agent = rt.spawn(
        "a",
        peers=[rt.spawn("peer", llm=parrot("peer:")), "absent"],
        team=greenroom.Swarm({"member": {"llm": parrot("member:")}}),
        tools={"sub": greenroom.SubAgent({"llm": parrot("sub:")})},
    )
    *answers, absent, refused = ask(
        agent, *((to, "hi") for to in ("peer", "member", "sub", "absent", "stranger"))
    ).output
    assert [answer["content"] for answer in answers] == ["peer:hi", "member:hi", "sub:hi"]
    assert "no agent named 'absent'" in absent["error"]
    assert "cannot ask 'stranger'" in refused["error"]
    assert stranger.history() == []


def test_asking_cannot_go_round_a_sub_agents_approval(rt):
    model = parrot()
    agent = rt.spawn("a", team=greenroom.Supervisor({}, {"w": greenroom.SubAgent({"llm": model}, approval=True)}))
    (question,) = ask(agent, ("w", "hi")).pending
    assert "denied" in agent.deny(question.id).output[0]["error"]
    assert model.prompts == []


def test_a_peers_limit_is_an_error_that_the_asker_survives(rt):
    rt.spawn("peer", limits=greenroom.Limits(rounds=0))
    assert "Limits.rounds=0" in ask(rt.spawn("a", peers=["peer"]), ("peer", "hi")).output[0]["error"]


def test_a_peer_of_a_kind_is_started_on_demand(any_rt):
    desk = any_rt.define("desk", llm=parrot())
    assert ask(any_rt.spawn("a", peers=["desk/1"]), ("desk/1", "hi")).output == [{"content": "hi", "output": None}]
    assert len(desk("1").history()) == 2


@pytest.mark.parametrize("size", [1, 2, 4])
def test_agents_that_ask_each_other_in_a_circle_get_an_error(any_rt, size):
    ring = [any_rt.spawn(f"a{index}", llm=relay("next")) for index in range(size)]
    for agent, following in zip(ring, ring[1:] + ring[:1], strict=True):
        agent.add_tools(following.as_tool(name="next", shared=True))
    content = ring[0].chat("go", timeout=PATIENCE).content
    assert "Deadlock" in content and f"a{size - 1} → a0" in content
    assert [len(agent.history()) for agent in ring] == [4] * size


def test_two_agents_that_ask_each_other_at_once_both_finish(any_rt):
    both = asyncio.Barrier(2)

    async def model(prompt):
        last = prompt["messages"][-1]
        if last["content"] != "start":
            return last["content"]
        await both.wait()
        return call("other", task="pong")

    a, b = any_rt.spawn("a", llm=model), any_rt.spawn("b", llm=model)
    a.add_tools(b.as_tool(name="other", shared=True))
    b.add_tools(a.as_tool(name="other", shared=True))
    answers = sorted(turn.result(PATIENCE).content for turn in [a.send("start"), b.send("start")])
    assert "Deadlock" in answers[0] and answers[1] == "pong"


def test_a_childs_tool_can_read_its_root_but_not_wait_for_it(rt):
    def look(task: str):
        state = boss.status().state
        with pytest.raises(greenroom.Deadlock):
            boss.chat("hello")
        return state

    boss = rt.spawn("boss", **boss_of(boss_of({"llm": relay("look"), "tools": [look]})))
    assert boss.chat("go", timeout=PATIENCE).content == "thinking"


def test_requests_behind_a_paused_peer_pause_with_it_across_a_restart(path):
    paid = []

    def start(rt):
        bank = rt.spawn("bank", **payer(paid)).as_tool(shared=True)
        via = greenroom.SubAgent({"llm": relay("bank"), "tools": [bank]}, name="via")
        return rt.spawn("boss", llm=caller(call("bank", task="x"), call("via", task="y")), tools=[bank, via])

    with greenroom.Runtime(path) as rt:
        reply = start(rt).chat("go", timeout=PATIENCE)
    for _ in range(2):
        (question,) = reply.pending
        with greenroom.Runtime(path) as rt:
            reply = start(rt).approve(question.id)
    assert (reply.content, sorted(paid), reply.usage.input_tokens) == ("paid x | paid y", ["x", "y"], 8)


def test_an_agents_message_waits_behind_a_peers_own_question(rt):
    bank = rt.spawn("bank", **payer([]))
    (question,) = bank.chat("first").pending
    boss = rt.spawn("boss", llm=relay("bank"), tools=[bank.as_tool(shared=True)])
    turn = boss.send("second")
    wait_until(lambda: bank.status().queued)
    assert bank.approve(question.id).content == "paid first"
    assert boss.approve(turn.result(PATIENCE).pending[0].id).content == "paid second"


def test_cancel_reaches_a_paused_peer(any_rt):
    bank = any_rt.spawn("bank", **payer([]))
    boss = any_rt.spawn("boss", llm=relay("bank"), tools=[bank.as_tool(shared=True)])
    assert boss.chat("x").status == bank.status().state == "paused"
    assert boss.cancel()
    assert (bank.status().state, any_rt.pending()) == ("idle", [])


def test_cancel_drops_a_waiting_request_and_leaves_the_peers_own_turn(any_rt):
    stall = Stall()
    peer = any_rt.spawn("peer", **stall.options)
    peer.send("mine")
    assert stall.began.wait(PATIENCE)
    boss = any_rt.spawn("boss", llm=relay("peer"), tools=[peer.as_tool(shared=True)])
    boss.send("theirs")
    wait_until(lambda: peer.status().queued)
    assert boss.cancel()
    assert (peer.status().queued, stall.cancelled.is_set(), said(peer)[0]) == (0, False, ("user", "mine"))


def test_deleting_the_asker_cancels_a_peers_running_turn(any_rt):
    stall = Stall()
    peer = any_rt.spawn("peer", **stall.options)
    boss = any_rt.spawn("boss", llm=relay("peer"), tools=[peer.as_tool(shared=True)])
    boss.send("go")
    assert stall.began.wait(PATIENCE)
    boss.delete()
    assert stall.cancelled.is_set() and peer.status().state == "idle"


def test_a_peer_that_was_paused_for_a_deleted_agent_takes_its_next_message(any_rt):
    paid = []
    bank = any_rt.spawn("bank", **payer(paid))
    boss = any_rt.spawn("boss", llm=relay("bank"), tools=[bank.as_tool(shared=True)])
    assert boss.chat("x").status == "paused"
    boss.delete()
    assert bank.approve(bank.chat("y", timeout=PATIENCE).pending[0].id).content == "paid y"
    assert paid == ["y"]
