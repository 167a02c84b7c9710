import asyncio
import socket

from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.protocol.events import Chunk
from greenroom.server.feed import Feed
from support import PATIENCE
from support.serving import TOKEN, attached, post, serving, text_of


def is_unbroken(events):
    numbers = [event["seq"] for event in events if "seq" in event]
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def test_clients_that_attach_before_and_during_a_turn_get_the_same_events(client, model):
    with attached(client, "support/new") as early:
        assert early.until("attached") == [{"type": "attached", "agent": "support/new", "state": "idle"}]
        post(client, "send", "support/new", message="hold")
        seen = early.until("chunk")
        with attached(client, "support/new") as late:
            assert late.until("attached")[0]["state"] == "thinking"
            model.go.set()
            seen += early.until("done")
            assert late.until("done") == seen
    assert text_of(seen) == "before after" and is_unbroken(seen)


def test_a_client_may_drop_after_every_event(client):
    last_id, seen = post(client, "send", "alice", message="call whose {}").json()["last_event_id"], []
    while not seen or seen[-1]["type"] != "done":
        with attached(client, "alice", last_id) as stream:
            stream.until("attached")
            seen.append(next(iter(stream)))
            last_id = stream.last_id
    assert seen[0]["state"] == "thinking" and "tool_end" in [event["type"] for event in seen] and is_unbroken(seen)


def test_a_client_reattaches_in_the_middle_of_a_childs_output(rt, client, model):
    def boss(prompt):
        if prompt["messages"][-1]["role"] == "tool":
            return "finished"
        tool = prompt["tools"][0]
        return {"tool_calls": [{"name": tool["name"], "arguments": {tool["parameters"]["required"][0]: "hold"}}]}

    rt.spawn("boss", llm=boss, tools=[greenroom.SubAgent({"llm": model}, name="worker")])
    with attached(client, "boss") as stream:
        post(client, "send", "boss", message="go")
        seen = stream.until("child")
        while seen[-1]["event"]["type"] != "chunk":
            seen += stream.until("child")
    model.go.set()
    with attached(client, "boss", stream.last_id) as stream:
        seen += stream.until("done")
    assert text_of(event["event"] for event in seen if event["type"] == "child") == "before after"
    assert is_unbroken(seen)


def test_events_that_have_gone_are_reported_as_a_gap(rt, model):
    with serving(rt, replay_mb=0.05) as client:
        last_id = post(client, "send", "alice", message="flood 100").json()["last_event_id"]
        post(client, "chat", "alice", message="flood 1")
        with attached(client, "alice", last_id) as stream:
            assert stream.until("gap")[1:] == [{"type": "gap", "reason": "expired"}]
            post(client, "send", "alice", message="flood 2")
            assert text_of(stream.until("done")).split() == ["0", "1"]


def test_a_turn_whose_start_was_never_seen_is_reported_as_a_gap(rt, model):
    next(event for event in rt.get("alice").chat_stream("hold") if event.type == "chunk")
    with serving(rt) as client, attached(client, "alice") as stream:
        assert [event["type"] for event in stream.until("gap")] == ["attached", "gap"]
        model.go.set()
        assert stream.until("done")[-1]["reply"]["content"] == "before after"


def test_a_stalled_client_holds_no_model_back_and_is_told_what_it_lost(rt, model):
    with serving(rt, replay_mb=1) as client, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        stalled.settimeout(PATIENCE)
        stalled.connect(("127.0.0.1", client.base_url.port))
        stalled.sendall(f"GET /api/events HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode())
        with stalled.makefile("rb") as lines:
            next(line for line in lines if b'"attached"' in line)
            for key in range(30):  # More than the sockets' buffers hold.
                assert len(post(client, "chat", f"support/{key}", message="flood 300").json()["content"]) == 300_000
            assert b'"expired"' in next(line for line in lines if b'"gap"' in line)


def test_a_reader_gets_keep_alives_even_while_events_come():
    async def play():
        feed = Feed(10_000)
        batches = feed.reader("a").batches(pace=0)
        for seq, size in enumerate([1, 0, 2]):
            feed.put(Chunk("a", "turn", seq, "id", "text"))
            assert len((await anext(batches)).entries) == size

    asyncio.run(play())


NAMES = ["k/a%2F:1", "k/a%2F:1/~child.1", "k/b:1", "alice"]
READERS = [(NAMES[0], None, NAMES[:1]), (None, "a/", NAMES[:2]), (None, None, NAMES)]


@given(st.lists(st.sampled_from([*NAMES, "read", "reattach"]), max_size=60), st.sampled_from(READERS))
def test_a_reader_misses_nothing_without_a_gap_and_repeats_nothing(steps, scope):
    agent, tenant, wanted = scope

    async def play():
        feed, unread = Feed(2000), []
        await feed.close()  # So a read ends when it has caught up.
        reader = feed.reader(agent, None, tenant)
        for seq, step in enumerate([*steps, "read"]):
            if step == "reattach":
                last_id, reader = feed.id_of(reader.position), None
                reader = feed.reader(agent, last_id, tenant)
            elif step == "read":
                batches = [batch async for batch in reader.batches()]
                read = [entry.event.seq for batch in batches for entry in batch.entries]
                assert read == ([] if any(batch.gap for batch in batches) else unread)
                assert len(steps) > 5 or not any(batch.gap for batch in batches)
                unread = []
            else:
                feed.put(Chunk(step, "turn", seq, "id", "text"))
                unread += [seq] if step in wanted else []

    asyncio.run(play())
