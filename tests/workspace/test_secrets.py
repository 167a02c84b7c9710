import pytest

import greenroom
from support.tool_sets import obedient, order, use

SECRET = [".env", "api/.env.local", ".ENV.prod", "tls/a.pem", "id_rsa", "id_ed25519", ".netrc", ".npmrc", ".pypirc"]
PLAIN = [".env.example", ".env.local.sample", "id_rsa.pub", "env.py", "tools/.env/lib.py"]


@pytest.fixture(autouse=True)
def files(root):
    for name in SECRET + PLAIN:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("KEY=hunter2\n" if name in SECRET else "KEY=\n")
    (root / "notes.txt").symlink_to(".env")
    (root / ".env.linked").symlink_to("env.py")


@pytest.mark.parametrize("options", [{}, {"approval": ["shell"]}])
def test_reading_a_secret_needs_approval(rt, root, options):
    agent = rt.spawn("a", llm=obedient, tools=[greenroom.Workspace(root, **options)])
    for name in PLAIN:
        assert use(agent, "read_file", path=name) == "1\tKEY="
    assert "not a valid path" in use(agent, "read_file", path="a\0")
    for name in [*SECRET, "notes.txt", ".env.linked", ".env/", "missing/../notes.txt", str(root / ".env")]:
        (question,) = agent.chat(order("read_file", path=name)).pending
        agent.deny(question.id)
    assert "hunter2" not in str(agent.history())
    (question,) = agent.chat(order("read_file", path=".env")).pending
    assert agent.approve(question.id).content == "1\tKEY=hunter2"


def test_a_search_skips_secrets(rt, root):
    agent = rt.spawn("a", llm=obedient, tools=[greenroom.Workspace(root)])
    assert use(agent, "search_files", pattern="KEY").split() == [f"{name}:1:KEY=" for name in sorted(PLAIN)]
    assert use(agent, "search_files", pattern="hunter", glob=".env") == "No matches."
    for path in ".env", "notes.txt":
        assert "may hold secrets" in use(agent, "search_files", pattern="KEY", path=path)


def test_without_approvals_secrets_are_like_other_files(agent):
    assert "hunter2" in use(agent, "read_file", path=".env")
    assert "hunter2" in use(agent, "search_files", pattern="KEY")
