"""The package works outside the checkout, beside a user's own `handlers.py`."""

import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT

SOURCES = ("api", "actors", "agent_scripts", "handlers", "jsruntime", "protocol")
pytestmark = [pytest.mark.timeout(600), pytest.mark.slow]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, so that building leaves nothing in the real one."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def run_first_example(python, folder, prelude=""):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    (folder / "handlers.py").write_text("MINE = True\n")
    (folder / "app.py").write_text(
        f"{prelude}\nimport handlers\nassert handlers.MINE\n{example}\nprint(greenroom.__file__)"
    )
    output = run(python, "app.py", cwd=folder)
    assert "London" in output
    assert str(folder) in output


def test_the_wheel_holds_every_file_under_one_name_and_runs(checkout, tmp_path):
    run(sys.executable, "-c", f"import setuptools.build_meta as b; b.build_wheel({str(tmp_path)!r})", cwd=checkout)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(tmp_path / "site")
    files = (path.relative_to(checkout) for name in SOURCES for path in (checkout / name).rglob("*") if path.is_file())
    assert packed == {"greenroom/" + path.as_posix().removeprefix("api/") for path in files}
    run_first_example(sys.executable, tmp_path, "import os, sys; sys.path.insert(0, os.path.abspath('site'))")


@pytest.mark.slow
def test_it_installs_from_a_git_url(checkout, tmp_path):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (
        ("init", "-q"),
        ("add", *SOURCES, "pyproject.toml", "README.md"),
        (*identity, "commit", "-qm", "copy"),
    ):
        run("git", *command, cwd=checkout)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    run(python, "-m", "pip", "install", "-q", f"git+{checkout.as_uri()}")
    run_first_example(python, tmp_path)
