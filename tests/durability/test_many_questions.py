"""A turn with many open questions stays warm between its answers, which must change nothing but their cost."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

import greenroom
from greenroom.actors.turn import warmth

COUNT = 40


class Desk:
    """An agent that asks about `COUNT` payments at once, and counts how often their handlers start."""

    def __init__(self, rt, expires=None, **options):
        self.starts, self.unwound, self.paid = 0, 0, []

        @greenroom.tool(approval=True, expires=expires)
        async def pay(number: int):
            self.paid.append(number)

        self.agent = rt.spawn("desk", **{"llm": self.reply, "tools": [pay], "middleware": [self]} | options)

    async def reply(self, prompt):
        if prompt["messages"][-1]["content"] != "Pay.":
            return "Done."
        return {"tool_calls": [{"name": "pay", "arguments": {"number": number}} for number in range(COUNT)]}

    async def tool(self, call, proceed):
        self.starts += 1
        try:
            return await proceed(call)
        except asyncio.CancelledError:
            self.unwound += 1
            raise


def numbers(questions):
    return [question.payload["arguments"]["number"] for question in questions]


def until(holds):
    deadline = time.monotonic() + 10
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(autouse=True)
def stays_warm(monkeypatch):
    monkeypatch.setattr(warmth, "SECONDS", 60)


@pytest.mark.parametrize("is_durable", [False, True])
def test_an_answer_starts_no_other_handler_again(path, is_durable):
    with greenroom.Runtime(path if is_durable else None) as rt:
        events = []
        desk = Desk(rt, subscribers=[events.append])
        asked = desk.agent.chat("Pay.").pending
        for count, question in enumerate(asked, 1):
            reply = desk.agent.approve(question.id)
            assert reply.pending == asked[count:] and desk.paid == numbers(asked[:count])
            assert desk.agent.status().state == ("paused" if reply.pending else "idle")
            assert count > 20 or desk.starts == COUNT
    assert reply.content == "Done."
    states = [event.state for event in events if event.type == "status"]
    assert states == ["thinking", "paused"] * COUNT + ["thinking", "idle"]


def test_pauses_store_only_their_differences_and_another_runtime_reads_them(path):
    with greenroom.Runtime(path) as rt:
        agent = Desk(rt).agent
        asked = agent.chat("Pay.").pending
        for question in asked[:10]:
            agent.deny(question.id)
    with closing(sqlite3.connect(path)) as database:
        entries = b"".join(entry for (entry,) in database.execute("SELECT entry FROM entries"))
    assert entries.count(asked[-1].id.encode()) == 2  # Its effect's note, and the first pause.
    with greenroom.Runtime(path) as rt:
        assert Desk(rt).agent.approve(asked[10].id).pending == asked[11:]


def test_a_warm_turn_sees_what_other_runtimes_do(path):
    with greenroom.Runtime(path) as rt:
        desk = Desk(rt)
        asked = desk.agent.chat("Pay.").pending
        with greenroom.Runtime(path) as without_code:
            without_code.get("desk").approve(asked[0].id)
        assert desk.agent.approve(asked[1].id).pending == asked[2:]
        with greenroom.Runtime(path) as second:
            other = Desk(second)
            other.agent.approve(asked[2].id)
        assert desk.agent.approve(asked[3].id).pending == asked[4:]
    assert sorted(desk.paid + other.paid) == sorted(numbers(asked[:4]))


@pytest.mark.parametrize("action", ["cancel", "clear_history", "stop", "delete", "chat"])
def test_whatever_ends_the_pause_unwinds_the_handlers(rt, action):
    desk = Desk(rt)
    desk.agent.chat("Pay.")
    assert desk.unwound == 0
    getattr(desk.agent, action)(*["Never mind."] * (action == "chat"))
    until(lambda: desk.unwound == COUNT)
    assert desk.paid == [] and (action == "stop" or rt.pending() == [])


def test_it_cools_by_itself(rt, monkeypatch):
    monkeypatch.setattr(warmth, "SECONDS", 0.01)
    desk = Desk(rt)
    asked = desk.agent.chat("Pay.").pending
    until(lambda: desk.unwound == COUNT)
    assert desk.agent.approve(asked[0].id).pending == asked[1:]


def test_new_options_serve_the_next_answer(rt):
    desk, refunded = Desk(rt), []
    asked = desk.agent.chat("Pay.").pending

    @greenroom.tool(approval=True)
    async def pay(number: int):
        refunded.append(number)

    desk.agent.configure(tools=[pay])
    desk.agent.approve(asked[0].id)
    assert (desk.paid, refunded) == ([], numbers(asked[:1]))


def test_turn_middleware_sees_every_pause(rt):
    entered = []

    class Counting:
        async def turn(self, turn, proceed):
            entered.append(turn.id)
            return await proceed(turn)

    agent = Desk(rt, middleware=[Counting()]).agent
    for question in agent.chat("Pay.").pending[:2]:
        agent.approve(question.id)
    assert len(entered) == 3


def test_questions_expire_while_it_is_warm(rt):
    desk = Desk(rt, expires=0.1)
    desk.agent.chat("Pay.")
    until(lambda: desk.agent.status().state == "idle")
    assert desk.paid == [] and {decision.verdict for _, decision in desk.agent.decisions()} == {"expired"}
