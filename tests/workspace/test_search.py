import pytest

from support.tool_sets import use


@pytest.fixture(params=[True, False], ids=["in git", "without git"])
def tree(root, request):
    names = ["a.py", ".ci/b.yml", "src/c.py", "src/deep/d.js", "src/made.py", "build/e.py", "-v"]
    for name in names + [".git/f"] * request.param:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"first\r\nNeedle (1)\r\n")
    (root / ".gitignore").write_text("build/\nmade.py\n")


def test_finding_respects_gitignore_whatever_the_glob(agent, tree):
    def found(pattern, **arguments):
        return use(agent, "find_files", pattern=pattern, **arguments).split("\n")

    assert found("*") == ["-v", ".ci/b.yml", ".gitignore", "a.py", "src/c.py", "src/deep/d.js"]
    assert found("*.py") == found("**/*.py") == ["a.py", "src/c.py"]
    assert found("src/**/*.{py,js}") == found("src/**") == found("*", path="src") == ["src/c.py", "src/deep/d.js"]
    assert found("deep/*", path="src") == ["src/deep/d.js"]
    assert found("./*.py") == ["a.py"]
    assert found("*", path="build") == ["build/e.py"]


def test_a_comment_in_latin_1_does_not_end_the_gitignore(agent, root):
    (root / ".gitignore").write_bytes("# généré\n/build/\n".encode("latin-1"))
    for folder in ("build", "src/build"):
        (root / folder).mkdir(parents=True)
        (root / folder / "a").write_text("needle\n")
    assert use(agent, "find_files") == ".gitignore\nsrc/build/a"
    assert use(agent, "search_files", pattern="needle") == "src/build/a:1:needle"


def test_searching(agent, tree):
    assert use(agent, "search_files", pattern=r"\)$", glob="*.py") == "a.py:2:Needle (1)\nsrc/c.py:2:Needle (1)"
    assert (
        use(agent, "search_files", pattern="needle (", path="-v", literal=True, ignore_case=True) == "-v:2:Needle (1)"
    )
    assert use(agent, "search_files", pattern="--version") == "No matches."
    assert "unclosed group" in use(agent, "search_files", pattern="(")
    assert "no file or folder" in use(agent, "search_files", pattern="x", path="absent")


def test_long_results_are_cut_and_say_so(agent, root):
    (root / "a").write_text("x" * 10**6 + "\n" + "x\n" * 1000)
    lines = use(agent, "search_files", pattern="x").split("\n")
    assert len(lines) == 201 and len(lines[0]) < 400 and "Stopped at 200" in lines[-1]
