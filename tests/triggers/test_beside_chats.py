import threading

import pytest

import greenroom
from greenroom import Schedule, Signal
from support import PATIENCE, said, wait_until
from support.graphs import chain
from support.library import parrot


def test_a_chat_waits_behind_a_paused_signal_even_across_a_restart_and_is_told_so(tmp_path):
    handled, sent = [], threading.Event()

    def handler(data):
        sent.wait(PATIENCE)
        handled.append([data, greenroom.interrupt("Well?")])

    options = {"llm": parrot, "signals": [Signal("paid", handler)]}
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        agent = rt.spawn("a", **options)
        signal, early = agent.signal("paid", 7), agent.send("early")
        sent.set()
        [question] = signal.result(PATIENCE).pending
        late = list(agent.chat_stream("late", key="late"))[-1].reply
        for reply in (early.result(PATIENCE), late):
            assert (reply.status, reply.pending) == ("paused", (question,))
        assert (agent.status().state, agent.status().queued) == ("paused", 2)
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        agent = rt.spawn("a", **options)
        assert agent.resume(question.id, "yes").status == "done"
        assert agent.chat("late", key="late", timeout=PATIENCE).content == "late"
        assert handled == [[7, "yes"]]
        assert [text for role, text in said(agent) if role == "assistant"] == ["early", "late"]


def test_a_chat_does_not_withdraw_a_scheduled_runs_question(rt):
    paid = []
    pay = greenroom.tool(lambda: paid.append(1), name="pay", approval=True)
    agent = rt.spawn("a", llm=parrot, tools=[pay], schedules=[Schedule("rent", at=1, tool="pay")])
    wait_until(agent.pending)
    [question] = agent.chat("Hi", timeout=PATIENCE).pending
    agent.approve(question.id)
    wait_until(lambda: ("assistant", "Hi") in said(agent))
    assert paid == [1]


def test_each_signal_and_function_has_its_own_keys_which_outlast_a_restart(tmp_path):
    signals = [Signal("a", lambda data: data), Signal("b", lambda data: data), Signal("c", "f"), Signal("d", "f")]
    script = "function f(data) { return data } function g(data) { return data }"
    results = []
    for _ in range(2):
        with greenroom.Runtime(tmp_path / "s.db") as rt:
            agent = rt.spawn("a", llm=parrot, signals=signals, script=script, trusted=True)
            replies = [agent.signal(name, [name], key="k").result(PATIENCE) for name in "abcd"]
            replies += [agent.call(name, [name], key="k") for name in "fg"]
            results.append([*replies, agent.chat("hi", key="k")])
    assert [reply.output or reply.content for reply in results[0]] == [*([name] for name in "abcdfg"), "hi"]
    assert results[0] == results[1]


@pytest.mark.parametrize("method", ["steer", "follow_up"])
def test_a_joining_message_takes_a_key_and_a_context(rt, method):
    seen = []
    agent = rt.spawn("a", graph=chain(n=lambda state, node: seen.append(node.context)))
    for _ in range(2):
        getattr(agent, method)("Hi", key="k", context={"user": "ann"}).result(PATIENCE)
    assert seen == [{"user": "ann"}]
