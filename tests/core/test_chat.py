"""Turns, history and configuration."""

import asyncio
import json
import threading

import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import said, wait_until


def test_an_agent_without_a_model_echoes_and_says_so(rt):
    reply = rt.spawn("a").chat("hello there")
    assert "echo model" in reply.content
    assert reply.content.endswith("hello there")
    assert (reply.status, reply.role, reply.pending) == ("done", "assistant", ())


def test_the_prompt_is_plain_data_with_the_whole_conversation(rt):
    model = ScriptedModel("one", "two")
    agent = rt.spawn("a", llm=model, system="Be brief.")
    agent.chat("first")
    reply = agent.chat("second")
    assert model.prompts[1] == {
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": "first"},
            {"role": "assistant", "content": "one"},
            {"role": "user", "content": "second"},
        ],
        "tools": [],
    }
    history = agent.history()
    assert [set(message) for message in history] == [{"id", "role", "content", "timestamp"}] * 4
    assert (history[-1]["id"], history[-1]["timestamp"]) == (reply.id, reply.timestamp)
    assert len({message["id"] for message in history}) == 4


def plain(prompt):
    return "ab"


async def coroutine(prompt):
    return {"content": "ab"}


def generator(prompt):
    yield "a"
    yield {"content": "b"}


async def async_generator(prompt):
    yield "a"
    yield "b"


class Callable:
    async def __call__(self, prompt):
        return iter("ab")


@pytest.mark.parametrize(
    "llm",
    [plain, coroutine, generator, async_generator, Callable(), lambda p: ["a", "b"], lambda p: coroutine(p)],
)
def test_any_callable_is_a_model(rt, llm):
    agent = rt.spawn("a", llm=llm)
    assert agent.chat("hi").content == "ab"
    assert "".join(event.delta for event in agent.chat_stream("hi") if event.type == "chunk") == "ab"


def test_a_model_cannot_damage_the_history_or_the_tools(rt):
    seen = []

    def vandal(prompt):
        seen.append(json.loads(json.dumps(prompt)))
        for message in prompt["messages"]:
            message["content"] = "damaged"
            for tool_call in message.get("tool_calls", ()):
                tool_call["arguments"]["items"].append("damaged")
        prompt["tools"][0]["parameters"].clear()
        prompt["messages"].clear()
        return call("keep", items=[1]) if len(seen) == 1 else "fine"

    def keep(items):
        items.append("damaged")

    agent = rt.spawn("a", llm=vandal, tools=[keep])
    agent.chat("one")
    agent.chat("two")
    assert "damaged" not in json.dumps([seen, agent.history()])
    assert seen[-1]["tools"] == seen[0]["tools"]


@pytest.mark.parametrize("raised", [RuntimeError("boom"), SystemExit(3), asyncio.CancelledError(), StopIteration()])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_failing_model_fails_only_its_turn(rt, raised, is_async):
    def failing(prompt):
        if len(prompt["messages"]) == 1:
            raise raised
        return "better"

    async def failing_async(prompt):
        return failing(prompt)

    agent = rt.spawn("a", llm=failing_async if is_async else failing)
    with pytest.raises(greenroom.ModelError) as caught:
        agent.chat("one")
    assert caught.value.__cause__ is not None
    assert agent.status().state == "error"
    assert agent.chat("two").content == "better"
    assert agent.status().state == "idle"


@pytest.mark.parametrize("reply", [None, 7, b"bytes", {"text": "x"}, {"content": 7}, {"tool_calls": "x"}, [7]])
def test_a_reply_of_the_wrong_shape_is_a_clear_error(rt, reply):
    with pytest.raises(greenroom.ModelError, match="model"):
        rt.spawn("a", llm=lambda prompt: reply).chat("hi")


def test_a_message_that_the_provider_refuses_does_not_break_later_turns(rt):
    model = ScriptedModel(greenroom.InvalidRequest("bad image"), "fine")
    agent = rt.spawn("a", llm=model)
    with pytest.raises(greenroom.InvalidRequest):
        agent.chat("poison")
    agent.chat("hello")
    assert model.prompts[-1]["messages"] == [{"role": "user", "content": "hello"}]
    assert agent.history()[0]["excluded"] is True


def test_an_empty_reply_is_not_sent_back(rt):
    agent = rt.spawn("a", llm=ScriptedModel("", "fine"))
    assert agent.chat("one").content == ""
    assert agent.chat("two").content == "fine"


def test_broken_characters_are_mended(rt):
    agent = rt.spawn("a", llm=ScriptedModel(["\ud83d", "\ude00", "\x00\ud83d"], "ok"))
    assert agent.chat("half \ud83d").content == "😀\x00\ufffd"
    assert agent.chat("again").content == "ok"
    assert agent.history()[0]["content"] == "half \ufffd"


def test_the_round_limit_raises_and_leaves_a_valid_history(rt):
    model = ScriptedModel(then=call("again"))
    agent = rt.spawn("a", llm=model, tools={"again": lambda: "more"})
    with pytest.raises(greenroom.LimitExceeded, match="rounds=25"):
        agent.chat("go")
    assert len(model.prompts) == 25
    agent.configure(llm=ScriptedModel("done"))
    assert agent.chat("stop").content == "done"


def test_an_endless_reply_meets_the_size_limit(rt):
    def endless(prompt):
        while True:
            yield "x" * 1000

    with pytest.raises(greenroom.LimitExceeded, match="message_mb"):
        rt.spawn("a", llm=endless, limits=greenroom.Limits(message_mb=1)).chat("go")


def test_messages_sent_at_once_run_in_order(rt):
    agent = rt.spawn("a", llm=lambda prompt: f"saw {len(prompt['messages'])}")
    turns = [agent.send(f"m{i}") for i in range(50)]
    assert [turn.result().content for turn in turns] == [f"saw {2 * i + 1}" for i in range(50)]


def test_the_same_key_runs_once(rt):
    model = ScriptedModel(then="answer")
    agent = rt.spawn("a", llm=model)
    first, second = agent.send("hi", key="k"), agent.send("hi", key="k")
    assert first.result() == second.result() == agent.chat("hi", key="k")
    assert len(model.prompts) == 1


def test_a_timeout_cancels_the_turn(rt):
    agent = rt.spawn("a", llm=ScriptedModel(Fault(), "next"))
    with pytest.raises(TimeoutError):
        agent.chat("stall", timeout=0.2)
    agent.configure(llm=ScriptedModel("next"))
    assert agent.chat("again").content == "next"


def test_status_and_history_answer_in_the_middle_of_a_turn(rt):
    model = ScriptedModel(Fault())
    agent = rt.spawn("a", llm=model)
    agent.send("one")
    agent.send("two").accepted.result()
    wait_until(lambda: model.prompts)
    status = agent.status()
    assert (status.state, status.message_count, status.queued) == ("thinking", 1, 1)
    assert said(agent) == [("user", "one")]


def test_a_conversation_is_seeded_from_plain_dicts_and_exported_the_same_way(rt):
    seed = [
        {"role": "system", "content": "Speak French."},
        {"role": "user", "content": "add"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "name": "add", "arguments": '{"a": 1}'}]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
        {"role": "assistant", "content": "un"},
    ]
    model = ScriptedModel("deux", "deux")
    first = rt.spawn("a", llm=model, history=seed)
    second = rt.spawn("b", llm=model, history=first.history())
    first.chat("next")
    second.chat("next")
    assert model.prompts[0] == model.prompts[1]
    assert model.prompts[0]["system"] == "Speak French."
    assert model.prompts[0]["messages"][1]["tool_calls"] == [{"id": "c", "name": "add", "arguments": {"a": 1}}]


@pytest.mark.parametrize(
    ("seed", "cause"),
    [
        ([{"role": "robot", "content": "x"}], r"history\[0\].*role"),
        ([{"role": "user"}], "no content"),
        ([{"role": "tool", "tool_call_id": "c", "content": "x"}], "no open tool call"),
        ([{"role": "assistant", "tool_calls": [{"id": "c", "name": "f"}]}], "before the tool call 'c' has its result"),
        ("hello", "list of message dicts"),
    ],
)
def test_a_bad_seed_names_the_cause(rt, seed, cause):
    with pytest.raises(greenroom.UsageError, match=cause):
        rt.spawn("a", history=seed)


def test_clearing_waits_for_earlier_turns_and_comes_before_later_ones(rt):
    release = threading.Event()
    agent = rt.spawn("a", llm=lambda prompt: release.wait() and "ok")
    agent.send("one")
    agent.send("two")

    async def clear_between():
        clearing = asyncio.ensure_future(agent.aio.clear_history())
        await asyncio.sleep(0)
        later = agent.send("three")
        release.set()
        await clearing
        await later

    asyncio.run(clear_between())
    assert said(agent) == [("user", "three"), ("assistant", "ok")]


def test_configure_changes_options_and_a_bad_one_changes_nothing(rt):
    model = ScriptedModel(then="ok")
    agent = rt.spawn("a", llm=model, system="old")
    with pytest.raises(greenroom.UsageError, match="did you mean 'tools'"):
        agent.configure(system="lost", tool=[])
    agent.chat("one")
    agent.configure(system="new")
    agent.chat("two")
    agent.configure(system=None)
    agent.chat("three")
    assert [prompt["system"] for prompt in model.prompts] == ["old", "new", ""]


@pytest.mark.parametrize("message", ["", "  ", None, 7, [], {"role": "assistant", "content": "x"}])
def test_a_bad_message_is_refused_and_nothing_is_stored(rt, message):
    agent = rt.spawn("a")
    with pytest.raises(greenroom.UsageError):
        agent.chat(message)
    assert agent.history() == []


def test_usage_adds_up_for_the_reply_and_the_agent(rt):
    usage = {"usage": {"input_tokens": 10, "output_tokens": 2}}
    agent = rt.spawn("a", llm=ScriptedModel([call("f"), usage], then=["ok", usage]), tools={"f": lambda: 1})
    reply = agent.chat("one")
    assert (reply.usage.input_tokens, reply.usage["output_tokens"]) == (20, 4)
    agent.chat("two")
    assert agent.usage().input_tokens == 30
