import json

import httpx
import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import wait_until
from support.strict import BAD_PNG, FLAGGED, MODELS, TOOLS, Strict
from support.windows import SmallModel, exchanges, facts, facts_in, is_summarising
from support.wire import PNG, Mock, is_streamed, reply

each_format = pytest.mark.parametrize("form", MODELS)


def repairs(agent, message):
    """What was repaired to answer a message."""
    events = list(agent.chat_stream(message))
    assert events[-2].reply.content == "ok"
    return [(event.action, event.positions) for event in events if event.type == "repaired"]


def last_prompt(provider):
    return {"messages": provider.taken[-1][1]}


def strict(form, window=None):
    return Strict(form, window, stream=False)


@pytest.mark.parametrize("form", ["openai-responses", "anthropic", "gemini"])
def test_stale_reasoning_is_dropped_once_and_for_good(tmp_path, form):
    provider = strict(form)
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=provider.model, tools=TOOLS)
        agent.chat("use small")
        before, provider.key = agent.history(), "second"
        assert repairs(agent, "hi") == [("drop_reasoning", [1, 3])]
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=provider.model, tools=TOOLS)
        assert repairs(agent, "hi") == []
        assert agent.history()[:4] == before
    assert provider.refused == ["stale"]
    assert "signed" in [part.kind for part in provider.taken[-1][1][-3:]]  # Newer reasoning still goes back.


def test_a_fallback_does_not_hide_stale_reasoning(rt):
    provider, spare = strict("anthropic"), ScriptedModel()
    agent = rt.spawn("a", llm=provider.model, middleware=[greenroom.Fallback(spare)])
    agent.chat("hi")
    agent.configure(system="Be brief.")
    assert repairs(agent, "hi") == [("drop_reasoning", [1])]


def test_a_fallback_that_is_down_does_not_hide_a_refusal(rt):
    def spare(prompt):
        raise greenroom.AuthenticationError("no key")

    agent = rt.spawn("a", llm=strict("anthropic").model, tools=TOOLS, middleware=[greenroom.Fallback(spare)])
    assert repairs(agent, "use bad_picture") == [("replace_media", [2])]


def test_a_spares_outage_does_not_cost_the_message_that_the_first_model_refused(rt):
    def spare(prompt):
        if prompt["messages"][-1]["content"] != "again":
            raise greenroom.NetworkError("down")
        return str(prompt["messages"])

    def first(prompt):
        raise greenroom.InvalidRequest("never")

    agent = rt.spawn("a", llm=first, middleware=[greenroom.Fallback(spare)])
    with pytest.raises(greenroom.NetworkError):
        agent.chat("order 4711")
    assert "4711" in agent.chat("again").content


def test_a_refusal_that_a_function_node_passes_on_is_not_blamed_on_the_message(rt):
    def node(state):
        raise greenroom.InvalidRequest("of something else")

    agent = rt.spawn("a", graph=greenroom.Graph().add_node("n", node).add_edge(greenroom.START, "n"))
    with pytest.raises(greenroom.NodeError):
        agent.chat("hi")
    assert "excluded" not in agent.history()[0]


def test_a_tasks_result_is_repaired_as_a_tools_is(rt):
    provider = strict("anthropic")
    tools = {"bad_picture": greenroom.tool(lambda: TOOLS["bad_picture"](), background=True)}
    agent = rt.spawn("a", llm=provider.model, tools=tools)
    agent.chat("use bad_picture")
    wait_until(lambda: "The image is left out" in str(last_prompt(provider)))
    assert "A page." in str(last_prompt(provider))


@pytest.mark.parametrize("refusal", [greenroom.InvalidRequest("flagged"), {"stop": "refusal"}])
def test_a_message_that_a_model_node_refuses_is_left_out_of_the_next_turn(rt, refusal):
    llm = ScriptedModel(refusal, "ok")
    agent = rt.spawn("a", graph=greenroom.Graph().add_node("n", llm=llm).add_edge(greenroom.START, "n"))
    with pytest.raises(greenroom.NodeError):
        agent.chat(FLAGGED)
    assert agent.chat("hi").content == "ok"
    assert FLAGGED not in str(llm.prompts[-1])


def test_an_overflow_is_cured_even_if_summaries_come_back_empty(rt):
    def answer(request):
        body = request.content.decode()
        if len(body) > 8000:
            return httpx.Response(400, json={"error": {"message": "prompt is too long"}})
        stream, texts = is_streamed(request.url, json.loads(body)), [] if "Summarise" in body else ["ok"]
        return httpx.Response(200, content=b"".join(reply("anthropic", stream, texts)))

    client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    llm = greenroom.model(MODELS["anthropic"], client=client, max_retries=0)
    assert [action for action, _ in repairs(rt.spawn("a", llm=llm, history=exchanges(20)), "hi")] == ["compact"]


@each_format
def test_only_the_refused_picture_is_replaced_and_only_for_that_model(rt, form):
    provider, other = strict(form), ScriptedModel("ok")
    agent = rt.spawn("a", llm=provider.model, tools=TOOLS)
    agent.chat("use picture")
    assert repairs(agent, "use bad_picture") == [("replace_media", [6])]
    assert repairs(agent, "hi") == []
    sent = str(last_prompt(provider))
    assert "A page." in sent and "The image is left out" in sent and greenroom.Image(PNG).part["data"] in sent
    assert provider.refused == ["image"]
    agent.configure(llm=other)
    agent.chat("hi")
    assert other.prompts[0]["messages"][6]["content"][1] == greenroom.Image(BAD_PNG).part


@pytest.mark.parametrize("message", [["What is this?", greenroom.Image(BAD_PNG)], FLAGGED, "m" * 50_000])
def test_a_new_message_that_is_refused_fails_and_changes_nothing_else(rt, message):
    provider = strict("openai", 20_000)
    agent = rt.spawn("a", llm=provider.model, history=exchanges(20))
    with pytest.raises(greenroom.InvalidRequest):
        agent.chat(message)
    assert (len(provider.refused), provider.taken, provider.summaries) == (2, [], [])
    assert repairs(agent, "hi") == []
    assert len(provider.taken[-1][1]) == 41


@each_format
def test_an_overflow_in_unknown_words_is_compacted(rt, form):
    provider = strict(form, 3000)
    agent = rt.spawn("a", llm=provider.model, history=exchanges(40))
    assert [action for action, _ in repairs(agent, "hi")] == ["compact"]
    assert facts_in(last_prompt(provider)) == facts(40)
    assert repairs(agent, "hi") == []


def test_a_shorter_prompt_that_is_refused_too_is_not_kept(rt):
    def llm(prompt):
        if is_summarising(prompt):
            return "short"
        if prompt["messages"][-1]["content"] == "bad":
            raise greenroom.InvalidRequest("no")
        return str(len(prompt["messages"]))

    agent = rt.spawn("a", llm=llm, history=exchanges(20))
    with pytest.raises(greenroom.InvalidRequest):
        agent.chat("bad")
    assert agent.chat("hi").content == "41"


@pytest.mark.parametrize("guilty", [[0], [58], [198], [10, 150]])
def test_flagged_messages_are_found_among_many(rt, guilty):
    provider, history = strict("openai"), exchanges(100, padding=0)
    for position in guilty:
        history[position]["content"] = FLAGGED
    agent = rt.spawn("a", llm=provider.model, history=history, compaction=False)
    assert repairs(agent, "hi") == [("leave_out", guilty)]
    assert len(provider.refused) + len(provider.taken) <= 6 + 9 * len(guilty)
    assert len(facts_in(last_prompt(provider))) == 100 - len(guilty)
    assert [message["content"] for message in agent.history()].count(FLAGGED) == len(guilty)


def test_the_search_is_bounded_however_many_are_flagged(rt):
    provider = strict("openai")
    history = [message | {"content": FLAGGED} for message in exchanges(500)]
    assert rt.spawn("a", llm=provider.model, history=history, compaction=False).chat("hi").content == "ok"
    assert len(provider.refused) + len(provider.taken) <= 30


def test_a_flagged_result_is_left_out_and_the_turn_goes_on(rt):
    agent = rt.spawn("a", llm=strict("openai").model, tools=TOOLS)
    assert repairs(agent, "use flagged") == [("leave_out", [2])]


def test_a_flagged_summary_is_given_up(rt):
    provider = strict("openai")
    agent = rt.spawn("a", llm=lambda prompt: FLAGGED, history=exchanges(5))
    agent.compact()
    agent.configure(llm=provider.model)
    assert [action for action, _ in repairs(agent, "hi")] == ["compact"]
    assert repairs(agent, "hi") == []


@pytest.mark.parametrize("form", ["anthropic", "gemini"])
def test_an_exchange_that_a_filter_stopped_does_not_stop_the_next(rt, form):
    agent = rt.spawn("a", llm=strict(form).model, history=exchanges(1))
    assert agent.chat(FLAGGED).stop == "refusal"
    assert repairs(agent, "hi") == [("leave_out", [2])]


@pytest.mark.parametrize("form", ["anthropic", "gemini"])
def test_an_old_message_that_a_new_providers_filter_stops_is_found(rt, form):
    history = exchanges(10)
    history[6]["content"] = FLAGGED
    assert repairs(rt.spawn("a", llm=strict(form).model, history=history), "hi") == [("leave_out", [6])]


def test_a_passing_refusal_costs_no_message(rt):
    mock = Mock("openai", httpx.Response(400, json={"error": {"message": "Oops"}}))
    assert repairs(rt.spawn("a", llm=mock.model, history=exchanges(5)), "hi") == []
    assert mock.bodies[-1] == mock.bodies[0]


def test_a_bad_setting_fails_after_one_more_request(rt):
    refusal = {"error": {"message": "Unsupported value", "param": "temperature"}}
    mock = Mock("openai", *(httpx.Response(400, json=refusal) for _ in range(9)))
    with pytest.raises(greenroom.ModelError, match="Unsupported value"):
        rt.spawn("a", llm=mock.model, history=exchanges(20)).chat("hi")
    assert len(mock.requests) == 2


def test_a_shortened_result_stays_as_it_was_sent(rt):
    steps = iter([call("read")])
    model = SmallModel(4000, lambda prompt: next(steps, "ok"), tells=False)
    agent = rt.spawn("a", llm=model, tools={"read": lambda: "r" * 30_000})
    agent.chat("go")
    agent.chat("again")
    assert model.prompts[-1]["messages"][:-2] == model.prompts[-2]["messages"]
    assert len(model.refused) == 1


def test_a_cut_summary_is_asked_for_again_in_fewer_words(rt):
    writer = ScriptedModel({"content": "word " * 40, "stop": "length"}, "Whole.")
    agent = rt.spawn("a", history=exchanges(10), compaction=greenroom.Compaction(llm=writer))
    assert agent.compact().content == "Whole."
    assert writer.prompts[1]["system"].endswith("at most 20 words.")


def test_an_overflow_is_cured_even_if_no_summary_can_be_had(rt):
    model, cut = SmallModel(4000, tells=False), ScriptedModel(then={"content": "The user is", "stop": "length"})
    agent = rt.spawn("a", llm=model, history=exchanges(60), compaction=greenroom.Compaction(llm=cut))
    assert agent.chat("hi").content == "ok"
    note = model.prompts[-1]["messages"][0]["content"]
    assert "could not be summarised" in note and "The user is" not in note


def test_calls_in_a_declined_reply_are_dropped(rt):
    ran, reply = [], {"tool_calls": [{"name": "act", "arguments": {}}], "stop": "refusal"}
    agent = rt.spawn("a", llm=ScriptedModel(reply, "ok"), tools={"act": lambda: ran.append(1)})
    assert (agent.chat("go").stop, agent.chat("hi").content, ran) == ("refusal", "ok", [])


def test_calls_in_a_cut_reply_do_not_run_though_they_look_whole(rt):
    ran, calls = [], [{"name": "pay", "arguments": {"amount": amount}} for amount in (5, 10)]
    model = ScriptedModel({"tool_calls": calls, "stop": "length"}, "ok")
    rt.spawn("a", llm=model, tools={"pay": lambda amount: ran.append(amount)}).chat("go")
    assert not ran
    assert ["ran out of tokens" in result["content"] for result in model.prompts[1]["messages"][2:]] == [True, True]


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({}, []),
        ({"tools": {"look": lambda: ""}}, ["look", "read_result"]),
        ({"tools": {"read_result": lambda: ""}}, ["read_result"]),
        ({"tools": {"look": lambda: ""}, "limits": greenroom.Limits(tool_result_chars=None)}, ["look"]),
    ],
)
def test_read_result_is_offered_from_the_start_if_a_result_may_be_clipped(rt, options, offered):
    mock = Mock("anthropic")
    rt.spawn("a", llm=mock.model, **options).chat("hi")
    assert [tool["name"] for tool in mock.bodies[0].get("tools", [])] == offered


class Cutting:
    """A server that, like Ollama, drops the oldest messages that do not fit, and then the start of the last."""

    def __init__(self, window, count=lambda tokens: tokens):
        self.window, self.count, self.read, self.cuts = window, count, [], 0
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        self.model = greenroom.model("openai:local", base_url="http://127.0.0.1:9/v1", client=client)

    def _answer(self, request):
        messages = json.loads(request.content)["messages"]
        texts = [str(message["content"]) for message in messages]
        self.cuts += len("".join(texts)) > 4 * self.window
        while len(texts) > 1 and len("".join(texts)) > 4 * self.window:
            del texts[0]
        read = {"messages": "".join(texts)[-4 * self.window :]}
        self.read.append(read)
        content = " ".join(facts_in(read)) or "None." if messages[0]["role"] == "system" else "ok"
        usage = {"prompt_tokens": self.count(len(read["messages"]) // 4), "completion_tokens": 1}
        choice = {"message": {"content": content}, "finish_reason": "stop"}
        return httpx.Response(200, json={"choices": [choice], "usage": usage})


def notes(count, words=30):
    return [message | {"content": message["content"] + " word" * words} for message in exchanges(count, padding=0)]


def test_a_long_history_that_the_server_cuts_is_compacted_to_its_window(rt):
    server = Cutting(1000)
    assert rt.spawn("a", llm=server.model, history=notes(60)).chat("hi").content == "ok"
    assert facts_in(server.read[-1]) == facts(60)
    assert server.cuts == 1


def test_a_conversation_that_grows_past_the_window_is_noticed_and_then_kept_within_it(rt):
    server = Cutting(2000)
    agent = rt.spawn("a", llm=server.model)
    for number, fact in enumerate(facts(60)):
        agent.chat(fact + " word" * 80)
        if number == 29:
            cuts_in_first_half = server.cuts
    assert facts_in(server.read[-1]) == facts(60)
    assert 1 <= cuts_in_first_half == server.cuts


def test_one_large_old_message_that_the_server_drops_is_noticed(rt):
    server = Cutting(1000)
    agent = rt.spawn("a", llm=server.model)
    agent.chat("fact0;" + " word" * 790)
    agent.chat("word " * 20)
    assert facts_in(server.read[-1]) == facts(1)


@pytest.mark.parametrize("message", ["word " * 2000, greenroom.Document(b"word " * 2000)], ids=["text", "document"])
def test_a_new_message_that_the_server_cuts_is_an_overflow(rt, message):
    agent = rt.spawn("a", llm=Cutting(500).model)
    with pytest.raises(greenroom.ContextOverflow, match="only 500 tokens"):
        agent.chat(message)
    assert agent.chat("hi").content == "ok"


@pytest.mark.parametrize("count", [lambda tokens: 0, lambda tokens: 7, lambda tokens: tokens])
def test_a_count_that_is_zero_or_fixed_or_right_changes_nothing(rt, count):
    server = Cutting(10**6, count)
    agent = rt.spawn("a", llm=server.model)
    for text in ["word " * 500, "hi", "-" * 20_000, "界" * 3000, "a b " * 1000, "hi"]:
        agent.chat(text)
    assert len(server.read) == 6


def test_cached_tokens_count(rt):
    usage = {"input_tokens": 300, "cache_read_input_tokens": 5000, "output_tokens": 1}
    whole = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn", "usage": usage}
    mock = Mock("anthropic", httpx.Response(200, json=whole), stream=False)
    rt.spawn("a", llm=mock.model, history=notes(60)).chat("hi")
    assert len(mock.requests) == 1
