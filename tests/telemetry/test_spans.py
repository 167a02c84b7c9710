import asyncio
import json
import threading

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.semconv.schemas import Schemas
from opentelemetry.trace import SpanKind, StatusCode

import greenroom
from greenroom import END, START, Graph
from greenroom.protocol.usage import ModelCall, Tokens
from greenroom.testing import ScriptedModel, call
from support import run_python, wait_until
from support.wire import Mock


def weather(city: str) -> str:
    return f"rain in {city}"


def billed(model, text="ok"):
    """A reply as `Model.complete` gives it, whose usage names its model."""
    counts = {"input_tokens": 1000, "output_tokens": 100}
    return {"content": text, "usage": Tokens(counts, [ModelCall(model, **counts)])}


def outcomes(spans):
    return [(span.attributes["greenroom.outcome"], span.status.status_code) for span in spans]


def test_a_tool_turn_nests_under_the_callers_span_through_threads(traced, seen):
    def lookup():
        with seen.span("query"):
            return 1

    support = traced.define("support", llm=ScriptedModel(call("lookup"), "Done."), tools=[lookup])
    with seen.span("request"):
        support("ticket-17").chat("hi")
    turn = "request > invoke_agent support"
    tool = f"{turn} > execute_tool lookup"
    assert seen.paths() == ["request", turn, f"{turn} > chat", f"{turn} > chat", tool, f"{tool} > query"]
    assert {span.attributes.get("gen_ai.conversation.id") for span in seen.spans()} == {"support/ticket-17", None}
    call_id = support("ticket-17").history()[1]["tool_calls"][0]["id"]
    assert seen.spans("execute_tool")[0].attributes["gen_ai.tool.call.id"] == call_id


def test_concurrent_callers_each_keep_their_own_trace(seen):
    async def main():
        async with greenroom.Runtime(middleware=[seen.telemetry()]) as rt:
            agent = rt.spawn("a")

            async def request(name):
                with seen.span(name):
                    await agent.aio.chat("hi")

            await asyncio.gather(request("one"), request("two"))
            await agent.aio.chat("outside any span")

    asyncio.run(main())
    turns = ["invoke_agent a", "one > invoke_agent a", "two > invoke_agent a"]
    assert [path for path in seen.paths() if path.endswith("chat")] == [f"{turn} > chat" for turn in turns]


def test_a_scripts_calls_are_traced(traced, seen):
    script = "async function go() { await host.tool('weather', {city: 'Oslo'}); return 1 }"
    traced.spawn("a", script=script, tools=[weather]).call("go")
    assert seen.paths() == ["invoke_agent a", "invoke_agent a > execute_tool weather"]


def test_calls_in_code_mode_nest_under_run_js(traced, seen):
    model = ScriptedModel(call("run_js", code="return await tools.weather({city: 'Oslo'})"), "Done.")
    traced.spawn("a", llm=model, tools=[greenroom.CodeMode(tools=[weather])]).chat("hi")
    assert "invoke_agent a > execute_tool run_js > execute_tool weather" in seen.paths()


def test_a_graphs_nodes_run_within_the_turns_span(traced, seen):
    def work(state):
        with seen.span("work"):
            return {"n": 1}

    graph = Graph()
    graph.add_node("work", work)
    graph.add_edge(START, "work")
    graph.add_edge("work", END)
    traced.spawn("a", graph=graph).invoke({})
    assert seen.paths() == ["invoke_agent a", "invoke_agent a > work"]


def test_a_child_inherits_it_and_its_tokens_count_once(rt, seen):
    helper = greenroom.SubAgent({"llm": ScriptedModel(billed("openai:gpt-4o"))})
    model = ScriptedModel(call("helper", task="go"), "Done.")
    rt.spawn("boss", llm=model, tools={"helper": helper}, middleware=[seen.telemetry()]).chat("hi")
    assert "invoke_agent boss > execute_tool helper > invoke_agent helper > chat" in seen.paths()
    assert seen.spans("invoke_agent boss")[0].attributes["gen_ai.usage.input_tokens"] == 1000
    assert sorted(point.sum for point in seen.points("gen_ai.client.token.usage")) == [100, 1000]


def test_a_providers_call_has_the_conventions_names_and_its_cost(rt, seen):
    llm = Mock("openai", {"texts": ["Hi."]}, name="openai:gpt-4o").model
    reply = rt.spawn("a", llm=llm, system="Be brief.", middleware=[seen.telemetry(content=True)]).chat("hi")
    chat, turn = seen.spans()
    assert (chat.name, chat.kind, turn.kind) == ("chat gpt-4o", SpanKind.CLIENT, SpanKind.INTERNAL)
    assert chat.attributes["gen_ai.provider.name"] == "openai"
    assert chat.attributes["gen_ai.response.finish_reasons"] == ("stop",)
    assert chat.attributes["gen_ai.usage.input_tokens"] == reply.usage.input_tokens > 0
    (cost,) = seen.points("greenroom.cost")
    assert cost.value == chat.attributes["greenroom.cost"] == turn.attributes["greenroom.cost"] == reply.usage.cost > 0
    points = [
        *seen.points(gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE),
        *seen.points(gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION),
    ]
    assert len(points) == 4
    assert not any("gen_ai.conversation.id" in point.attributes for point in points)
    used = {name for item in (chat, turn, *points) for name in item.attributes if name.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


def test_each_attempt_counts_under_its_own_model_and_an_unknown_price_gives_no_cost(traced, seen):
    first = ScriptedModel([billed("openai:gpt-4o"), greenroom.NetworkError("down")])
    traced.spawn("a", llm=first, middleware=[greenroom.Fallback(ScriptedModel(billed("ollama:tiny")))]).chat("hi")
    (chat,) = seen.spans("chat")
    assert (chat.attributes["gen_ai.usage.input_tokens"], chat.attributes["gen_ai.response.model"]) == (2000, "tiny")
    assert "greenroom.cost" not in chat.attributes
    assert {p.attributes["gen_ai.request.model"] for p in seen.points("gen_ai.client.token.usage")} == {
        "gpt-4o",
        "tiny",
    }
    assert [p.attributes["gen_ai.request.model"] for p in seen.points("greenroom.cost")] == ["gpt-4o"]


def test_other_agents_go_on_while_prices_load(traced, seen, monkeypatch):
    loading, release = threading.Event(), threading.Event()

    def slow_price(model, host, tokens):
        loading.set()
        release.wait()
        return 2.0

    monkeypatch.setattr("greenroom.protocol.usage.price", slow_price)
    turn = traced.spawn("a", llm=ScriptedModel(billed("openai:not-seen-before"))).send("hi")
    try:
        wait_until(loading.is_set)
        assert traced.spawn("b").chat("hi").status == "done"
    finally:
        release.set()
    turn.result()
    assert [point.value for point in seen.points("greenroom.cost")] == [2.0]


def test_a_long_turn_has_the_cost_of_all_its_calls(traced, seen):
    step = [call("weather", city="Oslo"), billed("openai:gpt-4o")]
    reply = traced.spawn("a", llm=ScriptedModel(*[step] * 10, billed("openai:gpt-4o")), tools=[weather]).chat("hi")
    assert seen.spans("invoke_agent")[0].attributes["greenroom.cost"] == pytest.approx(reply.usage.cost)


def test_a_turn_that_outlives_its_runtime_is_suspended_and_one_that_cannot_has_failed(seen, tmp_path):
    for store in (tmp_path / "store.db", None):
        model = ScriptedModel(lambda prompt: asyncio.Event().wait())
        with greenroom.Runtime(store, middleware=[seen.telemetry()]) as rt:
            rt.spawn("a", llm=model).send("hi")
            wait_until(lambda model=model: model.prompts)
    turns = seen.spans("invoke_agent")
    assert outcomes(turns) == [("suspended", StatusCode.UNSET), ("failed", StatusCode.ERROR)]
    assert turns[1].attributes["error.type"] == "AgentStopped"


def test_a_pause_is_not_an_error_and_the_resumed_turn_counts_only_its_own_calls(traced, seen):
    model = ScriptedModel([call("weather", city="Oslo"), billed("openai:gpt-4o")], billed("openai:gpt-4o"))
    agent = traced.spawn("a", llm=model, tools=[weather], middleware=[greenroom.ToolApproval()])
    question = agent.chat("hi").pending[0]
    wait_until(lambda: seen.spans("execute_tool"))
    agent.approve(question.id)
    expected = [("paused", StatusCode.UNSET), ("done", StatusCode.UNSET)]
    turns = seen.spans("invoke_agent")
    assert outcomes(turns) == outcomes(seen.spans("execute_tool")) == expected
    assert [turn.attributes["gen_ai.usage.input_tokens"] for turn in turns] == [1000, 1000]
    assert {turn.attributes["greenroom.turn.id"] for turn in turns} == {question.turn}


def test_a_cancel_is_not_an_error(traced, seen):
    model = ScriptedModel(lambda prompt: asyncio.Event().wait())
    agent = traced.spawn("a", llm=model)
    agent.send("hi")
    wait_until(lambda: model.prompts)
    agent.cancel()
    wait_until(lambda: len(seen.spans()) == 2)
    assert outcomes(seen.spans()) == [("cancelled", StatusCode.UNSET)] * 2


@pytest.mark.parametrize("content", [False, True])
def test_failures_are_errors_and_content_is_recorded_only_on_request(rt, seen, content):
    def broken(text):
        raise ValueError("SECRET from the tool")

    calls = [call("broken", text="SECRET"), call("weather", city="SECRET")]
    model = ScriptedModel(["SECRET", *calls], greenroom.NetworkError("SECRET from the model"))
    middleware = [seen.telemetry(content=content)]
    agent = rt.spawn("a", llm=model, system="SECRET", tools=[broken, weather], middleware=middleware)
    with pytest.raises(greenroom.NetworkError):
        agent.chat("SECRET", context={"user": "SECRET"})
    failed = {span.name: span.attributes["error.type"] for span in seen.spans() if not span.status.is_ok}
    assert failed == {"execute_tool broken": "tool_error", "chat": "NetworkError", "invoke_agent a": "NetworkError"}
    assert ["SECRET" in span.to_json() for span in seen.spans()] == [content] * 5
    assert "SECRET" not in seen.reader.get_metrics_data().to_json()


def test_content_has_the_conventions_form_and_no_images(rt, seen):
    model = ScriptedModel(call("weather", city="Oslo"), "Wet.")
    agent = rt.spawn("a", llm=model, tools=[weather], middleware=[seen.telemetry(content=True)])
    agent.chat(["Here?", greenroom.Image(b"\x89PNG...")])
    _, tool, last, _ = (span.attributes for span in seen.spans())
    call_id = tool["gen_ai.tool.call.id"]
    assert (tool["gen_ai.tool.call.arguments"], tool["gen_ai.tool.call.result"]) == ('{"city":"Oslo"}', "rain in Oslo")
    assert [message["parts"] for message in json.loads(last["gen_ai.input.messages"])] == [
        [{"type": "text", "content": "Here?"}, {"type": "image"}],
        [{"type": "tool_call", "id": call_id, "name": "weather", "arguments": {"city": "Oslo"}}],
        [{"type": "tool_call_response", "id": call_id, "response": "rain in Oslo"}],
    ]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Wet."}], "finish_reason": "stop"}
    ]


@pytest.mark.parametrize("settings", [{"content": "no"}, {"tracer_provider": "x"}, {"meter_provider": 1}])
def test_bad_settings_are_named(settings):
    with pytest.raises(greenroom.UsageError, match=next(iter(settings))):
        greenroom.Telemetry(**settings)


def test_opentelemetry_is_imported_only_on_use_and_needs_no_sdk():
    source = """
import sys, greenroom
greenroom.spawn("a").chat("hi")
print("opentelemetry" in sys.modules)
print(greenroom.spawn("b", middleware=[greenroom.Telemetry(content=True)]).chat("hi").status)
"""
    assert run_python(source).split() == ["False", "done"]


def test_a_signals_span_is_under_its_senders(traced, seen):
    agent = traced.spawn("a", signals=[greenroom.Signal("paid", repr)])
    with seen.span("request"):
        agent.signal("paid", 1).result()
    assert seen.paths() == ["request", "request > invoke_agent a"]


def test_spans_and_metrics_name_the_version_of_the_conventions(traced, seen):
    traced.spawn("a").chat("hi")
    (scope,) = seen.reader.get_metrics_data().resource_metrics[0].scope_metrics
    named = {scope.schema_url, *(span.instrumentation_scope.schema_url for span in seen.spans())}
    assert named == {Schemas.V1_41_0.value}


@pytest.mark.parametrize("first", ["Hel", {"thinking": "Hm"}])
def test_only_a_streamed_call_has_a_time_to_its_first_chunk(traced, seen, first):
    async def llm(prompt):
        await asyncio.sleep(0.02)
        yield first
        await asyncio.sleep(0.02)
        yield "lo"

    agent = traced.spawn("a", llm=llm)
    agent.chat("whole")
    assert [event.delta for event in agent.chat_stream("streamed") if event.type == "chunk"][-1] == "lo"
    whole, streamed = seen.spans("chat")
    name = gen_ai_attributes.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK
    assert name not in whole.attributes
    assert 0.015 < streamed.attributes[name] < (streamed.end_time - streamed.start_time) / 1e9 - 0.015
    (point,) = seen.points(gen_ai_metrics.GEN_AI_CLIENT_OPERATION_TIME_TO_FIRST_CHUNK)
    assert (point.count, point.sum) == (1, streamed.attributes[name])


@pytest.mark.parametrize("guard_first", [False, True])
def test_content_never_holds_what_a_guard_replaced(rt, seen, guard_first):
    def redact(text, turn):
        return text.replace("secret", "***")

    middleware = [seen.telemetry(content=True), greenroom.Guard(input=redact, output=redact)]
    tools = {"tell": lambda: greenroom.ToolResult("secret", ends_turn=True)}
    model = ScriptedModel(["secret", call("tell")])
    rt.spawn("a", llm=model, tools=tools, middleware=middleware[:: -1 if guard_first else 1]).chat("secret")
    shown = str([dict(span.attributes) for span in seen.spans()])
    assert "***" in shown and "secret" not in shown
