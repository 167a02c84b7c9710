"""Steering, follow-ups and cancelling."""

import asyncio
import threading

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until


class Gate:
    """A tool that runs until it is let through."""

    __name__ = "gate"

    def __init__(self):
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self):
        self.entered.set()
        self.release.wait(PATIENCE)
        return "through"


def test_steering_lands_after_the_results_and_a_follow_up_after_the_answer(rt):
    gate = Gate()
    agent = rt.spawn("a", llm=ScriptedModel(call("gate"), "corrected", "followed"), tools=[gate])
    turn = agent.send("go")
    gate.entered.wait(PATIENCE)
    later = agent.follow_up("and then")
    steered = agent.steer("correction")
    gate.release.set()
    assert turn.result().content == later.result().content == steered.result().content == "followed"
    assert [content for _, content in said(agent)] == [
        "go", "", "through", "correction", "corrected", "and then", "followed",
    ]  # fmt: skip


def test_steering_during_the_last_model_call_is_answered(rt):
    gate = Gate()
    agent = rt.spawn("a", llm=lambda prompt: gate() and f"saw {len(prompt['messages'])}")
    turn = agent.send("go")
    gate.entered.wait(PATIENCE)
    agent.steer("wait")
    gate.release.set()
    assert turn.result().content == "saw 3"


def test_steering_an_idle_agent_starts_a_turn(rt):
    agent = rt.spawn("a", llm=ScriptedModel("one", "two"))
    assert agent.steer("hi").result().content == "one"
    assert agent.follow_up("hi").result().content == "two"


def test_each_follow_up_gets_its_own_rounds(rt):
    gate = Gate()
    agent = rt.spawn("a", llm=lambda prompt: gate(), limits=greenroom.Limits(rounds=1))
    turn = agent.send("go")
    gate.entered.wait(PATIENCE)
    agent.follow_up("more")
    gate.release.set()
    assert turn.result().status == "done"


def test_cancel_answers_the_open_call_with_an_unknown_outcome(rt):
    signals = []

    def slow(context: greenroom.ToolContext):
        signals.append(context.cancelled)
        context.cancelled.wait(PATIENCE)

    agent = rt.spawn(
        "a", llm=ScriptedModel([call("slow"), call("quick")], "ok"), tools={"slow": slow, "quick": lambda: 1}
    )
    stream = agent.chat_stream("go")
    next(event for event in stream if event.type == "tool_end")
    wait_until(lambda: signals)
    assert agent.cancel() is True
    assert stream.result().status == "cancelled"
    assert signals[0].wait(PATIENCE)
    assert agent.chat("next").content == "ok"
    cut_off, finished = agent.history()[2:4]
    assert cut_off["cancelled"]
    assert "cancelled" in cut_off["content"]
    assert "unknown" in cut_off["content"]
    assert finished["content"] == "1"


def test_cancel_keeps_what_the_user_has_seen(rt):
    model = ScriptedModel(call("f"), ["a", "b", "c", "d", "e", Fault()], "ok")
    agent = rt.spawn("a", llm=model, tools={"f": lambda: "result"})
    stream = agent.chat_stream("go")
    chunk = next(event for event in stream if event.type == "chunk" and event.delta == "e")
    stream.cancel()
    reply = stream.result()
    assert (reply.status, reply.content, reply.id) == ("cancelled", "abcde", chunk.id)
    assert agent.history()[-1]["cancelled"] is True
    agent.chat("next")
    assert [message["content"] for message in model.prompts[-1]["messages"]] == ["go", "", "result", "abcde", "next"]


def test_cancel_works_on_a_tool_that_ignores_it(rt):
    entered = threading.Event()

    async def stubborn():
        entered.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.Event().wait()

    agent = rt.spawn("a", llm=ScriptedModel(call("stubborn"), "ok"), tools=[stubborn])
    turn = agent.send("go")
    entered.wait(PATIENCE)
    agent.cancel()
    assert turn.result().status == "cancelled"
    assert agent.chat("next").content == "ok"


def test_cancel_works_on_a_model_that_never_yields_to_the_loop(rt):
    async def flood(prompt):
        while True:
            yield "x"

    agent = rt.spawn("a", llm=flood, limits=greenroom.Limits(message_mb=None))
    stream = agent.chat_stream("go")
    next(event for event in stream if event.type == "chunk")
    assert agent.cancel() is True


def test_cancel_closes_a_plain_generator(rt):
    closed = threading.Event()

    def flood(prompt):
        try:
            while True:
                yield "x"
        finally:
            closed.set()

    agent = rt.spawn("a", llm=flood)
    stream = agent.chat_stream("go")
    while next(stream).type != "chunk":
        pass
    agent.cancel()
    assert closed.wait(PATIENCE)


def test_cancelling_one_waiting_turn_leaves_the_others(rt):
    gate = Gate()
    agent = rt.spawn("a", llm=lambda prompt: gate())
    first, second, third = (agent.send(text) for text in ("one", "two", "three"))
    second.cancel()
    assert second.result().status == "cancelled"
    gate.release.set()
    assert first.result().status == third.result().status == "done"
    assert [content for role, content in said(agent) if role == "user"] == ["one", "three"]


def test_cancel_keeps_steering_that_was_not_used(rt):
    model = ScriptedModel(Fault())
    agent = rt.spawn("a", llm=model)
    agent.send("go")
    wait_until(lambda: model.prompts)
    steered = agent.steer("correction")
    agent.cancel()
    assert steered.result().status == "cancelled"
    assert said(agent) == [("user", "go"), ("user", "correction")]
    assert agent.status().state == "idle"


def test_cancelling_an_idle_agent_does_nothing(rt):
    assert rt.spawn("a").cancel() is False
