"""An agent searches the web and cites its sources. A scripted model stands in for one with its own search."""

import greenroom
from greenroom.testing import ScriptedModel

source = {"url": "https://tides.example/today", "title": "Tide tables"}
model = ScriptedModel({"content": "High tide is at noon.", "citations": [source]})  # Or "anthropic:claude-sonnet-5-6".

reply = greenroom.run("When is high tide?", llm=model, tools=[greenroom.WebSearch(allowed_domains=["tides.example"])])
print(reply.content)
for citation in reply.citations:
    print(f"- {citation.title}: {citation.url}")
