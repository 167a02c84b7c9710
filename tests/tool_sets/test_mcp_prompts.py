import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support.mcp_processes import lines, stdio


def parrot(prompt):
    content = prompt["messages"][-1]["content"]
    return content if isinstance(content, str) else " ".join(part["type"] for part in content)


def test_a_prompt_is_a_command_whose_text_becomes_the_users_message(rt, tmp_path):
    (tmp_path / "own.md").write_text("My own.")
    agent = rt.spawn("a", llm=parrot, tools=[stdio(tmp_path, prefix="s")], prompts=tmp_path / "own.md")
    assert [(each.name, each.hint, each.description, each.kind) for each in agent.commands()][1:] == [
        ("s:review", "<path> [focus]", "Review a file.", "mcp"),
        ("s:say_hello", "", "", "mcp"),
    ]
    for typed, sent in {
        "/s:review a.py": "Review a.py for bugs.",
        r"/s:review C:\a.py what  doesn't work": r"Review C:\a.py for what  doesn't work.",
        '/s:review focus="bad names" "my file.py"': "Review my file.py for bad names.",
        "/s:review path=a.py focus=x=1 and be brief": "Review a.py for x=1.\nand be brief",
        "/s:say_hello twice": "User:\nHello.\nAssistant:\nAhoy.\ntwice",
        "/other:review a.py": "/other:review a.py",
        "/own": "My own.",
    }.items():
        assert agent.chat(typed).content == sent
        assert [(each["role"], each["content"]) for each in agent.history()[-2:]] == [
            ("user", sent),
            ("assistant", sent),
        ]
    assert agent.chat(["/s:review a.png", greenroom.Image(b"\x89PNG")]).content == "text image"
    assert agent.steer("/s:review b.py").result().content == "Review b.py for bugs."

    before = agent.history()
    for typed, message in {"/s:review": "needs path", "/s:revue": "it has: review, say_hello"}.items():
        with pytest.raises(greenroom.UsageError, match=message):
            agent.chat(typed)
    assert agent.history() == before


@pytest.mark.slow
def test_a_prompts_turn_is_like_any_chat_and_is_not_fetched_again_after_a_restart(tmp_path):
    def spawn(rt, *replies):
        server = stdio(tmp_path, prefix="s", approval=True)
        return rt.spawn("a", llm=ScriptedModel(*replies), tools=[server], output=list[int])

    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = spawn(rt, call("s_echo", text="1"), "[1]", call("s_echo", text="2"))
        assert agent.chat("/s:review a.py").status == "paused"
        assert agent.chat("Never mind.").output == [1]
        (question,) = agent.chat("/s:review b.py").pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = spawn(rt, "[2]")
        assert agent.approve(question.id).output == [2]
        assert agent.history()[-4]["content"] == "Review b.py for bugs."
    assert lines(tmp_path / "calls") == ["review"] * 2


def test_a_server_that_is_down_has_no_commands_and_says_so(rt, tmp_path):
    (tmp_path / "down").touch()
    agent = rt.spawn("a", llm=parrot, tools=[stdio(tmp_path, prefix="s")])
    assert agent.commands() == []
    with pytest.raises(greenroom.Error, match="The MCP server s cannot be reached"):
        agent.chat("/s:review a.py")
    assert agent.chat("hello").content == "hello"


def test_an_input_guard_sees_a_prompts_command(rt, tmp_path):
    def redact(text, turn):
        if "say_hello" in text:
            raise greenroom.Refused("Not that.")
        return text.replace("secret", "***")

    agent = rt.spawn("a", llm=parrot, tools=[stdio(tmp_path, prefix="s")], middleware=[greenroom.Guard(input=redact)])
    assert agent.chat("/s:review secret.py").content == "Review ***.py for bugs."
    agent.chat(["/s:review a.png", greenroom.Image(b"\x89PNG"), "a secret"])
    with pytest.raises(greenroom.Refused):
        agent.chat("/s:say_hello")
    assert "a ***" in str(agent.history()) and "secret" not in str(agent.history())
