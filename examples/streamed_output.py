"""A typed answer that is shown while it arrives. A generator stands in for a model such as "openai:gpt-6.1-sol"."""

from collections.abc import Iterator

from pydantic import BaseModel

import greenroom


class Bird(BaseModel):
    name: str
    wingspan_cm: int | None = None


def model(prompt: object) -> Iterator[str]:
    yield from ('[{"name": "Puf', 'fin", "wingspan_cm": 55},', ' {"name": "Gannet"', ', "wingspan_cm": 175}]')


birder = greenroom.Runtime().define("birder", llm=model, output=list[Bird])
for event in birder.run_stream("Name two seabirds."):
    if event.type == "partial":
        print(event.output)
