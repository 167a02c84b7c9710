"""What each format sends and reads."""

import json

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from support.wire import FORMATS, PNG, Mock, check_types, frame, reply, signature

each_format = pytest.mark.parametrize("form", FORMATS)
TOOL = {"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}}
WITH_TOOL = {"messages": [{"role": "user", "content": "hi"}], "tools": [TOOL]}
CALLS = [("look", {"at": "sky", "n": 2**70}), ("look", {"at": "sea"})]


def look(at: str, n: int = 0):
    """Look at something."""
    return [f"the {at}", greenroom.Image(PNG)]


@each_format
@pytest.mark.parametrize("stream", [False, True])
def test_text_thinking_parallel_calls_and_usage_are_read(form, stream):
    got = Mock(form, {"texts": ["a\u2028", "é"], "thinking": "hm", "calls": CALLS}, stream=stream).model.complete("hi")
    assert (got["content"], got["thinking"], got["stop"]) == ("a\u2028é", "hm", "tool_calls")
    assert [(call["name"], call["arguments"]) for call in got["tool_calls"]] == CALLS
    assert len({call["id"] for call in got["tool_calls"]}) == 2
    cached = {} if form == "ollama" else {"cache_read_tokens": 40}
    assert got["usage"] == {"input_tokens": 100, "output_tokens": 20, **cached}


@given(st.sampled_from(FORMATS), st.lists(st.text(min_size=1), min_size=1, max_size=4), st.data())
def test_a_stream_may_be_split_at_any_bytes(form, texts, data):
    body = b"".join(reply(form, True, texts, calls=CALLS))
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=30))), len(body)]
    pieces = [body[cuts[index] : cuts[index + 1]] for index in range(len(cuts) - 1)]
    *chunks, last = Mock(form, pieces).model.stream("hi")
    assert [chunk for chunk in chunks if not (isinstance(chunk, dict) and "tool_delta" in chunk)] == texts
    assert [call["arguments"] for call in last["tool_calls"]] == [arguments for _, arguments in CALLS]


def test_one_conversation_moves_through_every_format_and_each_request_fits_the_vendors_types(rt):
    class Answer(pydantic.BaseModel):
        text: str

    script = [{"texts": ["Looking."], "thinking": "hm", "calls": CALLS}, {"texts": ['{"text": "x"}'], "thinking": "so"}]
    mocks = [Mock(form, *script * 2, thinking="low", max_tokens=4000, tool_choice="auto") for form in FORMATS]
    agent = rt.spawn("a", system="Be brief.", tools=[look], output=Answer)
    for mock in mocks * 2:
        agent.configure(llm=mock.model)
        events = list(agent.chat_stream(["What is this?", PNG]))
        assert [event.delta for event in events if event.type == "thinking"] == ["hm", "so"]
        assert next(event for event in events if event.type == "done").reply.output == Answer(text="x")
    for mock in mocks:
        for body in mock.bodies:
            check_types(mock.form, body)
        last = mock.requests[-1].content.decode()
        assert {form for form in FORMATS if signature(form) in last} == {mock.form} - {"ollama"}
        turns = 6 + FORMATS.index(mock.form)
        assert last.count("iVBORw0KGgo") == 3 * turns
        assert last.count(str(2**70)) == turns


@pytest.mark.parametrize("form", FORMATS[:4])
def test_a_signature_survives_a_pause_and_a_restart_and_goes_only_to_its_own_host(form, tmp_path):
    gated = greenroom.tool(approval=True)(lambda at: at)
    mock = Mock(form, {"thinking": "hm", "calls": [("look", {"at": "sky"})]})
    with greenroom.Runtime(tmp_path / "db") as rt:
        (question,) = rt.spawn("a", llm=mock.model, tools={"look": gated}).chat("hi").pending
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=mock.model, tools={"look": gated})
        assert agent.approve(question.id).content == "ok"
        elsewhere = Mock(form, base_url="https://other.test")
        agent.configure(llm=elsewhere.model)
        agent.chat("again")
    assert signature(form) in mock.requests[1].content.decode()
    assert signature(form) not in elsewhere.requests[0].content.decode()


SENT = {
    "openai": {
        "temperature": None,
        "max_completion_tokens": 4000,
        "reasoning_effort": "low",
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "parallel_tool_calls": False,
    },
    "openai-responses": {
        "max_output_tokens": 4000,
        "store": False,
        "reasoning": {"effort": "low", "summary": "auto"},
        "tool_choice": {"type": "function", "name": "look"},
    },
    "anthropic": {
        "max_tokens": 4000,
        "cache_control": {"type": "ephemeral"},
        "tool_choice": {"type": "tool", "name": "look", "disable_parallel_tool_use": True},
    },
    "gemini": {
        "generationConfig": {
            "temperature": 0.5,
            "maxOutputTokens": 4000,
            "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"},
        },
        "safetySettings": [{"category": "HARM_CATEGORY_HARASSMENT", "threshold": "BLOCK_NONE"}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["look"]}},
    },
    "ollama": {"options": {"temperature": 0.5, "num_predict": 4000, "num_ctx": 9000}, "think": True, "truncate": False},
}


@each_format
def test_settings_are_sent_in_the_providers_own_words(form):
    mock = Mock(
        form,
        temperature=0.5,
        max_tokens=4000,
        thinking="low",
        tool_choice=None if form == "ollama" else "look",
        parallel_tool_calls=False,
        context_window=9000,
        safety_settings={"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"},
    )
    mock.model.complete(WITH_TOOL)
    assert {name: mock.bodies[0].get(name) for name in SENT[form]} == SENT[form]


def test_extra_fields_are_merged_in_and_none_removes_one():
    mock = Mock("ollama", temperature=0, extra_body={"options": {"seed": 1}, "shift": None})
    mock.model.complete("hi")
    assert mock.bodies[0]["options"] == {"temperature": 0, "seed": 1}
    assert "shift" not in mock.bodies[0]


def test_a_forced_call_is_not_forced_again_after_its_result(rt):
    mock = Mock("openai", {"calls": CALLS}, tool_choice="required")
    rt.spawn("a", llm=mock.model, tools=[look]).chat("hi")
    assert [body.get("tool_choice") for body in mock.bodies] == ["required", None]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("claude-sonnet-4-20250514", "enabled"), ("claude-haiku-4-5", "enabled"), ("claude-opus-4-6", "adaptive")],
)
def test_claude_thinks_in_the_way_that_its_generation_takes(name, kind):
    mock = Mock("anthropic", name=name, thinking=True)
    mock.model.complete("hi")
    assert mock.bodies[0]["thinking"]["type"] == kind


FOREIGN = [
    {"role": "assistant", "content": " ", "tool_calls": [{"id": "c", "name": "look", "arguments": {}}]},
    {"role": "tool", "tool_call_id": "c", "content": "", "is_error": True},
]


def test_claude_is_not_asked_to_think_in_the_middle_of_another_models_calls():
    mock = Mock("anthropic", thinking=True)
    mock.model.complete(FOREIGN)
    mock.model.complete([*FOREIGN, {"role": "user", "content": "a"}, {"role": "user", "content": "b"}])
    assert ["thinking" in body for body in mock.bodies] == [False, True]
    opening, call, after = mock.bodies[1]["messages"]
    assert opening["role"] == "user"
    assert [block["type"] for block in call["content"] + after["content"]] == [
        "tool_use",
        "tool_result",
        "text",
        "text",
    ]


def test_gemini_is_told_to_accept_another_models_call_unsigned():
    mock = Mock("gemini")
    mock.model.complete([*FOREIGN, {"role": "user", "content": "a"}])
    contents = mock.bodies[0]["contents"]
    assert [content["role"] for content in contents] == ["user", "model", "user", "user"]
    assert contents[1]["parts"][-1]["thoughtSignature"] == "skip_thought_signature_validator"
    assert contents[2]["parts"] == [{"functionResponse": {"name": "look", "response": {"error": ""}}}]


def test_interleaved_thinking_goes_back_in_its_order():
    blocks = [
        {"type": "redacted_thinking", "data": "A"},
        {"type": "text", "text": "one"},
        {"type": "thinking", "thinking": "hm", "signature": "B"},
        {"type": "text", "text": "two"},
    ]
    mock = Mock("anthropic", httpx.Response(200, json={"content": blocks, "stop_reason": "end_turn"}))
    said = {"role": "assistant", **mock.model.complete("hi")}
    mock.model.complete([{"role": "user", "content": "hi"}, said, {"role": "user", "content": "more"}])
    assert mock.bodies[1]["messages"][1]["content"] == blocks


@each_format
def test_an_images_url_is_passed_on_and_never_fetched(form):
    mock, url = Mock(form), "https://pictures.test/cat.png"
    prompt = [{"role": "user", "content": ["See", greenroom.Image(url)]}]
    if form == "ollama":
        with pytest.raises(greenroom.InvalidRequest, match="cannot fetch"):
            mock.model.complete(prompt)
        prompt.append({"role": "user", "content": "Never mind"})
    mock.model.complete(prompt)
    (request,) = mock.requests
    assert url in request.content.decode()


def chat_stream(*deltas, reason="tool_calls"):
    events = [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [{"finish_reason": reason}]}]
    return [frame("openai", json.dumps(event)) for event in events]


def test_odd_calls_from_compatible_servers_are_kept_apart_and_nameless_ones_dropped():
    calls = [
        {"index": 0, "id": "a", "function": {"name": "look", "arguments": ""}},
        {"index": 0, "id": "b", "function": {"name": "look", "arguments": "null"}},
        {"index": 1, "id": "", "function": {"name": "", "arguments": ""}},
    ]
    got = Mock("openai", chat_stream(*({"tool_calls": [call]} for call in calls)), stream=True).model.complete("hi")
    assert got["tool_calls"] == [{"id": name, "name": "look", "arguments": {}} for name in "ab"]


@each_format
@pytest.mark.parametrize("broken", ['{"at": "sk', "[1]"])
def test_broken_arguments_run_nothing_and_go_back_as_an_object(rt, form, broken):
    ran = []
    call = {"index": 0, "id": "a", "function": {"name": "look", "arguments": broken}}
    first = Mock("openai", chat_stream({"tool_calls": [call]}, reason="length"), stream=True)
    agent = rt.spawn("a", llm=first.model, tools={"look": lambda at=None: ran.append(at)})
    agent.chat("hi")
    mock = Mock(form)
    agent.configure(llm=mock.model)
    agent.chat("again")
    assert not ran
    sent = mock.requests[0].content.decode()
    assert any(f'"{field}":{value}' in sent for field in ("arguments", "args", "input") for value in ("{}", '"{}"'))


def test_a_surrogate_pair_split_between_events_is_joined():
    pieces = chat_stream({"content": "a\ud83d"}, {"content": "\ude00"}, reason="stop")
    assert Mock("openai", pieces, stream=True).model.complete("hi")["content"] == "a😀"


def test_an_agents_reply_holds_the_words_of_a_refusal(rt):
    mock = Mock("openai", chat_stream({"refusal": "No"}, {"refusal": "."}, reason="stop"), stream=True)
    got = rt.spawn("a", llm=mock.model).chat("hi")
    assert (got.content, got.stop) == ("No.", "refusal")


def test_a_prompt_that_an_old_ollama_cut_to_its_window_is_an_overflow():
    with pytest.raises(greenroom.ContextOverflow, match="100 tokens"):
        Mock("ollama", context_window=100).model.complete("hi")


def test_claude_running_out_of_tokens_before_any_content_is_a_length_stop():
    mock = Mock("anthropic", httpx.Response(200, json={"content": None, "stop_reason": "max_tokens"}))
    assert mock.model.complete("hi")["stop"] == "length"
