"""One conversation moves from Anthropic to OpenAI. A mock transport stands in for both, so it runs offline.

With keys in the environment, `llm="anthropic:claude-sonnet-5-6"` and `llm="openai:gpt-6.1-sol"` are all that it takes.
"""

import json

import httpx

import greenroom


def servers(request: httpx.Request) -> httpx.Response:
    body = json.loads(request.content)
    text = f"{request.url.host} was sent {len(body.get('messages') or body['input'])} message(s)."
    if request.url.path == "/v1/messages":
        usage = {"input_tokens": 900, "cache_read_input_tokens": 4000, "output_tokens": 50}
        return httpx.Response(200, json={"content": [{"type": "text", "text": text}], "usage": usage})
    message = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    return httpx.Response(200, json={"output": [message], "usage": {"input_tokens": 5000, "output_tokens": 50}})


client = httpx.AsyncClient(transport=httpx.MockTransport(servers))
agent = greenroom.spawn("traveller")
for name in ("anthropic:claude-sonnet-5-6", "openai:gpt-6.1-sol"):
    agent.configure(llm=greenroom.model(name, client=client))
    reply = agent.chat("Who is there?")
    print(f"{reply.content} It cost ${reply.usage.cost:.4f}.")
print(f"In all: {agent.usage().input_tokens} tokens in, ${agent.usage().cost:.4f}.")
