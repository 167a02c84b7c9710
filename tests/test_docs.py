"""The docs' examples run.

A page's `python` blocks run in order as one program, in an empty folder. A block that needs a key or a server
is marked `python no-run`, and is only compiled.
"""

import ast
import re
import subprocess
import sys

import pytest

from support import PATIENCE, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def run(script, folder):
    done = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE * 3,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path):
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL)):
        assert (page.parent / target).exists(), target
    blocks = re.findall(r"^```python( no-run)?\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    for _, code in blocks:
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if program := "\n".join(code for skipped, code in blocks if not skipped):
        (tmp_path / "page.py").write_text(program, "utf-8")
        run("page.py", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs(example, tmp_path):
    assert run(example, tmp_path).strip()
