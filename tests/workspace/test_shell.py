import subprocess
import sys

import pytest

import greenroom
from greenroom.testing import ScriptedModel
from support import wait_until
from support.tool_sets import is_running, obedient, order, use

# One plain child, and on Linux one that leaves the session.
CHILDREN = f"sleep 100 & a=$!; {'setsid' * (sys.platform == 'linux')} sleep 100 & echo $a $! > pids"


def children(root):
    return wait_until(lambda: (root / "pids").exists() and (root / "pids").read_text().split())


def test_output_exit_code_folder_and_environment(rt, root, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-host")
    agent = rt.spawn("b", llm=obedient, tools=[greenroom.Workspace(root, approval=False, env={"MODE": "test"})])
    assert (
        use(agent, "shell", command="cat; pwd; echo é$MODE$OPENAI_API_KEY >&2; exit 3")
        == f"{root}\nétest\n[Exit code 3]"
    )
    assert agent.history()[-2]["is_error"]
    assert use(agent, "shell", command="true") == "[No output]" and not agent.history()[-2].get("is_error")
    assert "did not start" in use(agent, "shell", command="echo \0")
    told = use(agent, "shell", command="seq 300000")
    assert told.startswith("1\n2\n") and told.endswith("\n300000\n") and "left out" in told and len(told) < 31_000


def test_output_is_streamed_while_the_command_runs(agent, root):
    updates = []
    for event in agent.chat_stream(order("shell", command="echo one; until [ -e go ]; do sleep 0.01; done; echo two")):
        if event.type == "tool_update":
            updates.append(event.update)
            (root / "go").touch()
    assert updates == ["one\n", "two\n"]


def test_no_process_is_left_after_the_end_a_timeout_or_a_cancel(agent, root):
    assert use(agent, "shell", command=CHILDREN) == "[No output]"
    assert not any(map(is_running, children(root)))
    assert use(agent, "shell", command=f"{CHILDREN}; echo hi; wait", timeout=1).startswith(
        "hi\n[Stopped at the timeout"
    )
    assert not any(map(is_running, children(root)))
    (root / "pids").unlink()
    turn = agent.send(order("shell", command=f"trap '' TERM; {CHILDREN}; wait"))
    pids = children(root)
    turn.cancel()
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_a_killed_host_leaves_no_process_and_the_command_is_not_repeated(root, tmp_path, workspace):
    source = (
        "import greenroom, sys; from greenroom.testing import *\n"
        "llm = ScriptedModel(call('shell', command=sys.argv[1]))\n"
        "tools = [greenroom.Workspace('root', approval=False)]\n"
        "greenroom.Runtime('a.db').spawn('a', llm=llm, tools=tools).chat('go', key='k')"
    )
    with subprocess.Popen([sys.executable, "-c", source, f"echo ran >> log; {CHILDREN}; wait"], cwd=tmp_path) as host:
        try:
            pids = children(root)
        finally:
            host.kill()
    wait_until(lambda: not any(map(is_running, pids)))
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert "outcome is unknown" in rt.spawn("a", llm=obedient, tools=[workspace]).chat("go", key="k").content
    assert (root / "log").read_text() == "ran\n"


def test_a_skills_script_runs_through_the_shell_with_approval(rt, root, tmp_path):
    (folder := tmp_path / "skills" / "greet").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\ndescription: Greets.\n---\nRun greet.sh.")
    (folder / "greet.sh").write_text("echo hello")
    agent = rt.spawn("b", llm=ScriptedModel(*[lambda prompt: prompt["system"]] * 2), skills=folder)
    assert str(folder) not in agent.chat("Hi.").content
    agent.configure(tools=[greenroom.Workspace(root)])
    assert f"<location>{folder}</location>" in agent.chat("Hi.").content
    agent.configure(llm=obedient)
    (question,) = agent.chat(order("shell", command=f"sh {folder}/greet.sh")).pending
    assert agent.approve(question.id).content == "hello\n"


def test_a_skill_that_only_its_command_gives_says_where_its_scripts_are(rt, workspace, tmp_path):
    (folder := tmp_path / "greet").mkdir()
    (folder / "SKILL.md").write_text("---\ndescription: Greets.\ndisable-model-invocation: true\n---\nRun greet.sh.")
    (folder / "greet.sh").write_text("echo hello")
    agent = rt.spawn("b", llm=ScriptedModel("Done."), skills=folder, tools=[workspace])
    agent.chat("/greet")
    assert agent.history()[0]["content"].startswith(f'<skill name="greet" location="{folder}">')
