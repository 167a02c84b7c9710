"""Each model is sent only what it takes."""

import json
from itertools import pairwise

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.wire import Mock

TOOL = {"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}}
HI = {"role": "user", "content": "hi"}
WITH_TOOL = {"messages": [HI], "tools": [TOOL]}


def sent(name, prompt="hi", **settings):
    prefix = name.partition(":")[0]
    mock = Mock(prefix if prefix in ("anthropic", "gemini", "ollama") else "openai", name=name, **settings)
    mock.model.complete(prompt)
    return mock.bodies[0]


@pytest.mark.parametrize(
    ("name", "base_url", "path"),
    [
        ("openai:gpt-4.1", None, "/v1/responses"),
        ("openai:gpt-5-search-api", None, "/v1/chat/completions"),
        ("openai-chat:gpt-6.1-sol", None, "/v1/chat/completions"),
        ("openai:gpt-6.1-sol", "https://a.test", "/responses"),
        ("openai:gpt-9-nova", "https://a.test", "/responses"),
        ("openai:gpt-5.4", "https://a.test", "/chat/completions"),
        ("openai:gpt-oss-20b", "https://a.test", "/chat/completions"),
        ("openai:llama3", "https://a.test", "/chat/completions"),
        ("openai:openai/gpt-6.1-sol", "https://openrouter.ai/api/v1", "/api/v1/chat/completions"),
    ],
)
def test_the_api_follows_from_the_model_and_the_host(name, base_url, path):
    mock = Mock("openai", name=name, base_url=base_url)
    assert mock.model.complete(WITH_TOOL)["content"] == "ok"
    assert mock.requests[0].url.path == path


def level_in(body):
    return (
        body.get("reasoning_effort")
        or body.get("think")
        or body.get("reasoning", {}).get("effort")
        or body.get("output_config", {}).get("effort")
        or body.get("thinking", {}).get("type")
        or body.get("generationConfig", {}).get("thinkingConfig", {}).get("thinkingLevel")
    )


@pytest.mark.parametrize(
    ("name", "asked", "level"),
    [
        ("anthropic:claude-sonnet-5-6", "off", "low"),
        ("anthropic:claude-opus-9", "off", "low"),
        ("anthropic:claude-sonnet-5-5", "off", "between_tools"),
        ("anthropic:claude-opus-5-20260101", "off", "disabled"),
        ("anthropic:claude-sonnet-4-6", "xhigh", "high"),
        ("anthropic:claude-sonnet-4-6", "minimal", "low"),
        ("gemini:gemini-3.8-flash", "off", "LOW"),
        ("gemini:gemini-3.5-flash", "off", "MINIMAL"),
        ("gemini:gemini-4-neon", "max", "XHIGH"),
        ("gemini:gemini-flash-latest", "max", "HIGH"),
        ("openai:gpt-6.1-sol", "off", "low"),
        ("openai:gpt-5.6-terra", "off", "none"),
        ("openai:gpt-5.6-terra", "minimal", "low"),
        ("openai:gpt-4.1", "high", None),
        ("openrouter:anthropic/claude-sonnet-5.6", "off", "low"),
        ("groq:openai/gpt-oss-120b", "max", "high"),
        ("ollama:gpt-oss:20b", "off", "low"),
        ("deepseek:deepseek-flash", "off", "disabled"),
        ("mistral:mistral-small-latest", "low", "high"),
        ("together:nobodys", "xhigh", "xhigh"),
    ],
)
def test_a_level_that_a_model_lacks_becomes_the_nearest(name, asked, level):
    assert level_in(sent(name, thinking=asked)) == level


@pytest.mark.parametrize(
    ("name", "thinking", "is_sent"),
    [
        ("anthropic:claude-sonnet-5-6", None, False),
        ("anthropic:claude-haiku-4-5", None, True),
        ("anthropic:claude-haiku-4-5", "low", False),
        ("openai:gpt-5.6-terra", None, False),
        ("openai:gpt-5.6-terra", "off", True),
        ("openai:gpt-6.1-sol", "off", False),
        ("together:nobodys", "high", True),
    ],
)
def test_a_temperature_is_left_out_where_it_would_be_refused(name, thinking, is_sent):
    assert ("temperature" in sent(name, temperature=0, thinking=thinking)) == is_sent


def test_a_call_that_cannot_be_forced_is_asked_for():
    body = sent("anthropic:claude-sonnet-5-6", WITH_TOOL, tool_choice="look", cache=False)
    assert "tool_choice" not in body and "Call the tool look" in body["system"]
    bodies = [sent("deepseek:deepseek-flash", WITH_TOOL, tool_choice="required", thinking=on) for on in (True, False)]
    assert [body.get("tool_choice") for body in bodies] == [None, "required"]


def test_max_tokens_is_held_to_the_models_limit():
    assert sent("anthropic:claude-haiku-4-5", max_tokens=100_000)["max_tokens"] == 64_000


def test_a_gpt_model_that_is_kept_on_chat_completions_does_not_think_beside_tools():
    assert [level_in(sent("openai-chat:gpt-5.6-terra", prompt)) for prompt in (WITH_TOOL, "hi")] == ["none", None]


@pytest.mark.parametrize(
    ("name", "uses", "has_mode"), [("sonnet-5-5", 2, True), ("sonnet-5-5", 3, False), ("sonnet-5-6", 3, True)]
)
def test_a_schema_over_claudes_limits_is_asked_for_in_words_alone(name, uses, has_mode):
    part = pydantic.create_model("Part", **{f"f{index}": (str | None, ...) for index in range(8)})
    form = pydantic.create_model("Form", **{f"p{index}": (part, ...) for index in range(uses)})
    body = sent(f"anthropic:claude-{name}", {"messages": [HI], "output": form.model_json_schema()})
    assert ("output_config" in body) == has_mode


def round_of(call_id):
    call = {"id": call_id, "name": "look", "arguments": {}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "seen"},
    ]


@pytest.mark.parametrize(("name", "longest"), [("mistral:codestral-latest", 9), ("openai-chat:gpt-5.4", 40)])
def test_call_ids_fit_the_model_and_stay_paired_and_apart(name, longest):
    messages = [HI, *round_of("x" * 63 + "a"), *round_of("x" * 63 + "b"), *round_of("abcDEF123")]
    _, *rounds = sent(name, messages)["messages"]
    ids = [message["tool_calls"][0]["id"] for message in rounds[::2]]
    assert ids == [message["tool_call_id"] for message in rounds[1::2]]
    assert len(set(ids)) == 3 and ids[2] == "abcDEF123"
    assert all(len(each) <= longest and each.isalnum() for each in ids)


@given(st.lists(st.sampled_from([[HI], [{"role": "assistant", "content": "so"}], round_of("c")]), max_size=6))
def test_roles_alternate_for_a_model_that_may_need_it_and_the_prompt_still_only_grows(steps):
    messages = [message for step in steps for message in step] + [HI]
    shorter, longer = (sent("together:gemma-3", each)["messages"] for each in (messages, [*messages, HI]))
    roles = [message["role"] for message in longer]
    assert roles[0] == "user"
    assert all((one == "assistant") != (other == "assistant") for one, other in pairwise(roles))
    assert longer[: len(shorter)] == shorter
    assert len(sent("openai-chat:gpt-5.4", messages)["messages"]) == len(messages)


def test_deepseek_gets_all_its_reasoning_back_while_there_are_tools(rt):
    def says(**message):
        return httpx.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}]})

    call = {"id": "own", "function": {"name": "look", "arguments": json.dumps({})}}
    answers = says(reasoning_content="first", tool_calls=[call]), says(reasoning_content="second", content="Blue.")
    mock = Mock("openai", *answers, name="deepseek:deepseek-flash")
    agent = rt.spawn("a", llm=mock.model, tools={"look": lambda: "sky"}, history=[HI, *round_of("foreign")])
    agent.chat("Colour?")
    agent.chat("Sure?")
    returned = [
        message["reasoning_content"] for message in mock.bodies[2]["messages"] if "reasoning_content" in message
    ]
    assert returned == ["", "first", "second"]
