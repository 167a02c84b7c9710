"""Errors, retries, stalls and cancelling."""

import asyncio
import json
import threading
import traceback

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from support import PATIENCE, said
from support.wire import FORMATS, MODELS, Mock, frame, reply, serving

each_format = pytest.mark.parametrize("form", FORMATS)


@pytest.fixture
def delays(monkeypatch):
    """The waits between attempts, which are skipped."""
    asked, sleep = [], asyncio.sleep

    def skip(seconds):
        asked.extend([seconds] if seconds else [])
        return sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return asked


def refused(status, message="no", headers=None, **details):
    return httpx.Response(status, headers=headers, json={"error": {"message": message, **details}})


@pytest.mark.parametrize(
    ("response", "kind", "attempts"),
    [
        (refused(429), greenroom.RateLimitError, 2),
        (refused(429, code="insufficient_quota"), greenroom.RateLimitError, 1),
        (refused(429, headers={"retry-after": "3600"}), greenroom.RateLimitError, 1),
        (refused(400, "Your credit balance is too low"), greenroom.RateLimitError, 1),
        (refused(401), greenroom.AuthenticationError, 1),
        (refused(400, "API key not valid."), greenroom.AuthenticationError, 1),
        (refused(404), greenroom.UnknownModel, 1),
        (refused(400, code="model_not_found"), greenroom.UnknownModel, 1),
        (refused(400, "prompt is too long: 9 tokens > 8"), greenroom.ContextOverflow, 1),
        (refused(400, "the input length exceeds the context length"), greenroom.ContextOverflow, 1),
        (refused(400, "messages.0.content.1: could not read the image"), greenroom.InvalidRequest, 1),
        (refused(429, "Request too large for gpt-5 on tokens per min"), greenroom.ContextOverflow, 1),
        (refused(403, "Your input was flagged for violence"), greenroom.InvalidRequest, 1),
        (refused(400, "Unsupported value", param="temperature"), greenroom.ModelError, 1),
        (refused(400, "tools.0.input_schema: invalid"), greenroom.ModelError, 1),
        (refused(400, code="tool_use_failed"), greenroom.ModelError, 2),
        (refused(529), greenroom.ModelError, 2),
        (refused(500, headers={"x-should-retry": "false"}), greenroom.ModelError, 1),
        (httpx.Response(502, text="<html>Bad gateway"), greenroom.ModelError, 2),
        (httpx.Response(307, headers={"location": "https://other.test"}), greenroom.ModelError, 1),
    ],
)
def test_an_error_names_its_cause_and_is_retried_only_if_that_can_help(response, kind, attempts, delays):
    mock = Mock("openai", response, response, max_retries=1)
    with pytest.raises(greenroom.ModelError) as caught:
        mock.model.complete("hi")
    assert (caught.type, caught.value.status, len(mock.requests)) == (kind, response.status_code, attempts)


def test_the_providers_own_delay_comes_before_backoff_with_jitter(delays):
    answers = [
        refused(500),
        refused(500),
        refused(429, headers={"retry-after": "7"}),
        refused(429, headers={"retry-after-ms": "250", "retry-after": "1"}),
        refused(429, details=[{"reason": "x"}, {"retryDelay": "48s"}]),
        refused(429, headers={"retry-after": "nan"}),
    ]
    assert Mock("gemini", *answers, max_retries=6).model.complete("hi")["content"] == "ok"
    assert 0.375 <= delays[0] < 0.5 and 0.75 <= delays[1] < 1 and 6 <= delays[5] < 8
    assert delays[2:5] == [7, 0.25, 48]


@each_format
def test_a_stream_cut_anywhere_before_its_end_is_not_a_success(form):
    events = reply(form, True, ["Hel", "lo"], calls=[("look", {"at": "sky"})])
    body = b"".join(events[:-2] if form == "openai" else events).rstrip()  # Its finish reason is third from last.
    for length in [*range(0, len(body), 37), len(body) - 1]:
        with pytest.raises(greenroom.NetworkError):
            Mock(form, [body[:length]], stream=True).model.complete("hi")


@each_format
@pytest.mark.parametrize("body", [b"", b"{}", b"[1]", b"<html>", b'{"choices": 1, "content": 1}', b"[" * 100_000])
def test_a_200_that_is_not_a_reply_is_an_error(form, body):
    with pytest.raises(greenroom.ModelError):
        Mock(form, [body]).model.complete("hi")


@each_format
@pytest.mark.parametrize("ending", [[], [{"type": "error", "error": {"message": "Overloaded"}}]])
def test_a_retry_after_chunks_tells_the_reader_to_discard_them(rt, form, ending, delays):
    dropped = reply(form, True, ["Hel", "!"])
    dropped = dropped[: next(i for i, event in enumerate(dropped) if b'"!"' in event)]
    mock = Mock(form, dropped + [frame(form, event) for event in ending], {"texts": ["Hello"]}, max_retries=1)
    agent = rt.spawn("a", llm=mock.model)
    events = [event for event in agent.chat_stream("hi") if event.type in ("chunk", "retry")]
    assert [getattr(event, "delta", "retry") for event in events] == ["Hel", "retry", "Hello"]
    assert said(agent) == [("user", "hi"), ("assistant", "Hello")]


@each_format
def test_an_empty_stream_is_retried_and_both_attempts_are_counted(rt, form, delays):
    got = rt.spawn("a", llm=Mock(form, {}, {"texts": ["Hello"]}, stream=True, max_retries=1).model).chat("hi")
    assert (got.content, got.usage.input_tokens) == ("Hello", 200)
    with pytest.raises(greenroom.ModelError, match="empty"):
        Mock(form, {}).model.complete("hi")


def test_claude_may_say_nothing_after_a_tools_result(rt):
    mock = Mock("anthropic", {"calls": [("note", {})]}, {})
    assert rt.spawn("a", llm=mock.model, tools={"note": lambda: "noted"}).chat("hi").status == "done"


KEEP_ALIVES = {
    "openai": b': ping\n\ndata: {"choices": [{"delta": {"content": ""}}]}\n\n',
    "openai-responses": b'data: {"type": "keepalive"}\n\n',
    "anthropic": b'event: ping\ndata: {"type": "ping"}\n\n',
    "gemini": b"data: {}\r\n\r\n",
    "ollama": b"\n",
}


def stalling(form, closed):
    def answer(handler):
        try:
            yield from reply(form, True, ["Hel"])[: 3 if form == "anthropic" else 1 if form == "gemini" else 2]
            while not closed.wait(0.01):
                yield KEEP_ALIVES[form]
        finally:
            closed.set()

    return serving(answer)


@each_format
def test_keep_alives_do_not_keep_a_stalled_stream_open(form):
    with stalling(form, threading.Event()) as url, pytest.raises(greenroom.NetworkError, match="nothing came"):
        greenroom.model(MODELS[form], base_url=url, stream=True, timeout=0.1, max_retries=0).complete("hi")


def test_cancel_closes_the_request_and_keeps_the_text(rt):
    with stalling("openai", closed := threading.Event()) as url:
        agent = rt.spawn("a", llm=greenroom.model("gpt-5", base_url=url))
        next(event for event in agent.chat_stream("hi") if event.type == "chunk")
        agent.cancel()
        assert closed.wait(PATIENCE)
    assert said(agent)[-1] == ("assistant", "Hel")


@pytest.mark.parametrize("blocking", [True, False])
def test_leaving_a_models_stream_closes_the_request(blocking):
    async def leave(stream):
        async for _ in stream:
            break
        assert await asyncio.to_thread(closed.wait, PATIENCE)

    with stalling("openai", closed := threading.Event()) as url:
        stream = greenroom.model("gpt-5", base_url=url).stream("hi")
        assert next(iter(stream)) == "Hel" if blocking else asyncio.run(leave(stream)) is None
        assert closed.wait(PATIENCE)


def test_a_connection_that_drops_is_a_network_error():
    def answer(handler):
        yield reply("openai", True, ["Hel"])[1]
        raise ConnectionAbortedError

    with serving(answer) as url, pytest.raises(greenroom.NetworkError):
        greenroom.model("gpt-5", base_url=url, stream=True, max_retries=0).complete("hi")


@pytest.mark.parametrize("stream", [False, True])
def test_an_endless_reply_is_stopped_at_the_limit(rt, stream):
    mock = Mock("openai", iter(lambda: b"x" * 10_000, None), stream=stream)
    with pytest.raises(greenroom.LimitExceeded):
        rt.spawn("a", llm=mock.model, limits=greenroom.Limits(message_mb=0.1)).chat("hi")


KEY = "sk-" + "secret" * 3


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": KEY},
        {"headers": {"authorization": f"Bearer {KEY}"}},
        {"api_key": KEY[:9], "headers": {"x-key": KEY}},
        {"base_url": f"https://a.test/v1?api-key={KEY}"},
    ],
)
def test_a_key_that_the_server_quotes_reaches_no_error(rt, settings):
    mock = Mock("openai", refused(401, f"Incorrect API key provided: {KEY}"), **settings)
    with pytest.raises(greenroom.AuthenticationError) as caught:
        rt.spawn("a", llm=mock.model).chat("hi")
    assert KEY[9:] not in "".join(traceback.format_exception(caught.value)) + repr(mock.model)


def test_many_calls_in_one_event_count_once_towards_the_limit(rt):
    mock = Mock("gemini", {"calls": [("note", {})] * 60})
    agent = rt.spawn("a", llm=mock.model, tools={"note": lambda: "noted"}, limits=greenroom.Limits(message_mb=0.1))
    assert [event.type for event in agent.chat_stream("hi")].count("tool_end") == 60


def test_a_bad_setting_does_not_cost_the_user_their_message(rt):
    mock = Mock("openai", refused(400, "Unsupported value", param="temperature"))
    agent = rt.spawn("a", llm=mock.model)
    with pytest.raises(greenroom.ModelError):
        agent.chat("first")
    agent.chat("second")
    assert [message["content"] for message in mock.bodies[1]["messages"]] == ["first", "second"]


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@given(st.sampled_from(FORMATS), st.sampled_from([None, 1, "x", [], [1], {}, {"x": 1}]), st.data())
def test_a_reply_with_any_field_wrong_gives_a_reply_or_a_model_error(form, wrong, data):
    holder = body = json.loads(reply(form, False, ["a"], "hm", [("look", {"at": "sky"})])[0])
    *path, last = data.draw(st.sampled_from(list(places(body))[1:]))
    for key in path:
        holder = holder[key]
    holder[last] = wrong
    try:
        got = Mock(form, [json.dumps(body).encode()]).model.complete("hi")
    except greenroom.ModelError:
        return
    assert got["content"] or got["tool_calls"]
