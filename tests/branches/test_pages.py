"""Pages, spans of time and search of a conversation."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom


def said(*texts):
    return [{"role": "user", "content": text, "timestamp": 100 + at} for at, text in enumerate(texts)]


def texts(messages):
    return "".join(message["content"] for message in messages)


def test_pages_go_back_to_the_start(rt):
    agent = rt.spawn("a", history=said(*"abcde"))
    pages, before = [], None
    while page := agent.history(limit=2, before=before):
        pages.append(texts(page))
        before = page[0]["id"]
    assert pages == ["de", "bc", "a"]
    assert texts(agent.history(since=101, until=datetime.fromtimestamp(103, UTC))) == "bc"


def test_a_page_of_another_branch(rt):
    agent = rt.spawn("a", history=said(*"abcde"))
    ids = [message["id"] for message in agent.history()]
    agent.rewind(ids[1])
    assert texts(agent.history(ids[4], limit=2)) == "de"
    assert texts(agent.history(before=ids[3], limit=2)) == "bc"
    assert texts(agent.history(ids[4], before=ids[2])) == "ab"
    with pytest.raises(greenroom.UsageError, match="has no message"):
        agent.history(ids[0], before=ids[1])


@given(st.lists(st.integers(0, 9), max_size=12), st.integers(0, 9), st.integers(0, 10), st.integers(1, 12))
def test_a_span_is_right_in_whatever_order_the_times_are(times, since, until, limit):
    with greenroom.Runtime() as rt:
        agent = rt.spawn("a", history=[{"role": "user", "content": "x", "timestamp": time} for time in times])
        wanted = [message for message in agent.history() if since <= message["timestamp"] < until]
        assert agent.history(since=since, until=until, limit=limit) == wanted[-limit:]


@pytest.mark.parametrize("wrong", [{"limit": 0}, {"limit": True}, {"since": "today"}, {"before": "nobody"}])
def test_wrong_bounds_are_refused(rt, wrong):
    with pytest.raises(greenroom.UsageError):
        rt.spawn("a").history(**wrong)


def test_search_ranks_the_current_branch_and_keeps_up(rt):
    agent = rt.spawn("a", llm=lambda prompt: "Noted.", history=said("Trains to Oslo", "A train", "Boats", "東京の電車"))
    assert [each["content"] for each in agent.search("oslo train")] == ["Trains to Oslo", "A train"]
    assert agent.search("電車") == agent.history(limit=1)
    assert agent.search("?") == agent.search("ferry") == []
    agent.chat("The ferry?")
    assert texts(agent.search("ferries", limit=1)) == "The ferry?"
    agent.clear_history()
    assert agent.search("ferry") == []
    with pytest.raises(greenroom.UsageError, match="the query is text"):
        agent.search(None)
