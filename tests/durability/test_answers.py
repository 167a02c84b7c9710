"""An answer reaches the question that it was given to, and what ran is what the history shows."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import PATIENCE
from support.durable import calling, payer


def test_a_key_cannot_stand_for_two_messages(store):
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", llm=ScriptedModel("one"))
        assert agent.chat("first", key="k").content == agent.chat("first", key="k").content == "one"
        with pytest.raises(greenroom.UsageError, match="key"):
            agent.chat("second", key="k")
        assert len(agent.history()) == 2


def test_edited_arguments_are_in_the_history_and_the_events_after_a_restart(path):
    paid, events = [], []
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", **payer(paid), subscribers=[events.append])
        agent.approve(agent.chat("go").pending[0].id, arguments={"amount": 2})
    with greenroom.Runtime(path) as rt:
        assert rt.get("a").history()[1]["tool_calls"][0]["arguments"] == {"amount": 2}
    last = [event for event in events if event.type == "tool_start"][-1]
    assert (paid, last.arguments, last.edited) == ([2], {"amount": 2}, True)


def test_an_answer_does_not_go_to_a_question_that_has_changed(rt):
    cheapest = ["XY1"]

    def book() -> str:
        flight = cheapest[0]
        return f"{flight}: {greenroom.interrupt(f'Book {flight}?')}"

    agent = rt.spawn("a", llm=calling(call("book")), tools=[book])
    (first,) = agent.chat("go").pending
    cheapest[0] = "XY2"
    (second,) = agent.resume(first.id, "yes").pending
    assert second.payload == "Book XY2?"
    assert agent.resume(second.id, "no").content == "XY2: no"


def test_a_change_to_state_before_a_question_counts_once(store):
    def count(context: greenroom.ToolContext) -> str:
        context.state["count"] = context.state.get("count", 0) + 1
        return greenroom.interrupt("first?") + greenroom.interrupt("second?")

    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", llm=calling(call("count")), tools=[count])
        reply = agent.chat("go")
        while reply.pending:
            reply = agent.resume(reply.pending[0].id, "x")
        assert (reply.content, agent.state()) == ("xx", {"count": 1})


def test_a_message_that_was_sent_before_a_question_does_not_withdraw_it(rt):
    paid, sent = [], threading.Event()
    options = payer(paid)
    model = options.pop("llm")

    async def slow(request, proceed):
        await asyncio.to_thread(sent.wait, PATIENCE)
        return await proceed(request)

    agent = rt.spawn("a", llm=model, **options, middleware=[SimpleNamespace(model=slow)])
    first, _ = agent.send("go"), agent.send("and this")
    sent.set()
    agent.approve(first.result().pending[0].id)
    assert paid == [5]


def test_an_approval_for_a_misspelt_tool_is_an_error_and_the_tool_does_not_run(rt):
    paid = []

    def pay() -> None:
        paid.append(1)

    agent = rt.spawn("a", llm=calling(call("pay")), tools=[pay], middleware=[greenroom.ToolApproval(["pya"])])
    with pytest.raises(greenroom.UsageError, match="pya"):
        agent.chat("go")
    assert paid == []


@pytest.mark.parametrize("what", ["context", "answer"])
def test_a_context_or_an_answer_past_its_limit_is_refused_and_nothing_is_lost(rt, what):
    def ask() -> str:
        return greenroom.interrupt("well?")

    limits = greenroom.Limits(state_mb=1, message_mb=1)
    agent = rt.spawn("a", llm=calling(call("ask")), tools=[ask], limits=limits)
    (question,) = agent.chat("go").pending
    large = "x" * 2_000_000
    with pytest.raises(greenroom.Error, match="_mb"):
        agent.chat("again", context=large) if what == "context" else agent.resume(question.id, large)
    assert agent.resume(question.id, "fine").content == "fine"
