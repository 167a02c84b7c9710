"""Any valid schema and any name of a tool works on every provider."""

import re

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from support.wire import FORMATS, Mock

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def an_object(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool_in(form, body):
    tool = body["tools"][0]
    tool = tool["functionDeclarations"][0] if form == "gemini" else tool.get("function", tool)
    return tool["name"], tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"]


def as_sent(form, schema, name="act"):
    mock = Mock(form)
    mock.model.complete(
        {"messages": [{"role": "user", "content": "hi"}], "tools": [{"name": name, "parameters": schema}]}
    )
    return tool_in(form, mock.bodies[0])


def check_strictly(schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert schema.keys().isdisjoint({"anyOf", "oneOf", "allOf", "not", "enum", "$ref"})
    nodes = [schema]
    for node in nodes:
        assert "prefixItems" not in node
        assert node.get("type") != "array" or isinstance(node["items"], dict)
        assert node.get("type") != "object" or "properties" in node
        assert "$ref" not in node or node["$ref"].removeprefix("#/$defs/") in schema["$defs"]
        nodes += [*node.get("properties", {}).values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
        nodes += [node["items"]] if "items" in node else []


CASES = {
    "a union": (
        {"oneOf": [an_object(["kind", "r"], kind={"const": "o"}, r=NUMBER), an_object(["kind"], kind={"const": "x"})]},
        [{"kind": "o", "r": 1}, {"kind": "x"}],
        [{"kind": "y"}, {}],
    ),
    "an intersection": (
        {"allOf": [an_object("a", a=TEXT), an_object("b", b=NUMBER)]},
        [{"a": "", "b": 1}],
        [{"a": ""}],
    ),
    "a recursive root": (
        {"$ref": "#/definitions/Node", "definitions": {"Node": an_object(next={"$ref": "#/definitions/Node"})}},
        [{"next": {"next": {}}}],
        [{"next": {"next": 1}}],
    ),
    "a pointer into a branch": (
        {"anyOf": [an_object(a=NUMBER), an_object(b={"$ref": "#/anyOf/0/properties/a"})]},
        [{"b": 1}],
        [{"b": "x"}],
    ),
    "a tuple": (
        an_object(at={"type": "array", "prefixItems": [TEXT, NUMBER], "maxItems": 2}),
        [{"at": ["a", 1]}],
        [{"at": ["a", None]}],
    ),
    "an older draft": (
        an_object(at={"type": "array", "items": [TEXT]}, n={"minimum": 0, "exclusiveMinimum": True}),
        [{"at": ["a", None], "n": 1}],
        [{"n": 0}],
    ),
    "bare shapes": (
        an_object(a={"type": "array"}, o={"type": "object"}, t=True),
        [{"a": [1], "o": {"k": 1}}],
        [{"a": 1}],
    ),
    "keywords as names": (
        an_object(["id"], id=TEXT, definitions=NUMBER),
        [{"id": ""}],
        [{"id": "", "definitions": ""}],
    ),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("case", CASES)
def test_a_schema_is_sent_in_a_shape_that_is_taken_and_means_the_same(form, case):
    schema, good, bad = CASES[case]
    _, sent = as_sent(form, schema)
    check_strictly(sent)
    accepts = jsonschema.Draft202012Validator(sent).is_valid
    assert [accepts(arguments) for arguments in good + bad] == [True] * len(good) + [False] * len(bad)


def _composed(inner):
    """Schemas, each with a value that it allows."""
    members = st.lists(inner, min_size=1, max_size=3)
    return st.one_of(
        members.map(lambda pairs: ({"anyOf": [schema for schema, _ in pairs]}, pairs[-1][1])),
        members.map(
            lambda pairs: ({"type": "array", "prefixItems": [s for s, _ in pairs]}, [v for _, v in pairs] + [0])
        ),
        _objects(inner),
    )


def _objects(inner):
    return st.dictionaries(st.sampled_from("abc"), inner).map(
        lambda pairs: (
            an_object(pairs, **{name: schema for name, (schema, _) in pairs.items()}),
            {name: value for name, (_, value) in pairs.items()},
        )
    )


LEAVES = st.sampled_from(
    [(TEXT, "x"), (NUMBER, 1), (True, None), ({"type": "array"}, [1]), ({"type": "object"}, {"k": 1})]
)


@given(st.lists(_objects(st.recursive(LEAVES, _composed, max_leaves=5)), min_size=1, max_size=3))
def test_whatever_a_schema_allows_is_still_allowed(branches):
    _, sent = as_sent("anthropic", {"anyOf": [schema for schema, _ in branches]})
    check_strictly(sent)
    assert all(jsonschema.Draft202012Validator(sent).is_valid(value) for _, value in branches)


def test_arguments_are_checked_against_the_original(rt):
    ran = []
    schema = {
        "type": "object",
        "properties": {"a": TEXT, "b": TEXT},
        "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
    }
    either = greenroom.tool(name="either", parameters=schema)(lambda **arguments: ran.append(arguments))
    mock = Mock("anthropic", {"calls": [("either", {}), ("either", {"b": "x"})]})
    rt.spawn("a", llm=mock.model, tools=[either]).chat("hi")
    assert ran == [{"b": "x"}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("form", ["anthropic", "gemini"])
def test_names_that_a_model_refuses_are_changed_only_on_the_wire(rt, form, stream):
    schema = an_object(["$filter"], **{"$filter": TEXT})
    name, sent = as_sent(form, schema, "2fa")
    (key,) = sent["required"]
    assert re.match(r"[A-Za-z_]", name) if form == "gemini" else re.fullmatch(r"[\w.-]+", key)
    tool = greenroom.tool(name="2fa", parameters=schema)(lambda **arguments: arguments["$filter"])
    mock = Mock(form, {"calls": [(name, {key: "found"})]}, stream=stream)
    agent = rt.spawn("a", llm=mock.model, tools=[tool])
    agent.chat("hi")
    _, asked, result, _ = agent.history()
    assert [asked["tool_calls"][0][field] for field in ("name", "arguments")] == ["2fa", {"$filter": "found"}]
    assert result["content"] == "found"
    assert f'"name":"{name}","{"args" if form == "gemini" else "input"}":{{"{key}"' in mock.requests[1].content.decode()
