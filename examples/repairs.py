"""A provider refuses the image that a tool returned, and the conversation goes on without it."""

import greenroom
from greenroom.testing import call


def screenshot() -> greenroom.Image:
    """Take a picture of the page."""
    return greenroom.Image(b"a very tall page", "image/png")


def text_only_model(prompt: dict) -> object:
    if any(isinstance(message["content"], list) for message in prompt["messages"]):
        raise greenroom.InvalidRequest("This model does not take images.")
    last = prompt["messages"][-1]
    return f"The tool gave me: {last['content']}" if last["role"] == "tool" else call("screenshot")


agent = greenroom.spawn("browser", llm=text_only_model, tools=[screenshot])
for event in agent.chat_stream("What is on the page?"):
    if event.type == "repaired":
        print(f"Repaired with {event.action}, because: {event.reason}")
    elif event.type == "done":
        print(event.reply.content)
print("The history still holds the", agent.history()[2]["content"][0]["type"])
