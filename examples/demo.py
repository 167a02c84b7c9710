"""Two named agents, a tool call, and a subscriber actor that prints chunks as they arrive.

It needs no key. To use a real model, name one: python examples/demo.py ollama:llama3.2
"""

import json
import sys
import time

import pykka

import greenroom


def get_weather(city: str) -> dict:
    """Current weather in a city."""
    return {"city": city, "celsius": 9, "sky": "drizzle"}


def offline_model(prompt):
    """Any callable can be the model. This one follows a few rules, and streams word by word."""
    last = prompt["messages"][-1]
    if last["role"] == "tool":
        weather = json.loads(last["content"])
        answer = f"Yes: it is {weather['celsius']} degrees in {weather['city']}, with {weather['sky']}."
    elif prompt["tools"]:
        yield {"tool_calls": [{"name": "get_weather", "arguments": {"city": "London"}}]}
        return
    else:
        answer = f"I read {len(last['content'].split())} words from Alice, and I am taking my coat."
    for word in answer.split():
        time.sleep(0.03)
        yield word + " "


class Printer(pykka.ThreadingActor):
    """An ordinary Pykka actor. Each event reaches it as a message."""

    def on_receive(self, message):
        event: greenroom.Event = message
        if event.type == "status" and event.state == "thinking":
            print(f"{event.agent}: ", end="", flush=True)
        elif event.type == "chunk":
            print(event.delta, end="", flush=True)
        elif event.type == "tool_start":
            print(f"[{event.name} {json.dumps(event.arguments)}] ", end="", flush=True)
        elif event.type in ("done", "failed"):
            print()


def main():
    llm = sys.argv[1] if len(sys.argv) > 1 else offline_model
    printer = Printer.start()
    try:
        with greenroom.Runtime() as rt:
            alice = rt.spawn("alice", llm=llm, tools=[get_weather], subscribers=[printer])
            bob = rt.spawn("bob", llm=llm, system="Answer in one sentence.", subscribers=[printer])
            question = "Do I need a coat in London?"
            print(f"you: {question}")
            advice = alice.chat(question)
            bob.chat(f"Alice says: {advice.content}")
    except greenroom.Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
    finally:
        printer.stop()


main()
