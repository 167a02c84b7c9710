import json

import greenroom
from greenroom import SubAgent, Supervisor, Swarm
from greenroom.testing import call, crash_everywhere
from support import PATIENCE, wait_until
from support.teams import Stall, boss_of, caller, names, parrot, payer, relay


def run_to_the_end(agent):
    reply = agent.chat("go", key="k", timeout=PATIENCE)
    while reply.status == "paused":
        reply = agent.approve(reply.pending[0].id)
    return reply


def test_a_supervisor_survives_a_crash_at_every_write():
    paid = []
    lead = caller(
        call("delegate_to_payer", task="a"),
        call("delegate_to_deep", task="b"),
        call("delegate_to_many", tasks=["c", "d"]),
    )
    workers = {
        "payer": payer(paid),
        "deep": boss_of({"llm": parrot()}),
        "many": SubAgent({"llm": parrot()}, parallel=1),
    }
    team = Supervisor({"llm": lead}, workers)

    def scenario(rt):
        boss = rt.spawn("boss", team=team)
        return run_to_the_end(boss), [m["role"] for m in boss.history()], names(rt), rt.pending()

    trials = 0
    for crash in crash_everywhere(scenario):
        reply, roles, agents, pending = crash.result
        payment, deep, many = reply.content.split(" | ")
        assert (deep, json.loads(many)) == ("b", [{"answer": "c"}, {"answer": "d"}])
        assert paid == ["a"] if payment == "paid a" else "outcome is unknown" in payment and len(paid) <= 1
        assert roles == ["user", "assistant", "tool", "tool", "tool", "assistant"]
        assert (agents, pending, reply.usage.input_tokens) == (["boss"], [], 9)
        trials += 1
        paid.clear()
    assert trials > 20


def test_a_swarm_hands_over_once_whichever_write_a_crash_hits():
    members = {
        "a": {"llm": caller(call("transfer_to_b"), call("transfer_to_c"))},
        "b": {"llm": parrot("b:")},
        "c": {"llm": parrot("c:")},
    }

    def scenario(rt):
        agent = rt.spawn("desk", team=Swarm(members), limits=greenroom.Limits(handoffs=1))
        run_to_the_end(agent)
        agent.chat("more", key="k2")
        return [message["content"][:15] for message in agent.history()]

    histories = {tuple(crash.result) for crash in crash_everywhere(scenario)}
    assert histories == {("go", "", "Transferred to ", "Not transferred", "b:go", "more", "b:more")}


def test_a_peer_runs_a_request_once_whichever_write_a_crash_hits():
    def scenario(rt):
        peer = rt.spawn("peer", llm=parrot("peer:"))
        reply = run_to_the_end(rt.spawn("boss", llm=relay("peer"), tools=[peer.as_tool(shared=True)]))
        return reply.content, reply.usage.input_tokens, len(peer.history())

    assert {crash.result for crash in crash_everywhere(scenario)} == {("peer:go", 3, 2)}


def test_a_cancel_leaves_no_child_whichever_write_a_crash_hits():
    paid = []

    def scenario(rt):
        boss = rt.spawn("boss", **boss_of(boss_of(payer(paid))))
        boss.chat("go", key="k", timeout=PATIENCE)
        boss.cancel()
        reply = boss.chat("go", key="k")
        return reply.status, reply.usage.input_tokens, *names(rt), *rt.pending()

    assert {crash.result for crash in crash_everywhere(scenario)} == {("cancelled", 3, "boss")}
    assert paid == []


def test_a_running_tree_that_a_crash_hits_while_it_is_cancelled_never_fails():
    def scenario(rt):
        stall = Stall()
        boss = rt.spawn("boss", **boss_of(boss_of(stall.options)))
        turn = boss.send("go", key="k")
        wait_until(lambda: stall.began.is_set() or turn.done())
        boss.cancel()
        return turn.result(PATIENCE), names(rt)

    for crash in crash_everywhere(scenario):
        reply, agents = crash.result
        assert agents == ["boss"]
        assert reply.status == "cancelled" or "was cut off" in reply.content
