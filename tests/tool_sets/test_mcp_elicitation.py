"""Questions from a server that ends its request to ask. `test_mcp_everything.py` has one that keeps it open."""

import subprocess
import sys

import pytest

import greenroom
from support import wait_until
from support.mcp_processes import command, lines, stdio
from support.tool_sets import obedient, order


def test_a_form_is_a_question_that_comes_again_until_its_answer_fits(rt, tmp_path):
    agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, prefix="s")])
    (question,) = agent.chat(order("s_book")).pending
    assert (question.kind, question.payload["server"], question.payload["message"]) == ("input", "s", "How many seats?")
    assert question.payload["schema"]["required"] == ["seats"]
    for wrong, problem in [({"seats": "two"}, "seats"), (2, "seats, window"), ({"seats": 2, "x": {}}, "each field")]:
        (question,) = agent.resume(question.id, wrong).pending
        assert problem in question.payload["problem"]
    (question,) = agent.resume(question.id, {"seats": 2}).pending
    assert question.payload["message"] == "In whose name?" and "problem" not in question.payload
    assert agent.resume(question.id, "Ada").content == "Ada: seats=2 window=False"

    (question,) = agent.chat(order("s_book")).pending
    assert agent.deny(question.id).content == "decline"
    assert lines(tmp_path / "calls") == ["book"]


@pytest.mark.slow
def test_each_answer_may_come_after_a_restart(tmp_path):
    def visit(act):
        with greenroom.Runtime(tmp_path / "store.db") as rt:
            return act(rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, approval=True)]))

    reply = visit(lambda agent: agent.chat(order("book")))
    reply = visit(lambda agent: agent.approve(reply.pending[0].id))
    reply = visit(lambda agent: agent.resume(reply.pending[0].id, {"seats": 3, "window": True}))
    assert visit(lambda agent: agent.resume(reply.pending[0].id, "Ada")).content == "Ada: seats=3 window=True"
    assert lines(tmp_path / "calls") == ["book"]


@pytest.mark.slow
def test_answers_that_were_sent_before_a_crash_are_not_sent_again(tmp_path):
    source = (
        "import greenroom, sys; from greenroom.testing import *\n"
        "rt = greenroom.Runtime(sys.argv[1])\n"
        "agent = rt.spawn('a', llm=ScriptedModel(call('book')), tools=[greenroom.MCP(sys.argv[2:])])\n"
        "reply = agent.resume(agent.chat('go').pending[0].id, {'seats': 1})\n"
        "agent.resume(reply.pending[0].id, 'block')"
    )
    with subprocess.Popen([sys.executable, "-c", source, tmp_path / "store.db", *command(tmp_path)]) as host:
        try:
            wait_until(lambda: lines(tmp_path / "calls"))
        finally:
            host.kill()
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path)])
        wait_until(lambda: "outcome is unknown" in agent.history()[-1]["content"])
    assert lines(tmp_path / "calls") == ["book"]
