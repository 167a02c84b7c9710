"""The host against stand-ins for a worker that has gone wrong."""

import sys

import pytest

from greenroom import Limits, ScriptError
from greenroom.jsruntime.workers import process, wire

SCRIPT = "function run() { return 1 }"
GREETING = wire.frame(wire.version(), {})


@pytest.fixture
def fake_worker(rt, monkeypatch):
    """Replace workers with a program that greets, and runs a statement when its first step comes."""
    rt.spawn("parsed", script=SCRIPT, trusted=True)  # So that the first step is not the check of its syntax.

    def install(statement, greeting=GREETING):
        program = f"import os; os.write(1, {greeting!r}); os.read(0, 1); {statement}\nwhile os.read(0, 65536): pass"
        monkeypatch.setattr(process, "_command", lambda cap: [sys.executable, "-I", "-S", "-c", program])

    return install


def says(data):
    return f"os.write(1, {data!r})"


@pytest.mark.parametrize(
    "data",
    [
        b"\xff\xff\xff\xff",
        b"\x00\x00\x00\x01\xc1",
        b"\x00\x00\x10\x00" + b"\x91" * 4096,
        wire.frame(wire.EFFECTS, 1, 0),
        wire.frame(wire.EFFECTS, "[]", -1.0),
        wire.frame(wire.EFFECTS, "[]", float("nan")),
        wire.frame(wire.BREACH, "__class__", 0),
    ],
    ids=["huge", "not msgpack", "deep", "not text", "negative time", "no time", "unknown limit"],
)
def test_a_worker_that_breaks_the_protocol_is_killed(rt, fake_worker, monkeypatch, data):
    fake_worker(says(data))
    agent = rt.spawn("a", script=SCRIPT)
    with pytest.raises(ScriptError, match="broke the protocol"):
        agent.call("run")
    monkeypatch.undo()
    assert agent.call("run").output == 1


@pytest.mark.parametrize(
    "effects",
    [
        "", "{}", "[1]", '[[1, "done"]]', '[["1", "done", 1]]', "[[1, 2, 3]]", '[[1, "done", 1e999]]',
        r'[[1, "done", "\ud800"]]', '[[1, "fail", 5]]', '[[1, "fail", {"message": "x", "effect": []}]]',
        '[[1, "llm", {}], [1, "llm", {}]]', '[[-1, "llm", {}]]', pytest.param("[" * 50_000, id="deep"),
    ],
)  # fmt: skip
def test_effects_of_the_wrong_shape_fail_the_turn(rt, fake_worker, effects):
    fake_worker(says(wire.frame(wire.EFFECTS, effects, 0)))
    with pytest.raises(ScriptError, match="the script's output is"):
        rt.spawn("a", script=SCRIPT).call("run")


def test_a_script_that_crashes_every_worker_fails(rt, fake_worker):
    fake_worker("os.kill(os.getpid(), 9)")
    with pytest.raises(ScriptError, match="died under it 3 times: its exit status was -9"):
        rt.spawn("a", script=SCRIPT).call("run")


def test_the_host_kills_a_worker_that_stops_answering(rt, fake_worker, monkeypatch):
    fake_worker("pass")
    monkeypatch.setattr(process, "_deadline", lambda seconds: seconds)
    with pytest.raises(ScriptError, match="stopped answering"):
        rt.spawn("a", script=SCRIPT, limits=Limits(script_seconds=0.05)).call("run")


def test_a_worker_of_another_version_is_refused(rt, fake_worker):
    fake_worker("pass", greeting=wire.frame("0", {}))
    with pytest.raises(ScriptError, match="files have changed"):
        rt.spawn("a", script=SCRIPT).call("run")


@pytest.mark.parametrize(
    ("command", "reason"),
    [([sys.executable, "-c", "import absent"], "No module named 'absent'"), (["/absent/python"], "FileNotFoundError")],
)
def test_a_worker_that_cannot_start_says_why(rt, monkeypatch, command, reason):
    monkeypatch.setattr(process, "_command", lambda cap: command)
    with pytest.raises(ScriptError, match=f"could not start: .*{reason}"):
        rt.spawn("a", script=SCRIPT).call("run")
