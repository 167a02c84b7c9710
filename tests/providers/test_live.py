"""A real Ollama server, in the four formats that it speaks. These check the protocol, not the model's wits.

Set GREENROOM_LIVE_URL to the server's URL, and GREENROOM_LIVE_MODEL to a model of its that can call tools.
"""

import os
from typing import Literal

import pydantic
import pytest

import greenroom

URL = os.environ.get("GREENROOM_LIVE_URL")
NAME = os.environ.get("GREENROOM_LIVE_MODEL", "smol")
PATHS = {"openai": "/v1", "openai-responses": "/v1", "anthropic": "", "ollama": ""}
pytestmark = pytest.mark.skipif(not URL, reason="GREENROOM_LIVE_URL is not set")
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
