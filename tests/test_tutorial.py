"""The tutorial's steps at the command line work as it says."""

import re
import subprocess
import sys

from support import PATIENCE, ROOT


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=PATIENCE)


def test_an_approval_outlasts_a_kill_and_replays_as_a_test(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    source = "\n\n".join(re.findall(r"^```python no-run\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    (tmp_path / "desk.py").write_text(source, "utf-8")
    with subprocess.Popen(
        [sys.executable, "desk.py", "ask"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as asking:
        status = asking.stdout.readline()
        asking.kill()
    assert status == "paused\n"
    assert python(tmp_path, "desk.py", "approve").stdout == "Paying back order 17\nOrder 17 is refunded.\n"
    assert python(tmp_path, "desk.py", "approve").stdout == ""

    check = "import desk; desk.test_the_refund(); desk.SYSTEM = 'Be kind.'; print('same'); desk.test_the_refund()"
    replayed = python(tmp_path, "-c", check)
    assert replayed.stdout == "same\n"
    assert "+ Be kind." in replayed.stderr
