import os
import select
import subprocess
import sys

import pytest

from support import PATIENCE
from support.library import skill, write

FILES = {
    "prompts/greet.md": "---\ndescription: Greet\nargument-hint: NAME\n---\nHello, $1",
    "skills/pdf/SKILL.md": skill("pdf"),
    "extensions/ping.py": "def setup(extension): extension.command(lambda text: 'pong ' + text, name='ping')",
}


@pytest.fixture
def folders(tmp_path):
    return [f"--{name}={write(tmp_path, FILES) / name}" for name in ("prompts", "skills", "extensions")]


def test_commands_are_listed_and_run_and_a_wrong_one_does_not_end_the_chat(cli, model, folders):
    status, out, err = cli("chat", *model, *folders, stdin="/\n/greet\n/greet you\n/ping me\n/usr/bin\n")
    assert [line.split()[0] for line in out.splitlines()[:3]] == ["/greet", "/ping", "/skill:pdf"]
    assert out.splitlines()[3:] == ["system 2: Hello, you", "pong me", "system 4: /usr/bin"]
    assert (status, err) == (1, "greenroom: /greet needs 1 argument (NAME); got 0\n")


def test_tab_completes_a_command(cli, folders):
    pytest.importorskip("readline")
    screen, terminal = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "greenroom", "chat", *folders]
    chat = subprocess.Popen(command, env={**os.environ, "TERM": "dumb"}, stdin=terminal, stdout=terminal)

    def expect(text):
        shown = b""
        while text not in shown:
            assert select.select([screen], [], [], PATIENCE)[0], shown
            shown += os.read(screen, 4096)

    try:
        expect(b"> ")
        os.write(screen, b"/pi\tthere\n")
        expect(b"pong there")
    finally:
        chat.kill()
        chat.wait()
        os.close(screen)
        os.close(terminal)
