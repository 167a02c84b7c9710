"""The testing kit itself."""

import asyncio

import pytest

import greenroom
from greenroom.testing import FakeClock, Fault, ScriptedModel, call, check_prompt, crash_everywhere


def test_a_scripted_model_takes_its_steps_in_order_and_says_when_they_run_out(rt):
    model = ScriptedModel(["a", "b"], lambda prompt: prompt["messages"][-1]["content"], Fault(ValueError("down")))
    agent = rt.spawn("a", llm=model)
    assert [agent.chat(text).content for text in ("1", "2")] == ["ab", "2"]
    for message in ("down", "has 3 steps"):
        with pytest.raises(greenroom.ModelError, match=message):
            agent.chat("more")
    assert len(model.prompts) == 4


def test_a_model_that_goes_by_the_prompt_serves_many_conversations(rt):
    kind = rt.define("k", llm=ScriptedModel("first", "second", by_prompt=True))
    assert [kind(key).chat("hi").content for key in "abab"] == ["first", "first", "second", "second"]


def test_a_prompt_with_an_unanswered_call_is_refused():
    asking = {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "name": "f", "arguments": {}}]}
    with pytest.raises(greenroom.InvalidRequest, match="no result"):
        check_prompt({"messages": [asking]})


def test_a_fake_clock_stamps_messages():
    clock = FakeClock(1000)
    with greenroom.Runtime(clock=clock) as rt:
        agent = rt.spawn("a")
        agent.chat("one"), clock.advance(5), agent.chat("two")
        assert [message["timestamp"] for message in agent.history()] == [1000, 1000, 1005, 1005]
    with pytest.raises(greenroom.UsageError):
        clock.advance(-1)


def test_a_fake_clock_calls_back_in_order_when_it_gets_there():
    async def main():
        clock, called = FakeClock(0), []
        timers = {when: clock.call_at(when, lambda when=when: called.append(when)) for when in (3, 1, 2, 9, 0)}
        clock.advance(3)
        timers[2].cancel()
        await clock.sleep_until(3)
        return called

    assert asyncio.run(main()) == [0, 1, 3]


def test_crashing_everywhere_finds_a_message_that_is_sent_again_without_a_key():
    def count(key):
        runs, counts = [], set()

        def scenario(rt):
            model = ScriptedModel(then=lambda prompt: call("buy") if prompt["messages"][-1]["role"] == "user" else "ok")
            rt.spawn("a", llm=model, tools={"buy": lambda: runs.append(1)}).chat("buy", key=key)

        places = []
        for crash in crash_everywhere(scenario):
            places.append((crash.write, crash.stored))
            counts.add(len(runs))
            runs.clear()
        assert places[:4] == [(0, False), (0, True), (1, False), (1, True)]
        return max(counts)

    assert (count("order-1"), count(None)) == (1, 2)


def test_a_failure_after_a_crash_says_which_crash():
    runs = []

    def scenario(rt):
        runs.append(1)
        rt.spawn("a").chat("hi")
        raise KeyError(len(runs))

    with pytest.raises(KeyError) as raised:
        list(crash_everywhere(scenario))
    assert raised.value.__notes__ == ["This followed a crash before write 0."]


def test_a_scenario_that_stores_nothing_is_refused():
    with pytest.raises(greenroom.UsageError, match="stored nothing"):
        list(crash_everywhere(lambda rt: None))
