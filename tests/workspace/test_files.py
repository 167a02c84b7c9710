import codecs
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.testing import ScriptedModel, call
from support.tool_sets import obedient, offered, order, use


def test_writing_and_the_shell_need_approval_and_reading_does_not(rt, root):
    (root / "a").write_text("one\n")
    agent = rt.spawn("b", llm=obedient, tools=[greenroom.Workspace(root)])
    assert offered(agent) == ["read_file", "write_file", "edit_file", "find_files", "search_files", "shell"]
    assert use(agent, "read_file", path="a") == "1\tone"
    assert agent.chat(order("write_file", path="b", content="")).pending
    assert agent.chat(order("edit_file", path="a", old="one", new="two")).pending
    assert agent.chat(order("shell", command="touch c")).pending
    assert os.listdir(root) == ["a"] and (root / "a").read_text() == "one\n"
    agent.configure(tools=[greenroom.Workspace(root, approval=["shell"])])
    assert use(agent, "write_file", path="new/b", content="") == "Made new/b."
    assert agent.chat(order("shell", command="touch c")).pending


@pytest.mark.parametrize(
    "options", [{"root": "no/such"}, {"approval": "shell"}, {"approval": ["sh"]}, {"timeout": "1"}]
)
def test_bad_settings_are_refused(root, options):
    with pytest.raises(greenroom.UsageError):
        greenroom.Workspace(**{"root": root} | options)


def test_reading_by_ranges(agent, root):
    (root / "a").write_bytes(b"one\r\ntwo\x0cstill\r\nthree")
    assert (
        use(agent, "read_file", path="a", offset=2, limit=1)
        == "2\ttwo\x0cstill\n[Lines 2 to 2 of 3. Read on with offset=3.]"
    )
    assert use(agent, "read_file", path=str(root / "a"), offset=3, limit=10**30) == "3\tthree"
    assert "only 3" in use(agent, "read_file", path="a", offset=4)
    (root / "a").write_text(("x" * 99 + "\n") * 1000)
    assert "of 1000. Read on with offset=" in use(agent, "read_file", path="a")


def test_what_is_not_a_text_file_is_named_as_such(agent, root):
    (root / "binary").write_bytes(b"\x89PNG\0")
    os.mkfifo(root / "pipe")
    with open(root / "huge", "wb") as file:
        file.truncate(10**9)
    causes = {
        "binary": "not text",
        "pipe": "regular",
        "huge": "20 MB",
        ".": "folder",
        "no": "no file",
        "\0": "valid path",
    }
    for path, cause in causes.items():
        assert cause in use(agent, "read_file", path=path)


def test_no_tool_leaves_the_root(agent, root, tmp_path):
    (outside := tmp_path / "root-2").mkdir()
    (outside / "secret").write_text("hidden")
    for name, target in {
        "folder": outside,
        "file": outside / "secret",
        "dangling": outside / "new",
        "loop": "loop",
    }.items():
        (root / name).symlink_to(target)
    for path in ["../root-2/secret", str(outside / "secret"), "folder/secret", "file", "dangling", "loop/../file"]:
        for told in (
            use(agent, "read_file", path=path),
            use(agent, "write_file", path=path, content="x"),
            use(agent, "edit_file", path=path, old="hidden", new="x"),
            use(agent, "search_files", path=path, pattern="hid"),
            use(agent, "find_files", path=path),
        ):
            assert "outside the workspace" in told or "not a valid path" in told
    assert use(agent, "search_files", pattern="hid") == "No matches."
    assert use(agent, "find_files", pattern="../**") == "No files."
    assert "git's own" in use(agent, "write_file", path=".git/hooks/pre-commit", content="x")
    assert os.listdir(outside) == ["secret"] and (outside / "secret").read_text() == "hidden"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")]
)
def test_changes_keep_line_ends_marks_permissions_and_links(agent, root, end, mark, encoding):
    def saved(text):
        return mark + text.replace("\n", end).encode(encoding)

    (file := root / "a").write_bytes(saved("é\nb\nc"))
    file.chmod(0o751)
    (root / "link").symlink_to("a")
    assert use(agent, "read_file", path="a") == "1\té\n2\tb\n3\tc"
    assert use(agent, "search_files", pattern="^b$") == "a:2:b"
    use(agent, "edit_file", path="link", old="b\r\nc", new="x\ny\nz")
    assert file.read_bytes() == saved("é\nx\ny\nz")
    use(agent, "write_file", path="a", content="ü\n2\n")
    assert file.read_bytes() == saved("ü\n2\n") and file.stat().st_mode & 0o777 == 0o751
    assert sorted(os.listdir(root)) == ["a", "link"] and (root / "link").is_symlink()


def test_untouched_lines_keep_their_own_ends_and_bytes(agent, root):
    (root / "a").write_bytes(b"a\r\nb\nc\r\ncaf\xe9\n")
    use(agent, "edit_file", path="a", old="a\nb\nc\n", new="A\nb\nC\n")
    assert (root / "a").read_bytes() == b"A\r\nb\nC\r\ncaf\xe9\n"
    assert "caf\\xe9\n[The file is not UTF-8" in use(agent, "read_file", path="a")
    assert "only ASCII" in use(agent, "edit_file", path="a", old="A", new="é")
    assert "would damage" in use(agent, "write_file", path="a", content="x")


def test_an_edit_needs_one_match_or_replace_all(agent, root):
    (root / "a").write_text("aaa\nb\nb\n")
    assert "lines 2 and 3" in use(agent, "edit_file", path="a", old="b", new="c")
    assert "more than once" in use(agent, "edit_file", path="a", old="aa", new="c")
    assert "not in a" in use(agent, "edit_file", path="a", old="z", new="c")
    assert "not be empty" in use(agent, "edit_file", path="a", old="", new="c")
    use(agent, "edit_file", path="a", old="b", new="bb", replace_all=True)
    assert (root / "a").read_text() == "aaa\nbb\nbb\n"


def test_edits_of_one_reply_apply_in_order(rt, root, workspace):
    (root / "a").write_text("<0>")
    edits = [call("edit_file", path="a", old=f"<{n}>", new=f"<{n + 1}>") for n in range(8)]
    agent = rt.spawn("b", llm=ScriptedModel(call("read_file", path="a"), edits, "Done."), tools=[workspace])
    agent.chat("Go.")
    assert (root / "a").read_text() == "<8>"
    assert workspace.undo(agent) == ["a"] and (root / "a").read_text() == "<0>"


def test_a_file_that_changed_since_it_was_read_is_refused_after_a_restart_too(root, tmp_path, workspace):
    (root / "a").write_text("one")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[workspace])
        assert "Read it before" in use(agent, "write_file", path="a", content="x")
        use(agent, "read_file", path="a")
    (root / "a").write_text("one, two")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[greenroom.Workspace(root, approval=False)])
        assert "changed since" in use(agent, "write_file", path="a", content="x")
        assert "changed since" in use(agent, "edit_file", path="a", old="one", new="x")
        use(agent, "read_file", path="a")
        assert use(agent, "edit_file", path="a", old="one", new="x") == "Edited a."
        assert agent.state() == {}


def test_the_diff_is_what_approving_does_and_undo_reverses_it(rt, root):
    workspace = greenroom.Workspace(root)
    agent = rt.spawn("b", llm=obedient, tools=[workspace])
    texts = st.lists(st.sampled_from(["a", "b", "\n", "\n", "\r\n"]), max_size=14).map("".join)

    @settings(max_examples=40)
    @given(texts, texts, texts, texts, st.booleans())
    def check(head, old, tail, new, whole):
        (file := root / "a").write_bytes(before := (head + old + tail).encode())
        use(agent, "read_file", path="a")
        edit = order("edit_file", path="a", old=old, new=new, replace_all=True)
        (question,) = agent.chat(order("write_file", path="a", content=new) if whole else edit).pending
        try:
            diff = workspace.diff(question)
        except greenroom.ToolError as error:
            assert agent.approve(question.id).content == str(error)
            return
        agent.approve(question.id)
        after = file.read_bytes()
        plain = [text.replace("\r\n", "\n") for text in (before.decode(), old, new, after.decode())]
        assert plain[3] == (plain[2] if whole else plain[0].replace(plain[1], plain[2]))
        workspace.undo(agent)
        assert file.read_bytes() == before
        if after != before:
            subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=root, check=True)
            assert file.read_bytes() == after

    check()
    assert workspace.diff(agent.chat(order("shell", command="ls")).pending[0]) is None
