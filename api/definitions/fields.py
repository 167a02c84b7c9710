"""What a definition may hold. After a change, write `definition.schema.json` again with `__main__.py`."""

from __future__ import annotations

import dataclasses
import difflib
import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from greenroom.definitions.errors import wrong
from greenroom.handlers.providers.settings import Level
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.limits import Limits

REQUIRED = ("id", "name", "description", "goal")
FILES = {"system": (".md", ".txt"), "script": (".js",)}
"""The fields whose text may be in a file, with the kinds of file."""

_ID = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"
_PATTERNS = {r"\S": "it is empty", _ID: "it may hold only letters, digits, _, - and ., and must not start with - or ."}
_SHOWN = 5

Text = Annotated[str, Field(pattern=r"\S")]
# As in JSON Schema, 5.0 is an integer.
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
Count = Annotated[int, Field(gt=0), _WHOLE]
Names = Annotated[list[Text], Field(max_length=1000)]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True)


class TextFile(_Fields):
    """Text that is kept in a file, within the definition's folder."""

    file: Text


class SettingsDefinition(_Fields):
    """The model's settings. Its address, key, headers and raw fields are the application's alone."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    max_tokens: Count | None = None
    thinking: Level | bool | None = None
    tool_choice: Text | None = None
    parallel_tool_calls: bool | None = None
    context_window: Count | None = None


class ScheduleDefinition(_Fields):
    """Give one of every, cron and at, and one of prompt, tool and graph."""

    name: Text
    every: Annotated[float, Field(ge=1)] | None = None
    """Seconds between runs."""
    cron: Text | None = None
    timezone: Text | None = None
    at: Text | None = None
    """One time, in ISO 8601."""
    prompt: Text | None = None
    tool: Text | None = None
    """One of the agent's tools."""
    graph: bool | None = None
    """Run the agent's graph."""
    input: Any = None
    timeout: Annotated[float, Field(gt=0)] | None = None


class SignalDefinition(_Fields):
    """Give one of handler and function."""

    handler: Text | None = None
    """A handler that the application registered."""
    function: Text | None = None
    """A function of the definition's script."""
    schema_: dict[str, Any] | None = Field(None, alias="schema")
    """The JSON Schema of the signal's data."""


_LIMITS: dict[str, Any] = {
    field.name: (
        Annotated[float, Field(ge=0)] if "float" in str(field.type) else Annotated[int, Field(ge=0), _WHOLE],
        None,
    )
    for field in dataclasses.fields(Limits)
}
LowerLimits: Any = create_model(
    "Limits", __base__=_Fields, __doc__="None of these may be higher than the application's.", **_LIMITS
)


class AgentDefinition(_Fields):
    """A Greenroom agent. A field that is null is not inherited from the template."""

    schema_: str | None = Field(None, alias="$schema")
    id: Annotated[str, Field(pattern=_ID, max_length=200)] | None = None
    """The agent's name in the runtime and the store."""
    name: Text | None = None
    """What the agent is called in its system prompt."""
    description: Text | None = None
    """What the agent is."""
    goal: Text | None = None
    """What it is to achieve."""
    model: Text | None = None
    """A model string, or the name of a model that the application registered."""
    settings: SettingsDefinition | None = None
    system: str | TextFile | None = None
    """The rest of the system prompt."""
    tools: Names | None = None
    """Tools that the application registered."""
    handlers: Names | None = None
    """Handlers that the application registered, for the script's host.call."""
    script: Text | TextFile | None = None
    """JavaScript, which runs in the sandbox."""
    graph: Text | None = None
    """A graph that the application registered, which then answers in place of the model."""
    output: dict[str, Any] | None = None
    """The JSON Schema of the agent's answers."""
    memory: bool | None = None
    """Whether the agent can remember and recall. Each conversation has its own memories."""
    schedules: Annotated[list[ScheduleDefinition], Field(max_length=100)] | None = None
    signals: dict[str, SignalDefinition] | None = None
    """A handler for each type of signal."""
    limits: LowerLimits | None = None
    template: Text | None = None
    """A file to inherit from, within the definition's folder."""
    options: dict[str, str | int | float | None] | None = None
    """Values for each {{name}} in the text. In a template they are defaults, and null means that there is none."""


def check(label: str, data: Json) -> JsonObject:
    """One file's fields. Which are required is known only once its templates are."""
    if not isinstance(data, dict):
        raise wrong(label, "", f"a definition is a JSON object; got {json.dumps(data)[:40]}")
    try:
        return AgentDefinition.model_validate(data).model_dump(by_alias=True, exclude_unset=True)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for detail in error.errors(include_url=False)[:100]:
            problems.setdefault(_place(data, detail), _reason(detail))
        (field, reason), *others = list(problems.items())[:_SHOWN]
        raise wrong(label, field, "; ".join([reason, *map(": ".join, others)])) from None


def _place(data: Json, detail: ErrorDetails) -> str:
    """The field's path, without the names that Pydantic gives to the members of a union."""
    steps = []
    step: Any
    for step in detail["loc"]:
        if isinstance(data, list | dict) and step in (range(len(data)) if isinstance(data, list) else data):
            steps.append(step)
            data = data[step]
    return ".".join(map(str, [*steps, detail["loc"][-1]] if detail["type"] == "missing" else steps))[:200]


def _reason(detail: ErrorDetails) -> str:
    """Never with the value, which may be a key."""
    if detail["type"] == "string_pattern_mismatch":
        return _PATTERNS[detail["ctx"]["pattern"]]
    if detail["type"] == "model_type":
        return "it must be an object"
    if detail["type"] != "extra_forbidden":
        return detail["msg"].replace("Input should", "it must").replace("Field required", "it is missing")
    models = {
        "settings": SettingsDefinition,
        "schedules": ScheduleDefinition,
        "signals": SignalDefinition,
        "limits": LowerLimits,
    }
    model = AgentDefinition if len(detail["loc"]) == 1 else models.get(str(detail["loc"][0]), TextFile)
    names = [field.alias or name for name, field in model.model_fields.items()]
    close = difflib.get_close_matches(str(detail["loc"][-1])[:80].lower(), names, 1)
    return "there is no such field" + (f" (did you mean {close[0]!r}?)" if close else f" (only {', '.join(names)})")


def json_schema() -> JsonObject:
    schema = AgentDefinition.model_json_schema()
    definitions = schema.pop("$defs")
    for model in (schema, *definitions.values()):
        for field in model["properties"].values():
            field.pop("title", None)
            field.pop("default", None)
    one = {"$ref": "#/$defs/AgentDefinition"}
    given = {"properties": {name: {"type": "string"} for name in REQUIRED}}
    schema["allOf"] = [given, {"required": ["id"], "anyOf": [{"required": ["template"]}, {"required": list(REQUIRED)}]}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Greenroom agent definitions",
        "oneOf": [one, {"type": "array", "items": one}],
        "$defs": {"AgentDefinition": schema, **definitions},
    }
