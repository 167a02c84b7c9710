import pytest

import greenroom
from support.serving import attached, populate, post, serving, text_of

STOPPED = {"type": "gap", "reason": "elsewhere", "state": "idle"}


@pytest.fixture
def pair(tmp_path):
    with greenroom.Runtime(tmp_path / "shared.db") as one, greenroom.Runtime(tmp_path / "shared.db") as two:
        model, _ = populate(one), populate(two)
        with serving(one) as runner, serving(two) as other:
            yield runner, other, model


def test_a_client_is_told_that_a_turn_runs_elsewhere_and_when_it_stops(pair):
    runner, other, model = pair
    with attached(other, "support/1") as early:
        early.until("attached")
        last_id = post(runner, "send", "support/1", message="hold").json()["last_event_id"]
        assert [event["type"] for event in early.until("elsewhere")] == ["elsewhere"]
        with attached(other, "support/1", last_id) as late:
            first, told, gap = late.until("gap")
            assert (first["state"], told["type"], gap["reason"]) == ("thinking", "elsewhere", "unknown_id")
            model.go.set()
            assert early.until("gap") == late.until("gap") == [STOPPED]


def test_a_short_turn_elsewhere_is_noticed_and_turns_here_stream_as_usual(pair):
    runner, other, _ = pair
    with attached(other, "support/1") as stream:
        stream.until("attached")
        post(runner, "chat", "support/1", message="one")
        assert stream.until("gap")[-1] == STOPPED
        post(other, "chat", "support/1", message="two")
        seen = stream.until("done")
    assert text_of(seen).endswith("[two]") and not {"gap", "elsewhere"} & {event["type"] for event in seen}
