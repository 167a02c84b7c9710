"""A run that happens only once is not lost to a bad minute."""

import pytest

import greenroom
from greenroom.testing import FakeClock, ScriptedModel, call
from support import said, wait_until

START = 1_800_000_000


def spawn(rt, *steps):
    return rt.spawn("a", llm=ScriptedModel(*steps), schedules=[greenroom.Schedule("once", at=START + 10, prompt="Go")])


def next_runs(agent):
    return [due for _, due in agent.schedules()]


def test_it_is_tried_again_when_the_model_was_unavailable(store):
    clock = FakeClock(START)
    with greenroom.Runtime(store, clock=clock) as rt:
        agent = spawn(rt, greenroom.RateLimitError("busy"), "done")
        clock.advance(11)
        wait_until(lambda: next_runs(agent) == [START + 71])
        clock.advance(61)
        wait_until(lambda: ("assistant", "done") in said(agent))
        wait_until(lambda: not any(next_runs(agent)))


def test_a_later_try_does_not_repeat_what_an_earlier_one_did(store):
    paid, clock, down = [], FakeClock(START), greenroom.NetworkError("down")

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "receipt"

    with greenroom.Runtime(store, clock=clock) as rt:
        agent = spawn(rt, down, call("pay"), down, call("pay"), "done")
        agent.add_tools(pay)
        for seconds, due in (11, START + 71), (61, START + 372), (301, None):
            clock.advance(seconds)
            wait_until(lambda due=due: (next_runs(agent) or [None]) == [due])
        assert (said(agent)[-2:], paid) == ([("tool", "receipt"), ("assistant", "done")], [1])
        assert (result := greenroom.replay(agent)), result


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_a_later_try_reads_afresh_and_is_not_held_up_by_other_turns(store, is_idempotent):
    counts, clock, look = iter(range(9)), FakeClock(START), call("look")
    with greenroom.Runtime(store, clock=clock) as rt:
        agent = spawn(rt, *[look] * is_idempotent, greenroom.NetworkError("down"), look, "seen", look, "done")
        agent.add_tools(greenroom.tool(lambda: next(counts), name="look", idempotent=is_idempotent))
        clock.advance(11)
        wait_until(lambda: next_runs(agent) == [START + 71])
        agent.chat("Look")
        clock.advance(61)
        wait_until(lambda: said(agent)[-2:] == [("tool", str(1 + is_idempotent)), ("assistant", "done")])


def test_it_is_not_tried_again_when_the_request_was_wrong():
    clock = FakeClock(START)
    with greenroom.Runtime(clock=clock) as rt:
        agent = spawn(rt, greenroom.InvalidRequest("too long"))
        clock.advance(11)
        wait_until(lambda: not any(next_runs(agent)))
