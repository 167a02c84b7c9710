"""What holds after any mix of chats, faults, steering and cancelling."""

import asyncio
import tempfile
from collections import Counter
from itertools import cycle

from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.testing import call, check_prompt

REPLIES = {
    "text": ["a", "b"],
    "tool": [call("work")],
    "tools": ["x", call("work"), call("fail"), call("missing")],
    "gated": [call("work"), call("gated")],
    "broken": [{"tool_calls": [{"id": "same", "name": "work", "arguments": "{"}]}],
    "error": ["partial", None],
    "empty": [],
}
ACTIONS = st.sampled_from(["send", "steer", "follow_up", "cancel", "cancel last", "approve", "clear"])


async def play(store, replies, actions):
    events, problems, script = [], [], cycle(replies)

    async def llm(prompt):
        try:
            check_prompt(prompt)
        except greenroom.InvalidRequest as error:
            problems.append(error)
        for piece in ["end"] if prompt["messages"][-1]["content"] == "last" else REPLIES[next(script)]:
            await asyncio.sleep(0)
            yield piece if piece is not None else 1 / 0

    async def work():
        await asyncio.sleep(0)

    async def fail():
        raise RuntimeError

    async def record(event):
        events.append(event)

    async with greenroom.Runtime(store) as rt:
        tools = [work, fail, greenroom.tool(work, name="gated", approval=True)]
        agent = rt.spawn("a", llm=llm, tools=tools, subscribers=[record], limits=greenroom.Limits(rounds=4)).aio
        turns, others = [], []
        for action, ticks in actions:
            if action == "send":
                turns.append(agent.send("hi"))
            elif action == "cancel last":
                [turn.cancel() for turn in turns[-1:]]
            elif action == "approve":
                others += [asyncio.ensure_future(agent.approve(question.id)) for question in await agent.pending()]
            else:
                method = getattr(agent, {"clear": "clear_history"}.get(action, action))
                others.append(asyncio.ensure_future(method(*["more"][: action in ("steer", "follow_up")])))
            for _ in range(ticks):
                await asyncio.sleep(0)
        outcomes = await asyncio.gather(*turns, *others, return_exceptions=True)
        while (await agent.status()).state in ("thinking", "paused"):
            await agent.cancel()
        assert (await agent.chat("last")).content == "end"
        assert await agent.pending() == []
        history = await agent.history()
        assert (await agent.status()).restarts == 0
        await agent.stop()
        assert await rt.spawn("a").aio.history() == history

    expected = greenroom.ModelError, greenroom.LimitExceeded, greenroom.AlreadyDecided
    assert not [
        outcome for outcome in outcomes if isinstance(outcome, BaseException) and not isinstance(outcome, expected)
    ]
    assert not problems
    finals = Counter(e.turn for e in events if e.type == "failed" or (e.type == "done" and e.reply.status != "paused"))
    assert finals == Counter({event.turn for event in events} | {turn.id for turn in turns})
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert Counter(e.id for e in events if e.type == "tool_start") == Counter(
        e.id for e in events if e.type == "tool_end"
    )


SCENARIO = given(
    st.lists(st.sampled_from(list(REPLIES)), min_size=1, max_size=6),
    st.lists(st.tuples(ACTIONS, st.integers(0, 14)), max_size=12),
)


@settings(max_examples=100)
@SCENARIO
def test_prompts_stay_valid_and_every_turn_has_one_final_event(replies, actions):
    asyncio.run(play(None, replies, actions))


@SCENARIO
def test_the_same_holds_on_a_durable_store(replies, actions):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(f"{folder}/agents.db", replies, actions))
