"""A model that calls its tools from code, and uses a variable again in its next call."""

import greenroom
from greenroom.testing import ScriptedModel, call


def temperature(city: str) -> dict:
    """Today's temperature in a city."""
    return {"city": city, "celsius": {"Oslo": 4, "Lima": 22, "Cairo": 29}[city]}


model = ScriptedModel(
    call(
        "run_js",
        code='const all = await Promise.all(["Oslo", "Lima", "Cairo"].map((city) => tools.temperature({city})))',
    ),
    call("run_js", code="all.toSorted((a, b) => b.celsius - a.celsius)[0].city"),
    lambda prompt: f"The warmest is {prompt['messages'][-1]['content']}.",
)

with greenroom.Runtime() as rt:
    agent = rt.spawn("traveller", llm=model, tools=[greenroom.CodeMode([temperature])])
    print(agent.chat("Where is it warmest?").content)
