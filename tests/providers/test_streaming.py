"""Streams that arrive bit by bit on a real connection."""

import asyncio
import contextvars
import json
import threading

import httpx
import pytest

import greenroom
from support import PATIENCE
from support.wire import FORMATS, Mock, frame, one_by_one, reply, serving

WORDS = [f"{number} " for number in range(200)]


def in_step(events, read):
    """A server that waits for each event to be read before it sends the next."""

    def answer(handler):
        for event in events:
            yield event
            assert read.acquire(timeout=PATIENCE)

    return serving(answer)


def test_small_and_large_events_keep_their_order_however_they_are_cut():
    texts = [word * (5000 if index % 70 == 9 else 1) for index, word in enumerate(WORDS)]
    read = threading.Semaphore(0)

    def answer(handler):
        for index, event in enumerate(reply("openai", True, texts)):
            yield from (event[: index % 40 + 1], event[index % 40 + 1 :]) if len(event) > 40 else (event,)
            if 0 < index <= len(texts):
                assert read.acquire(timeout=PATIENCE)

    got = []
    with serving(answer) as url:
        for piece in greenroom.model("gpt-5.4", base_url=url, max_retries=0).stream("hi"):
            got.append(piece)
            read.release()
    assert got[:-1] == texts


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (frame("openai", {"error": {"code": 429, "message": "Slow down"}}), greenroom.RateLimitError),
        (b"data: {no\n\n", greenroom.NetworkError),
    ],
)
def test_a_failure_in_the_middle_ends_the_stream_there(ending, kind):
    _, first, second, *_ = reply("openai", True, ["a", "b"])
    read, got = threading.Semaphore(0), []
    with in_step([first, ending + second], read) as url, pytest.raises(kind):
        for piece in greenroom.model("gpt-5.4", base_url=url, max_retries=0).stream("hi"):
            got.append(piece)
            read.release(2)
    assert got == ["a"]


def test_events_are_read_in_their_own_requests_context():
    user, read, seen = contextvars.ContextVar("user"), threading.Semaphore(0), []

    class Reader(greenroom.Provider.Reader):
        def read_event(self, data):
            self.draft.add_text(json.loads(data))
            self.complete = True
            seen.append(user.get())
            asyncio.get_running_loop().call_soon(read.release)
            return True

    class Words(greenroom.Provider):
        def path(self, stream):
            return "/"

        def body(self, prompt, stream):
            return {}

        def reader(self, draft):
            return Reader(self, draft)

    async def main(model):
        for name in "ab":  # The second request reuses the connection of the first.
            user.set(name)
            assert (await model.aio.complete("hi"))["content"] == "0 1 2 "

    with in_step([frame("openai", json.dumps(word)) for word in WORDS[:3]], read) as url:
        greenroom.register_provider("words", Words, base_url=url)
        asyncio.run(main(greenroom.model("words:one", stream=True, max_retries=0)))
    assert seen == list("aaabbb")


def test_a_reader_that_falls_behind_loses_nothing():
    async def main(url):
        pieces = aiter(greenroom.model("gpt-5.4", base_url=url).stream("hi"))
        first = await anext(pieces)
        go.set()
        assert await asyncio.to_thread(sent.wait, PATIENCE)
        return [first, *[piece async for piece in pieces]]

    def answer(handler):
        events = reply("openai", True, WORDS * 3)
        yield from events[:2]
        assert go.wait(PATIENCE)
        yield from events[2:]
        sent.set()

    go, sent = threading.Event(), threading.Event()
    with serving(answer) as url:
        assert asyncio.run(main(url))[:-1] == WORDS * 3


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "mislabelled events"])
def test_a_streamed_request_may_be_answered_as_json(rt, form, streams):
    body = one_by_one([b"\n", *reply(form, streams, ["Hel", "lo"], calls=[("add", {"a": 1})])])
    response = httpx.Response(200, headers={"content-type": "application/json; charset=utf-8"}, content=body)
    agent = rt.spawn("a", llm=Mock(form, response).model)
    events = list(agent.chat_stream("hi"))
    assert "".join(event.delta for event in events if event.type == "chunk") == "Hellook"
    assert [(each.name, each.arguments) for each in events if each.type == "tool_start"] == [("add", {"a": 1})]
