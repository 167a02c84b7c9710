"""A real Ollama server, in the four formats that it speaks. These check the protocol, not the model's wits.

Set GREENROOM_LIVE_URL to the server's URL, and GREENROOM_LIVE_MODEL to a model of its that can call tools.
GREENROOM_LIVE_SMALL_MODEL names one whose `num_ctx` is 512, and GREENROOM_LIVE_LLAMA_URL a llama-server with a window
of 2,048 tokens.
"""

import os
import re
from typing import Literal

import pydantic
import pytest

import greenroom
from support import ROOT

URL = os.environ.get("GREENROOM_LIVE_URL")
NAME = os.environ.get("GREENROOM_LIVE_MODEL", "smol")
PATHS = {"openai": "/v1", "openai-responses": "/v1", "anthropic": "", "ollama": ""}
SMALL = os.environ.get("GREENROOM_LIVE_SMALL_MODEL")
LLAMA_URL = os.environ.get("GREENROOM_LIVE_LLAMA_URL")
pytestmark = [pytest.mark.skipif(not URL, reason="GREENROOM_LIVE_URL is not set"), pytest.mark.timeout(900)]
needs_small = pytest.mark.skipif(not SMALL, reason="GREENROOM_LIVE_SMALL_MODEL is not set")
needs_llama = pytest.mark.skipif(not LLAMA_URL, reason="GREENROOM_LIVE_LLAMA_URL is not set")
each_format = pytest.mark.parametrize("form", PATHS)


def live(form, **settings):
    return greenroom.model(f"{form}:{NAME}", base_url=URL + PATHS[form], temperature=0, **settings)


@each_format
def test_text_is_the_same_streamed_and_not(rt, form):
    model = live(form, max_tokens=6)
    whole = rt.spawn("a", llm=model).chat("Count to ten.")
    chunks = [event.delta for event in rt.spawn("b", llm=model).chat_stream("Count to ten.") if event.type == "chunk"]
    assert len(chunks) > 1
    assert "".join(chunks) == whole.content
    assert whole.usage.input_tokens > 0 and whole.usage.output_tokens > 0


@each_format
@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_is_called_and_its_result_accepted(form, stream):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"name": "get_weather", "description": "Get the weather in a city", "parameters": parameters}]
    messages = [{"role": "user", "content": "What is the weather in Paris? Use the tool."}]
    reply = live(form, max_tokens=80, stream=stream).complete({"messages": messages, "tools": tools})
    call = reply["tool_calls"][0]
    assert (reply["stop"], call["name"], type(call["arguments"])) == ("tool_calls", "get_weather", dict)
    messages += [{"role": "assistant", **reply}, {"role": "tool", "tool_call_id": call["id"], "content": "Sunny"}]
    after = live(form, max_tokens=80, stream=stream).complete({"messages": messages, "tools": tools})
    assert after["usage"]["input_tokens"] > reply["usage"]["input_tokens"]


class Verdict(pydantic.BaseModel):
    answer: Literal["yes", "no"]


@each_format
def test_typed_output(rt, form):
    agent = rt.spawn("a", llm=live(form, max_tokens=40), output=Verdict)
    assert isinstance(agent.chat('Is the sky blue? Reply {"answer": "yes"} or {"answer": "no"}.').output, Verdict)


def test_a_prompt_over_the_window_is_refused_and_not_cut():
    with pytest.raises(greenroom.ContextOverflow):
        live("ollama", context_window=256).complete("word " * 600)


def notes(count):
    return [
        {"role": role, "content": text}
        for number in range(count)
        for role, text in [
            ("user", f"Note {number}: it was mild, and the shop was open all day."),
            ("assistant", "OK."),
        ]
    ]


@needs_small
def test_a_history_that_ollama_cuts_is_compacted(rt):
    model = greenroom.model(f"openai:{SMALL}", base_url=f"{URL}/v1", temperature=0, max_tokens=120)
    agent = rt.spawn("a", llm=model, history=notes(70))
    first, second = (list(agent.chat_stream("Was the shop open? Say yes or no.")) for _ in range(2))
    assert [event.action for event in first if event.type == "repaired"] == ["compact"]
    assert not [event for event in second if event.type in ("repaired", "retry")]
    assert 0 < second[-2].reply.usage.calls[-1].input_tokens < 450
    assert len(agent.history()) == 144


@needs_small
def test_a_message_that_ollama_cuts_is_an_overflow(rt):
    agent = rt.spawn("a", llm=greenroom.model(f"openai:{SMALL}", base_url=f"{URL}/v1", max_tokens=4))
    with pytest.raises(greenroom.ContextOverflow, match="cut the prompt"):
        agent.chat("The shop was open. " * 400)
    assert agent.chat("Hello").status == "done"


@needs_llama
def test_a_history_that_llama_server_refuses_is_compacted(rt):
    model = greenroom.model(f"openai:{NAME}", base_url=f"{LLAMA_URL}/v1", temperature=0, max_tokens=120)
    events = list(rt.spawn("a", llm=model, history=notes(75)).chat_stream("Was the shop open? Say yes or no."))
    assert [event.action for event in events if event.type == "repaired"] == ["compact"]


@pytest.mark.parametrize(
    ("form", "url"), [*((form, URL) for form in PATHS), pytest.param("openai", LLAMA_URL, marks=needs_llama)]
)
def test_the_readmes_example(rt, monkeypatch, form, url):
    model = greenroom.model(f"{form}:{NAME}", base_url=url + PATHS[form], temperature=0, max_tokens=80)
    monkeypatch.setattr(greenroom, "spawn", lambda name, **options: rt.spawn(name, **options | {"llm": model}))
    monkeypatch.setattr(greenroom, "get", rt.get)
    example = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], example)
    assert rt.get("alice").history()[-1]["content"]
    # A very small model calls the tool only once it has been shown how.
    call = {"id": "c1", "name": "get_weather", "arguments": {"city": "Oslo"}}
    shown = [
        {"role": "user", "content": "What is the weather in Oslo?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "3 degrees in Oslo"},
        {"role": "assistant", "content": "It is 3 degrees."},
    ]
    agent = rt.spawn("shown", llm=model, tools=[example["get_weather"]], history=shown)
    agent.chat("What is the weather in London?")
    assert [message["role"] for message in agent.history()[4:8]] == ["user", "assistant", "tool", "assistant"]
    assert agent.history()[6]["content"].startswith("18 degrees")
