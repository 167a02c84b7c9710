import json

import pytest

import greenroom
from greenroom.definitions import DefinitionError
from support.library import definition, parrot

SLOW = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "properties": {"code": {"pattern": "^(a+)+$"}, "inner": {"$ref": "#"}},
}
NEARLY = {"inner": {"code": "a" * 200 + "!"}}


def test_a_pattern_that_would_backtrack_for_ever_is_matched_at_once(rt):
    text = definition(output=SLOW, signals={"s": {"handler": "h", "schema": SLOW}}, limits={"output_retries": 0})
    [agent] = rt.load(text, llm=parrot, handlers={"h": lambda data: data})
    assert agent.signal("s", {"code": "aaa"}).result().output == agent.chat('{"code": "aaa"}').output == {"code": "aaa"}
    with pytest.raises(greenroom.UsageError, match="does not match"):
        agent.signal("s", NEARLY)
    with pytest.raises(greenroom.OutputError):
        agent.chat(json.dumps(NEARLY))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"pattern": "(?=a)"}, "linear time: look-around"),
        ({"items": {"patternProperties": {"a": {}}}}, "patternProperties"),
        ({"items": SLOW}, "only at its top"),
        ({"$schema": 5}, "must be text"),
        ({"anyOf": [{"pattern": str(number)} for number in range(101)]}, "at most 100"),
    ],
)
def test_a_schema_that_is_wrong_or_whose_time_cannot_be_bounded_is_refused(rt, schema, cause):
    with pytest.raises(DefinitionError, match=cause):
        rt.load(definition(output=schema))


@pytest.mark.parametrize(
    ("reference", "cause"), [("#/$defs/absent", "leads to nothing"), ("other.json", "other.json"), ("#", "circle")]
)
def test_a_faulty_reference_is_named_and_crashes_no_agent(rt, reference, cause):
    schema = {"$ref": reference}
    text = definition(output=schema, signals={"s": {"handler": "h", "schema": schema}}, limits={"output_retries": 0})
    [agent] = rt.load(text, llm=parrot, handlers={"h": lambda data: data})
    with pytest.raises(greenroom.OutputError, match=cause):
        agent.chat("{}")
    with pytest.raises(greenroom.UsageError, match=cause):
        agent.signal("s", {})
    assert agent.status().restarts == 0


def test_with_models_a_definition_names_one_unless_there_is_a_default(rt):
    with pytest.raises(DefinitionError, match="model: it is missing; name one of fast"):
        rt.load(definition(), models={"fast": parrot})
    assert rt.load(definition(), models={"fast": parrot}, llm=parrot)[0].chat("Hi").content == "Hi"
