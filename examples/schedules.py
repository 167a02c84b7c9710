"""A week of weekday briefings, on a clock that is moved by hand."""

from datetime import datetime
from queue import Queue
from zoneinfo import ZoneInfo

import greenroom
from greenroom.testing import FakeClock

clock, events = FakeClock(), Queue[greenroom.Event]()
briefing = greenroom.Schedule("briefing", cron="0 9 * * mon-fri", timezone="Europe/Oslo", prompt="What is on today?")

with greenroom.Runtime(clock=clock) as rt:
    rt.spawn("clerk", llm=lambda prompt: "Nothing urgent.", schedules=[briefing], subscribers=[events.put])
    for _ in range(5):
        due = briefing.next_after(clock.now())
        assert due is not None
        clock.advance(due - clock.now())
        done = next(event for event in iter(events.get, None) if event.type == "done")
        print(f"{datetime.fromtimestamp(clock.now(), ZoneInfo('Europe/Oslo')):%a %H:%M}", done.reply.content)
