"""A client that runs a tool of its own, over the OpenAI endpoint. The turn waits for the result, and then goes on."""

from starlette.testclient import TestClient

import greenroom
from greenroom.server import Access, create_app
from greenroom.testing import ScriptedModel, call

LOCATE = {"type": "function", "function": {"name": "locate", "description": "The city that the user is in."}}


def forecast(city: str) -> str:
    """Today's weather."""
    return f"Snow in {city}."


with greenroom.Runtime() as rt:
    model = ScriptedModel(call("locate"), call("forecast", city="Oslo"), "Take a coat: it is snowing.")
    rt.define("weather", llm=model, tools=[forecast])
    app = create_app(rt, authorize=lambda request: Access(tenant="acme", kinds=["weather"]))
    messages = [{"role": "user", "content": "What should I wear?"}]

    with TestClient(app) as client:
        while True:
            body = {"model": "weather", "messages": messages, "tools": [LOCATE]}
            messages.append(reply := client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"])
            if "tool_calls" not in reply:
                break
            for asked in reply["tool_calls"]:  # Only the client's own. The server runs `forecast`.
                print("the client runs", asked["function"]["name"])
                messages.append({"role": "tool", "tool_call_id": asked["id"], "content": "Oslo"})

    print(reply["content"])
    assert not rt.agents()  # The conversation was erased when its turn ended.
