import json
import os
import select
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from support import PATIENCE, ROOT
from support.cli import paid

PAY = 'call pay {"amount": 5}\n'


def test_it_works_with_no_options_and_keeps_a_private_file(cli, tmp_path):
    status, out, err = cli("chat", stdin="hello there\n")
    assert (status, err) == (0, "")
    assert "hello there" in out
    [file] = tmp_path.rglob("*.db")
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_each_piped_line_is_a_message_and_the_conversation_goes_on_next_time(cli, model):
    assert cli("chat", *model, stdin="one\n\n  \ntwo") == (0, "user 1: one\nuser 3: two\n", "")
    assert cli("chat", *model, "--system", "Be brief", stdin="three\n") == (0, "system 6: three\n", "")
    assert cli("chat", "other", *model, stdin="four\n") == (0, "user 1: four\n", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_piped_input_is_utf8_whatever_the_locale(cli, model, encoding, end):
    assert cli("chat", *model, stdin=f"Zoë{end}雨{end}".encode(encoding)) == (0, "user 1: Zoë\nuser 3: 雨\n", "")


@pytest.mark.parametrize(
    ("data", "answered", "complaint"),
    [
        ("one\nZoë\nthree\n".encode("cp1252"), "user 1: one\n", "line 2 of the input is not UTF-8"),
        ("one\n".encode("utf-16"), "", "line 1 of the input is not UTF-8"),
        ("one\n".encode("utf-16-le"), "", "line 1 of the input is not UTF-8"),
    ],
)
def test_the_chat_ends_at_a_line_in_another_encoding(cli, model, data, answered, complaint):
    status, out, err = cli("chat", *model, stdin=data)
    assert (status, out) == (1, answered) and complaint in err


def test_a_line_past_the_limit_is_not_read_to_its_end(cli):
    status, _, err = cli("chat", stdin=b"x" * (40 << 20))
    assert status == 1 and "limit of 32 MB" in err
    assert sys.stdin.buffer.tell() < 40 << 20


def test_a_cut_reply_is_a_failure(cli, model):
    status, out, err = cli("chat", *model, stdin="cut\n")
    assert (status, out) == (1, "Transfer 10\n") and "'length'" in err


def test_no_error_prints_a_control_character(cli, capsys, monkeypatch):
    with pytest.raises(SystemExit):
        cli("agents", "--\x1b[2J")
    usage = capsys.readouterr().err
    refusal = cli("chat", "--tools", "\x1b[2J:f")[2]
    monkeypatch.setattr("support.cli.TOOLS", Mock(spec=list, __iter__=Mock(side_effect=OSError("\x1b[2J"))))
    crash = cli("chat", "--tools", "support.cli:TOOLS")[2]
    assert "Traceback" in crash
    for text in (usage, refusal, crash):
        assert "\\x1b[2J" in text and "\x1b" not in text


def test_control_characters_from_the_model_stay_text(cli, model):
    _, out, _ = cli("chat", *model, stdin="a\x1b]0;title\x07\x9b2J\u202eb\n")
    assert out == "user 1: a\\x1b]0;title\\x07\\x9b2J\\u202eb\n"


def test_a_failed_turn_is_reported_once_and_the_next_line_runs(cli, model):
    status, out, err = cli("chat", *model, stdin="fail\nnext\n")
    assert status == 1
    assert out.endswith("next\n")
    assert err.count("way") == 1
    assert "\x1b" not in err


@pytest.mark.parametrize(("answer", "payments", "result"), [("y", [5], "<- pay: paid 5"), ("No", [], "!! pay: ")])
def test_a_gated_tool_is_shown_and_waits_for_the_answer(cli, model, answer, payments, result):
    status, out, _ = cli("chat", *model, stdin=f"{PAY}{answer}\n")
    assert (status, paid) == (0, payments)
    assert '?? pay {"amount": 5}' in out
    assert result in out
    assert out.splitlines()[-1].startswith("user 3: ")


def test_a_question_hides_no_character_from_the_person_who_answers_it(cli, model):
    _, out, _ = cli("chat", *model, stdin='call pay {"amount": 5, "to": "Zoë\u200b\U000e0041"}\n')
    assert '"Zoë\\u200b\\U000e0041"' in out


def test_a_tools_question_takes_the_next_line(cli, model):
    assert cli("chat", *model, stdin="call ask_name {}\nAda\n")[1].endswith("they said Ada\n")


def test_an_unrelated_line_is_no_approval_and_the_question_is_asked_again_next_time(cli, model):
    status, _, err = cli("chat", *model, stdin=f"{PAY}you there?\n")
    assert (status, paid) == (1, [])
    assert "paused" in err
    assert cli("chat", *model, stdin="y\n")[0] == 0
    assert paid == [5]


def test_a_turn_approved_elsewhere_is_finished_by_its_own_model_and_never_by_the_echo(cli, model):
    cli("chat", *model, stdin=PAY)
    [question] = json.loads(cli("pending", "--json")[1])
    cli("approve", question["id"])
    status, _, err = cli("chat", stdin="hello\n")
    assert (status, paid) == (1, [])
    assert "unfinished turn" in err
    assert cli("chat", *model)[1].endswith("user 3: paid 5\n")
    assert paid == [5]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--tools", "support.cli"], "MODULE:FUNCTION"),
        (["--tools", "support.cli:absent"], "absent"),
        (["--tools", "no_such_module:f"], "no_such_module"),
        (["--model", "nonsense"], "nonsense"),
        (["--store", "no/folder/a.db"], "folder does not exist"),
        (["--store", "mysql://me:hunter2@host"], "store is"),
    ],
)
def test_a_wrong_option_gets_one_line(cli, options, complaint):
    status, out, err = cli("chat", *options, stdin="hello\n")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert complaint in err
    assert "hunter2" not in err


def test_in_a_terminal_text_streams_and_ctrl_c_cancels_only_the_turn(cli, model):
    screen, terminal = pytest.importorskip("pty").openpty()
    # A test run in the background ignores SIGINT, and its children inherit that.
    program = "import signal, greenroom.cli as c; signal.signal(2, signal.default_int_handler); exit(c.main())"
    chat = subprocess.Popen(
        [sys.executable, "-c", program, "chat", *model],
        cwd=ROOT / "tests",
        env={**os.environ, "TERM": "dumb"},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    )
    unread = b""

    def expect(text):
        nonlocal unread
        while text not in unread:
            assert select.select([screen], [], [], PATIENCE)[0], unread
            unread += os.read(screen, 4096)
        unread = unread.partition(text)[2]

    def type_at(prompt, keys):
        expect(prompt)
        os.write(screen, keys)

    try:
        type_at(b"> ", b"stall\n")
        expect(b"so far")
        chat.send_signal(signal.SIGINT)
        expect(b"[cancelled]")
        type_at(b"> ", PAY.encode())
        type_at(b"[y/n] ", b"maybe\n")
        type_at(b"[y/n] ", b"y\n")
        expect(b"user 5: paid 5")
        type_at(b"> ", b"\x04")
        assert chat.wait(PATIENCE) == 0
    finally:
        chat.kill()
        chat.wait()
        os.close(screen)
        os.close(terminal)
    assert "assistant: so far [cancelled]" in cli("history")[1]
