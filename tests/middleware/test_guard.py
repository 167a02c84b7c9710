import threading
from contextlib import suppress
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import said, wait_until
from support.wire import PNG, serving
from support.wire import reply as wire_reply


def redact(text, turn):
    if "forbidden" in text:
        raise greenroom.Refused("Not that.")
    return text.replace("secret", "***") if "secret" in text else None


def heard(prompt):
    return " | ".join(str(message["content"]) for message in prompt["messages"] if message["role"] == "user")


@greenroom.tool(approval=True)
def act() -> str:
    """Act."""
    return "acted"


def test_an_input_guard_replaces_or_refuses(rt):
    agent = rt.spawn("a", llm=heard, middleware=[greenroom.Guard(input=redact)])
    assert agent.chat("my secret", key="k").content == agent.chat("my secret", key="k").content == "my ***"
    with pytest.raises(greenroom.Refused, match="Not that"):
        agent.chat("forbidden")
    assert agent.ref.ask("a secret").content == "my *** | a ***"
    agent.chat(["secret", greenroom.Image(PNG)])
    assert [part.get("text", part["type"]) for part in agent.history()[-2]["content"]] == ["***", "image"]
    assert "forbidden" not in str(agent.history())


@pytest.mark.parametrize(
    "options", [{"deps": lambda _: 1 / 0}, {"middleware": [greenroom.Guard(input=lambda *_: 1 / 0)]}]
)
def test_a_message_that_no_guard_has_passed_stays_out_of_the_history(rt, options):
    agent = rt.spawn("a", **{"middleware": [greenroom.Guard(input=redact)]} | options)
    with pytest.raises(greenroom.Error, match="ZeroDivisionError"):
        agent.chat("secret")
    assert agent.history() == []


def test_a_guard_that_returns_a_verdict_is_a_mistake(rt):
    with pytest.raises(greenroom.MiddlewareError, match=r"raises greenroom\.Refused"):
        rt.run("hi", middleware=[greenroom.Guard(input=lambda *_: False)])


def test_steering_and_follow_ups_are_guarded_once_and_stay_so_after_a_restart(tmp_path):
    seen, release = [], threading.Event()

    def check(text, turn):
        seen.append(text)
        return redact(text, turn)

    def options():
        model = ScriptedModel(call("wait"), call("act"), heard, heard, by_prompt=True)
        return {
            "llm": model,
            "tools": {"wait": lambda: release.wait(), "act": act},
            "middleware": [greenroom.Guard(input=check)],
        }

    with greenroom.Runtime(path := tmp_path / "a.db") as rt:
        agent = rt.spawn("a", **options())
        turn = agent.send("secret 1")
        wait_until(lambda: len(agent.history()) == 2)
        agent.steer("secret 2")
        agent.follow_up("secret 3")
        refused = agent.steer("forbidden")
        wait_until(lambda: "forbidden" in seen)
        release.set()
        (question,) = turn.result().pending
        refused.cancel()
        refused.result()
    with greenroom.Runtime(path) as rt:
        assert rt.spawn("a", **options()).approve(question.id).content == "*** 1 | *** 2 | *** 3"
    with greenroom.Runtime(path) as rt:
        assert "secret" not in str(rt.get("a").history())
    assert seen == ["secret 1", "secret 2", "secret 3", "forbidden"]


def test_the_history_that_comes_with_a_run_is_guarded(rt):
    earlier = [("user", "secret"), ("assistant", "a"), ("user", "forbidden"), ("assistant", "b")]
    kind = rt.define("guarded", llm=heard, middleware=[greenroom.Guard(input=redact)])
    reply = kind.run("hi", history=[{"role": role, "content": text} for role, text in earlier])
    assert reply.content == "*** | (This message was refused.) | hi"


def test_the_messages_of_a_graphs_first_state_are_guarded(rt):
    graph = greenroom.Graph().add_node("n", lambda state: {"heard": heard(state)}).add_edge(greenroom.START, "n")
    agent = rt.spawn("a", graph=graph, middleware=[greenroom.Guard(input=redact)])
    assert agent.invoke({"messages": [{"role": "user", "content": "secret"}]}).output["heard"] == "***"


@given(st.sets(st.integers(1, 11)))
def test_no_event_holds_what_an_output_guard_replaced(cuts):
    text, edges = "the secret is", [0, *sorted(cuts), None]
    pieces = [{"thinking": "a secret"}, *(text[a:b] for a, b in pairwise(edges))]
    with greenroom.Runtime() as rt:
        agent = rt.spawn("a", llm=ScriptedModel(pieces), middleware=[greenroom.Guard(output=redact)])
        events = list(agent.chat_stream("hi"))
        assert [event.delta for event in events if event.type == "chunk"] == ["the *** is"]
        assert "secret" not in f"{events} {agent.history()}"


def test_a_refused_or_cancelled_reply_is_not_kept(rt):
    model = ScriptedModel(["forbidden", " words"], ["secret", Fault()], [{"thinking": "hm"}, "fine"])
    events = []
    agent = rt.spawn("a", llm=model, middleware=[greenroom.Guard(output=redact)], subscribers=[events.append])
    with pytest.raises(greenroom.Refused):
        agent.chat("1")
    agent.send("2")
    wait_until(lambda: len(model.prompts) == 2)
    agent.cancel()
    assert agent.chat("3").thinking == "hm"
    assert said(agent) == [("user", "1"), ("user", "2"), ("user", "3"), ("assistant", "fine")]
    assert [event.delta for event in events if event.type in ("chunk", "thinking")] == ["hm", "fine"]


def test_a_tools_result_that_ends_the_turn_is_guarded(rt):
    tools = {"tell": lambda: greenroom.ToolResult("secret", ends_turn=True)}
    assert (
        rt.run("hi", llm=ScriptedModel(call("tell")), tools=tools, middleware=[greenroom.Guard(output=redact)]).content
        == "***"
    )


def test_the_models_that_a_guard_calls_are_counted_and_it_does_not_guard_itself():
    def spending(tokens):
        return lambda _: {"content": "ok", "usage": {"input_tokens": tokens}}

    async def later(text, turn):
        await judge.aio.run(text)

    guard = greenroom.Guard(input=lambda text, turn: judge.run(text).output, output=later)
    with greenroom.Runtime(middleware=[guard]) as rt:
        judge = rt.define("judge", llm=spending(10))
        agent = rt.spawn("a", llm=spending(1))
        assert agent.chat("hi").usage.input_tokens == agent.usage().input_tokens == 21


def _failed_run(judge):
    with pytest.raises(greenroom.OutputError):
        judge.run("hi", output=int)


def _failed_stream(judge):
    with pytest.raises(greenroom.OutputError):
        list(judge("1").chat_stream("hi", output=int))


def _waited_for_twice(judge):
    turn = judge("1").send("hi", key="once")
    assert turn.result() == turn.result() == judge("1").chat("hi", key="once")


def _approved(judge):
    judge("1").approve(judge("1").chat("act").pending[0].id)


def _approved_in_a_stream(judge):
    list(judge("1").approve_stream(judge("1").chat("act").pending[0].id))


@pytest.mark.parametrize(
    "ask",
    [
        lambda judge: judge("1").send("hi").result(),
        lambda judge: judge("1").steer("hi").result(),
        lambda judge: list(judge("1").chat_stream("hi")),
        lambda judge: list(judge.run_stream("hi")),
        _failed_run,
        _failed_stream,
        _waited_for_twice,
        _approved,
        _approved_in_a_stream,
    ],
)
def test_a_guards_model_calls_count_once_however_it_asks(store, ask):
    prompts = []

    def judging(prompt):
        prompts.append(prompt)
        calls = [{"name": "act"}] * (prompt["messages"][-1]["content"] == "act")
        return {"content": "fine", "tool_calls": calls, "usage": {"input_tokens": 10}}

    def check(text, turn):
        ask(judge)

    with greenroom.Runtime(store) as rt:
        judge = rt.define("judge", llm=judging, tools=[act])
        agent = rt.spawn("a", llm=heard, middleware=[greenroom.Guard(input=check)])
        assert agent.chat("hi").usage.input_tokens == 10 * len(prompts) > 0
        assert not rt.summaries("~once/")
        judge = rt.define("other", llm=judging, tools=[act])
        agent.configure(middleware=[greenroom.CallBudget(model_calls=1), greenroom.Guard(input=check)])
        with pytest.raises(greenroom.LimitExceeded, match="model_calls"):
            agent.chat("hi")


def test_turn_middleware_gets_a_reply_plain_messages_and_state(rt):
    class Audit:
        async def turn(self, turn: greenroom.TurnContext, proceed):
            turn.state["begun"] = turn.state.get("begun", 0) + 1
            reply = await proceed(turn)
            turn.state["seen"] = [reply.content, reply.output, reply.status, [m["role"] for m in turn.history]]
            return reply

    model = ScriptedModel(call("act"), "[1]", by_prompt=True)
    agent = rt.spawn("a", llm=model, tools=[act], output=list[int], middleware=[Audit()])
    assert agent.approve(agent.chat("hi").pending[0].id).output == [1]
    assert agent.state() == {"begun": 1, "seen": ["[1]", [1], "done", ["user", "assistant", "tool", "assistant"]]}


def test_turn_middleware_may_change_the_input_and_the_reply(rt):
    class Shout:
        async def turn(self, turn, proceed):
            turn.input += "!"
            reply = await proceed(turn)
            return msgspec.structs.replace(reply, content=reply.content.upper())

    assert rt.run("hi", llm=heard, middleware=[Shout()]).content == "HI!"


def test_turn_middleware_gets_a_functions_own_value(rt):
    class Stamp:
        async def turn(self, turn, proceed):
            return {**await proceed(turn), "by": turn.agent}

    graph = greenroom.Graph().add_node("n", lambda state: {"n": 1}).add_edge(greenroom.START, "n")
    assert rt.spawn("a", graph=graph, middleware=[Stamp()]).invoke({}).output == {"n": 1, "by": "a"}


def test_a_model_that_a_guard_calls_directly_is_counted(rt):
    with serving(lambda _: wire_reply("openai", False, ["clean"])) as url:
        judge = greenroom.model("openai-chat:gpt-5.4", base_url=url, api_key="test", stream=False)
        guard = greenroom.Guard(input=lambda text, turn: judge.complete(text)["content"])
        reply = rt.run("hi", llm=heard, middleware=[guard])
    assert (reply.content, reply.usage.input_tokens) == ("clean", 100)


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("word", ["secret", "forbidden"])
def test_children_at_any_depth_inherit_an_output_guard_but_no_input_guard(rt, word, background):
    inputs, events = [], []
    inner = greenroom.SubAgent({"llm": ScriptedModel(["the ", word])}, name="inner")
    middle = {"llm": ScriptedModel(call("inner", task="task"), "also secret"), "tools": [inner]}
    agent = rt.spawn(
        "a",
        llm=ScriptedModel(call("outer", task="task"), then="Done."),
        tools=[greenroom.SubAgent(middle, name="outer", background=background)],
        middleware=[greenroom.Guard(input=lambda text, turn: inputs.append(text), output=redact)],
        subscribers=[events.append],
    )
    assert agent.chat("hi").content == "Done."
    wait_until(lambda: "also ***" in str(agent.history()) and "also ***" in str(events))
    assert word not in str(events) and inputs == ["hi"]


def test_a_runtimes_guard_checks_a_childs_reply_once():
    guard = greenroom.Guard(input=redact, output=lambda text, turn: f"{text}!")
    with greenroom.Runtime(middleware=[guard]) as rt:
        child = greenroom.SubAgent({"llm": ScriptedModel("Hi")}, name="child")
        agent = rt.spawn("a", llm=ScriptedModel(call("child", task="go"), "Done"), tools=[child])
        agent.chat("hi")
        assert agent.history()[-2]["content"] == "Hi!"


def test_a_peers_events_stay_out_of_a_guarded_stream(rt):
    peer = greenroom.SubAgent(rt.spawn("peer", llm=ScriptedModel("Hi")), shared=True)
    model = ScriptedModel(call("peer", task="go"), "Done.")
    agent = rt.spawn("a", llm=model, tools=[peer], middleware=[greenroom.Guard(output=redact)])
    assert "child" not in [event.type for event in agent.chat_stream("hi")]
    assert agent.history()[-2]["content"] == "Hi"


def test_a_recording_holds_guarded_messages_and_still_replays(rt):
    guard = greenroom.Guard(input=lambda text, turn: f"<{redact(text, turn) or text}>")
    agent = rt.spawn("a", llm=heard, middleware=[guard])
    agent.chat("secret")
    with pytest.raises(greenroom.Refused):
        agent.chat("forbidden")
    agent.chat("bye")
    recording = agent.record()
    assert "secret" not in recording and "forbidden" not in recording
    result = greenroom.replay(recording, middleware=[guard])
    assert result.same and [turn.input for turn in result.turns] == ["<***>", None, "<bye>"]
    assert result.missing == ("The input of turn 2 never got past middleware, so it is not replayed.",)
    assert [each.turn for each in greenroom.replay(recording).differences] == [1, 2, 3]


def test_a_refusal_that_middleware_turns_into_an_answer_is_not_shown(rt):
    class Polite:
        async def turn(self, turn, proceed):
            try:
                return await proceed(turn)
            except greenroom.Refused:
                return "Sorry."

    agent = rt.spawn("a", middleware=[Polite(), greenroom.Guard(input=redact)])
    assert agent.chat("forbidden").content == "Sorry."
    assert "forbidden" not in f"{agent.record()} {agent.timeline()}"


def test_regenerating_without_the_guard_does_not_bring_the_message_back(rt):
    agent = rt.spawn("a", llm=heard, middleware=[greenroom.Guard(input=lambda text, turn: f"{redact(text, turn)}!")])
    assert agent.chat("secret").content == agent.regenerate().content == "***!"
    assert agent.regenerate(middleware=[]).content == "***!"


def askers(peer):
    """The options of an agent that asks a peer, for each way of doing so."""
    model = ScriptedModel(call("peer", task="go"), then="Done.")
    script = (
        "const chat = async () => (await host.ask('peer', 'go').catch((error) => ({content: error.message}))).content"
    )
    return {
        "tool": {"llm": model, "tools": [greenroom.SubAgent(peer, shared=True)]},
        "task": {"llm": model, "tools": [greenroom.SubAgent(peer, shared=True, background=True)]},
        "script": {"script": script, "peers": [peer]},
        "node": {"graph": greenroom.Graph().add_node("n", peer).add_edge(greenroom.START, "n")},
    }


@pytest.mark.parametrize("way", ["tool", "task", "script", "node"])
@pytest.mark.parametrize(("word", "instead"), [("secret", "the ***"), ("forbidden", "Refused")])
def test_a_peers_answer_is_guarded(rt, way, word, instead):
    events = []
    options = askers(rt.spawn("peer", llm=ScriptedModel(f"the {word}")))[way]
    agent = rt.spawn("a", middleware=[greenroom.Guard(output=redact)], subscribers=[events.append], **options)
    with suppress(greenroom.NodeError, greenroom.Refused):
        agent.chat("hi")
    wait_until(lambda: instead in f"{events} {agent.history()}")
    assert word not in f"{events} {agent.history()} {agent.record()} {agent.timeline()}"


def test_a_peers_typed_answer_stays_json_and_a_runtimes_guard_sees_it_once():
    seen = []
    with greenroom.Runtime(middleware=[greenroom.Guard(output=lambda text, turn: seen.append(text))]) as rt:
        rt.spawn("peer", llm=ScriptedModel('["secret"]'), output=list[str])
        agent = rt.spawn("a", peers=["peer"], middleware=[greenroom.Guard(output=redact)])
        assert agent.call("askAll", [{"agent": "peer", "message": "go"}]).output[0]["output"] == ["***"]
    assert seen == ['["secret"]']
