"""Whatever a file or a command holds, it is taken or refused with one of Greenroom's errors."""

import json

from hypothesis import given
from hypothesis import strategies as st

import greenroom
from support import PATIENCE
from support.fuzz import briefly, damaged, mangled, result_or_error
from support.library import BASIC, parrot, skill, write
from support.wire import Mock

LINES = [
    {"id": "1", "role": "user", "timestamp": 1.5, "content": [{"type": "text", "text": "Look."}]},
    {"role": "user", "content": [{"type": "image", "media_type": "image/png", "data": "iVBORw0KGgo="}]},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "name": "add", "arguments": {"a": 1}}]},
    {"role": "tool", "tool_call_id": "c", "content": "two", "is_error": False, "marks": {"shown": 1, "rest": "r"}},
    {"state": {"count": 1}, "removed": ["old"]},
    {"state": {"compaction": {"summary": "s"}}, "private": True},
    {"id": "2", "role": "assistant", "content": "Two.", "thinking": "hmm", "marks": {"cancelled": True}},
]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "pattern": "a+"}, "b": {"$ref": "#"}}}
DEFINITION = BASIC | {
    "template": "_base.json",
    "options": {"tone": "kind"},
    "system": {"file": "rules.md"},
    "model": "parrot",
    "tools": ["stock"],
    "handlers": ["note"],
    "output": SCHEMA,
    "memory": True,
    "limits": {"rounds": 3, "script_stack_kb": 256, "tool_seconds": 1.5},
    "signals": {"ping": {"handler": "note", "schema": {"type": "object"}}},
    "schedules": [
        {"name": "a", "every": 3600, "prompt": "Be {{tone}}.", "timeout": 5},
        {"name": "b", "cron": "0 9 * * 1", "timezone": "Europe/Oslo", "tool": "stock", "input": {}},
        {"name": "c", "at": "2199-01-01T00:00:00Z", "prompt": "p"},
    ],
}
SKILL = skill("tidy", '"Tidies \\u00e9."', more="metadata:\n  tags: [a, {b: c}]\n  note: |\n    text\n").encode()
TEMPLATE = b'---\ndescription: "Review."\nargument-hint: [file]\n---\nRead $1 and $2 for \\$5: $ARGUMENTS\n'


@briefly
@given(damaged(LINES, lambda lines: "\n".join(map(json.dumps, lines)).encode()))
def test_damaged_json_lines_change_nothing_or_give_a_conversation_that_works(rt, lines):
    agent = rt.spawn("a", llm=Mock("anthropic").model, history=[{"role": "user", "content": "before"}])
    try:
        before = agent.history()
        try:
            agent.import_history(lines)
        except greenroom.UsageError:
            assert agent.history() == before
        agent.import_history(agent.export_history())
        assert agent.chat("after", timeout=PATIENCE).content == "ok"
    finally:
        agent.delete()


def define(rt, folder, text):
    base = {"options": {"tone": None}, "limits": {"depth": 1}}
    write(folder, {"clerk.json": text, "_base.json": base, "rules.md": "Be {{tone}}."})
    names = {"tools": {"stock": lambda: 3}, "handlers": {"note": lambda payload: None}, "models": {"parrot": parrot}}
    for agent in rt.load(folder, **names):
        try:
            agent.chat("{}", timeout=PATIENCE)
        finally:
            agent.delete()


def command(rt, folder, files, message):
    write(folder, {"skills/tidy/SKILL.md": SKILL, "prompts/review.md": TEMPLATE} | files)
    agent = rt.spawn("a", llm=parrot, skills=folder / "skills", prompts=folder / "prompts")
    try:
        assert all(each.to_json() for each in agent.commands())
        return agent.chat(message, timeout=PATIENCE).content
    finally:
        agent.delete()


def test_the_inputs_are_good_before_they_are_damaged(rt, tmp_path):
    define(rt, tmp_path, DEFINITION)
    assert command(rt, tmp_path, {}, "/review a b") == "Read a and b for $5: a b"
    assert command(rt, tmp_path, {}, "/skill:tidy").startswith("<skill")
    agent = rt.spawn("a")
    agent.import_history("\n".join(map(json.dumps, LINES)))
    assert len(agent.history()) == 5


@briefly
@given(damaged(DEFINITION))
def test_a_damaged_definition(rt, tmp_path, text):
    with result_or_error():
        define(rt, tmp_path, text)


@briefly
@given(mangled(SKILL))
def test_a_damaged_skill(rt, tmp_path, text):
    with result_or_error():
        assert command(rt, tmp_path, {"skills/tidy/SKILL.md": text}, "/skill:tidy now")


@briefly
@given(mangled(TEMPLATE))
def test_a_damaged_template(rt, tmp_path, text):
    with result_or_error():
        assert command(rt, tmp_path, {"prompts/review.md": text}, "/review a b c")


@briefly
@given(mangled(b"/review \"a b\" don't '$1' \\1"), st.booleans())
def test_a_damaged_slash_command(rt, tmp_path, typed, as_parts):
    text = typed.decode(errors="surrogateescape")
    with result_or_error():
        assert command(rt, tmp_path, {}, [text, "more"] if as_parts else text)
