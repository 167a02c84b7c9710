import asyncio
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import END, START, Graph
from greenroom.protocol import usage
from greenroom.testing import Fault, ScriptedModel, call
from support import wait_until
from support.inspector import priced


def add(a: int, b: int):
    return a + b


@greenroom.tool(approval=True)
def pay():
    return "paid"


def outline(turn):
    return [(span.kind, span.name, span.status) for span in turn.spans]


def test_a_turn_lists_its_model_and_tool_calls_with_tokens_and_cost(rt):
    llm = ScriptedModel([call("add", a=1, b=2), call("add", a="x"), priced(100, 10)], ["3", priced(200, 5)])
    agent = rt.spawn("a", llm=llm, tools=[add])
    assert agent.timeline() == []
    events = list(agent.chat_stream("1 + 2?"))
    reply = events[-2].reply

    (turn,) = agent.timeline()
    model = ("model", "openai:gpt-4o", "done")
    assert outline(turn) == [model, ("tool", "add", "done"), ("tool", "add", "failed"), model]
    assert [(span.input_tokens, span.output_tokens) for span in turn.spans] == [(100, 10), (0, 0), (0, 0), (200, 5)]
    assert "not valid" in turn.spans[2].error
    assert (turn.input, turn.status, turn.input_tokens, turn.cost) == ("1 + 2?", "done", 300, reply.usage.cost)
    assert turn.spans[0].cost + turn.spans[3].cost == pytest.approx(turn.cost)
    assert [span.id for span in turn.spans[1:3]] == [event.id for event in events if event.type == "tool_start"]


def test_times_are_those_of_the_calls_even_if_the_turn_is_steered_meanwhile(rt, monkeypatch):
    now = [1000.0]
    agent = rt.spawn("a")
    monkeypatch.setattr(type(agent._actor.ports.clock), "now", lambda _clock: now[0])

    def slow():
        now[0] += 3

    def think(_prompt):
        now[0] += 1
        return call("slow")

    async def steered(_prompt):
        now[0] += 1
        await agent.aio.steer("hurry")
        await agent.aio.status()
        now[0] += 1
        return "done"

    agent.configure(llm=ScriptedModel(think, steered, "yes"), tools=[slow])
    agent.chat("go")
    (turn,) = agent.timeline()
    assert [(span.start - 1000, span.duration) for span in turn.spans] == [(0, 1), (1, 3), (4, 2), (6, 0)]
    assert (turn.start, turn.duration) == (1000, 6)


def test_model_calls_that_a_script_makes_at_once_start_together(rt):
    async def llm(prompt):
        await asyncio.sleep(float(prompt["messages"][0]["content"]))
        return "ok"

    script = """async function both() {
      await Promise.all(["0.01", "0.1"].map((content) => host.llm({messages: [{role: "user", content}]})));
    }"""
    agent = rt.spawn("a", llm=llm, script=script)
    agent.call("both")
    first, second = agent.timeline()[0].spans
    assert first.start == second.start


def test_a_paused_turn_is_there_after_a_restart(tmp_path):
    options = {"llm": ScriptedModel(call("pay"), "ok", by_prompt=True), "tools": [pay]}
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        (question,) = rt.spawn("a", **options).chat("pay").pending
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", **options)
        assert outline(agent.timeline()[0]) == [("model", "model", "done"), ("tool", "pay", "paused")]
        agent.approve(question.id)
        assert [span.status for span in agent.timeline()[0].spans] == ["done"] * 3


def test_running_cancelled_and_failed_model_calls(rt):
    llm = ScriptedModel(["so far", Fault()], greenroom.ModelError("no capacity"))
    agent = rt.spawn("a", llm=llm)
    turn = agent.send("one")
    wait_until(lambda: llm.prompts)
    assert outline(agent.timeline()[0]) == [("model", "model", "running")]
    agent.cancel()
    turn.result()
    with pytest.raises(greenroom.ModelError):
        agent.chat("two")
    cancelled, failed = agent.timeline()
    assert (cancelled.status, outline(cancelled)) == ("cancelled", [("model", "model", "cancelled")])
    assert (failed.error, outline(failed)) == ("no capacity", [("model", "model", "failed")])


def test_nodes_that_run_at_once_have_their_own_tokens_and_a_waiting_one_has_its_name(rt):
    inner = Graph()
    inner.add_node("ask", lambda state: {"ok": greenroom.interrupt("Sure?")})
    inner.add_edge(START, "ask")
    graph = Graph()
    graph.add_node("left", llm=ScriptedModel(["l", priced(1, 1)]), writes="l")
    graph.add_node("right", llm=ScriptedModel(["r", priced(2, 2)]), writes="r")
    graph.add_node("review", inner)
    graph.add_edge(START, "left")
    graph.add_edge(START, "right")
    graph.add_edge(["left", "right"], "review")
    graph.add_conditional_edges("review", lambda state: state["ok"], {True: END, False: "left"})
    agent = rt.spawn("a", graph=graph)
    (question,) = agent.chat("go").pending

    spans = agent.timeline()[0].spans
    expected = [("left", "done", 1), ("right", "done", 2), ("review", "paused", 0), ("review/ask", "paused", 0)]
    assert [(span.name, span.status, span.input_tokens) for span in spans] == expected
    assert spans[3].parent == spans[2].id
    agent.resume(question.id, True)
    assert outline(agent.timeline()[0]) == [("node", name, "done") for name, *_ in expected]

    graph.add_node("later", lambda state: None)
    drawn = agent.graph()
    assert [node["kind"] for node in drawn["nodes"]] == ["model", "model", "subgraph"]
    assert drawn["nodes"][2]["graph"]["nodes"] == [{"name": "ask", "kind": "function", "graph": None}]
    assert {"source": "review", "target": "left", "kind": "choice", "label": "False"} in drawn["edges"]
    assert rt.spawn("plain").graph() is None


@pytest.mark.parametrize("option", ["schedules", "signals"])
def test_an_agent_with_triggers_shows_its_graph(rt, option):
    graph = Graph()
    graph.add_node("only", lambda state: None)
    graph.add_edge(START, "only")
    assert [node["name"] for node in rt.spawn("a", graph=graph, **{option: []}).graph()["nodes"]] == ["only"]


def test_a_sub_agents_tokens_are_its_calls(rt):
    helper = rt.spawn("helper", llm=ScriptedModel(["found", priced(7, 3)]))
    agent = rt.spawn("a", llm=ScriptedModel(call("helper", task="look"), "done"), tools=[helper.as_tool()])
    agent.chat("go")
    span = agent.timeline()[0].spans[1]
    assert (span.kind, span.name, span.status, span.input_tokens) == ("agent", "helper", "done", 7)
    assert span.agent.startswith("a/~helper.")


def test_a_message_that_a_script_writes_is_no_model_call(rt):
    script = """async function work() {
      host.append({role: "user", content: "hi"});
      host.append({role: "assistant", content: "hello"});
      return host.tool("add", {a: 1, b: 2});
    }"""
    agent = rt.spawn("a", script=script, tools=[add])
    agent.call("work")
    (turn,) = agent.timeline()
    assert (turn.function, outline(turn)) == ("work", [("tool", "add", "done")])


def test_the_calls_of_model_written_code_are_inside_its_own(rt):
    code = "await tools.add({a: 1, b: 2}); await tools.add({a: 1})"
    llm = ScriptedModel(call("run_js", code=code), "done")
    agent = rt.spawn("a", llm=llm, tools=[greenroom.CodeMode(tools=[add])])
    agent.chat("go")
    _, outer, *inner, _ = agent.timeline()[0].spans
    assert [(span.parent, span.status) for span in inner] == [(outer.id, "done"), (outer.id, "failed")]


@given(st.lists(st.sampled_from(["send", "steer", "follow_up", "cancel"]), max_size=8))
def test_each_turn_has_its_own_input_whatever_joined_or_left_the_queue(actions):
    with greenroom.Runtime() as rt:
        agent = rt.spawn("a")
        for number, action in enumerate(actions):
            agent.cancel() if action == "cancel" else getattr(agent, action)(str(number))
        agent.chat("last")
        inputs = {message["id"]: message["content"] for message in agent.history()}
        turns = agent.timeline()
        assert turns[-1].input == "last"
        assert all(inputs[turn.id] == turn.input for turn in turns)


def test_prices_are_not_looked_up_on_the_loop(monkeypatch):
    threads = []
    monkeypatch.setattr(usage, "price", lambda *_: threads.append(threading.current_thread()))

    async def main():
        async with greenroom.Runtime() as rt:
            agent = rt.spawn("a", llm=ScriptedModel(["hi", priced(1, 1)]))
            await agent.aio.chat("hi")
            await agent.aio.timeline()

    asyncio.run(main())
    assert threads and threading.current_thread() not in threads


def test_limit(rt):
    agent = rt.spawn("a")
    for text in "abc":
        agent.chat(text)
    assert [turn.input for turn in agent.timeline(2)] == ["b", "c"]
    with pytest.raises(greenroom.UsageError, match="limit"):
        agent.timeline(0)
