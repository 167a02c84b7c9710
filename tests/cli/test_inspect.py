import json
import sqlite3
from contextlib import closing

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import wait_until
from support.cli import TOOLS, paid

KEY = "a key that is long enough"


def pause(store, step=None, key=None):
    """The id of a question that a runtime has left behind."""
    with greenroom.Runtime(store, key=key) as rt:
        agent = rt.spawn("clerk", llm=ScriptedModel(step or call("pay", amount=5)), tools=TOOLS)
        return agent.chat("go").pending[0].id


def finish(store):
    """The tool's result, once a runtime with the code has gone on."""
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("clerk", llm=ScriptedModel("done"), tools=TOOLS)
        wait_until(lambda: agent.status().state == "idle")
        return agent.history()[-2]["content"]


@pytest.fixture
def file(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GREENROOM_STORE", str(tmp_path / "store.db"))
    return tmp_path / "store.db"


def test_a_question_is_listed_and_approved_without_the_agents_code(cli, durable_store):
    def ask(*words):
        status, out, err = cli(*words, "--json", "--store", durable_store)
        assert (status, err) == (0, "")
        return json.loads(out)

    asked = pause(durable_store)
    assert ask("agents") == [{"name": "clerk", "kind": None, "state": "paused"}]
    assert [message["role"] for message in ask("history", "clerk")] == ["user", "assistant"]
    assert [(q["id"], q["payload"]["arguments"]) for q in ask("pending")] == [(asked, {"amount": 5})]
    decided = ask("approve", asked, "--arguments", '{"amount": 3}', "--by", "ops")
    assert decided == {"id": asked, "agent": "clerk", "verdict": "approved", "by": "ops"}
    assert (ask("pending"), paid) == ([], [])
    assert (finish(durable_store), paid) == ("paid 3", [3])


def test_a_denial_reaches_the_model_and_a_second_answer_is_told_of_it(cli, file):
    asked = pause(file)
    assert cli("deny", asked, "--reason", "too much", "--by", "ops")[0] == 0
    status, _, err = cli("approve", "clerk", asked)
    assert status == 1
    assert "denied by ops" in err
    assert "too much" in finish(file)
    assert paid == []


def test_a_question_for_input_needs_a_value(cli, file):
    asked = pause(file, call("ask_name"))
    assert "--value" in cli("approve", asked)[2]
    assert cli("approve", asked, "--value", '"Ada"')[0] == 0
    assert finish(file) == "they said Ada"


@pytest.mark.parametrize("words", [["--arguments", "{"], ["--arguments", "null"], ["--value", "1"]])
def test_a_wrong_answer_leaves_the_question_open(cli, file, words):
    asked = pause(file)
    assert cli("approve", asked, *words)[0] == 1
    assert asked in cli("pending")[1]


@pytest.mark.parametrize("words", [["history", "nobody"], ["approve", "nobody"], ["deny", "nobody", "id"]])
def test_an_unknown_name_or_id_is_named(cli, file, words):
    pause(file)
    status, out, err = cli(*words)
    assert (status, out) == (1, "")
    assert "nobody" in err


@pytest.mark.parametrize("words", [["agents"], ["history"], ["pending"], ["approve", "id"], ["deny", "id"]])
def test_no_store_is_made_by_mistake(cli, tmp_path, words):
    for options in ([], ["--store", tmp_path / "typo.db"]):
        status, _, err = cli(*words, *options)
        assert status == 1
        assert "does not exist" in err
    assert list(tmp_path.iterdir()) == []


def test_stored_text_cannot_command_the_terminal_or_forge_a_line(cli, file):
    with greenroom.Runtime(file) as rt:
        rt.spawn("a\n\x1b[2J", llm=lambda prompt: "ok\r\nuser: forged").chat("hi")
    assert cli("agents")[1].splitlines() == ["NAME        STATE", "a\\n\\x1b[2J  idle"]
    assert cli("history", "a\n\x1b[2J")[1] == "user: hi\nassistant: ok\\r\n  user: forged\n"


def test_a_damaged_conversation_does_not_hide_the_others(cli, file):
    pause(file)
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("DELETE FROM entries WHERE position = 0")
    cli("chat", "whole", stdin="hi\n")
    status, out, _ = cli("agents", "--json")
    assert (status, [row["state"] for row in json.loads(out)]) == (0, ["paused", "idle"])
    status, _, err = cli("history", "clerk")
    assert status == 1
    assert "is damaged" in err


def test_the_key_comes_from_the_environment(cli, file, monkeypatch):
    asked = pause(file, key=KEY)
    assert "encrypted" in cli("pending")[2]
    monkeypatch.setenv("GREENROOM_KEY", KEY)
    assert asked in cli("pending")[1]
