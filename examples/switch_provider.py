"""One conversation moves from Anthropic to OpenAI. A mock transport stands in for both, so it runs offline.

With keys in the environment, `llm="anthropic:claude-sonnet-4-5"` and `llm="openai:gpt-5"` are all that it takes.
"""

import json

import httpx

import greenroom


def servers(request: httpx.Request) -> httpx.Response:
    heard = len(json.loads(request.content)["messages"])
    text = f"{request.url.host} was sent {heard} message(s)."
    if request.url.path == "/v1/messages":
        usage = {"input_tokens": 900, "cache_read_input_tokens": 4000, "output_tokens": 50}
        return httpx.Response(200, json={"content": [{"type": "text", "text": text}], "usage": usage})
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    return httpx.Response(200, json={"choices": [choice], "usage": {"prompt_tokens": 5000, "completion_tokens": 50}})


client = httpx.AsyncClient(transport=httpx.MockTransport(servers))
agent = greenroom.spawn("traveller")
for name in ("anthropic:claude-sonnet-4-5", "openai:gpt-5"):
    agent.configure(llm=greenroom.model(name, client=client))
    reply = agent.chat("Who is there?")
    print(f"{reply.content} It cost ${reply.usage.cost:.4f}.")
print(f"In all: {agent.usage().input_tokens} tokens in, ${agent.usage().cost:.4f}.")
