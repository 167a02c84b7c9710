"""`--agent`, `--workspace` and the built-in commands, which are the same on a screen and in a pipe."""

import json
import logging
import sys

import pytest

import greenroom
from support import run_python
from support.library import write

MODEL = ["--model", "openai-chat:gpt-5"]
DEFINITION = {"id": "clerk", "name": "Clerk", "description": "Sells.", "goal": "Sell.", "model": "openai-chat:gpt-5"}


@pytest.fixture
def application(monkeypatch):
    """Makes a value importable, and gives the option that names it."""

    def offer(value):
        monkeypatch.setattr("support.cli.AGENT", value, raising=False)
        return "--agent=support.cli:AGENT"

    return offer


def system(server):
    return server.requests[-1]["messages"][0]["content"]


def test_an_agent_or_a_kind_keeps_its_own_options_and_store(cli, rt, application):
    agent = rt.spawn("own", llm=lambda prompt: prompt["system"], system="Mine")
    assert cli("chat", application(agent), stdin="hi\n") == (0, "Mine\n", "")
    kind = rt.define("desk", llm=lambda prompt: prompt["system"], system="Kind")
    assert cli("chat", "7", application(kind), "--system", "Given", stdin="hi\n") == (0, "Given\n", "")
    assert (len(agent.history()), len(rt.get("desk/7").history())) == (2, 2)
    assert "store of its own" in cli("chat", application(kind), "--store", "a.db")[2]
    assert "NAME is one of: own" in cli("chat", "other", application(agent))[2]
    assert "not an agent" in cli("chat", application(5))[2]


def test_a_definition_comes_from_a_module_or_a_file_and_names_the_given_tools(cli, server, application, tmp_path):
    server.steps += [["One"], ["Two"]]
    assert cli("chat", application(DEFINITION), stdin="hi\n") == (0, "One\n", "")
    files = {"a.json": json.dumps(DEFINITION | {"tools": ["pay"]}), "b.json": json.dumps(DEFINITION | {"id": "b"})}
    options = ["--agent", write(tmp_path / "agents", files), "--tools", "support.cli:TOOLS"]
    assert "one of: clerk, b" in cli("chat", *options)[2]
    assert cli("chat", "clerk", *options, "--model", "openai-chat:other", stdin="hi\n") == (0, "Two\n", "")
    request = server.requests[-1]
    assert (request["model"], len(request["messages"])) == ("other", 4) and "You are Clerk" in system(server)
    assert [tool["function"]["name"] for tool in request["tools"]] == ["pay", "read_result"]


def test_a_definitions_turn_goes_on_only_once_it_has_its_workspace(cli, server, application, tmp_path):
    server.steps += [[("write_file", {"path": "a.txt", "content": "A"})], ["Done"]]
    options = [application(DEFINITION), "--workspace", tmp_path]
    cli("chat", *options, stdin="write\n")
    cli("approve", json.loads(cli("pending", "--json")[1])[0]["id"])
    status, out, _ = cli("chat", *options)
    assert (status, out.splitlines()[-1], (tmp_path / "a.txt").read_text()) == (0, "Done", "A")


APPLICATION = """
import time, greenroom
rt = greenroom.Runtime({store!r})
own, desk = rt.spawn("own", llm={model!r}), rt.define("desk", llm={model!r})
rt.spawn("helper", llm=lambda prompt: "Ready").chat("A module may chat.")
time.sleep(0.7)
"""


@pytest.mark.parametrize("target", ["own", "desk"])
def test_an_imported_agents_turn_goes_on_only_once_it_has_its_workspace(cli, server, tmp_path, monkeypatch, target):
    def chat(folder, stdin=""):
        try:
            return cli("chat", f"--agent=shop_app:{target}", "--workspace", tmp_path / folder, stdin=stdin)
        finally:
            sys.modules.pop("shop_app").rt.close()

    store = str(tmp_path / "app.db")
    write(tmp_path, {"shop_app.py": APPLICATION.format(store=store, model=MODEL[1]), "a/.keep": "", "b/.keep": ""})
    monkeypatch.syspath_prepend(tmp_path)
    server.steps += [[("write_file", {"path": "a.txt", "content": "A"})], ["Done"], ["Done"]]
    chat("a", "write\n")
    cli("approve", json.loads(cli("pending", "--json", "--store", store)[1])[0]["id"], "--store", store)
    if target == "desk":  # Another folder has another conversation.
        chat("b", "hi\n")
    status, out, _ = chat("a")
    assert (status, out.splitlines()[-1], (tmp_path / "a/a.txt").read_text()) == (0, "Done", "A")


def test_undo_uses_the_agents_own_workspace_and_spares_a_file_that_has_changed(cli, rt, server, application, tmp_path):
    server.steps += [[("write_file", {"path": "a.txt", "content": "A"})], ["Done"]]
    option = application(rt.spawn("own", llm=MODEL[1], tools=[greenroom.Workspace(tmp_path)]))
    cli("chat", option, "--workspace", tmp_path, stdin="write\ny\n")
    (tmp_path / "a.txt").write_text("mine")
    assert "has changed since" in cli("chat", option, stdin="/undo\n")[2]
    (tmp_path / "a.txt").write_text("A")
    assert "restored a.txt" in cli("chat", option, stdin="/undo\n")[1]
    assert not (tmp_path / "a.txt").exists()


def test_each_workspace_has_its_own_conversation_and_instructions(cli, server, tmp_path):
    server.steps += [["Yes"]] * 2
    for name in "ab":
        root = write(tmp_path / name / "shop", {"AGENTS.md": f"\ufeffRule {name}\r\n"})
        cli("chat", *MODEL, "--workspace", root, stdin="hi\n")
        assert system(server).endswith(f"\nRule {name}\n") and len(server.requests[-1]["messages"]) == 2


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda path: path.symlink_to(__file__), "leads out"),
        (lambda path: path.write_text("Zoë", "cp1252"), "UTF-8"),
        (lambda path: path.write_text("rule", "utf-16-le"), "UTF-8"),
        (lambda path: path.write_text("x" * (2 << 20)), "1 MB"),
    ],
)
def test_a_bad_agents_file_is_refused(cli, tmp_path, make, complaint):
    make(tmp_path / "AGENTS.md")
    status, _, err = cli("chat", "--workspace", tmp_path)
    assert status == 1 and "AGENTS.md" in err and complaint in err


def test_built_in_commands_never_reach_the_model(cli, server):
    server.steps += [["One"], ["Two"], ["Three"], ["Four"]]
    lines = "/help\na\n/model openai-chat:other\nb\n/cost\n/undo\nc\n/clear\nd\n/exit\nunsent\n"
    status, out, err = cli("chat", *MODEL, stdin=lines)
    assert (status, err) == (0, "")
    asked = [(each["model"], [message["content"] for message in each["messages"]]) for each in server.requests]
    assert asked == [("gpt-5", ["a"]), ("other", ["a", "One", "b"]), ("other", ["a", "One", "c"]), ("other", ["d"])]
    assert "/compact " in out and "openai-chat:gpt-5: 1,000 tokens in (0 cached), 50 out, $0.0018" in out


def test_regenerate_repeats_no_call_and_undo_still_restores_the_file(cli, server, tmp_path):
    edit = [("write_file", {"path": "a.txt", "content": "A"})]
    server.steps += [edit, ["First"], edit, ["Second"]]
    options = [*MODEL, "--workspace", tmp_path]
    status, out, _ = cli("chat", *options, stdin="write\ny\n/model openai-chat:other\n/regenerate\n")
    assert (status, out.count("??"), out.splitlines()[-1]) == (0, 1, "Second")
    assert server.requests[-1]["model"] == "other" and "First" not in str(server.requests[-1])
    assert "restored a.txt" in cli("chat", *options, stdin="/undo\n")[1]
    assert not (tmp_path / "a.txt").exists()


def test_undo_takes_back_the_edits_of_every_answer_and_of_no_earlier_turn(cli, server, tmp_path):
    for name in "abc":
        server.steps += [[("write_file", {"path": f"{name}.txt", "content": name})], ["Done"]]
    out = cli("chat", *MODEL, "--workspace", tmp_path, stdin="one\ny\ntwo\ny\n/regenerate\ny\n/undo\n")[1]
    assert "restored b.txt, c.txt." in out
    assert [file.name for file in tmp_path.glob("*.txt")] == ["a.txt"]


def test_compact_shows_the_summary(cli, server):
    server.steps += [["One"], ["Two"], ["A summary"]]
    assert cli("chat", *MODEL, stdin="/compact\na\nb\n/compact\n")[1].splitlines() == [
        "There is nothing to compact.", "One", "Two", "A summary",
    ]  # fmt: skip


def test_a_wrong_command_changes_nothing_and_the_agents_own_command_wins(cli, model, tmp_path):
    prompts = write(tmp_path / "prompts", {"clear.md": "Make it clear"})
    status, out, err = cli("chat", *model, "--prompts", prompts, stdin="/model nonsense\n/exit now\n/undo\n/clear\n")
    assert (status, out, err.count("\n")) == (1, "user 1: Make it clear\n", 3)


def test_a_failed_turn_gets_one_line_where_no_logging_is_set_up(cli, model, monkeypatch):
    monkeypatch.setattr(logging.getLogger("greenroom"), "propagate", False)
    status, _, err = cli("chat", *model, stdin="fail\n")
    assert (status, err.count("\n")) == (1, 1)


def test_a_piped_line_fills_in_a_servers_form(cli, model, monkeypatch):
    def ask() -> str:
        """Ask as an MCP server does."""
        form = {"server": "inn", "message": "Seats?", "schema": {"properties": {"seats": {"type": "integer"}}}}
        return repr(greenroom.interrupt(form))

    monkeypatch.setattr("support.cli.TOOLS", [ask])
    out = cli("chat", *model, stdin='call ask {}\n2\ncall ask {}\n{"seats": 3}\n')[1]
    assert "Seats?" in out and "<- ask: 2\n" in out and "<- ask: {'seats': 3}\n" in out


def test_a_pipe_needs_none_of_the_terminals_libraries(cli):
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["rich", "prompt_toolkit", "markdown_it"]))
        from greenroom.cli import main
        sys.exit(main(["chat"]))
    """
    assert "hello" in run_python(program, input="/cost\nhello\n")
