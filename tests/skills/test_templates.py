import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.testing import ScriptedModel
from support import said
from support.library import parrot, write

TEMPLATES = {
    "review.md": "---\ndescription: Review a file\nargument-hint: [file]\n---\nReview $1 for $2.",
    "say.md": "# Say\n<$ARGUMENTS>",
    "plain.md": "It costs $10 or $1.50, not \\$1.",
    "README.md": "Not a template.",
    "notes.txt": "Nor this.",
}


@pytest.fixture
def agent(rt, tmp_path):
    return rt.spawn("a", llm=parrot, prompts=write(tmp_path, TEMPLATES))


@pytest.mark.parametrize(
    ("message", "expanded"),
    [
        ("/review a.py bugs", "Review a.py for bugs."),
        ("/review \"my file.py\" 'dead code'", "Review my file.py for dead code."),
        ("/review C:\\src\\a.py don't", "Review C:\\src\\a.py for don't."),
        ("/review $2 $ARGUMENTS", "Review $2 for $ARGUMENTS."),
        ("/review a b and  be kind", "Review a for b.\n\nand  be kind"),
        ("/say\nline one\n  line two\n", "# Say\n<line one\n  line two>"),
        ("/say", "# Say\n<>"),
        ("/plain", "It costs $10 or $1.50, not $1."),
    ],
)
def test_a_template_is_filled_in_and_stored_as_the_message(agent, message, expanded):
    agent.chat(message)
    assert said(agent)[0] == ("user", expanded)


@pytest.mark.parametrize(
    "text", ["/", "/etc/hosts is empty", "/review/notes.md", "/reviews", "/say, please", " /say x", "//say", "/README"]
)
def test_text_that_merely_starts_with_a_slash_is_a_message(agent, text):
    assert agent.chat(text).content == text


def test_every_way_of_sending_expands_it(agent):
    replies = [
        agent.chat("/say x"),
        agent.chat({"role": "user", "content": "/say x"}, key="k"),
        agent.send("/say x").result(),
        *(event.reply for event in agent.chat_stream("/say x") if event.type == "done"),
        agent.ref.ask("/say x"),
        agent.steer("/say x").result(),
        asyncio.run(agent.aio.chat("/say x")),
    ]
    assert [reply.content for reply in replies] == ["# Say\n<x>"] * 7


def test_an_image_stays_with_the_command(rt, tmp_path):
    agent = rt.spawn("a", llm=ScriptedModel("ok"), prompts=write(tmp_path, TEMPLATES))
    agent.chat(["/say x", greenroom.Image(b"\x89PNG")])
    assert [part.get("text") for part in said(agent)[0][1]] == ["# Say\n<x>", None]


def test_any_arguments_arrive_unchanged(agent):
    @given(st.text(st.characters(codec="utf-8")).map(str.strip))
    def check(text):
        assert agent.chat(f"/say {text}", window=0).content == f"# Say\n<{text}>"

    check()


def test_an_accent_in_a_files_name_is_typed_as_one_character(rt, tmp_path):
    agent = rt.spawn("a", llm=parrot, prompts=write(tmp_path, {"re\u0301sume\u0301.md": "Sum up."}))
    assert agent.chat("/r\xe9sum\xe9").content == "Sum up."


def test_a_missing_argument_is_refused_and_nothing_is_sent(agent):
    with pytest.raises(greenroom.UsageError, match=r"/review needs 2 arguments \(\[file\]\); got 1"):
        agent.chat("/review a.py")
    assert agent.history() == []


def test_an_expansion_is_bounded(rt, tmp_path):
    write(tmp_path, {"big.md": "$1 " * 100_000})
    agent = rt.spawn("a", prompts=tmp_path, limits=greenroom.Limits(message_mb=1))
    for size in (20, 1_000_000):
        with pytest.raises(greenroom.LimitExceeded):
            agent.chat("/big " + "x" * size)


def test_commands_are_listed_and_follow_configure(agent, tmp_path):
    assert [(c.name, c.description, c.hint, c.kind) for c in agent.commands()][1:] == [
        ("review", "Review a file", "[file]", "template"),
        ("say", "Say", "", "template"),
    ]
    (tmp_path / "say.md").unlink()
    agent.configure(system="Another option reads no file again.")
    assert len(agent.commands()) == 3
    agent.configure(prompts=tmp_path)
    assert len(asyncio.run(agent.aio.commands())) == 2
    agent.configure(prompts=None)
    assert (agent.commands(), agent.chat("/plain").content) == ([], "/plain")


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"a/my notes.md": "one", "b/x.md": "two"}, "my notes.md: a command's name"),
        ({"a/x.md": "---\ndescription: d\n---\n", "b/y.md": "two"}, "x.md: the template has no text"),
        ({"a/x.txt": "one", "b/y.md": "two"}, "No file's name ends in .md"),
        ({"a/x.toml": "promt = 'one'", "b/y.md": "two"}, "it needs a prompt"),
        ({"a/x.md": "one"}, "prompts: there is no file or folder"),
    ],
)
def test_a_folder_that_yields_no_template_is_refused(rt, tmp_path, files, complaint):
    write(tmp_path, files)
    with pytest.raises(greenroom.UsageError, match=complaint):
        rt.spawn("a", prompts=[tmp_path / "a", tmp_path / "b"])
    assert rt.agents() == []


def test_a_bad_template_costs_only_itself_and_what_is_not_read_is_warned_of(rt, tmp_path, caplog):
    files = {"a/x.md": "---\ndescripton: d\n---\nSee !`git diff`", "a/empty.md": "", "b/x.md": "Second."}
    write(tmp_path, files)
    agent = rt.spawn("a", llm=parrot, prompts=[tmp_path / "a", tmp_path / "b"])
    assert agent.chat("/x").content == "See !`git diff`"
    for warning in ("has no text", "already has the name", "looks like `description:`", "not run"):
        assert warning in caplog.text


def test_subfolders_and_toml_files_give_commands(rt, tmp_path):
    files = {"git/fix.toml": 'description = "Fix"\nprompt = "Fix {{args}} for $5."', "git/push.md": "Push."}
    agent = rt.spawn("a", llm=parrot, prompts=write(tmp_path, files))
    assert [agent.chat(text).content for text in ("/git:fix the bug", "/git:push")] == ["Fix the bug for $5.", "Push."]


def hinted(hint, text):
    return f"---\nargument-hint: {hint}\n---\n{text}"


@pytest.mark.parametrize(
    ("text", "arguments", "expanded"),
    [
        ("$1: $@", "a b", "a: a b"),
        ("$1 then ${@:2} and ${@:2:1}", "a b c", "a then b c and b"),
        ("${1:-x} ${2:-y}", "a", "a y"),
        ("${ARGUMENTS:-all}", "", "all"),
        ("$0 to $1", "a b", "a to b"),
        ("$ARGUMENTS[1] and $1", "a b", "b and b\n\na"),
        ("$1 and $2", "\u201cnext June\u201d \xabtwo more\xbb", "next June and two more"),
        ("Costs $$1", "", "Costs $$1"),
        (hinted("[pr] [priority]", "PR $1, priority $2."), "7", "PR 7, priority ."),
        (hinted("FILE=<path> [TITLE=<t>]", "$FILE: $TITLE in $HOME"), 'TITLE="a b" FILE=c d', "c: a b in $HOME\n\nd"),
        (hinted("FILE=<path> [TITLE=<t>]", "$FILE:$TITLE"), "FILE=c", "c:"),
        ("Run `gh pr view $1`.", "7", "Run `gh pr view 7`."),
        ("```\ngrep '$1' log\n```", "x", "```\ngrep 'x' log\n```"),
        ("$1:\n  ~~~\n  cat $1 | awk '{print $2}'\n  ~~~", "x", "x:\n  ~~~\n  cat x | awk '{print $2}'\n  ~~~"),
        ('$ARGUMENTS\n```\nx="$1"\n```', "a", 'a\n```\nx="$1"\n```'),
        ('```\necho $0 "$1" $@\n```', "", '```\necho $0 "$1" $@\n```'),
    ],
)
def test_other_clients_placeholders_mean_the_same(rt, tmp_path, text, arguments, expanded):
    agent = rt.spawn("a", llm=parrot, prompts=write(tmp_path, {"do.md": text.encode()}))
    assert agent.chat(f"/do {arguments}").content == expanded


def test_a_missing_key_is_refused(rt, tmp_path):
    agent = rt.spawn("a", prompts=write(tmp_path, {"do.md": hinted("FILE=<path>", "Read $FILE.")}))
    with pytest.raises(greenroom.UsageError, match="/do needs FILE="):
        agent.chat("/do a.py")


def test_no_typed_word_is_dropped(rt, tmp_path):
    agent = rt.spawn("a", llm=parrot, prompts=write(tmp_path, {"do.md": hinted("[a] [b] [K=<k>]", "$2 $K ${@:4:1}")}))

    @given(st.lists(st.sampled_from(["", "K=", "J="]), max_size=7))
    def check(prefixes):
        words = [f"w{n}w" for n in range(len(prefixes))]
        typed = " ".join(map(str.__add__, prefixes, words))
        expanded = agent.chat(f"/do first {typed}", window=0).content
        assert [expanded.count(word) for word in words] == [1] * len(words)

    check()
