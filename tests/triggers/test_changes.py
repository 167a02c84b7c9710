import sqlite3
from contextlib import closing

import greenroom
from greenroom import Schedule
from greenroom.testing import FakeClock


def test_configure_replaces_the_declared_schedules_and_keeps_the_others():
    old, new, own = (Schedule(name, every=60, prompt="Go") for name in ("old", "new", "own"))
    with greenroom.Runtime(clock=FakeClock(0)) as rt:
        agent = rt.spawn("a", schedules=[old])
        agent.schedule(own)
        agent.configure(schedules=[new])
        assert agent.schedules() == [(new, 60), (own, 60)]


def test_deleting_an_agent_erases_its_schedules(tmp_path):
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        rt.define("user", schedules=[Schedule("tick", every=3600, prompt="Go")])("ann").delete()
    with closing(sqlite3.connect(tmp_path / "s.db")) as file:
        assert file.execute("SELECT name FROM rows").fetchall() == []
