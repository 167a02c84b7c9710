"""A researcher works in the background while the user goes on talking."""

from queue import Queue
from threading import Event

import greenroom
from greenroom.testing import ScriptedModel, call

has_read_enough, replies = Event(), Queue[str]()


def research(prompt):
    has_read_enough.wait()
    return "Lisbon is the cheapest in May."


def show(event):
    if event.type == "done":
        replies.put(event.reply.content)


llm = ScriptedModel(
    call("researcher", task="Compare fares to Lisbon, Rome and Oslo."),
    "I have asked for a comparison.",
    "Yes, a passport is enough.",
    "The comparison is in: go to Lisbon.",
)
researcher = greenroom.SubAgent({"llm": research}, name="researcher", background=True)

with greenroom.Runtime() as rt:
    agent = rt.spawn("planner", llm=llm, tools=[researcher], subscribers=[show])
    for message in ("Where should I fly in May?", "Is a passport enough?"):
        agent.send(message)
        print(replies.get(), "Tasks:", [task.name for task in agent.tasks()])
    has_read_enough.set()
    print(replies.get())
