"""Conversations as JSON Lines."""

import json

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import said
from support.durable import answer_with_results

PLAIN = '{"role": "user", "content": "héllo\u2028x"}\n{"role": "assistant", "content": "hi"}\n'
SAID = [("user", "héllo\u2028x"), ("assistant", "hi")]


def test_a_conversation_comes_back_the_same_with_its_state_and_clipped_results(rt):
    def fetch(context: greenroom.ToolContext) -> str:
        context.state.update(big=2**80, whole=1.0, nothing=None)
        return "x" * 1000 + "the end"

    step = {"thinking": "hm", "tool_calls": [{"id": "c1", "name": "fetch", "arguments": {}, "native": {"s": 2**70}}]}
    limits = greenroom.Limits(tool_result_chars=400)
    agent = rt.spawn("a", llm=ScriptedModel(step, "done"), tools=[fetch], limits=limits)
    agent.chat(["look", greenroom.Image(b"\x89PNG...")])
    text = agent.export_history()

    other = rt.spawn("b", llm=ScriptedModel(call("read_result", call_id="c1", offset=1000), answer_with_results))
    other.import_history(text)
    assert other.history() == agent.history()
    assert [*map(json.loads, other.export_history().splitlines())] == [*map(json.loads, text.splitlines())]
    assert repr(other.state()) == repr({"big": 2**80, "whole": 1.0, "nothing": None})
    assert other.chat("read on").content == "the end"


def test_a_summary_goes_with_an_export_and_a_fork_and_not_with_a_rewind(rt):
    model = ScriptedModel(then="ok")
    options = {"llm": model, "compaction": greenroom.Compaction(llm=ScriptedModel(then="the gist"))}
    agent, imported = rt.spawn("a", **options), rt.spawn("imported", **options)
    first, *_ = [agent.chat(f"day {number}") for number in range(6)]
    agent.compact()
    imported.import_history(agent.export_history())
    forked = agent.fork("forked")
    agent.rewind(first.id)
    for each in (imported, forked, agent):
        each.chat("and now?")
    assert ["the gist" in prompt["messages"][0]["content"] for prompt in model.prompts[-3:]] == [True, True, False]


def test_importing_an_edited_export_leaves_the_original_branch_alone(rt):
    agent = rt.spawn("a", llm=ScriptedModel(then="ok"))
    agent.chat("one")
    head, before = agent.chat("two").id, agent.history()
    agent.import_history(agent.export_history().replace('"two"', '"too"'))
    assert [text for _, text in said(agent)] == ["one", "ok", "too", "ok"]
    assert (agent.history(head), len(agent.branches())) == (before, 2)
    assert [json.loads(line) for line in agent.export_history(head).splitlines()] == before


@pytest.mark.parametrize(
    "source",
    [
        PLAIN,
        PLAIN.strip(),
        "\ufeff" + PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.replace("\n", " \r"),
        *(PLAIN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    ],
)
def test_files_are_read_as_editors_save_them(rt, source):
    agent = rt.spawn("a")
    agent.import_history(source)
    assert said(agent) == SAID


def test_a_path_is_read(rt, tmp_path):
    agent, file = rt.spawn("a"), tmp_path / "a.jsonl"
    with pytest.raises(greenroom.UsageError, match="cannot read"):
        agent.import_history(file)
    file.write_text(PLAIN, "utf-8")
    agent.import_history(file)
    assert said(agent) == SAID


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (PLAIN + '\n{"role": "user", "cont', "line 4: .* is not JSON"),
        ("[1]", "line 1: each line is one JSON object"),
        (PLAIN + '{"role": "boss", "content": "x"}', "line 3: a message's role"),
        ('{"role": "tool", "tool_call_id": "c", "content": "x"}', "line 1: .* answers no open tool call"),
        ('{"role": "assistant", "tool_calls": [{"id": "c", "name": "f"}]}', "before the tool call 'c' has its result"),
        ('{"role": "user", "content": "x", "marks": {"rest": 1}}', "line 1: .*rest"),
        (PLAIN + '{"role": "user", "content": "x", "attachments": ["a.pdf"]}', "line 3: .*attachments"),
        ('{"role": "user", "content": "x", "timestamp": "yesterday"}', "line 1: .*timestamp"),
        ('{"state": {}, "cart": 1}', "line 1: .*cart"),
        ('{"state": []}', "line 1: .*state"),
        ("[" * 100_000, "line 1"),
        (PLAIN.replace("\u2028", "").encode("cp1252"), "not UTF-8"),
        ([], "JSON Lines"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_bad_file_is_refused_by_line_and_changes_nothing(rt, source, message):
    agent = rt.spawn("a")
    agent.import_history(PLAIN)
    with pytest.raises(greenroom.UsageError, match=message):
        agent.import_history(source)
    assert said(agent) == SAID


def test_what_history_gives_beside_a_message_is_read(rt):
    line = {"id": "7", "role": "assistant", "content": "hi", "timestamp": 5, "cancelled": True, "member": "billing"}
    agent = rt.spawn("a")
    agent.import_history(json.dumps(line | {"id": 7, "tool_calls": None}))
    assert agent.history() == [line]


KB = "x" * 1100


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([{"role": "user", "content": KB}], "line 1: .*message_mb"),
        ([{"role": "user", "content": "x", "marks": {"rest": KB}}], "line 1: .*message_mb"),
        ([{"role": "assistant", "content": "x", "thinking": KB}], "line 1: .*message_mb"),
        ([{"state": {"a": KB}, "private": True}], "line 1: .*message_mb"),
        ([{"state": {"a": KB[:600]}}, {"state": {"a": KB[:700]}}, {"state": {"b": KB[:600]}}], "line 3: .*state_mb"),
    ],
)
def test_an_import_keeps_to_the_agents_limits(rt, lines, message):
    agent = rt.spawn("a", limits=greenroom.Limits(message_mb=0.001, state_mb=0.001))
    agent.import_history(PLAIN)
    with pytest.raises(greenroom.LimitExceeded, match=message):
        agent.import_history("\n".join(map(json.dumps, lines)))
    assert said(agent) == SAID


def test_a_huge_file_is_refused_unread(rt, tmp_path):
    with (file := tmp_path / "huge.jsonl").open("wb") as opened:
        opened.truncate(513 << 20)
    with pytest.raises(greenroom.LimitExceeded, match="512 MB"):
        rt.spawn("a").import_history(file)
