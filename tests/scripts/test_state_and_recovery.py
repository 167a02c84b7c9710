"""`state`, restarts and upgrades."""

import json
import signal
import subprocess
import sys

import pytest

import greenroom
from greenroom import Limits, RecoveryError, ScriptError
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said
from support.scripts import recorder, scripted

READ = "const read = () => state;"


def bump(context: greenroom.ToolContext) -> dict:
    context.state["tool"] = context.state.get("tool", 0) + 1
    return context.state


def test_a_script_and_its_tools_see_each_others_changes(rt):
    script = """async function main() {
        state.tool = 10; state.list = [1]; state.gone = 1;
        const first = await host.tool("bump");
        state.tool *= 2; state.list.push(2); delete state.gone;
        return [first, await host.tool("bump"), state.tool];
    }"""
    agent = scripted(rt, script + READ, tools=[bump])
    last = {"tool": 23, "list": [1, 2]}
    assert agent.call("main").output == [{"tool": 11, "list": [1], "gone": 1}, last, 23]
    assert agent.call("read").output == last


def test_a_failed_turn_keeps_what_its_tools_wrote_and_drops_what_its_script_wrote(rt):
    script = "async function main() { state.mine = {a: 1e21}; await host.tool('bump'); state.late = 1; throw 1; }"
    agent = scripted(rt, script + READ, tools=[bump])
    with pytest.raises(ScriptError):
        agent.call("main")
    assert agent.call("read").output == {"tool": 1}


def test_state_that_cannot_be_kept_fails_that_turn_alone(rt):
    script = """function set(size) { state = {text: "x".repeat(size)}; }
        function collect() { state.seen = new Set([1]); }"""
    agent = scripted(rt, script + READ, limits=Limits(state_mb=0.01))
    agent.call("set", 1)
    with pytest.raises(greenroom.LimitExceeded, match="state_mb"):
        agent.call("set", 20_000)
    with pytest.raises(ScriptError, match="a Set is not JSON"):
        agent.call("collect")
    assert agent.call("read").output == {"text": "x"}


def test_state_replays_as_the_script_saw_it(tmp_path):
    script = """const atStart = state.tool;
        async function main() {
          state.mine = 1;
          await host.tool("bump");
          const between = state.tool;
          await host.tool("bump");
          state.tool += 10;
          await host.interrupt(between);
          return [atStart, between, await host.tool("bump")];
        }
        function prepare() { state.tool = 5; }"""
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", script=script, tools=[bump])
        agent.call("prepare")
        (question,) = agent.call("main").pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        assert rt.spawn("a", script=script, tools=[bump]).resume(question.id, 1).output == [
            5,
            6,
            {"tool": 18, "mine": 1},
        ]


PROGRAM = '''
import json, os, signal, sys
import greenroom

SCRIPT = """
const seed = Math.random();
async function main() {
  const values = [seed, Date.now(), Math.random(), crypto.randomUUID()];
  await host.call("note", values);
  const attempt = async (item) => {
    try { return await host.tool("pay", {item}); } catch (error) { return error.name; }
  };
  return [values, await Promise.all([attempt("a"), attempt("b")])];
}"""

def note(value):
    with open(sys.argv[1] + "/effects", "a") as file:
        print(json.dumps(value), file=file)

@greenroom.tool(approval=True)
def pay(item: str):
    note(item)
    return "paid"

with greenroom.Runtime(sys.argv[1] + "/store.db") as rt:
    agent = rt.spawn("a", script=SCRIPT, tools=[pay], handlers={"note": note})
    if sys.argv[2] == "begin":
        assert len(agent.call("main").pending) == 2
        os.kill(os.getpid(), signal.SIGKILL)
    first, second = sorted(agent.pending(), key=lambda question: question.payload["arguments"]["item"])
    agent.deny(second.id)
    print(json.dumps(agent.approve(first.id).output))
'''


def test_a_script_that_is_killed_while_paused_resumes_with_the_same_values(tmp_path):
    def start(phase):
        command = [sys.executable, "-c", PROGRAM, tmp_path, phase]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 2)

    assert start("begin").returncode == -signal.SIGKILL
    values, results = json.loads(start("resume").stdout)
    assert results == ["paid", "ToolError"]
    assert [json.loads(line) for line in (tmp_path / "effects").read_text().splitlines()] == [values, "a"]


@pytest.mark.parametrize("replacement", ["function main() { return ['new', state.n]; }", None])
def test_an_open_turn_finishes_on_the_script_that_it_began_with(rt, replacement):
    script = """async function main() {
        host.append("hi"); state.n = await host.interrupt(); await host.sleep(0); return "old";
    }"""
    agent = scripted(rt, script)
    (question,) = agent.call("main").pending
    agent.configure(script=replacement)
    assert agent.resume(question.id, 7).output == "old"
    assert said(agent) == [("user", "hi")]
    if replacement:
        assert agent.call("main").output == ["new", 7]


def test_a_turn_that_paused_under_an_earlier_release_finishes_on_its_loop(tmp_path, monkeypatch):
    from greenroom.agent_scripts import Script, builtin
    from greenroom.handlers import configuring

    done = []
    tools = [recorder(done, approval=True)]
    earlier = "host.functions.chat = async (message) => { await host.chat(message); return 'the earlier loop'; };"
    with monkeypatch.context() as patch, greenroom.Runtime(tmp_path / "store.db") as rt:
        program = Script((*builtin("chat").loops, earlier))
        patch.setattr(configuring, "_base", configuring._base.replace(program=program))
        (question,) = rt.spawn("a", llm=ScriptedModel(call("write", item="a")), tools=tools).chat("hi").pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=lambda prompt: "today's loop", tools=tools)
        assert (agent.approve(question.id).content, done) == ("the earlier loop", ["a"])
        assert agent.chat("again").content == "today's loop"


@pytest.mark.parametrize("handlers", [{}, {"ask": lambda one, two: None}])
def test_a_handler_that_is_gone_or_changed_gives_one_recovery_error(rt, handlers):
    script = "const main = () => host.call('ask', 1).catch(() => 'caught');" + READ
    agent = scripted(rt, script, handlers={"ask": lambda one: greenroom.interrupt(one)})
    (question,) = agent.call("main").pending
    agent.configure(handlers=handlers)
    with pytest.raises(RecoveryError, match="the handler 'ask'"):
        agent.resume(question.id, "yes")
    assert (agent.call("read").output, agent.pending()) == ({}, [])


def test_a_stream_through_a_script_starts_again_after_a_restart(tmp_path):
    script = "const chat = (text) => host.chat(text, {llm: () => host.llm({onChunk: (d, attempt) => d + attempt})});"
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        stream = rt.spawn("a", script=script, llm=ScriptedModel(["lost", Fault()])).chat_stream("hi", key="k")
        next(event for event in stream if event.type == "chunk")
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        assert rt.spawn("a", script=script, llm=lambda prompt: "kept").chat("hi", key="k").content == "kept2"
