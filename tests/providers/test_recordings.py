"""Traffic recorded from real providers. It lives outside the project, so these tests skip without it."""

import json
import random

import httpx
import pytest

import greenroom
from support import SHARED
from support.wire import Mock, one_by_one

FOLDER = SHARED / "recordings"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.json"))
pytestmark = pytest.mark.skipif(not NAMES, reason="there are no recordings")

CAUSES = {
    "context": greenroom.ContextOverflow,
    "401": greenroom.AuthenticationError,
    "bad-key": greenroom.AuthenticationError,
    "404": greenroom.UnknownModel,
    "429": greenroom.RateLimitError,
    "quota": greenroom.RateLimitError,
    "orphan": greenroom.InvalidRequest,
    "openrouter-stream-error": greenroom.InvalidRequest,
}


def load(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def replaying(recording, size=None):
    body, chance = recording["body"].encode(), random.Random(size)
    pieces, at = [], 0
    while at < len(body):
        step = chance.randint(1, size) if size else len(body)
        pieces.append(body[at : at + step])
        at += step
    headers = {"content-type": recording["content_type"] or ""}
    response = httpx.Response(recording["status"], headers=headers, content=one_by_one(pieces))
    return Mock(recording["format"].removesuffix("-chat"), response, stream=recording["stream"])


@pytest.mark.parametrize("size", [None, 1, 40])
@pytest.mark.parametrize("name", NAMES)
def test_a_recording_gives_what_the_vendors_sdk_read(name, size):
    recording = load(name)
    expect, model = recording["expect"], replaying(recording, size).model
    if expect.get("error"):
        with pytest.raises(greenroom.ModelError) as caught:
            model.complete("hi")
        assert caught.type is next((kind for word, kind in CAUSES.items() if word in name), greenroom.ModelError)
        return
    reply = model.complete("hi")
    calls = [
        {"name": call["name"], "arguments": {}} if call.get("raw_arguments") == "null" else call
        for call in expect["tool_calls"]
    ]
    assert [{k: v for k, v in call.items() if k not in ("id", "native")} for call in reply["tool_calls"]] == calls
    assert (reply["content"], reply["thinking"], reply["stop"]) == (expect["text"], expect["thinking"], expect["stop"])
    assert reply.get("refusal") == expect.get("refusal")
    for kind in ("input_tokens", "output_tokens"):
        assert reply["usage"][kind] == expect[kind]


def blank(value):
    """A value's structure: its keys, roles and types, without the text."""
    if isinstance(value, list):
        return [blank(item) for item in value]
    if isinstance(value, dict):
        opaque = ("input", "args", "arguments", "response")
        return {k: v if k in ("role", "type") else "…" if k in opaque else blank(v) for k, v in value.items()}
    return "…"


def accepted_turns(request):
    return request.get("messages") or request.get("contents") or request["input"]


def said_by(turn):
    """The response in which a provider would have given this turn of an accepted request."""
    if "parts" in turn:
        return {"candidates": [{"content": turn, "finishReason": "STOP"}]}
    if isinstance(turn, list):
        return {"status": "completed", "output": turn}
    if isinstance(turn["content"], list):
        return {"content": turn["content"], "stop_reason": "end_turn"}
    return {"choices": [{"message": turn, "finish_reason": "stop"}], "message": turn, "done": True}


@pytest.mark.parametrize("name", [name for name in NAMES if "follow-up" in name])
def test_a_follow_up_has_the_structure_that_the_provider_accepted(name):
    recording = load(name)
    form, accepted = recording["format"].removesuffix("-chat"), accepted_turns(recording["request"])
    if form == "openai-responses":
        start, end = 1, 3
    else:
        start = max(index for index, turn in enumerate(accepted) if turn["role"] in ("assistant", "model"))
        end = start + 1
    turn = accepted[start:end] if form == "openai-responses" else accepted[start]
    mock = Mock(form, httpx.Response(200, json=said_by(turn)))
    reply = mock.model.complete("hi")
    answers = [{"role": "tool", "tool_call_id": call["id"], "content": "done"} for call in reply["tool_calls"]]
    after = answers or [{"role": "user", "content": "and?"}]
    mock.model.complete([{"role": "user", "content": "hi"}, {"role": "assistant", **reply}, *after])
    ours = accepted_turns(mock.bodies[1])[1:]

    theirs = accepted[start:]
    if form == "anthropic":  # We leave out a blank text block, and send lone text as a string.
        theirs[0]["content"] = [block for block in theirs[0]["content"] if block.get("text") != " "]
        theirs[1]["content"] = theirs[1]["content"] if answers else "text"
    assert blank(ours) == blank(theirs)
    if form != "openai":
        assert ours[0] == theirs[0]
    else:
        assert all(ours[0].get(key) == theirs[0].get(key) for key in ("reasoning_content", "reasoning_details"))
