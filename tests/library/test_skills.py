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
    ["../../../secret.txt", "link.md", "up/secret.txt", ".env", "ABSOLUTE", "pipe", "logo.png", "a\0", "x" * 999],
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
        ("Only text.", "needs a description"),
        ("---\nname: a\n", "no closing line"),
        (skill("a", "Use when: asked"), "line 3: .* needs quotes"),
        (skill("a", "{x: y}"), "description must be text"),
        (skill("a b"), "name is 1 to 64"),
        (skill("a", "x" * 1025), "1024"),
        (skill("a", "[" * 600), "not YAML"),
        (skill("a", r'"\U99999999"'), "not YAML"),
        (skill("a", "[" * 20_000), "over the limit"),
        (skill("a", body="x" * 2**20), "over the limit"),
        (skill("a").encode("utf-16"), "save it as UTF-8"),
        (skill("good"), "two skills are named 'good'"),
    ],
    ids=range(12),
)
def test_a_bad_skill_is_named(rt, tmp_path, text, complaint):
    write(tmp_path, {"good/SKILL.md": skill("good"), "faulty/SKILL.md": text})
    with pytest.raises(greenroom.UsageError, match=complaint) as caught:
        rt.spawn("a", skills=tmp_path)
    assert "faulty/SKILL.md" in str(caught.value)
