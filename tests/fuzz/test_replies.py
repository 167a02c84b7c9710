"""Whatever a provider sends, the turn gives a reply or an error, and the conversation can go on."""

import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import PATIENCE
from support.fuzz import briefly, damaged, result_or_error
from support.wire import FORMATS, Mock, one_by_one, reply

ERROR = {
    "error": {
        "message": "slow down",
        "code": 429,
        "type": "rate_limit_error",
        "param": "messages",
        "metadata": {"raw": "upstream"},
        "details": [{"retryDelay": "1s"}],
    }
}


def events_of(form, stream):
    pieces = reply(form, stream, ["one ", "two"], "hmm", [("add", {"a": 1, "b": [2]})])
    return [json.loads(piece[piece.index(b"{") :]) for piece in pieces if b"{" in piece]


def converse(rt, form, stream, response):
    mock = Mock(form, response, stream=stream)
    agent = rt.spawn("a", llm=mock.model, tools={"add": lambda a, b: 3})
    try:
        with result_or_error():
            agent.chat("first", timeout=PATIENCE)
        assert agent.chat("second", timeout=PATIENCE).content == "ok"
        assert all(json.loads(line) for line in agent.export_history().split("\n")[:-1])
    finally:
        agent.delete()


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("stream", [True, False])
@briefly
@given(st.data())
def test_a_damaged_reply(rt, form, stream, data):
    frame = "{}\n" if form == "ollama" or not stream else "data: {}\n\n"
    events = events_of(form, stream)
    if stream and data.draw(st.integers(0, 4)) == 4:
        events.insert(2, {"type": "error", **ERROR})
    body = data.draw(damaged(events, lambda events: "".join(frame.format(json.dumps(e)) for e in events).encode()))
    size = data.draw(st.sampled_from([10**6, 97]))
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    converse(rt, form, stream, httpx.Response(200, content=one_by_one(pieces)))


@briefly
@given(
    st.sampled_from([204, 400, 401, 429, 500]),
    damaged(ERROR),
    st.sampled_from(["", "nan", "-1", "1e999", "Sat, 1 Jan 99999999999999999999 00:00:00 GMT", "1 Jan 1 0:0 +9999"]),
)
def test_a_damaged_report_of_a_failure(rt, status, body, wait):
    converse(rt, "openai", False, httpx.Response(status, content=body, headers={"retry-after": wait}))
