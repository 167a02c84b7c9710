"""Stored files of every released format, and what the format costs."""

import runpy
import shutil
from pathlib import Path

import pytest

import greenroom
from greenroom.actors.journal import records
from greenroom.actors.stores import Change
from greenroom.agent_scripts import Script, builtin
from greenroom.handlers import configuring
from greenroom.testing import ScriptedModel
from support import ROOT, said
from support.durable import answer_with_results, in_store, pause, payer, rows

FOLDER = Path(__file__).with_name("formats")
MAKER = runpy.run_path(str(FOLDER / "make.py"))
TEA = [("user", "Tea, please."), ("assistant", ""), ("tool", "added"), ("assistant", "Tea it is.")]


@pytest.mark.parametrize("number", [*range(1, records.FORMAT + 1), "made now"])
def test_a_stored_file_opens_and_its_paused_turn_goes_on(path, number):
    if number == "made now":
        MAKER["make"](path)
    else:
        shutil.copyfile(FOLDER / f"format-{number}.sqlite", path)
    with greenroom.Runtime(path) as rt:
        assert [agent.name for agent in rt.agents()] == ["finished", "forked", "orphan", "paused"]
        assert said(rt.get("finished")) == [*TEA, ("user", "That is all."), ("assistant", "Goodbye.")]
        assert said(rt.get("forked")) == [*TEA, ("user", "Héllo 🌍"), ("assistant", "Goodbye.")]
        assert (said(rt.get("orphan")), rt.get("orphan").state()) == (TEA, {"cart": ["tea"]})
        assert rt.spawn("finished", llm=ScriptedModel()).chat("Tea, please.", key="first").content == "Tea it is."

        tools = [MAKER["add_to_cart"], MAKER["pay"]]
        agent = rt.spawn("paused", llm=ScriptedModel(answer_with_results), tools=tools)
        assert [(decision.verdict, decision.by) for _, decision in agent.decisions()] == [("denied", "ops")]
        added, paid, denied = agent.approve(rt.pending()[0].id).content.split(" | ")
        assert (added, paid, agent.state()) == ("added", f"paid {2**70} for user-1", {"cart": ["cake"]})
        assert "twice" in denied


@pytest.mark.parametrize("number", range(1, records.FORMAT + 1))
def test_a_stored_turn_is_charged_for_each_of_its_effects_once(path, number):
    def finish(effects):
        shutil.copyfile(FOLDER / f"format-{number}.sqlite", path)
        tools, limits = [MAKER["add_to_cart"], MAKER["pay"]], greenroom.Limits(effects=effects)
        with greenroom.Runtime(path) as rt:
            agent = rt.spawn("paused", llm=ScriptedModel(answer_with_results), tools=tools, limits=limits)
            return agent.approve(rt.pending()[0].id).status

    messages, model_calls, tool_calls, end = 6, 2, 3, 1
    assert finish(messages + model_calls + tool_calls + end) == "done"
    with pytest.raises(greenroom.LimitExceeded, match="effects"):
        finish(messages + model_calls + tool_calls)


def test_an_open_turn_finishes_on_the_script_that_it_began_with(path, monkeypatch):
    older = 'host.functions.chat = async (message) => { await host.chat(message); return "the older loop"; };'
    with monkeypatch.context() as patch:
        program = Script((*builtin("chat").loops, older))
        patch.setattr(configuring, "_base", configuring._base.replace(program=program))
        question = pause(path, **payer([]))
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", **payer(paid := []))
        assert (agent.approve(question.id).output, paid) == ("the older loop", [5])
        assert agent.chat("next").output is None


def test_a_fork_whose_parent_is_lost_is_an_error_and_never_a_shorter_history(path):
    MAKER["make"](path)
    (stream,) = next(records.unpack(value) for _, key, value in rows(path, "agents") if key == b"finished")
    in_store(path, lambda store: store.commit(Change(drop=stream)))
    with greenroom.Runtime(path) as rt:
        with pytest.raises(greenroom.StoreError, match="forked from is missing"):
            rt.get("forked").history()
        rt.get("forked").delete(), rt.get("finished").delete()
        assert [agent.name for agent in rt.agents()] == ["orphan", "paused"]


def test_storage_grows_with_what_is_said_and_deleting_gives_it_back(path):
    sizes = []
    for _ in range(2):
        with greenroom.Runtime(path) as rt:
            agent = rt.spawn("a", llm=ScriptedModel(then="ok"), window=0)
            for turn in [agent.send("x" * 1000) for _ in range(100)]:
                turn.result()
        sizes.append(path.stat().st_size)
    with greenroom.Runtime(path) as rt:
        rt.get("a").delete()
    assert sizes[0] < 200_000 and sizes[1] < sizes[0] * 2.1 and path.stat().st_size < 50_000


def test_the_documented_format_names_every_record_and_table():
    page = (ROOT / "docs/storage-format.md").read_text("utf-8")
    for name, value in vars(records).items():
        if name.isupper() and name[0] != "_" and name != "FORMAT" and isinstance(value, int | str):
            row = f"| {value} `{name}` |" if isinstance(value, int) else f"| `{value}` |"
            assert row in page


def test_subclasses_of_text_and_numbers_are_stored_as_their_values(path):
    text, number = type("Text", (str,), {}), type("Number", (float,), {})
    with greenroom.Runtime(path) as rt:
        history = [{"role": "user", "content": "earlier", "timestamp": number(5)}]
        first = rt.spawn("a", history=history).chat("hi", key=text("k"))
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a")
        assert (agent.chat("hi", key="k"), agent.history()[0]["timestamp"]) == (first, 5)
