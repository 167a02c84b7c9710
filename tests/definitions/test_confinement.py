"""A definition gets what the application gave it, and nothing else."""

import json
import os
from types import SimpleNamespace

import pytest

import greenroom
from greenroom.definitions import DefinitionError
from greenroom.testing import ScriptedModel, call
from support.cli import obedient_model
from support.library import BASIC, definition, write


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": ["os:getcwd"]},
        {"handlers": ["os.getcwd"]},
        {"tools": [{"command": ["true"]}]},
        {"extensions": ["."]},
        {"trusted": True},
        {"peers": ["other"]},
        {"id": "support/ticket-17"},
        {"id": "clerk\n"},
        {"schedules": [{"name": "a", "every": 60, "prompt": "p", "context": {"user": "other"}}]},
        {"system": {"file": "README.md"}},
        *({"settings": {name: "hunter2"}} for name in ("base_url", "api_key", "headers", "extra_body")),
    ],
    ids=str,
)
def test_what_only_the_application_may_choose_is_refused(rt, fields):
    with pytest.raises(DefinitionError) as caught:
        rt.load(definition(model="openai:gpt-5", **fields))
    assert caught.value.field.startswith(*fields)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "path", ["../secret.md", "ABSOLUTE", "link.md", "up/secret.md", ".env", "env.md", "key.pem", "pipe.md", "a\0.md"]
)
def test_it_reads_only_its_own_folders_text(rt, tmp_path, path):
    system = {"file": path.replace("ABSOLUTE", str(tmp_path / "secret.md"))}
    files = {"secret.md": "x", "in/.env": "x", "in/key.pem": "x", "in/a.json": BASIC | {"system": system}}
    folder = write(tmp_path, files) / "in"
    for link, target in {"link.md": "../secret.md", "up": "..", "env.md": ".env"}.items():
        (folder / link).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    for source in (folder, folder / "a.json"):
        with pytest.raises(DefinitionError, match=r"a\.json: system: "):
            rt.load(source)


def test_a_link_is_followed_within_the_folder_or_if_the_application_names_it(rt, tmp_path):
    folder = write(tmp_path, {"outer.json": BASIC, "in/..data/b.json": BASIC | {"id": "b"}}) / "in"
    (folder / "a.json").symlink_to("../outer.json")
    (folder / "b.json").symlink_to("..data/b.json")
    errors = []
    assert [agent.name for agent in rt.load(folder, on_error=errors.append)] == ["b"]
    assert ["leads out" in str(error) for error in errors] == [True]
    assert rt.load(folder / "a.json")[0].name == "clerk"


@pytest.mark.parametrize("limits", [{"rounds": None}, {"rounds": 4}, {"script_seconds": 6}, {"rounds": -1}], ids=str)
def test_a_limit_cannot_be_raised_or_switched_off(rt, limits):
    with pytest.raises(DefinitionError, match="limits"):
        rt.load(definition(limits=limits), limits=greenroom.Limits(rounds=3))


@pytest.mark.parametrize(("limits", "calls"), [(None, 3), ({"depth": 1}, 3), ({"rounds": 2.0}, 2)])
def test_the_lower_limit_applies(rt, limits, calls):
    model = ScriptedModel(then=call("absent"))
    [agent] = rt.load(definition(limits=limits), llm=model, limits=greenroom.Limits(rounds=3))
    with pytest.raises(greenroom.LimitExceeded):
        agent.chat("go")
    assert len(model.prompts) == calls


def test_its_script_is_always_in_the_sandbox(rt):
    text = definition(script="function spin() { for (;;); }", limits={"script_seconds": 0.05})
    with pytest.raises(greenroom.UsageError, match="sandbox"):
        rt.load(text, trusted=True)
    with pytest.raises(greenroom.LimitExceeded):
        rt.load(text)[0].call("spin")


def test_a_registered_tool_keeps_its_approval(rt):
    tools = {"pay": greenroom.tool(lambda: "paid", approval=True)}
    [agent] = rt.load(definition(tools=["pay"]), tools=tools, llm=ScriptedModel(call("pay")))
    assert agent.chat("go").status == "paused"


def test_a_model_string_goes_to_the_applications_server_unless_models_are_listed(rt, monkeypatch):
    sent = []

    def loads(body):
        sent.append(json.loads(body))
        return sent[-1]

    monkeypatch.setattr("support.cli.json", SimpleNamespace(loads=loads, dumps=json.dumps))
    text = definition(model="openai:obedient", settings={"temperature": 0.25})
    with obedient_model(monkeypatch):
        with pytest.raises(DefinitionError, match="no model named 'openai:obedient'; it has quick"):
            rt.load(text, models={"quick": "openai:obedient"})
        assert list(rt.load(text)[0].chat_stream("hi"))[-2].reply.content == "system 2: hi"
    assert [body["temperature"] for body in sent] == [0.25]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields", [{"system": {"file": "long.md"}}, {"template": "_long.json"}, {"template": "_repeats.json"}], ids=str
)
def test_many_definitions_cannot_multiply_one_text_without_limit(rt, tmp_path, fields):
    files = {
        "long.md": b"x" * 1_000_000,
        "_long.json": {"system": "x" * 1_000_000},
        "_repeats.json": {"system": "{{x}}" * 100, "options": {"x": "x" * 10_000}},
        "all.json": [BASIC | fields | {"id": f"a{n}"} for n in range(1000)],
    }
    with pytest.raises(DefinitionError, match=r"all.json\[13\d\].* over the limit of 128 MB"):
        rt.load(write(tmp_path, files), on_error=print)
    assert rt.agents() == []


def test_the_number_of_definitions_is_limited(rt):
    with pytest.raises(DefinitionError, match="up to 20000 definitions"):
        rt.load("[{}" + ",0" * 100_000 + "]")
