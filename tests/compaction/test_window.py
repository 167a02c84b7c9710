import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import said
from support.windows import SmallModel, exchanges, facts, facts_in


def round_of(number):
    return [
        {"role": "user", "content": f"question {number}"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": f"c{number}", "name": "look", "arguments": {}}]},
        {"role": "tool", "tool_call_id": f"c{number}", "content": "found"},
        {"role": "assistant", "content": f"answer {number}"},
    ]


HISTORY = [{"role": "system", "content": "Be brief."}, *round_of(1), *round_of(2)]


@pytest.mark.parametrize("window", range(len(HISTORY) + 2))
def test_no_window_parts_a_call_from_its_result(rt, window):
    model = ScriptedModel("ok")
    agent = rt.spawn("a", llm=model, history=HISTORY, window=window)
    before = agent.history()
    agent.chat("hi")
    expected = HISTORY[1:][-window:] if window else []
    if expected and expected[0]["role"] == "tool":
        del expected[0]
    assert model.prompts[0]["messages"] == [*expected, {"role": "user", "content": "hi"}]
    assert model.prompts[0]["system"] == "Be brief."
    assert agent.history()[:-2] == before


def test_a_window_of_nothing_sees_its_own_turn_and_stores_it(rt):
    model = ScriptedModel("one", call("look"), "two")
    agent = rt.spawn("a", llm=model, tools={"look": lambda: "found"}, window=0)
    agent.chat("first")
    agent.chat("second")
    assert [message["content"] for message in model.prompts[2]["messages"]] == ["second", "", "found"]
    assert len(said(agent)) == 6


def test_the_window_of_a_call_replaces_the_agents_for_that_call(rt):
    model = ScriptedModel(then="ok")
    agent = rt.spawn("a", llm=model, history=exchanges(5), window=2)
    agent.chat("hi", window=0)
    agent.send("hi", window=6).result()
    list(agent.chat_stream("hi", window=4))
    agent.chat("hi")
    assert [len(prompt["messages"]) for prompt in model.prompts] == [1, 7, 5, 3]


def test_a_window_neither_sees_nor_replaces_the_summary_of_the_whole(rt):
    model = SmallModel(4000)
    agent = rt.spawn("a", llm=model, history=exchanges(60))
    agent.compact()
    agent.chat("hi", window=0)
    assert model.prompts[-1]["messages"] == [{"role": "user", "content": "hi"}]
    agent.chat("hi", window=102)
    assert facts_in(model.prompts[-1]) == facts(60)[10:]
    written = len(model.summaries)
    agent.chat("hi")
    assert facts_in(model.prompts[-1]) == facts(60)
    assert len(model.summaries) == written
    assert not model.refused


@pytest.mark.parametrize("window", [-1, 1.5, "3", True])
def test_a_wrong_window_is_refused(rt, window):
    with pytest.raises(greenroom.UsageError, match="window"):
        rt.spawn("a", window=window)
    with pytest.raises(greenroom.UsageError, match="window"):
        rt.spawn("b").chat("hi", window=window)
