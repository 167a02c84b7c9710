"""Where a turn's time and tokens went. The inspector draws the same data."""

import time

import greenroom
from greenroom.testing import ScriptedModel, call


def search(query: str) -> str:
    time.sleep(0.05)
    return f"3 pages about {query}"


llm = ScriptedModel(
    [call("search", query="tides"), call("search", query="moon"), {"usage": {"input_tokens": 80, "output_tokens": 30}}],
    ["The moon pulls the sea.", {"usage": {"input_tokens": 140, "output_tokens": 8}}],
)

with greenroom.Runtime() as rt:
    agent = rt.spawn("researcher", llm=llm, tools=[search])
    agent.chat("What makes the tides?")
    for turn in agent.timeline():
        print(f"{turn.input!r}: {turn.status} in {turn.duration:.3f} s")
        for span in turn.spans:
            tokens = span.input_tokens + span.output_tokens
            print(f"  +{span.start - turn.start:.3f} s  {span.name:<8} {span.duration:.3f} s  {tokens} tokens")
