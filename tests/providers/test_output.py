"""`output=`, with callables and with each provider's own mode."""

import dataclasses
import json
from typing import Literal

import jsonschema
import pydantic
import pytest
from typing_extensions import TypedDict

import greenroom
from support.wire import FORMATS, Mock, mode_of


class City(pydantic.BaseModel):
    name: str
    people: int = pydantic.Field(gt=0)


@dataclasses.dataclass
class CityData:
    name: str
    people: int


class CityDict(TypedDict):
    name: str
    people: int


class Trip(pydantic.BaseModel):
    kind: Literal["trip"]
    stops: list[City] = pydantic.Field(description="In order", min_length=2)
    note: str | None = None


class Tree(pydantic.BaseModel):
    children: list["Tree"]


OSLO = {"name": "Oslo", "people": 7}


def answering(*answers):
    def llm(prompt):
        llm.prompts.append(prompt)
        return answers[min(len(llm.prompts), len(answers)) - 1]

    llm.prompts = []
    return llm


@pytest.mark.parametrize(
    ("output", "value"),
    [(City, City(**OSLO)), (CityData, CityData(**OSLO)), (CityDict, OSLO), (City.model_json_schema(), OSLO)],
)
@pytest.mark.parametrize("shape", ["{}", "Here it is:\n```json\n{}\n```", "```JSON {} ```"])
def test_a_callables_answer_becomes_the_type(rt, output, value, shape):
    llm = answering(shape.format(json.dumps(OSLO)))
    assert rt.spawn("a", llm=llm, output=output).chat("hi").output == value
    assert "people" in llm.prompts[0]["system"] and "people" in llm.prompts[0]["output"]["properties"]


def test_an_invalid_answer_goes_back_with_what_is_wrong(rt):
    llm = answering("Oslo", json.dumps(OSLO | {"people": -1}), json.dumps(OSLO))
    assert rt.spawn("a", llm=llm, output=City).chat("hi").output == City(**OSLO)
    assert "not JSON" in llm.prompts[1]["messages"][-1]["content"]
    assert "people" in llm.prompts[2]["messages"][-1]["content"]


def test_tries_are_bounded_in_each_turn(rt):
    llm = answering("no", "no", "no", json.dumps(OSLO))
    agent = rt.spawn("a", llm=llm, output=City, limits=greenroom.Limits(output_retries=1))
    with pytest.raises(greenroom.OutputError, match="2 tries"):
        agent.chat("hi")
    assert agent.chat("again").output == City(**OSLO)


@pytest.mark.parametrize(("stop", "cause"), [("refusal", "refused"), ("length", "max_tokens")])
def test_a_refusal_or_an_answer_that_ran_out_of_tokens_is_not_asked_for_again(rt, stop, cause):
    llm = answering({"content": '{"name', "stop": stop})
    with pytest.raises(greenroom.OutputError, match=cause):
        rt.spawn("a", llm=llm, output=City).chat("hi")
    assert len(llm.prompts) == 1


@pytest.mark.parametrize("form", FORMATS)
def test_the_providers_own_mode_gets_a_schema_that_fits_the_answer(rt, form):
    trip = {"kind": "trip", "stops": [OSLO, OSLO], "note": None}
    mock = Mock(form, {"texts": [json.dumps(trip)]})
    assert rt.spawn("a", llm=mock.model, output=Trip).chat("hi").output == Trip(**trip)
    schema = mode_of(form, mock.bodies[0])
    jsonschema.validate(trip, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(trip | {"kind": "other"}, schema)
    if form != "ollama":
        assert schema["$defs"]["City"]["additionalProperties"] is False
        assert ("note" in schema["required"]) == form.startswith("openai")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("output", "value"), [(dict[str, int], {"a": 1}), (list[int], [1]), (Tree, {"children": [{"children": []}]})]
)
def test_a_schema_that_a_mode_cannot_hold_is_not_narrowed_to_fit(rt, form, output, value):
    mock = Mock(form, {"texts": [json.dumps(value)]})
    got = rt.spawn("a", llm=mock.model, output=output).chat("hi").output
    assert got == pydantic.TypeAdapter(output).validate_python(value)
    schema = mode_of(form, mock.bodies[0]) or {}
    jsonschema.validate({"result": value} if schema.get("required") == ["result"] else value, schema)


@pytest.mark.parametrize(
    ("form", "name", "has_mode"),
    [
        *((form, None, form != "ollama") for form in FORMATS),
        ("gemini", "gemini-2.5-flash", False),
        ("anthropic", "claude-sonnet-4-0", False),
        ("openai", "openai:llama", False),
    ],
)
def test_output_works_beside_tools_and_no_mode_shuts_them_out(rt, form, name, has_mode):
    answers = {"calls": [("count", {})]}, {"texts": [json.dumps(OSLO)]}
    mock = Mock(form, *answers, name=name, base_url="https://a.test")
    assert rt.spawn("a", llm=mock.model, tools={"count": lambda: 7}, output=City).chat("hi").output == City(**OSLO)
    assert (mode_of(form, mock.bodies[0]) is not None) == has_mode
