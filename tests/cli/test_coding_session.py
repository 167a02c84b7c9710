"""A piece of work in a real process, across its death. With $GREENROOM_PICTURE set, it draws the docs' picture."""

import os
import sys

from support.library import write

FILES = {
    "AGENTS.md": "Run the tests with unittest.",
    "cart.py": 'def total(prices, discount):\n    """A discount of 0.1 is 10%."""\n    return sum(prices) - discount\n',
    "test_cart.py": """
        import unittest
        from cart import total

        class Cart(unittest.TestCase):
            def test_discount(self):
                self.assertEqual(total([60, 40], 0.1), 90)
    """,
    "release.sh": "echo 1.0.1 >> releases.txt\necho 'Published 1.0.1. Waiting for the mirrors...'\nsleep 60\n",
}
TEST = ("shell", {"command": "python -B -m unittest 2>&1 | grep -E '^(Assert|FAILED|OK)'"})
STEPS = [
    [TEST],
    [("read_file", {"path": "cart.py"})],
    [
        "`total` subtracts the discount, but the discount is a **fraction**.",
        ("edit_file", {"path": "cart.py", "old": "sum(prices) - discount", "new": "sum(prices) * (1 - discount)"}),
    ],
    [TEST],
    [("shell", {"command": "sh release.sh"})],
    ["The release was cut off, so I will check what it did.", ("read_file", {"path": "releases.txt"})],
    ["The test passes, and **1.0.1** was published once."],
]


def test_a_failing_test_is_fixed_and_a_killed_command_is_not_repeated(terminal, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    root = write(tmp_path / "shop", FILES)
    options = ["--workspace", "--model", "openai-chat:gpt-5"]
    server.steps += STEPS

    terminal.start_process(*options, cwd=root)
    terminal.say("Fix the failing test, then release.", "Allow shell?")
    terminal.say("a", "Allow edit_file?")
    assert "│ -    return sum(prices) - discount\n│ +    return sum(prices) * (1 - discount)" in terminal.text
    assert "99.9 != 90" in terminal.text and (root / "cart.py").read_text() == FILES["cart.py"]
    terminal.say("y", "Waiting for the mirrors")
    assert "\n  OK\n" in terminal.text
    terminal.process.kill()
    terminal.process.wait()
    before = terminal.snapshot()

    terminal.screen.reset()
    terminal.start_process(*options, cwd=root)
    terminal.expect("was published once")
    terminal.expect("7.0k in, 350 out · $0.01")
    terminal.wait_until_idle()
    assert "● shell sh release.sh" in terminal.text and "unknown" in terminal.text
    assert (root / "releases.txt").read_text() == "1.0.1\n"
    assert "unknown" in server.requests[-2]["messages"][-1]["content"]
    assert FILES["AGENTS.md"] in server.requests[0]["messages"][0]["content"]
    assert server.requests[-1]["messages"][0] == server.requests[0]["messages"][0]
    if path := os.environ.get("GREENROOM_PICTURE"):
        command = f"$ greenroom chat {' '.join(options)}"
        terminal.draw(path, [(command, before), (f"After kill -9:  {command}", terminal.snapshot())])

    terminal.say("/undo", "restored cart.py")
    assert (root / "cart.py").read_text() == FILES["cart.py"]
    terminal.type("/exit\r")
    assert terminal.exit_status() == 0
