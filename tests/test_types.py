"""What a user's type checker says of programs that use Greenroom."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import ROOT, missing

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("types"), pytest.mark.timeout(900)]

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
MISTAKES = ROOT / "tests/support/typed_program.py"


def program_of(page):
    """A page's `python` blocks as one program, each on the lines that it has in the page."""
    lines, is_code = [], False
    for line in page.read_text("utf-8").splitlines():
        is_fence = line.startswith("```")
        lines.append(line if is_code and not is_fence else "")
        if is_fence:
            is_code = line in ("```python", "```python no-run")
    return "\n".join(lines) + "\n"


def name_of(source):
    return re.sub(r"\W", "_", str(source.relative_to(ROOT))) + ".py"


def mypy(folder):
    if find_spec("mypy") is None:
        missing("mypy")
    # A page is read as a notebook is, where a later block may use a name again or await at the top.
    flags = ["--check-untyped-defs", "--allow-redefinition", "--disable-error-code=top-level-await", "--output=json"]
    done = subprocess.run([sys.executable, "-m", "mypy", *flags, "."], cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    found = [json.loads(line) for line in done.stdout.splitlines() if line]
    return [(each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"]


def pyright(folder):
    if not (program := ROOT / "node_modules/.bin/pyright").exists():
        missing("pyright")
    command = [program, "--outputjson", "--pythonpath", sys.executable, "."]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return [
        (each["file"].rpartition("/")[2], each["range"]["start"]["line"] + 1, each["message"])
        for each in json.loads(done.stdout)["generalDiagnostics"]
        if each["severity"] == "error"
    ]


@pytest.fixture(scope="module", params=[mypy, pyright])
def checker(request):
    return request.param


@pytest.fixture(scope="module")
def errors_in(checker, tmp_path_factory):
    """One run of a checker serves every test, since most of its time goes on the libraries."""
    folder = tmp_path_factory.mktemp("types")
    for source in (*PAGES, *EXAMPLES, MISTAKES):
        text = program_of(source) if source.suffix == ".md" else source.read_text("utf-8")
        (folder / name_of(source)).write_text(text, "utf-8")
    errors = checker(folder)
    return lambda source: [(line, message) for file, line, message in errors if file == name_of(source)]


def test_wrong_options_fields_and_dependencies_are_caught_and_right_ones_pass(checker, errors_in):
    lines = MISTAKES.read_text("utf-8").splitlines()
    marks = "# Wrong.", f"# Wrong, to {checker.__name__} alone."
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith(marks)}
    assert {line for line, _ in errors_in(MISTAKES)} == wrong, errors_in(MISTAKES)


@pytest.mark.parametrize("source", [*EXAMPLES, *PAGES], ids=lambda source: str(source.relative_to(ROOT)))
def test_a_checker_accepts(errors_in, source):
    assert errors_in(source) == []
