"""Start agents from a folder of JSON files. `greenroom.Runtime().load` checks them all first."""

from pathlib import Path

import greenroom


def show_instructions(prompt):
    """A stand-in for a model."""
    return prompt["system"]


with greenroom.Runtime() as rt:
    for agent in rt.load(Path(__file__).parent / "agents", llm=show_instructions):
        print(f"--- {agent.name}\n{agent.chat('What are your instructions?').content}")
    print(rt.get("returns").call("deadline", 12).output)

    rt.load('{"id": "idle", "name": "Idle", "description": "It lacks a field."}', on_error=print)
