"""An agent whose model makes the calls that its message lists, and requests in the front ends' protocols."""

import json

import greenroom
from greenroom.server import Access
from support.serving import ask_name, pay

LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object", "properties": {}}}
PAY = ("pay", {"amount": 5})


def plan(*rounds):
    """A message for `Planner`. Each round is a list of calls, which are names or pairs with the arguments."""
    return json.dumps([[(call, {}) if isinstance(call, str) else call for call in calls] for calls in rounds])


class Planner:
    """After the last round it answers with the turn's results."""

    def __init__(self):
        self.prompts = []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        messages = prompt["messages"]
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        rounds = json.loads(messages[start]["content"])[sum(m["role"] == "assistant" for m in messages[start:]) :]
        yield {"thinking": "Hmm.", "usage": {"input_tokens": 10, "output_tokens": 1}}
        if not rounds:
            yield " | ".join(str(message["content"]) for message in messages[start:] if message["role"] == "tool")
            yield {"content": ".", "citations": [{"url": "https://example.com/a", "title": "A"}]}
            return
        for index, (name, arguments) in enumerate(rounds[0]):
            for piece in json.dumps(arguments).partition(":"):
                yield {"tool_delta": {"index": index, "name": name, "delta": piece}}
        yield {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in rounds[0]]}

    @property
    def tools(self):
        return [tool["name"] for tool in self.prompts[-1]["tools"]]


def define_shop(rt, *tools, **options):
    rt.define("shop", llm=(model := Planner()), tools=[pay, ask_name, *tools], **options)
    return model


def child_that_pays():
    return greenroom.SubAgent({"llm": Planner(), "tools": [pay]}, name="clerk")


def by_headers(request):
    headers = request.headers
    can = headers.get("x-can", "").split()
    return Access(tenant=headers.get("x-tenant", "acme"), kinds="all", can=can, user=headers.get("x-user"))


def user(content):
    return {"role": "user", "content": content}


def events(client, path, body, **query):
    with client.stream("POST", path, params={"agent": "shop"} | query, json=body) as response:
        return read(response)


def read(response):
    assert response.status_code == 200, response.read()
    return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {")]


def of_type(chunks, kind):
    return [chunk for chunk in chunks if chunk["type"] == kind]
