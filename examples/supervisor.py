"""A supervisor has three reports read, two at a time, then has a writer sum them up. It runs offline."""

import json

import greenroom
from greenroom.testing import ScriptedModel, call

REPORTS = {"north": "sales rose 4%", "south": "sales fell 1%", "west": "sales were flat"}


def last(prompt):
    return prompt["messages"][-1]["content"]


def reader(prompt):
    return f"in the {last(prompt)}, {REPORTS[last(prompt)]}"


def writer(prompt):
    return f"This quarter: {last(prompt)}."


lead = ScriptedModel(
    call("delegate_to_readers", tasks=list(REPORTS)),
    lambda prompt: call("delegate_to_writer", task="; ".join(item["answer"] for item in json.loads(last(prompt)))),
    last,
)
team = greenroom.Supervisor(
    {"llm": lead, "system": "Have the reports read, then have a summary written."},
    workers={
        "readers": greenroom.SubAgent({"llm": reader}, description="Reads regions' reports.", parallel=2, timeout=30),
        "writer": {"llm": writer, "description": "Writes a summary from notes."},
    },
)

with greenroom.Runtime() as runtime:
    for event in runtime.spawn("analyst", team=team).chat_stream("How was the quarter?"):
        if event.type == "child" and event.event.type == "done":
            print(f"  {event.event.agent}: {event.event.reply.content}")
        elif event.type == "done":
            print(event.reply.content)
