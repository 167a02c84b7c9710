"""Of 500 tools, the model is shown only those that it searches for."""

import json
from functools import partial

import greenroom
from greenroom.testing import ScriptedModel, call


def read_sensor(number: int) -> str:
    """Read a sensor's temperature."""
    return f"{number % 30} °C"


tools = greenroom.ToolSearch({f"sensor_{number}": partial(read_sensor, number=number) for number in range(500)})
model = ScriptedModel(call("search_tools", query="sensor 321"), call("call_tool", name="sensor_321"), "It is 21 °C.")
print(greenroom.spawn("plant", llm=model, tools=[tools]).chat("How warm is sensor 321?").content)
print(f"The prompt's tools take {len(json.dumps(model.prompts[0]['tools']))} bytes.")
