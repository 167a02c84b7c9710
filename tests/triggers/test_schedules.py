import asyncio
import logging
import threading
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import Schedule
from greenroom.testing import FakeClock, Fault, ScriptedModel
from support import PATIENCE, said, wait_until

START = 1_800_000_000


@pytest.fixture
def clock():
    return FakeClock(START)


@pytest.fixture
def rt(clock):
    with greenroom.Runtime(clock=clock) as runtime:
        yield runtime


def reach(agent, next_run):
    """Wait until the agent's only schedule has moved on to this time."""
    wait_until(lambda: [due for _, due in agent.schedules()] == [next_run and START + next_run])


def runs(agent):
    return sum(role == "user" for role, _ in said(agent))


def test_an_interval_runs_a_prompt_with_its_input_on_every_store(store, clock):
    with greenroom.Runtime(store, clock=clock) as rt:
        agent = rt.spawn("a", schedules=[Schedule("tick", every=timedelta(minutes=1), prompt="Go", input={"n": 1})])
        for period in (1, 2):
            clock.advance(60)
            reach(agent, 60 * (period + 1))
        assert runs(agent) == 2
        assert said(agent)[0] == ("user", 'Go\n\n{"n":1}')


def test_twenty_restarts_leave_one_schedule_and_missed_runs_collapse(tmp_path, clock):
    schedules = [Schedule("tick", every=60, prompt="Go")]
    for _ in range(20):
        with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
            rt.spawn("a", schedules=schedules)
        clock.advance(1)
    clock.advance(6000)
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        agent = rt.spawn("a", schedules=schedules)
        reach(agent, 6060)
        assert runs(agent) == 1


def test_two_runtimes_on_one_store_run_each_firing_once(durable_store, clock):
    calls = []
    options = {"tools": {"note": lambda: calls.append(1)}, "schedules": [Schedule("tick", every=60, tool="note")]}
    with greenroom.Runtime(durable_store, clock=clock) as one, greenroom.Runtime(durable_store, clock=clock) as two:
        agents = [one.spawn("a", **options), two.spawn("a", **options)]
        for period in range(1, 6):
            for agent in agents:
                reach(agent, 60 * period)
            clock.advance(60)
        reach(agents[0], 360)
    assert len(calls) == 5


def test_a_stored_schedule_wakes_an_agent_of_a_kind_after_a_restart(tmp_path, clock):
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        rt.define("user")("ann").schedule(Schedule("remind", at=START + 60, prompt="Wake up"))
    clock.advance(3600)
    model = ScriptedModel("Awake")
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        user = rt.define("user", llm=model)
        wait_until(lambda: model.prompts)
        reach(user("ann"), None)
        user("ann").schedule(Schedule("remind", at=START + 60, prompt="Wake up"))
        assert user("ann").schedules()[0][1] is None
        assert said(user("ann")) == [("user", "Wake up"), ("assistant", "Awake")]


def test_a_run_that_was_cut_off_goes_on_and_is_not_doubled(tmp_path, clock):
    schedules, stalled = [Schedule("tick", every=60, prompt="Go")], ScriptedModel(Fault())
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        rt.spawn("a", llm=stalled, schedules=schedules)
        clock.advance(60)
        wait_until(lambda: stalled.prompts)
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        agent = rt.spawn("a", llm=ScriptedModel("Done"), schedules=schedules)
        reach(agent, 120)
        assert said(agent) == [("user", "Go"), ("assistant", "Done")]


def test_runs_do_not_overlap_or_pile_up(rt, clock):
    release, calls = threading.Event(), []

    def slow():
        calls.append(1)
        release.wait(PATIENCE)

    agent = rt.spawn("a", tools=[slow], schedules=[Schedule("tick", every=60, tool="slow")])
    clock.advance(60)
    wait_until(lambda: calls)
    for _ in range(10):
        clock.advance(60)
        assert agent.status().queued == 0
    release.set()
    reach(agent, 720)
    assert len(calls) == 2


def test_a_failure_is_logged_and_the_next_run_comes(rt, clock, caplog):
    agent = rt.spawn("a", llm=ScriptedModel(ValueError("down"), "Up"), schedules=[Schedule("t", every=60, prompt="Go")])
    with caplog.at_level(logging.WARNING, "greenroom"):
        for period in (2, 3):
            clock.advance(60)
            reach(agent, 60 * period)
    assert "scheduled run failed" in caplog.text
    assert said(agent)[-1] == ("assistant", "Up")


def test_a_run_is_cancelled_at_its_timeout(rt, clock):
    model = ScriptedModel(Fault())
    agent = rt.spawn("a", llm=model, schedules=[Schedule("tick", every=60, prompt="Go", timeout=5)])
    clock.advance(60)
    wait_until(lambda: model.prompts)
    clock.advance(5)
    reach(agent, 120)
    assert agent.status().state == "idle"


def test_a_scheduled_tool_needs_its_approval_and_later_runs_are_skipped_meanwhile(rt, clock):
    @greenroom.tool(approval=True)
    def pay(cents: int, call: greenroom.ToolContext):
        return [cents, call.context]

    schedule = Schedule("rent", every=60, tool="pay", input={"cents": 2**60 + 1}, context="ann")
    agent = rt.spawn("a", tools=[pay], schedules=[schedule])
    for period in (2, 3, 4):
        clock.advance(60)
        reach(agent, 60 * period)
    [question] = agent.pending()
    assert agent.status().queued == 0
    assert agent.approve(question.id).output == [2**60 + 1, "ann"]
    clock.advance(60)
    assert wait_until(agent.pending)[0].id != question.id


def test_a_run_waits_behind_a_persons_question(rt, clock):
    model = ScriptedModel(greenroom.testing.call("pay"), then="Done")
    agent = rt.spawn("a", llm=model, tools={"pay": greenroom.tool(lambda: 1, approval=True)})
    [question] = agent.chat("Pay").pending
    agent.schedule(Schedule("tick", every=60, prompt="Go"))
    clock.advance(60)
    wait_until(lambda: agent.status().queued)
    assert agent.approve(question.id).status == "done"
    reach(agent, 120)
    assert runs(agent) == 2


def test_a_schedule_runs_a_graph(rt, clock):
    seen, graph = [], greenroom.Graph()
    graph.add_node("look", lambda state: seen.append(state["n"]))
    graph.add_edge(greenroom.START, "look")
    graph.add_edge("look", greenroom.END)
    agent = rt.spawn("a", graph=graph, schedules=[Schedule("tick", every=60, graph=True, input={"n": 7})])
    clock.advance(60)
    reach(agent, 120)
    assert seen == [7]


def test_only_a_change_of_timing_moves_the_next_run(rt, clock):
    agent = rt.spawn("a")
    agent.schedule(Schedule("tick", every=60, prompt="Old"))
    clock.advance(30)
    agent.schedule(new := Schedule("tick", every=60, prompt="New"))
    assert agent.schedules() == [(new, START + 60)]
    agent.schedule(Schedule("tick", every=100, prompt="New"))
    reach(agent, 130)
    assert [agent.unschedule("tick"), agent.unschedule("tick"), agent.schedules()] == [True, False, []]


def test_a_schedule_outlasts_a_stop(rt, clock):
    agent = rt.spawn("a")
    agent.schedule(Schedule("tick", every=60, prompt="Go"))
    agent.stop()
    clock.advance(60)
    model = ScriptedModel("Back")
    rt.spawn("a", llm=model)
    assert wait_until(lambda: model.prompts)[0]["messages"][0]["content"] == "Go"


def test_a_schedule_that_is_no_longer_declared_goes(tmp_path, clock):
    old, new = Schedule("old", every=60, prompt="Old"), Schedule("new", every=90, prompt="New")
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        agent = rt.spawn("a", schedules=[old])
        with pytest.raises(greenroom.UsageError, match="comes from the option"):
            agent.unschedule("old")
    with greenroom.Runtime(tmp_path / "s.db", clock=clock) as rt:
        agent = rt.spawn("a", schedules=[new])
        clock.advance(90)
        reach(agent, 180)
        assert [text for role, text in said(agent) if role == "user"] == ["New"]


def test_the_async_face_on_the_applications_loop_with_the_real_clock():
    async def main():
        rang = asyncio.Event()

        async def ring():
            rang.set()

        async with greenroom.Runtime() as rt:
            agent = rt.spawn("a", tools=[ring], schedules=[])
            await agent.aio.schedule(Schedule("soon", every=0.01, tool="ring"))
            await asyncio.wait_for(rang.wait(), PATIENCE)
            return await agent.aio.unschedule("soon")

    assert asyncio.run(main())


def times(cron, start, count):
    schedule, moment = Schedule("s", cron=cron, timezone="Europe/Oslo", prompt="Go"), datetime.fromisoformat(start)
    found = [moment.timestamp()]
    for _ in range(count):
        found.append(schedule.next_after(found[-1]))
    return [f"{datetime.fromtimestamp(time, UTC):%d %H:%M}" for time in found[1:]]


def test_cron_follows_daylight_saving():
    assert times("0 9 * * *", "2027-03-27T00:00Z", 2) == ["27 08:00", "28 07:00"]
    assert times("30 2 * * *", "2027-03-28T00:00Z", 2) == ["28 01:00", "29 00:30"]  # 02:30 does not exist.
    assert times("30 2 * * *", "2027-10-31T00:00Z", 2) == ["31 00:30", "01 01:30"]  # 02:30 comes twice.
    assert times("30 2 * * *", "2027-10-31T01:10Z", 1) == ["01 01:30"]
    assert times("30 * * * *", "2027-10-31T00:00Z", 3) == ["31 00:30", "31 01:30", "31 02:30"]


@given(st.sampled_from(["Europe/Oslo", "America/New_York", "Australia/Lord_Howe"]), st.floats(1.7e9, 1.9e9))
def test_a_daily_cron_line_comes_next_at_its_local_time(zone, now):
    due = Schedule("s", cron="15 9 * * *", timezone=zone, prompt="Go").next_after(now)
    assert now < due <= now + 25 * 3600
    assert f"{datetime.fromtimestamp(due, ZoneInfo(zone)):%H:%M:%S}" == "09:15:00"


def test_a_time_without_an_offset_is_in_the_schedules_zone():
    schedule = Schedule("s", at="2030-07-01T09:00", timezone="Europe/Oslo", prompt="Go")
    assert schedule.at == datetime(2030, 7, 1, 7, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "one of every, cron and at"),
        ({"every": 1, "cron": "* * * * *"}, "one of every, cron and at"),
        *(({"every": bad}, "every is") for bad in (0, True, "5", float("nan"), 10**400)),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "not valid"),
        ({"cron": "0 0 30 2 *"}, "not valid"),
        ({"at": "tomorrow"}, "at is a time"),
        *(({"every": 1, "timezone": bad}, "IANA") for bad in ("Mars/Base", "Europe", "", "../x", 1)),
        ({"every": 1, "tool": "t"}, "one of prompt, tool and graph"),
        ({"every": 1, "timeout": -1}, "timeout is"),
        ({"every": 1, "input": object()}, "input cannot"),
        ({"every": 1, "input": "x" * 100_000}, "bytes"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(greenroom.UsageError, match=cause):
        Schedule("s", prompt="Go", **settings)


def test_work_that_the_agent_cannot_do_is_refused(rt):
    prompt = Schedule("s", every=1, prompt="Go")
    for schedules, cause in [
        ([Schedule("s", every=1, tool="missing")], "lacks"),
        ([Schedule("s", every=1, graph=True)], "has none"),
        ([prompt, Schedule("s", every=2, prompt="Go")], "two schedules"),
        (prompt, "a list"),
    ]:
        with pytest.raises(greenroom.UsageError, match=cause):
            rt.spawn("a", schedules=schedules)
    full = rt.spawn("a", schedules=[Schedule(f"s{n}", every=1, prompt="Go") for n in range(100)])
    with pytest.raises(greenroom.LimitExceeded):
        full.schedule(prompt)
    assert len(full.schedules()) == 100


@pytest.mark.parametrize("at", [datetime(2030, 1, 1), "2030-01-01T00:00"])
def test_a_time_with_no_offset_needs_a_timezone(at):
    with pytest.raises(greenroom.UsageError, match="any time zone"):
        Schedule("s", at=at, prompt="Go")
    assert Schedule("s", at=at, timezone="UTC", prompt="Go") == Schedule("s", at="2030-01-01T00:00Z", prompt="Go")


@pytest.mark.parametrize(
    ("name", "hours"), [("@hourly", 1), ("@daily", 24), ("@weekly", 72), ("@monthly", 31 * 24), ("@yearly", 365 * 24)]
)
def test_cron_takes_the_usual_names(name, hours):
    assert Schedule("s", cron=name, prompt="Go").next_after(0) == hours * 3600


def test_a_scheduled_tools_input_is_checked_when_it_is_scheduled(rt):
    def count(number: int):
        return number

    with pytest.raises(greenroom.UsageError, match=r"does not suit count: .*number"):
        rt.spawn("a", tools=[count], schedules=[Schedule("s", every=5, tool="count", input={"nubmer": 1})])
