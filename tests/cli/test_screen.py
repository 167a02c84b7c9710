import json
import re
import sys
import threading

import pytest

import greenroom
from support import PATIENCE
from support.cli import paid
from support.library import write
from support.mcp_processes import stdio

MODEL = ["--model", "openai-chat:gpt-5", "--tools", "support.cli:TOOLS"]
PAY = ("pay", {"amount": 5})


@pytest.fixture
def chat(terminal, server, monkeypatch):
    def start(*steps, options=()):
        server.steps += steps
        terminal.start(monkeypatch, *MODEL, *options)
        return terminal

    return start


def sent(server, index=-1):
    return server.requests[index]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "keys",
    ["\x1b[200~one\r  two\x1b[201~\r", "one\r  two\r", "one\x1b\r  two\r"],
    ids=["paste", "unmarked paste", "alt-enter"],
)
def test_several_lines_are_one_message(chat, server, keys):
    terminal = chat(["Got it"])
    terminal.type(keys)
    terminal.expect("Got it")
    assert (len(server.requests), sent(server)) == (1, "one\n  two")


def test_markdown_shows_as_it_comes_and_a_typed_line_steers_the_turn(chat, server):
    go = threading.Event()
    terminal = chat(["# Plan\n\nUse `Vec<T>` or Box<T>\n\n- **fir", go, "st**\n\n```py\nx = 1\n```"], ["Steered"])
    terminal.say("start", "fir")
    terminal.say("be quick", "> be quick")
    terminal.type("a draft")
    terminal.expect("> a draft")
    go.set()
    terminal.expect("2.0k in, 100 out · $0.0035")
    terminal.wait_until_idle()
    assert sent(server) == "be quick"
    assert "Plan\n\nUse Vec<T> or Box<T>\n\n • first\n\nx = 1\n\n> be quick\n\nSteered\n\n> a draft\n" in terminal.text


def test_ctrl_c_cancels_the_turn_then_clears_the_input_then_leaves(chat, server):
    never = threading.Event()
    terminal = chat(["so far", never])
    terminal.say("start", "so far")
    terminal.type("draft\x03")
    terminal.expect("so far\n\nCancelled.\n\n> draft")
    never.set()
    terminal.type("\x03")
    terminal.wait(lambda: "draft" not in terminal.text)
    terminal.type("\x03")
    assert terminal.exit_status() == 130


def test_an_approval_takes_no_with_a_reason_and_always_holds_for_that_tool_alone(chat, server, tmp_path):
    terminal = chat([PAY], [PAY], [PAY], [("shell", {"command": "ls"})], options=["--workspace", tmp_path])
    terminal.say("pay", "Allow pay?")
    terminal.say("yes, but less", "That is no answer")
    terminal.say("\x15no, ask again", "No: ask again")
    terminal.expect("│ amount: 5", times=2)
    terminal.expect("Allow pay?")
    assert "ask again" in sent(server) and paid == []
    terminal.say("a", "Allow shell?")
    assert paid == [5, 5]


def test_a_line_that_was_begun_before_a_question_does_not_answer_it(chat, server):
    go = threading.Event()
    terminal = chat([go, PAY], ["Done"])
    terminal.say("pay", "Working")
    terminal.type("a")
    terminal.expect("> a\n")
    go.set()
    terminal.expect("Allow pay?")
    terminal.say("", "> a\n\nAllow pay?")
    assert paid == []
    terminal.say("n", "Done")
    assert (paid, sent(server)) == ([], "a")


def test_a_question_that_is_answered_elsewhere_is_closed(chat, tmp_path):
    terminal = chat([PAY], ["Done"], options=["--store", tmp_path / "a.db"])
    terminal.say("pay", "Allow pay?")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        rt.get("assistant").approve(rt.pending()[0].id)
    terminal.expect("Done")
    terminal.wait(lambda: "Allow pay?" not in terminal.text)


def test_a_question_from_before_a_restart_is_asked_again_and_its_output_streams(chat, cli, server, tmp_path):
    command = "echo wait$((1+1)); until [ -e go ]; do sleep 0.02; done"
    server.steps.append([("shell", {"command": command})])
    cli("chat", *MODEL, "--workspace", tmp_path, stdin="run\n")
    terminal = chat(["Done"], options=["--workspace", tmp_path])
    terminal.expect("Allow shell?")
    terminal.say("y", "wait2")
    (tmp_path / "go").touch()
    terminal.expect(f"─\n\n● shell\n│ $ {command}\n  Yes.\n  wait2\n\nDone")


def test_an_edit_that_cannot_be_applied_goes_back_to_the_model_unasked(chat, server, tmp_path):
    edit = ("edit_file", {"path": "a.txt", "old": "absent", "new": "x"})
    terminal = chat([edit], ["Sorry"], options=["--workspace", write(tmp_path / "w", {"a.txt": "text"})])
    terminal.say("edit", "Sorry")
    assert "cannot be applied" in sent(server) and "Allow" not in terminal.raw


def test_nothing_from_a_model_or_a_tool_commands_the_terminal(chat, tmp_path):
    bad = "\x1b]0;title\x07\x1b[2J\x9b2J\x01\x1b[5m\x02\u202e\rover"
    markdown = f"# {bad}\n\n&#x202e; &#27;[2J <http://a/%1b%5b2J> [click](http://b/{bad}) [here](http://c/d)\n\n```{bad}\n{bad}\n```\n"
    steps = (
        [markdown, ("write_file", {"path": "a\x1b[2J", "content": f"{bad}\u200b"})],
        [("shell", {"command": f"printf '\\033]52;c;eA==\\007' # {bad}\n# \u200b"})],
        [("ask_name", {"\x1b[2J": bad})],
        ["The end"],
    )
    terminal = chat(*steps, options=["--workspace", tmp_path])
    terminal.say("go", "Allow write_file?")
    terminal.say("y", "Allow shell?")
    terminal.say("y", "The end")
    assert "(http://c/d)" in terminal.text and "\\x1b]52;c;eA==\\x07" in terminal.text
    assert "\\u202e\\rover\\u200b" in terminal.text and "│ # \\u200b" in terminal.text
    own = r"\x1b\[(?:[\d;]*m|\d*[ABCD]|[JK]|\?\d+[hl])|[\r\n\b]"
    assert re.sub(own, "", terminal.raw).isprintable()
    assert "\x1b[5m" not in terminal.raw


def test_a_calls_heading_spells_out_what_is_invisible(chat):
    terminal = chat([("shell", {"command": "ls\u200b"}), ("absent", {"k\u200b": 1})], ["The end"])
    terminal.say("go", "The end")
    assert "● shell ls\\u200b\n" in terminal.text and "● absent k\\u200b=1\n" in terminal.text


def test_at_the_round_limit_it_asks_whether_to_go_on(chat, server):
    terminal = chat(*[[("absent", {})]] * 25, ["Finished"])
    terminal.say("work", "Go on?")
    terminal.say("y", "Finished")
    assert (len(server.requests), sent(server)) == (26, "Go on.")


def test_history_completion_and_an_extensions_status_and_prints(chat, cli, server, tmp_path):
    server.steps.append(["Earlier answer"])
    cli("chat", *MODEL, stdin="an earlier message\n")
    source = """
        def setup(extension):
            extension.status(lambda state: state.get("mode"))

            @extension.command
            def mode(text, context):
                print("printed \\x1b[2J")
                context.state["mode"] = text
    """
    terminal = chat(options=["--extensions", write(tmp_path / "extensions", {"mode.py": source})])
    terminal.expect("> an earlier message\n\nEarlier answer")
    terminal.type("\x1b[A")
    terminal.expect("> an earlier message", times=2)
    terminal.type("\x15/mode plan\r")
    terminal.expect(" · plan")
    terminal.expect("printed \\x1b[2J")
    terminal.type("/co")
    terminal.expect("/compact")
    terminal.type("\t")
    terminal.expect("> /cost")
    terminal.say("", "1,000 tokens in")


def book() -> str:
    """Ask as an MCP server does."""
    fields = {"seats": {"type": "integer", "description": "How many"}, "outside": {"type": "boolean"}, "note": {}}
    form = {"server": "inn", "message": "Which table?", "schema": {"properties": fields}, "problem": "too many"}
    answer = greenroom.interrupt(form)
    greenroom.interrupt({"server": "inn", "message": "Pay here", "url": "https://inn.example/pay"})
    return json.dumps(answer)


def test_a_servers_form_is_filled_in_field_by_field(chat, server, monkeypatch):
    monkeypatch.setattr("support.cli.TOOLS", [book])
    terminal = chat([("book", {})], ["Booked"])
    terminal.say("book", "seats (integer): How many")
    assert "inn asks\n│ Which table?\nThat answer did not fit: too many" in terminal.text
    terminal.say("2", "outside (y or n)")
    terminal.say("n", "note (text)")
    terminal.say("", "Accept?")
    assert "│ https://inn.example/pay" in terminal.text
    terminal.say("y", "Booked")
    assert json.loads(sent(server)) == {"seats": 2, "outside": False}


@pytest.mark.slow
def test_a_real_servers_form_comes_again_with_its_problem(chat, server, monkeypatch, tmp_path):
    monkeypatch.setattr("support.cli.TOOLS", [stdio(tmp_path)])
    terminal = chat([("book", {})], ["Booked"])
    terminal.say("book", "seats (integer)")
    terminal.say("many", "window (y or n, default false)")
    terminal.say("", "That answer did not fit")
    terminal.say("2", "window (y or n")
    terminal.say("y", "name (string)")
    terminal.say("Ada", "Booked")
    assert sent(server) == "Ada: seats=2 window=True"


def test_a_cancelled_command_keeps_its_output(chat, tmp_path):
    terminal = chat([("shell", {"command": "echo step$((1+1)); sleep 60"})], options=["--workspace", tmp_path])
    terminal.say("run", "Allow shell?")
    terminal.say("y", "step2")
    terminal.say("/undo", "a turn is under way")
    terminal.type("\x03")
    terminal.expect("Cancelled.")
    assert "  step2\n  The call was cancelled" in terminal.text


def test_a_background_task_is_listed_cancelled_and_can_ask_between_turns(chat, server, monkeypatch):
    ask = threading.Event()

    @greenroom.tool(background=True)
    def export(asks: bool, context: greenroom.ToolContext) -> str:
        """Export."""
        (ask if asks else context.cancelled).wait(PATIENCE)
        return greenroom.interrupt("Which table?") if asks else ""

    monkeypatch.setattr("support.cli.TOOLS", [export])
    terminal = chat([("export", {"asks": False})], ["Begun"], [("export", {"asks": True})], ["Again"], ["Exported"])
    terminal.say("export", "Begun")
    terminal.expect(" · 1 task")
    terminal.say("/tasks", "  export\n")
    task_id = re.search(r"(\w+)  export\n", terminal.text)[1]
    terminal.say(f"/tasks cancel {task_id}", "No task is running.")
    terminal.say("export", "Again")
    terminal.wait_until_idle()
    ask.set()
    terminal.expect("Type your answer")
    terminal.say("orders", "Exported")
    assert "orders" in sent(server)


def test_without_the_extra_a_terminal_gets_the_plain_chat(chat, monkeypatch, capsys):
    for name in [name for name in sys.modules if name.startswith("greenroom.cli.screen")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "rich.cells", None)
    chat(["Plain"]).say("hello", "Plain")
    assert "'terminal' extra" in capsys.readouterr().err
