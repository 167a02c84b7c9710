"""Real processes on one store."""

import json
import time
from contextlib import ExitStack

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import said, wait_until
from support.durable import calling, payer, process, rows
from support.sharing import frozen, tell

pytestmark = pytest.mark.slow

servers_are_slow = pytest.mark.parametrize(
    "durable_store",
    ["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "redis"))],
    indirect=True,
)

SENDER = """
    import json, sys, greenroom
    store, me = sys.argv[1:]

    async def llm(prompt):
        return json.dumps([me, [m["content"] for m in prompt["messages"] if m["role"] == "user"]])

    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", llm=llm)
        print("ready")
        input()
        replies = [agent.chat(f"{me}.{number}").content for number in range(10)]
        turns = [agent.send(f"{me}.{number}") for number in range(10, 15)]
        print(json.dumps(replies + [turn.result().content for turn in turns]))
        input()
"""

OWNER = """
    import sys, greenroom
    from greenroom.testing import ScriptedModel, call

    def first() -> str:
        print("first")
        input()
        return "late"

    def second() -> str:
        print("second")
        return "from the old owner"

    model = ScriptedModel(call("first"), call("second"), "old", by_prompt=True)
    with greenroom.Runtime(sys.argv[1]) as rt:
        print(rt.spawn("a", llm=model, tools=[first, second]).chat("go", key="go").content)
"""

TIMEKEEPER = """
    import sys, time, greenroom
    from greenroom.actors.sharing import leases
    from greenroom.testing import FakeClock
    leases._SILENCE_SECONDS = 30  # A loaded machine must not pass for a dead owner.
    store, start, log = sys.argv[1:]

    def ring(number: int) -> None:
        with open(log, "a") as file:
            file.write(f"{number}\\n")

    schedules = [greenroom.Schedule(f"s{n}", at=float(start), tool="ring", input={"number": n}) for n in range(5)]
    with greenroom.Runtime(store, clock=(clock := FakeClock(float(start) - 60))) as rt:
        agent = rt.spawn("a", tools=[ring], schedules=schedules)
        print(len(agent.schedules()))
        input()
        clock.advance(61)
        while any(next_run for _, next_run in agent.schedules()):
            time.sleep(0.02)
        print("done")
        input()
"""


def test_four_processes_put_every_turn_once_in_one_order_and_each_sees_the_whole_history(durable_store):
    with ExitStack() as stack:
        children = {me: stack.enter_context(process(SENDER, durable_store, me)) for me in "pqrs"}
        assert [child.stdout.readline() for child in children.values()] == ["ready\n"] * 4
        for child in children.values():
            tell(child)
        replies = {me: json.loads(child.stdout.readline()) for me, child in children.items()}
    with greenroom.Runtime(durable_store) as rt:
        history = [text for _, text in said(rt.get("a"))]
    asked, answered = history[::2], history[1::2]
    assert len(history) == 120
    assert [json.loads(text)[1] for text in answered] == [asked[: count + 1] for count in range(60)]
    for me, got in replies.items():
        assert [text for text in asked if text[0] == me] == [f"{me}.{number}" for number in range(15)]
        assert got == [answer for text, answer in zip(asked, answered, strict=True) if text[0] == me]


def test_a_frozen_owner_is_taken_over_and_on_waking_neither_writes_nor_starts_a_tool(durable_store):
    ran = []
    tools = {"first": lambda: ran.append("first"), "second": lambda: ran.append("second") or "from the new owner"}
    model = ScriptedModel(call("first"), call("second"), "new", by_prompt=True)
    with process(OWNER, durable_store) as owner, greenroom.Runtime(durable_store) as rt:
        assert owner.stdout.readline() == "first\n"
        with frozen(owner, durable_store):
            agent = rt.spawn("a", llm=model, tools=tools)
            wait_until(lambda: said(agent)[-1] == ("assistant", "new"))
            history = agent.history()
            tell(owner)
        assert owner.stdout.read() == "new\n"
        assert (agent.history(), ran) == (history, ["second"])
        assert "outcome is unknown" in history[2]["content"]


@servers_are_slow
def test_a_message_that_waited_for_an_owner_runs_once_when_that_owner_is_killed(durable_store):
    with process(OWNER, durable_store) as owner, greenroom.Runtime(durable_store) as rt:
        assert owner.stdout.readline() == "first\n"
        agent = rt.spawn("a", llm=calling(), tools={"first": lambda: "", "second": lambda: ""})
        accepted = agent.send("one")
        accepted.accepted.get()
        with frozen(owner, durable_store):
            unread = agent.send("two")
            owner.kill()
            owner.wait()
        assert (accepted.result().status, unread.result().status) == ("done", "done")
        assert [text for role, text in said(agent) if role == "user"] == ["go", "one", "two"]


@servers_are_slow
def test_an_answer_in_one_process_continues_a_turn_that_paused_in_another(durable_store):
    source = """
        import sys, greenroom
        from greenroom.testing import ScriptedModel, call

        @greenroom.tool(approval=True)
        def pay(amount: int) -> str: ...

        with greenroom.Runtime(sys.argv[1]) as rt:
            print(rt.spawn("a", llm=ScriptedModel(call("pay", amount=5)), tools=[pay]).chat("go").pending[0].id)
    """
    paid = []
    with process(source, durable_store) as asker, greenroom.Runtime(durable_store) as rt:
        question = asker.stdout.read().strip()
        assert (rt.spawn("a", **payer(paid)).approve(question).content, paid) == ("paid 5", [5])


@servers_are_slow
def test_each_schedule_fires_in_one_process(durable_store, tmp_path):
    log, start = tmp_path / "log", int(time.time())
    with ExitStack() as stack:
        children = [stack.enter_context(process(TIMEKEEPER, durable_store, start, log)) for _ in range(3)]
        assert [child.stdout.readline() for child in children] == ["5\n"] * 3
        for child in children:
            tell(child)
        assert [child.stdout.readline() for child in children] == ["done\n"] * 3
    assert sorted(log.read_text().split()) == list("01234")


BUSY = """
    import ctypes, sys, time, greenroom
    from greenroom.testing import ScriptedModel, call

    async def charge() -> str:
        print("began")
        input()
        (time if sys.argv[2] == "the loop" else ctypes.PyDLL(None)).sleep(5)
        return "receipt"

    with greenroom.Runtime(sys.argv[1]) as rt:
        agent = rt.spawn("a", llm=ScriptedModel(call("charge"), "done"), tools=[charge])
        agent.chat("go")
        print(agent.history()[2]["content"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("blocked", ["the loop", "every thread"])
def test_a_busy_owner_keeps_its_turn(durable_store, blocked):
    with process(BUSY, durable_store, blocked) as owner, greenroom.Runtime(durable_store) as rt:
        assert owner.stdout.readline() == "began\n"
        rt.spawn("a", llm=calling(), tools={"charge": lambda: ""})
        time.sleep(0.5)
        tell(owner)
        assert owner.stdout.read() == "receipt\n"


def test_a_killed_owners_row_is_removed(tmp_path):
    with process(OWNER, tmp_path / "store.db") as owner:
        assert owner.stdout.readline() == "first\n"
    assert len(rows(tmp_path / "store.db", "owners")) == 1
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        rt.define("unrelated")
        wait_until(lambda: not rows(tmp_path / "store.db", "owners"))
