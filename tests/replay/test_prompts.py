import copy
import random
import shutil
from pathlib import Path

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call, crash_everywhere

RULES = "Follow the rules of the aardvark handbook. " * 20


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def prompts_of(agent):
    return [agent.prompt(span.id) for turn in agent.timeline(1000) for span in turn.spans if span.kind == "model"]


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir() if file.is_file())


def test_each_prompt_is_kept_as_it_was_sent_after_the_code_has_changed(tmp_path):
    model = ScriptedModel(call("add", a=1, b=2), "3", "Hello", '{"a": 1}', then="Bye")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=model, system=RULES, tools=[add])
        agent.chat("1 + 2?")
        agent.chat("Hi")
        agent.configure(system="Be brief.", tools=None, output={"type": "object"})
        agent.chat("As JSON", window=1)
        agent.configure(output=None)
        agent.clear_history()
        agent.chat("Afresh")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert prompts_of(rt.get("a")) == model.prompts


@pytest.mark.parametrize("seed", range(5))
def test_whatever_middleware_does_to_a_prompt_is_kept(rt, seed):
    chance, sent = random.Random(seed), []

    class Meddle:
        async def model(self, request, proceed):
            messages = request.prompt["messages"]
            for _ in range(chance.randrange(4)):
                place = chance.randrange(len(messages))
                match chance.randrange(4):
                    case 0:
                        messages[place]["content"] += "!" * chance.choice([1, 200])
                    case 1:
                        messages.insert(place, {"role": "user", "content": "x" * chance.choice([1, 200])})
                    case 2:
                        messages.append(messages.pop(place))
                    case 3:
                        request.prompt["system"] = chance.choice(["", RULES])
            return await proceed(request)

    async def model(prompt):
        sent.append(copy.deepcopy(prompt))
        return chance.choice("ab")

    agent = rt.spawn("a", llm=model, middleware=[Meddle()])
    for _ in range(20):
        agent.chat(chance.choice("ab"))
    assert prompts_of(agent) == sent


def test_rewritten_messages_are_stored_once(tmp_path):
    class Shout:
        async def model(self, request, proceed):
            for message in request.prompt["messages"][::2]:
                message["content"] = message["content"].upper()
            return await proceed(request)

    model = ScriptedModel(then="Yes")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=model, middleware=[Shout()])
        for number in range(30):
            agent.chat(f"message {number} " + "." * 150)
        assert prompts_of(agent)[-1] == model.prompts[-1]
    assert stored(tmp_path).count(b"MESSAGE 3 ") == 1


def test_a_text_is_stored_once_and_erased_with_its_last_user(tmp_path):
    for deleted, left in ((None, 1), ("a", 1), ("b", 0)):
        with greenroom.Runtime(tmp_path / "a.db") as rt:
            if deleted is None:
                for name in "aab":
                    rt.spawn(name, system="zebra " + RULES).chat("Hi")
                    rt.get(name).stop()
            else:
                assert prompts_of(rt.get(deleted))[0]["system"] == "zebra " + RULES
                rt.get(deleted).delete()
        assert stored(tmp_path).count(b"zebra") == left


def test_a_crash_never_leaves_a_prompt_without_its_texts():
    def scenario(rt):
        model = ScriptedModel(call("add", a=1, b=2), "3", by_prompt=True)
        agent = rt.spawn("a", llm=model, system=RULES, tools=[add])
        agent.chat("1 + 2?", key="sum")
        return prompts_of(agent)

    for crash in crash_everywhere(scenario):
        assert [(each["system"], len(each["messages"])) for each in crash.result] == [(RULES, 1), (RULES, 3)], crash


def test_a_childs_prompt_outlasts_the_child(rt):
    inner = ScriptedModel("Done")
    helper = greenroom.SubAgent({"llm": inner, "system": RULES}, name="helper")
    agent = rt.spawn("a", llm=ScriptedModel(call("helper", task="Work"), "OK"), tools=[helper])
    (chunk,) = [each.event for each in agent.chat_stream("Go") if each.type == "child" and each.event.type == "chunk"]
    assert agent.prompt(chunk.id) == inner.prompts[0]


def test_a_turn_of_the_first_format_says_what_it_lacks(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "durability" / "formats" / "format-1.sqlite", tmp_path / "a.db")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        found = [prompt for agent in rt.agents() for prompt in prompts_of(agent)]
    assert found
    for prompt in found:
        assert (prompt["system"], prompt["tools"], prompt["missing"]) == (None, None, ["system", "tools"])
        assert prompt["messages"][-1]["role"] in ("user", "tool")


def test_only_a_model_call_has_a_prompt(rt):
    agent = rt.spawn("a", llm=ScriptedModel(call("add", a=1, b=2), "3"), tools=[add])
    agent.chat("1 + 2?")
    with pytest.raises(greenroom.UsageError, match="called no model"):
        agent.prompt(agent.timeline()[0].spans[1].id)
    with pytest.raises(greenroom.UsageError, match="no span 'nothing'"):
        agent.prompt("nothing")


def test_the_timeline_keeps_failures_decisions_and_stop_reasons(rt):
    steps = greenroom.RateLimitError("slow down"), call("add", a=1, b=2), {"content": "It is", "stop": "length"}
    tools, retry = [greenroom.tool(add, approval=True)], greenroom.Retry(delay=0)
    agent = rt.spawn("a", llm=ScriptedModel(*steps), tools=tools, middleware=[retry])
    agent.deny(agent.chat("1 + 2?").pending[0].id, reason="Not today")
    (turn,) = agent.timeline()
    assert [(span.stop, span.failures) for span in turn.spans] == [
        ("tool_calls", ("RateLimitError: slow down",)),
        (None, ()),
        ("length", ()),
    ]
    assert [(each.verdict, each.reason) for each in turn.spans[1].decisions] == [("denied", "Not today")]
    assert turn.stop == "length"
