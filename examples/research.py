"""An agent reads a document, searches the web and cites its sources. A mock transport stands in for Anthropic."""

import json

import httpx

import greenroom


def anthropic(request: httpx.Request) -> httpx.Response:
    if len(json.loads(request.content)["messages"]) == 1:  # A long search pauses, and Greenroom asks it to go on.
        search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "high tide"}}
        return httpx.Response(200, json={"content": [search], "stop_reason": "pause_turn"})
    found = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []}
    source = {"type": "web_search_result_location", "url": "https://tides.example/today", "title": "Tide tables"}
    answer = {"type": "text", "text": "The plan says 11:00, but high tide is at noon.", "citations": [source]}
    return httpx.Response(200, json={"content": [found, answer], "stop_reason": "end_turn"})


client = httpx.AsyncClient(transport=httpx.MockTransport(anthropic))
agent = greenroom.spawn(
    "researcher",
    llm=greenroom.model("anthropic:claude-sonnet-5-6", client=client),
    tools=[greenroom.WebSearch(allowed_domains=["tides.example"])],
)
reply = agent.chat(["Is this plan right?", greenroom.Document(b"Sail at high tide, 11:00.")])
print(reply.content)
for citation in reply.citations:
    print(f"- {citation.title}: {citation.url}")
