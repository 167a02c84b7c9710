import pytest

from greenroom.definitions import DefinitionError
from greenroom.testing import ScriptedModel, call
from support import said, wait_until
from support.library import definition, parrot


def test_a_schedule_runs_its_prompt(rt):
    schedule = {"name": "first", "at": "2020-01-01T00:00:00Z", "prompt": "Count the {{thing}}."}
    [agent] = rt.load(definition(schedules=[schedule], options={"thing": "stock"}), llm=parrot)
    wait_until(lambda: ("assistant", "Count the stock.") in said(agent))


def test_signals_reach_a_handler_or_the_script(rt):
    seen = []
    signals = {"paid": {"handler": "note", "schema": {"required": ["order"]}}, "late": {"function": "onLate"}}
    script = "async function onLate(data) { await host.call('note', data.days) }"
    text = definition(signals=signals, script=script, handlers=["note"])
    [agent] = rt.load(text, handlers={"note": lambda data: seen.append(data)})
    with pytest.raises(ValueError, match="order"):
        agent.signal("paid", {})
    agent.signal("paid", {"order": 17})
    agent.signal("late", {"days": 2})
    wait_until(lambda: seen == [{"order": 17}, 2])


def test_memory_gives_its_tools(rt):
    model = ScriptedModel(then="ok")
    for agent in rt.load(f"[{definition(memory=True)}, {definition(id='other', memory=False)}]", llm=model):
        agent.chat("hi")
    assert [sorted(tool["name"] for tool in prompt["tools"]) for prompt in model.prompts] == [
        ["forget", "read_result", "recall", "remember"],
        [],
    ]


def test_memory_is_erased_with_its_conversation(rt):
    [agent] = rt.load(definition(memory=True), llm=ScriptedModel(call("remember", text="A secret."), "ok"))
    agent.chat("hi")
    agent.delete()
    [agent] = rt.load(definition(memory=True), llm=ScriptedModel(call("recall"), "ok"))
    agent.chat("hi")
    assert said(agent)[2] == ("tool", "[]")


@pytest.mark.parametrize(
    "fields",
    [
        {"schedules": [{"name": "a", "cron": "never", "prompt": "p"}]},
        {"schedules": [{"name": "a", "every": 5}]},
        {"schedules": [{"name": "a", "every": 5, "prompt": None}]},
        {"schedules": [{"name": "a", "every": 0.001, "prompt": "p"}]},
        {"signals": {"a": {}}},
        {"signals": {"a": {"handler": "absent"}}},
        {"signals": {"a": {"function": "noScript"}}},
    ],
    ids=str,
)
def test_a_bad_trigger_is_named(rt, fields):
    with pytest.raises(DefinitionError) as caught:
        rt.load(definition(**fields))
    assert caught.value.field.startswith(*fields)
