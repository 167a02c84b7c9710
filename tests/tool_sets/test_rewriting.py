import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import CodeTools
from support.tool_sets import obedient, order, use


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def agent(rt, root):
    return rt.spawn("a", llm=obedient, tools=[CodeTools(root, approval=False)])


def write(agent, pattern, replacement, **more):
    return use(agent, "ast_replace", pattern=pattern, replacement=replacement, dry_run=False, **more)


def test_search_finds_syntax_in_the_projects_own_files(agent, root):
    for name in ("a.py", "pkg/b.py", ".hidden/c.py", "env/d.py", "env/pyvenv.cfg"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("# old(0)\nx = 'old(1)'\nold( 2 )\n")
    (root / "latin.py").write_bytes(b"old('\xe9')")
    assert use(agent, "ast_search", pattern="old($A)").splitlines() == [
        "a.py:3: old( 2 )",
        "pkg/b.py:3: old( 2 )",
        "Skipped 1 file(s): latin.py (not UTF-8)",
    ]
    (root / "a.py").write_text("old(1)\n" * 300)
    assert "Stopped at 200" in use(agent, "ast_search", pattern="old($A)")


def test_a_dry_run_is_the_default_and_only_writing_needs_approval(rt, root):
    (file := root / "a.py").write_text("old(1)\n")
    file.chmod(0o755)
    agent = rt.spawn("a", llm=obedient, tools=[CodeTools(root)])
    change = {"pattern": "old($A)", "replacement": "new($A)"}
    assert use(agent, "ast_replace", **change).endswith("--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-old(1)\n+new(1)\n")
    (question,) = agent.chat(order("ast_replace", dry_run="false", **change)).pending
    assert file.read_text() == "old(1)\n"
    agent.approve(question.id)
    assert (file.read_text(), file.stat().st_mode & 0o777, list(root.iterdir())) == ("new(1)\n", 0o755, [file])


@pytest.mark.parametrize(
    ("before", "pattern", "replacement", "after"),
    [
        ("é = '😀'; f(a,  k=1)", "f($$$A)", "g($$$A)", "é = '😀'; g(a,  k=1)"),
        ("\ufefff()\r\nf('$A')\r\n", "f($$$A)", "x\ng($$$A)", "\ufeffx\r\ng()\r\nx\r\ng('$A')\r\n"),
        ("f(f(1))", "f($A)", "g($A, '$HOME')", "g(f(1), '$HOME')"),
        ("f(a  # why\n)", "f($$$A)", "g($$$A)", "g(a  # why\n)"),
        ("if a:\n    f(1)\n", "f($A)", "x = '''\n'''\ng($A)", "if a:\n    x = '''\n'''\n    g(1)\n"),
        (
            "def f():\n    with a:\n        x = '''\n        s'''\n\n        y\n",
            "with a:\n    $$$B",
            "if b:\n    with a:\n        $$$B",
            "def f():\n    if b:\n        with a:\n            x = '''\n        s'''\n\n            y\n",
        ),
    ],
)
def test_a_replacement_keeps_the_text_around_and_within_it(agent, root, before, pattern, replacement, after):
    (root / "a.py").write_bytes(before.encode())
    assert write(agent, pattern, replacement).startswith("Replaced")
    assert (root / "a.py").read_bytes().decode() == after


def test_renaming_there_and_back_changes_nothing(agent, root):
    @given(st.lists(st.text(max_size=8), max_size=4), st.sampled_from(["\n", "\r\n"]))
    def check(texts, newline):
        source = "".join(f"if {text!r}:\n\tf({text!r},\n  1)\n" for text in texts).replace("\n", newline).encode()
        (root / "a.py").write_bytes(source)
        write(agent, "f($$$A)", "other($$$A)")
        assert (root / "a.py").read_bytes().count(b"\tother(") == len(texts)
        write(agent, "other($$$A)", "f($$$A)")
        assert (root / "a.py").read_bytes() == source

    check()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("", "x", "one Python expression"),
        ("f(", "x", "not valid Python"),
        ("f($A)", "g($B)", "does not capture"),
        ("f($$$A)", "g($A)", "where the pattern has $$$A"),
        ("f($A)", "del $A", "would break b.py"),
    ],
)
def test_a_bad_rewrite_changes_no_file(agent, root, pattern, replacement, message):
    files = {root / "a.py": "f(a)\n", root / "b.py": "x = f(b)\n"}
    for file, text in files.items():
        file.write_text(text)
    assert message in write(agent, pattern, replacement)
    assert {file: file.read_text() for file in root.iterdir()} == files


@pytest.mark.slow
def test_a_dry_runs_diff_is_a_patch_that_makes_the_same_change(agent, root):
    statements = st.sampled_from(["f(1)", "f(2); f(3)", "f([\n4]); f(5)", "'\f'", "a\n" * 6 + "b"])

    @given(st.lists(statements, max_size=8), st.sampled_from(["\n", ""]), st.sampled_from(["g($A)", "g(\n$A)", "0"]))
    def check(lines, ending, replacement):
        source = "\n".join(["f(0)", *lines]) + ending
        (file := root / "a.py").write_text(source)
        diff = use(agent, "ast_replace", pattern="f($A)", replacement=replacement)
        subprocess.run(["git", "apply"], cwd=root, input=diff.encode(), check=True)
        patched = file.read_text()
        file.write_text(source)
        write(agent, "f($A)", replacement)
        assert patched == file.read_text() != source

    check()


def test_paths_and_links_cannot_leave_the_root(agent, root, tmp_path):
    (outside := tmp_path / "outside.py").write_text("f(1)")
    (root / "link.py").symlink_to(outside)
    (root / "up").symlink_to(tmp_path)
    for path in ("..", "../outside.py", str(outside), "link.py", "up"):
        assert "outside the project" in write(agent, "f($A)", "g($A)", path=path)
    assert write(agent, "f($A)", "g($A)") == "No matches."
    assert outside.read_text() == "f(1)"


def test_changes_names_the_definitions_that_a_git_change_touches(rt, root, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    (root / "a b.py").write_text("def same(): return 1\ndef gone(): ...\nclass C:\n  def m(self): return 1\n")
    git("init")
    git("add", ".")
    git("commit", "-m", "first")
    (root / "a b.py").write_text("class C:\n  def m(self): return 2\ndef same():\n  return (1)  # Moved.\n")
    (root / "new.py").write_text("import os\nclass D: ...\n")
    (root / "torn.py").write_text("def (")
    tools = CodeTools(root)
    expected = [
        ("a b.py", "C.m", "function", "changed", 2),
        ("a b.py", "gone", "function", "removed", 2),
        ("new.py", "", "module", "changed", 1),
        ("new.py", "D", "class", "added", 2),
        ("torn.py", "", "module", "unparsable", 1),
    ]
    assert [tuple(change.values()) for change in tools.changes()] == expected
    git("add", ".")
    git("commit", "-m", "second")
    assert tools.changes() == []
    assert [tuple(change.values()) for change in tools.changes("HEAD~", "HEAD")] == expected
    assert "C.m" in use(rt.spawn("a", llm=obedient, tools=[tools.changes]), "changes", base="HEAD~")
    with pytest.raises(greenroom.Error, match="was not found"):
        tools.changes("--output=made")
