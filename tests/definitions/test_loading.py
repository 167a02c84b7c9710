import asyncio
import json
from importlib.resources import files

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.definitions import DefinitionError
from greenroom.definitions.fields import AgentDefinition, json_schema
from greenroom.testing import ScriptedModel, call
from support import ROOT
from support.library import BASIC, definition, write


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


async def system_prompt(prompt):
    return prompt["system"]


def test_the_required_fields_make_the_name_and_the_system_prompt(rt):
    [agent] = rt.load(definition(system="Be brief."), llm=system_prompt, system="House rules.")
    assert agent == rt.get("clerk")
    assert agent.chat("hi").content == "House rules.\n\nYou are Clerk. A shop's clerk.\n\nYour goal: Help.\n\nBe brief."


def test_every_kind_of_source(rt, tmp_path):
    names = ["one.json", "two.json", "three.json", "all/b.JSONC", "all/a.json", "all/_base.json", "all/sub/c.json"]
    write(tmp_path, {name: BASIC | {"id": name.replace("/", "-")} for name in names})
    loaded = [
        *rt.load(str(tmp_path / "one.json")),
        *rt.load([tmp_path / "two.json", tmp_path / "three.json"]),
        *asyncio.run(rt.aio.load(tmp_path / "all")),
        *rt.load(f"[{definition(id='x')}, {definition(id='y')}]"),
    ]
    assert [agent.name for agent in loaded] == [*names[:3], "all-a.json", "all-b.JSONC", "x", "y"]


@pytest.mark.parametrize("as_file", [False, True])
def test_comments_trailing_commas_and_a_byte_order_mark(rt, tmp_path, as_file):
    text = '\ufeff// Ours\r\n{"id": "a", /* x */ "name": "Zoë", "description": "d", "goal": "http://a /* b */ ,}",\r\n}'
    [agent] = rt.load(write(tmp_path, {"a.json": text.encode()}) if as_file else text, llm=system_prompt)
    assert agent.chat("hi").content == "You are Zoë. d\n\nYour goal: http://a /* b */ ,}"


def test_an_agent_gets_only_the_tools_and_handlers_that_it_names(rt):
    model = ScriptedModel(call("add", a=1, b=2), '{"sum": 3}')
    script = "async function use(name) { return host.call(name) }"
    [agent] = rt.load(
        definition(model="quick", tools=["add"], handlers=["a"], script=script, output={"required": ["sum"]}),
        tools=[add, system_prompt],
        handlers={"a": lambda: "A", "b": lambda: "B"},
        models={"quick": model},
    )
    assert agent.chat("1 + 2").output == {"sum": 3}
    assert [tool["name"] for tool in model.prompts[0]["tools"]] == ["add", "read_result"]
    assert agent.call("use", "a").output == "A"
    with pytest.raises(greenroom.ScriptError, match="no handler named 'b'"):
        agent.call("use", "b")


def test_a_tool_set_is_registered_by_name(rt):
    model = ScriptedModel("ok")
    with pytest.raises(greenroom.UsageError, match="needs a name"):
        rt.load(definition(), tools=[greenroom.CodeMode(tools=[add])])
    rt.load(definition(tools=["code"]), tools={"code": greenroom.CodeMode(tools=[add])}, llm=model)[0].chat("hi")
    assert [tool["name"] for tool in model.prompts[0]["tools"]] == ["run_js", "read_result"]


def test_a_template_gives_fields_and_takes_options(rt, tmp_path):
    base = {"id": "base", "goal": "Sell {{product}}.", "options": {"product": None, "tone": "kind"}, "tools": ["add"]}
    middle = {"template": "_base.json", "description": "{{ tone }} {{other}}", "system": {"file": "text/rules.md"}}
    own = {"id": "a", "name": "A", "template": "_middle.json", "options": {"product": "{{tone}} \\1"}, "tools": None}
    write(tmp_path, {"_base.json": base, "_middle.json": middle, "text/rules.md": "Be {{tone}}.\n", "a.json": own})
    [agent] = rt.load(tmp_path, llm=system_prompt)
    assert agent.chat("hi").content == "You are A. kind {{other}}\n\nYour goal: Sell {{tone}} \\1.\n\nBe kind."


@pytest.mark.parametrize(
    ("content", "field", "complaint"),
    [
        ({"id": "a", "name": "A", "description": "d"}, "goal", "missing"),
        (BASIC | {"goal": " "}, "goal", "empty"),
        (BASIC | {"name": 5}, "name", "string"),
        (BASIC | {"Tools": []}, "Tools", "did you mean 'tools'"),
        (BASIC | {"tools": ["add", 1]}, "tools.1", "string"),
        (BASIC | {"tools": ["ad"]}, "tools", "no tool named 'ad'; did you mean 'add'"),
        (BASIC | {"model": "nonsense"}, "model", "provider:model"),
        (BASIC | {"settings": {"temperature": "hot"}}, "settings.temperature", "number"),
        (BASIC | {"settings": {"temperature": 1}}, "settings", "model string"),
        (BASIC | {"output": {"type": "thing"}}, "output", "not valid JSON Schema"),
        (BASIC | {"script": {"file": "gone.js"}}, "script", "does not exist"),
        (BASIC | {"schedules": [{"every": 5}]}, "schedules.0.name", "missing"),
        (BASIC | {"template": "a.json"}, "template", "circle"),
        (BASIC | {"template": "_t.json"}, "options.x", "needs a value"),
        (BASIC | {"template": "_t.json", "options": {"y": 1}}, "options.y", "no such option"),
        (BASIC | {"template": "_bad.json"}, "tools", "in its template _bad.json"),
        (BASIC | {"goal": "{{x}}" * 9999, "options": {"x": "y" * 9999}}, "goal", "would add over"),
        ('{"name": "éééééééé",\n\n"id" "a"\n}\n\n', "", "line 3 is not JSON"),
        ('{"id": "a", "id": "b"}', "", "'id' is given twice"),
        ('{"id": NaN}', "", "not JSON"),
        ("", "", "not JSON"),
        ("5", "", "a JSON object"),
        ("[" * 100_000, "", "nested"),
        ("[" * 100 + "]" * 100, "", "nested"),
        ("9" * 9999, "", "not JSON"),
        ("x" * 2**21, "", "over the limit"),
        (b'{"name": "Zo\xeb"}', "", "UTF-8"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_an_error_names_the_file_and_the_field(rt, tmp_path, content, field, complaint):
    write(tmp_path, {"a.json": content, "_t.json": {"options": {"x": None}}, "_bad.json": {"tools": ["gone"]}})
    with pytest.raises(DefinitionError, match=complaint) as caught:
        rt.load(tmp_path, tools=[add])
    assert caught.value.field == field
    assert caught.value.source.startswith(str(tmp_path / "a.json"))
    assert str(caught.value).startswith(f"{caught.value.source}: {field}")


def test_loading_many_reports_every_bad_one_and_can_keep_the_good(rt, tmp_path):
    taken = rt.spawn("taken")
    write(tmp_path, {"a.json": BASIC, "b.json": "{", "c.json": [BASIC, BASIC | {"id": "taken"}, BASIC | {"id": "z"}]})
    with pytest.raises(DefinitionError, match="3 definitions are wrong") as caught:
        rt.load(tmp_path)
    assert rt.agents() == [taken]
    errors = []
    assert [agent.name for agent in rt.load(tmp_path, on_error=errors.append)] == ["clerk", "z"]
    assert [error.source for error in errors] == [str(tmp_path / name) for name in ("b.json", "c.json[0]", "c.json[1]")]
    assert list(map(str, errors)) == list(map(str, caught.value.errors))


@pytest.mark.parametrize("source", [None, 5, "", "absent.json", ["absent"], BASIC, "a\0", "x" * 9999, "EMPTY"])
def test_a_wrong_source_is_refused(rt, tmp_path, source):
    with pytest.raises(greenroom.UsageError):
        rt.load(tmp_path if source == "EMPTY" else source)


def test_the_published_schema_matches_the_code_and_accepts_the_examples():
    published = json.loads(files("greenroom.definitions").joinpath("definition.schema.json").read_text("utf-8"))
    assert published == json_schema(), "run: python -m greenroom.definitions > api/definitions/definition.schema.json"
    jsonschema.Draft202012Validator.check_schema(published)
    validator = jsonschema.Draft202012Validator(published)
    validator.validate([BASIC, json.loads((ROOT / "examples/agents/returns.json").read_text("utf-8"))])
    for wrong in ({"id": "a"}, BASIC | {"goal": None}, BASIC | {"settings": {"base_url": "x"}}):
        assert not validator.is_valid(wrong)


def test_any_fields_either_load_as_the_schema_says_or_get_a_definition_error(rt):
    validator = jsonschema.Draft202012Validator(json_schema())
    words = st.sampled_from(["file", "name", "every", "prompt", "rounds", "handler", "thinking", "type", "", "\0"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | words,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
        max_leaves=5,
    )

    @given(st.dictionaries(st.sampled_from(sorted(AgentDefinition.model_fields)), values, max_size=2))
    def check(fields):
        for agent in rt.load(definition(**fields), on_error=lambda error: None):
            agent.stop()
            validator.validate(BASIC | fields)

    check()
