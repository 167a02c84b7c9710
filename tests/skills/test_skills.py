import os

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support.library import parrot, skill, write


@pytest.fixture
def folder(tmp_path):
    files = {
        "secret.txt": "hunter2",
        "skills/office/pdf/SKILL.md": skill("pdf", "Fills </description> forms.", "See references/forms.md."),
        "skills/office/pdf/references/forms.md": "Use black ink.",
        "skills/office/pdf/examples/SKILL.md": "Part of pdf, and not a skill.",
        "skills/office/pdf/logo.png": b"\x89PNG\xff",
        "skills/office/pdf/.env": "hunter2",
        "skills/deploy/SKILL.md": skill("deploy", body="Ship it.", more="disable-model-invocation: true\n"),
        "skills/.git/SKILL.md": "Hidden.",
    }
    skills = write(tmp_path, files) / "skills"
    (skills / "office/pdf/link.md").symlink_to(tmp_path / "secret.txt")
    (skills / "office/pdf/up").symlink_to(tmp_path)
    (skills / "circle").symlink_to(skills)
    os.mkfifo(skills / "office/pdf/pipe")
    return skills


def read(rt, folder, **arguments):
    agent = rt.spawn(
        "reader", llm=ScriptedModel({"tool_calls": [{"name": "read_skill", "arguments": arguments}]}, "ok")
    )
    agent.configure(skills=folder)
    agent.chat("go")
    return agent.history()[2]


def test_the_prompt_lists_skills_without_their_text(rt, folder):
    model = ScriptedModel(call("read_skill", name="pdf"), "ok")
    rt.spawn("a", llm=model, system="Be brief.", skills=[folder, folder / "office"]).chat("go")
    first, second = model.prompts
    assert first["system"].startswith("Be brief.")
    assert "<name>pdf</name><description>Fills &lt;/description&gt; forms.</description>" in first["system"]
    assert "deploy" not in first["system"]
    assert "forms.md" not in first["system"]
    assert second["messages"][-1]["content"].splitlines()[::3] == ["See references/forms.md.", "logo.png"]
    assert second["messages"][-1]["content"].endswith("logo.png\nreferences/forms.md")


def test_a_skills_file_is_read_on_demand(rt, folder):
    assert read(rt, folder, name="pdf", file="./references/forms.md")["content"] == "Use black ink."


@pytest.mark.parametrize(
    "file",
    [
        "../../../secret.txt",
        "link.md",
        "up/secret.txt",
        ".env",
        "ABSOLUTE",
        "pipe",
        "logo.png",
        "a\0",
        "x" * 999,
        "../../deploy/SKILL.md",
        "../../.git/SKILL.md",
        "references/../.env",
    ],
)
def test_nothing_else_can_be_read(rt, folder, file):
    result = read(rt, folder, name="pdf", file=file.replace("ABSOLUTE", str(folder.parent / "secret.txt")))
    assert result["is_error"]
    assert "hunter2" not in result["content"]


@pytest.mark.parametrize("file", [None, "SKILL.md", "./SKILL.md"])
def test_a_skill_can_be_kept_for_the_user(rt, folder, file):
    assert read(rt, folder, name="deploy", file=file)["is_error"]
    reply = rt.spawn("a", llm=parrot, skills=folder).chat("/skill:deploy to staging")
    assert reply.content == '<skill name="deploy">\nShip it.\n</skill>\n\nto staging'


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf---\r\nname: no\r\ndescription: Two lines\r\n---\r\nBody\r\n",
        "---\nname:\xa0no\ndescription:\xa0Two\n\xa0\xa0lines\n---\nBody".encode(),
        b"\n--- \nname: 'no'\ndescription: >\n  Two\n  lines\nmetadata: {version: 1}\n---\n\nBody",
    ],
)
def test_front_matter_is_read_as_people_save_it(rt, tmp_path, text):
    agent = rt.spawn("a", llm=parrot, skills=write(tmp_path, {"skill.md": text}))
    assert [(command.name, command.description) for command in agent.commands()] == [("skill:no", "Two lines")]
    assert agent.chat("/skill:no").content == '<skill name="no">\nBody\n</skill>'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no description and no text"),
        ("---\nname: a\n", "no closing line"),
        (skill("a", "Two\nlines", more="x: y\n"), "line 5: it is not YAML"),
        (skill("a", "\n  x: y"), "description must be text"),
        (skill("a", more="Description: Again.\n"), "'Description' is given twice"),
        (skill("a", "\n  " + "[" * 600), "not YAML"),
        (skill("a", r'"\U99999999"'), "not YAML"),
        (skill("a", "[" * 20_000), "over the limit"),
        (skill("a", body="x" * 2**20), "over the limit"),
        (skill("a").encode("utf-16"), "save it as UTF-8"),
    ],
    ids=range(10),
)
def test_a_bad_skill_is_named_and_costs_only_itself(rt, tmp_path, caplog, text, complaint):
    write(tmp_path, {"good/SKILL.md": skill("good"), "faulty/SKILL.md": text})
    assert [command.name for command in rt.spawn("a", skills=tmp_path).commands()] == ["skill:good"]
    assert complaint in caplog.text and "faulty/SKILL.md" in caplog.text
    with pytest.raises(greenroom.UsageError, match=complaint):
        rt.spawn("b", skills=tmp_path / "faulty")


@pytest.mark.parametrize("file", [".curated/a/SKILL.md", "a/SKILL.md.txt", "notes.md"])
def test_a_folder_that_yields_no_skill_is_an_error(rt, tmp_path, file):
    write(tmp_path, {"good/SKILL.md": skill("good"), f"other/{file}": skill("a")})
    with pytest.raises(greenroom.UsageError, match=r"nothing was loaded from .*other. It has no file named SKILL.md"):
        rt.spawn("a", skills=[tmp_path / "good", tmp_path / "other"])


def test_a_misnamed_file_and_a_second_skill_of_one_name_are_warned_of(rt, tmp_path, caplog):
    write(tmp_path, {"z/SKILL.md": skill("a", "First."), "b/SKILL.md": skill("a"), "c/SKILL.md.txt": skill("c")})
    [command] = rt.spawn("a", skills=[tmp_path / "z", tmp_path]).commands()
    assert command.description == "First."
    assert "already has the name" in caplog.text and "must be named SKILL.md" in caplog.text


@pytest.mark.parametrize(
    "description",
    ["Use when: asked", "Post in #ops daily", '"Quoted" first', "[Beta] It's new", "*Bold*", "{x: y}", "x" * 2000],
    ids=range(7),
)
def test_an_unquoted_description_is_taken_whole(rt, tmp_path, description):
    text = skill("Tidy Up", description, more="allowed-tools: Bash(git: *)\nuser-invokable: true # Yes.\n")
    [command] = rt.spawn("a", skills=write(tmp_path, {"tidy/SKILL.md": text})).commands()
    assert (command.name, command.description) == ("skill:tidy", description)


def test_a_skill_without_a_description_goes_by_its_first_line(rt, tmp_path, caplog):
    [command] = rt.spawn("a", skills=write(tmp_path, {"tidy/SKILL.md": "# Tidy a room\nSweep."})).commands()
    assert command.description == "Tidy a room"
    assert "no description" in caplog.text


@pytest.mark.parametrize(
    ("files", "is_loaded"),
    [
        ({"SKILL.md": skill("deploy", more="disableModelInvocation: Yes\n")}, True),
        ({"SKILL.md": skill("deploy", more="disable_model_invocation: 1  # Risky.\n")}, True),
        ({"SKILL.md": skill("deploy"), "agents/openai.yaml": "policy:\n  allow_implicit_invocation: false"}, True),
        ({"SKILL.md": skill("deploy", more="disable-model-invocation: ture\n")}, False),
        ({"SKILL.md": skill("deploy", more="disable-model-invokation: true\n")}, False),
        ({"SKILL.md": skill("deploy", more="  disable-model-invocation: true\n")}, False),
        ({"SKILL.md": skill("deploy", more="disable-model-invocation: true\n").replace("---", "\u2014")}, False),
    ],
)
def test_a_skill_that_was_meant_to_be_hidden_is_never_offered(rt, tmp_path, caplog, files, is_loaded):
    write(tmp_path / "deploy", files)
    model = ScriptedModel("ok")
    agent = rt.spawn("a", llm=model, skills=write(tmp_path, {"good/SKILL.md": skill("good")}))
    agent.chat("hi")
    assert "deploy" not in model.prompts[0]["system"]
    assert (len(agent.commands()) == 2, "left out" not in caplog.text) == (is_loaded, is_loaded)


def test_a_skill_can_be_kept_for_the_model(rt, tmp_path):
    write(tmp_path, {"SKILL.md": skill("style", more="user-invocable: false\nwhen_to_use: Always.\n")})
    agent = rt.spawn("a", llm=lambda prompt: prompt["system"], skills=tmp_path)
    assert agent.commands() == []
    assert "Does a thing. Always." in agent.chat("hi").content


@pytest.mark.parametrize(
    ("body", "more", "expanded", "rest"),
    [
        ("Greet $ARGUMENTS.", "", "Greet a b c d e.", ""),
        ("Move $0 to $1.", "", "Move a to b.", "c d e"),
        ("Fix $issue on $branch in $HOME.", "arguments: [issue, branch]\n", "Fix a on b in $HOME.", "c d e"),
        (r"Quote `$@`, ${1:-x} and \$HOME.", "", r"Quote `$@`, ${1:-x} and \$HOME.", "a b c d e"),
        ("It costs $5.", "", "It costs $5.", "a b c d e"),
        ('```sh\nf() { echo "$1" "$@"; }\n```', "", '```sh\nf() { echo "$1" "$@"; }\n```', "a b c d e"),
    ],
)
def test_a_skill_takes_arguments(rt, tmp_path, body, more, expanded, rest):
    agent = rt.spawn("a", llm=parrot, skills=write(tmp_path, {"SKILL.md": skill("do", body=body, more=more)}))
    for command in ("/skill:do", "/do"):
        reply = agent.chat(f"{command} a b c d e")
        assert reply.content == f'<skill name="do">\n{expanded}\n</skill>\n\n{rest}'.strip()


def test_a_skill_can_name_its_own_folder(rt, tmp_path):
    write(tmp_path, {"SKILL.md": skill("a", body="${CLAUDE_SKILL_DIR}/notes.md"), "notes.md": "Notes."})
    model = ScriptedModel(
        call("read_skill", name="a"),
        lambda prompt: call("read_skill", name="a", file=prompt["messages"][-1]["content"].splitlines()[0]),
        lambda prompt: prompt["messages"][-1]["content"],
    )
    assert rt.spawn("a", llm=model, skills=tmp_path).chat("go").content == "Notes."


def test_a_skill_can_refer_to_another_skills_file(rt, folder):
    assert read(rt, folder, name="deploy", file="../office/pdf/references/forms.md")["content"] == "Use black ink."


@pytest.mark.slow
def test_the_files_have_a_limit_together(rt, tmp_path):
    write(tmp_path, {f"s{n}/SKILL.md": skill(f"s{n}", body="x" * 1_000_000).encode() for n in range(140)})
    with pytest.raises(greenroom.UsageError, match="over the limit of 128 MB"):
        rt.spawn("a", skills=tmp_path)
