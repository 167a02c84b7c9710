"""Replies that pause, think aloud, come in odd fragments or never end."""

import gzip
import itertools
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from support.wire import Mock, claude_says, frame, one_by_one, reply

SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "tides"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("stream", [False, True])
def test_claudes_paused_turn_goes_on_as_one_reply(rt, stream):
    first, second = [text("Looking."), SEARCH], [FOUND, text(" Noon.")]
    mock = Mock("anthropic", claude_says(stream, first, "pause_turn"), claude_says(stream, second), stream=stream)
    agent = rt.spawn("a", llm=mock.model, tools=[greenroom.WebSearch()])
    got = agent.chat("High tide?")
    assert (got.content, got.stop, got.usage.input_tokens, len(got.usage.calls)) == ("Looking. Noon.", None, 20, 2)
    assert got.usage.cost > 0
    agent.chat("Thanks")
    assert [body["messages"][1]["content"] for body in mock.bodies[1:]] == [first, first + second]


def test_a_reply_that_pauses_for_ever_is_cut_and_leaves_no_call_unanswered(rt):
    pauses = [claude_says(False, [SEARCH], "pause_turn"), *[claude_says(False, [text(".")], "pause_turn")] * 50]
    mock = Mock("anthropic", *pauses)
    agent = rt.spawn("a", llm=mock.model)
    assert agent.chat("hi").stop == "length"
    assert agent.chat("again").content == "ok"
    assert b"server_tool_use" not in mock.requests[-1].content


@pytest.mark.parametrize("stream", [False, True])
def test_gemini_goes_on_from_its_token_and_starts_over_after_a_failure(stream):
    def says(words, **end):
        body = {"candidates": [{"content": {"parts": [{"text": words}]}, **end}]}
        return [frame("gemini", body) if stream else json.dumps(body).encode()]

    paused = [says(words, finishReason="CONTINUATION", continuationToken=words) for words in ("a", "b", "c")]
    busy = httpx.Response(503, headers={"retry-after": "0"})
    mock = Mock("gemini", paused[0], busy, *paused[1:], says("d", finishReason="STOP"), stream=stream, max_retries=1)
    got = mock.model.complete("hi")
    assert (got["content"], got["stop"]) == ("bcd", "end")
    assert [body.get("continuationToken") for body in mock.bodies] == [None, "a", None, "b", "c"]


def cut(whole, data):
    places = [0, *sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=8))), len(whole)]
    return [whole[start:end] for start, end in itertools.pairwise(places)]


@given(
    st.sampled_from(
        [
            ("\n<think>a < b </thin</think>\n\nSo <think>.", "a < b </thin", "So <think>."),
            ("Write <think>x</think>", "", "Write <think>x</think>"),
            (" <thinker>", "", " <thinker>"),
            ("<th", "", "<th"),
        ]
    ),
    st.data(),
)
def test_reasoning_in_tags_at_the_start_is_thinking_however_it_is_cut(case, data):
    whole, thinking, content = case
    *pieces, _ = Mock("openai", {"texts": cut(whole, data)}).model.stream("hi")
    assert "".join(piece for piece in pieces if isinstance(piece, str)) == content
    assert "".join(piece["thinking"] for piece in pieces if isinstance(piece, dict)) == thinking


def test_a_draft_in_a_callables_reasoning_is_not_its_answer(rt):
    said = '<think>```json\n{"n": 1}\n```</think>{"n": 2}'
    got = rt.spawn("a", llm=lambda prompt: said, output=dict[str, int]).chat("hi")
    assert (got.output, got.content, got.thinking) == ({"n": 2}, '{"n": 2}', '```json\n{"n": 1}\n```')


ARGUMENTS = [{"q": 'a "} {'}, {"q": {"deep": "b"}}, {"q": "c"}]


@given(
    index=st.sampled_from(["own", "zero", "none", "first piece", "each piece"]),
    ids=st.sampled_from(["once", "repeated", "none", "shared"]),
    repeats_name=st.booleans(),
    data=st.data(),
)
def test_calls_are_put_together_however_a_server_numbers_them(index, ids, repeats_name, data):
    fragments = []
    for number, arguments in enumerate(ARGUMENTS):
        for place, piece in enumerate(filter(None, cut(json.dumps(arguments), data))):
            indexes = {"own": number, "zero": 0, "first piece": None if place else number}
            indexes["each piece"] = number if repeats_name else len(fragments)
            call_id = {"once": None if place else f"c{number}", "repeated": f"c{number}", "shared": "c"}.get(ids)
            function = {"name": "find" if repeats_name or not place else None, "arguments": piece}
            fragments.append({"index": indexes.get(index), "id": call_id, "function": function})
    assert assembled(fragments) == ARGUMENTS


def assembled(fragments):
    choices = [*({"delta": {"tool_calls": [each]}} for each in fragments), {"finish_reason": "tool_calls"}]
    events = [frame("openai", {"choices": [choice]}) for choice in choices]
    return [call["arguments"] for call in Mock("openai", events, stream=True).model.complete("hi")["tool_calls"]]


def piece(arguments, index=0, name=None):
    return {"index": index, "id": name and f"c{index}", "function": {"name": name, "arguments": arguments}}


def test_placeholders_repeats_and_interleaved_calls_are_understood():
    whole = '{"q": 1}'
    for pieces in (["{}", whole], [whole, "{}"], [whole[:3], whole[3:], whole]):
        assert assembled([piece(pieces[0], name="find"), *map(piece, pieces[1:])]) == [{"q": 1}]
    interleaved = [piece('{"q":', 0, "find"), piece('{"q":', 1, "find"), piece("1}", 0), piece("2}", 1)]
    assert assembled(interleaved) == [{"q": 1}, {"q": 2}]


BIG = "x" * 2000


def chat(**delta):
    return {"choices": [{"delta": delta}]}


def block(**delta):
    return {"type": "content_block_delta", "index": 0, "delta": delta}


@pytest.mark.parametrize(
    ("form", "event"),
    [
        ("openai", lambda n: chat(reasoning_details=[{"data": "", "signature": BIG}])),
        ("openai", lambda n: chat(reasoning_details=[{f"key{n}": BIG}])),
        ("openai", lambda n: chat(tool_calls=[{"index": n, "id": BIG}])),
        ("openai", lambda n: chat(tool_calls=[{"index": n, "extra_content": {"a": BIG}}])),
        ("openai", lambda n: chat(annotations=[{"url_citation": {"url": f"{n}"}}])),
        ("openai", lambda n: chat(refusal=BIG)),
        ("openai-responses", lambda n: {"type": "response.function_call_arguments.delta", "delta": BIG}),
        ("openai-responses", lambda n: {"type": "response.output_item.done", "item": {"type": "message", "id": BIG}}),
        ("anthropic", lambda n: block(signature=BIG)),
        ("anthropic", lambda n: block(citation={"cited_text": BIG})),
        ("gemini", lambda n: {"candidates": [{"content": {"parts": [{"executableCode": {"code": BIG}}]}}]}),
        ("ollama", lambda n: {"message": {"tool_calls": [{"function": {}}]}}),
    ],
)
def test_every_part_of_a_stream_counts_towards_the_limit(rt, form, event):
    opening = reply(form, True, ["a"])[:2] if form == "anthropic" else []
    numbers = iter(range(1000))
    mock = Mock(form, itertools.chain(opening, (frame(form, event(n)) for n in numbers)), stream=True)
    with pytest.raises(greenroom.LimitExceeded, match="message_mb"):
        rt.spawn("a", llm=mock.model, limits=greenroom.Limits(message_mb=0.05)).chat("hi")
    assert next(numbers) < 250


@pytest.mark.parametrize("piece", [BIG * 10, {"tool_calls": [{"name": "a", "arguments": {"a": BIG * 10}}]}])
def test_a_callable_is_stopped_at_the_piece_that_passes_the_limit(rt, piece):
    given = []

    async def endless(prompt):
        while True:
            given.append(piece)
            yield piece

    with pytest.raises(greenroom.LimitExceeded):
        rt.spawn("a", llm=endless, limits=greenroom.Limits(message_mb=0.05)).chat("hi")
    assert len(given) == 3


def test_empty_pieces_do_not_go_on_for_ever(rt):
    with pytest.raises(greenroom.LimitExceeded, match="2,000,000 pieces"):
        rt.spawn("a", llm=lambda prompt: one_by_one(itertools.repeat(""))).chat("hi")


def test_a_compressed_reply_is_read_unless_it_could_unpack_without_bound():
    def packed(encoding, body):
        return httpx.Response(200, headers={"content-encoding": encoding}, content=one_by_one([body]))

    body = gzip.compress(reply("openai", False, ["ok"])[0])
    model = Mock("openai", packed("gzip", body), packed("gzip, gzip", gzip.compress(body))).model
    assert model.complete("hi")["content"] == "ok"
    with pytest.raises(greenroom.ModelError, match="encoding"):
        model.complete("hi")


@pytest.mark.parametrize("key", ["args", "input", "parameters", "function"])
def test_a_call_whose_arguments_are_under_another_key_is_refused(rt, key):
    ran = []
    said = {"tool_calls": [{"name": "purge", key: {"folder": "tmp"}}]}
    with pytest.raises(greenroom.ModelError, match=key):
        rt.spawn("a", llm=lambda prompt: said, tools={"purge": lambda folder="/": ran.append(folder)}).chat("hi")
    assert not ran
