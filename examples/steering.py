"""Correct a turn while its tool runs, then cancel another in the middle of its answer."""

import threading
import time

import greenroom

booked = threading.Event()


def book_table(people: int, context: greenroom.ToolContext) -> str:
    """Book a table."""
    context.update("calling the restaurant")
    booked.wait()
    return f"booked for {people}"


def model(prompt):
    last = prompt["messages"][-1]["content"]
    if last == "Book for two.":
        yield {"tool_calls": [{"name": "book_table", "arguments": {"people": 2}}]}
    elif last == "Read me the menu.":
        for dish in range(1000):
            time.sleep(0.01)
            yield f"dish {dish}, "
    else:
        yield f"Noted: {last}"


with greenroom.Runtime() as rt:
    agent = rt.spawn("concierge", llm=model, tools=[book_table])

    for event in agent.chat_stream("Book for two."):
        if event.type == "tool_update":
            agent.steer("Ask for a window seat.")
            booked.set()
        elif event.type == "done":
            print(event.reply.content)

    for event in agent.chat_stream("Read me the menu."):
        if event.type == "chunk" and event.delta.startswith("dish 2,"):
            agent.cancel()
        elif event.type == "done":
            print(event.reply.status, "after:", event.reply.content)
