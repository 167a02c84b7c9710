"""An agent calls a tool, and then answers with a dataclass. The model is a function, so it runs offline."""

from dataclasses import dataclass

import greenroom


@dataclass
class Advice:
    celsius: int
    coat: bool


def get_celsius(city: str) -> int:
    """The temperature in a city."""
    return 7


def llm(prompt):
    last = prompt["messages"][-1]
    if len(prompt["messages"]) == 1:
        return {"tool_calls": [{"name": "get_celsius", "arguments": {"city": "Oslo"}}]}
    if last["role"] == "tool":
        return '{"celsius": 7}'  # It lacks `coat`, so it comes back.
    print("The model was told:", last["content"])
    return '{"celsius": 7, "coat": true}'


agent = greenroom.spawn("adviser", llm=llm, tools=[get_celsius], output=Advice)
print(agent.chat("Do I need a coat in Oslo?").output)
