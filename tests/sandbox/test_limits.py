"""The compute, memory, stack and output limits of a user's script."""

import hashlib
import itertools
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import LimitExceeded, Limits, ScriptError
from support import PATIENCE, wait_until
from support.sandbox import RUNAWAYS, cpu_seconds, has_ended

anywhere = pytest.mark.parametrize("trusted", [False, True], ids=["worker", "trusted"])
names = map(str, itertools.count())


@pytest.fixture(scope="module")
def shared():
    """One runtime for many cases, to save starting a worker for each."""
    with greenroom.Runtime() as runtime:
        yield runtime


def spawn(rt, body, *, trusted=False, handlers=None, **limits):
    script = f"async function run(n) {{ {body} }}\nfunction count() {{ return state.n = (state.n ?? 0) + 1 }}"
    return rt.spawn(next(names), script=script, trusted=trusted, handlers=handlers or {}, limits=Limits(**limits))


@pytest.mark.parametrize("body", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_runaway_fails_its_turn_and_the_agent_goes_on_from_its_last_good_state(shared, body):
    agent = spawn(shared, f"state.n = 100; {body}", script_seconds=0.1)
    assert agent.call("count").output == 1
    with pytest.raises(LimitExceeded, match=r"Limits\.script_seconds=0\.1"):
        agent.call("run")
    assert agent.call("count").output == 2


def test_a_runaway_that_takes_its_worker_down_is_not_replayed(rt, monkeypatch):
    from greenroom.jsruntime.workers import process

    started, command = [], process._command
    monkeypatch.setattr(process, "_command", lambda cap: started.append(cap) or command(cap))
    with pytest.raises(LimitExceeded):
        spawn(rt, RUNAWAYS["join"], script_seconds=0.05).call("run")
    assert len(started) == 1


@pytest.mark.parametrize("name", ["a loop", "a chain of jobs", "a regular expression"])
def test_a_trusted_script_is_stopped_where_quickjs_can_stop_it(rt, workers, name):
    with pytest.raises(LimitExceeded, match="script_seconds"):
        spawn(rt, RUNAWAYS[name], trusted=True, script_seconds=0.05).call("run")
    assert not workers()


def test_a_trusted_script_is_not_charged_for_other_threads(shared):
    """The other threads use the limit up several times while the script uses a part of it."""
    stop = threading.Event()

    def burn():
        while not stop.is_set():
            hashlib.sha256(bytes(10**7))

    agent = spawn(shared, "for (let i = 0; i < 2e6; i++); return 1", trusted=True, script_seconds=0.3)
    threads = [threading.Thread(target=burn) for _ in range(8)]
    for thread in threads:
        thread.start()
    try:
        assert agent.call("run").output == 1
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@anywhere
def test_compute_adds_up_over_the_steps_of_a_turn(shared, trusted):
    body = "for (;;) { for (let i = 0; i < 2e5; i++); await host.call('nothing') }"
    agent = spawn(shared, body, trusted=trusted, handlers={"nothing": lambda: None}, script_seconds=0.1)
    with pytest.raises(LimitExceeded, match="script_seconds"):
        agent.call("run")


@anywhere
def test_waiting_is_not_charged(shared, trusted):
    assert spawn(shared, "await host.sleep(300); return 1", trusted=trusted, script_seconds=0.1).call("run").output == 1


@anywhere
@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("const a = []; for (;;) a.push({x: 1})", "script_memory_mb"),
        ("const a = []; for (;;) a.push([1, 2])", "script_memory_mb"),
        ("globalThis.a = []; for (;;) a = [a, {}]", "script_memory_mb"),
        ("console.log(1); globalThis.a = []; for (;;) a = [a, {}]", "script_memory_mb"),
        ("const a = []; for (;;) { a.push('x'.repeat(1e4)); await 0 }", "script_memory_mb"),
        ("new ArrayBuffer(1e9)", "script_memory_mb"),
        ("(function f() { f() })()", "script_stack_kb"),
        ("JSON.parse('['.repeat(1e6))", "script_stack_kb"),
        ("return 'x'.repeat(2e5)", "script_output_mb"),
        ("return 'é'.repeat(6e4)", "script_output_mb"),
        ("for (;;) await host.call('nothing', 'x'.repeat(2e4))", "script_output_mb"),
    ],
)
def test_a_breach_names_its_limit(shared, trusted, body, limit):
    handlers = {"nothing": lambda text: None}
    agent = spawn(shared, body, trusted=trusted, handlers=handlers, script_memory_mb=8, script_output_mb=0.1)
    with pytest.raises(LimitExceeded, match=f"Limits.{limit}="):
        agent.call("run")
    assert agent.call("count").output == 1


@anywhere
def test_limits_can_be_switched_off(shared, trusted):
    off = dict.fromkeys(["script_seconds", "script_memory_mb", "script_output_mb"])
    agent = spawn(shared, "return new ArrayBuffer(1e8).byteLength", trusted=trusted, **off)
    assert agent.call("run").output == 10**8


@anywhere
@pytest.mark.parametrize("limit", ["script_seconds", "script_memory_mb", "script_stack_kb", "script_output_mb"])
def test_a_limit_of_zero_allows_nothing(shared, trusted, limit):
    with pytest.raises(LimitExceeded, match=limit):
        spawn(shared, "return 1", trusted=trusted, **{limit: 0}).call("run")


@anywhere
def test_a_stack_limit_beyond_the_real_stack_does_not_crash(shared, trusted):
    with pytest.raises(LimitExceeded, match="script_stack_kb"):
        spawn(shared, "(function f() { f() })()", trusted=trusted, script_stack_kb=10**6).call("run")


def test_deeply_nested_output_is_refused(shared):
    agent = spawn(shared, "let a = []; while (n--) a = [a]; return a")
    assert agent.call("run", 100).output
    with pytest.raises(ScriptError, match="nested"):
        agent.call("run", 300)


@given(text=st.text('[]{}"\\ a', max_size=8), depth=st.sampled_from([1, 150, 201]))
def test_brackets_and_quotes_in_text_do_not_count_as_nesting(shared, text, depth):
    agent = spawn(shared, "let a = []; for (let i = 0; i < n[1]; i++) a = [n[0], a]; return ['['.repeat(300), a]")
    if depth > 200:
        with pytest.raises(ScriptError, match="nested"):
            agent.call("run", [text, depth])
    else:
        assert agent.call("run", [text, depth]).output[1][0] == text


def test_cancel_frees_the_processor_of_a_runaway_that_has_no_limit(rt, workers):
    agent = rt.spawn("a", script="function chat() { for (;;) {} }", limits=Limits(script_seconds=None))
    turn = agent.send("go")
    (worker,) = wait_until(lambda: [worker for worker in workers() if cpu_seconds(worker) > 0.5])
    agent.cancel()
    assert turn.result(PATIENCE).status == "cancelled"
    wait_until(lambda: has_ended(worker))


def test_a_replay_is_not_charged_again(tmp_path):
    """A tighter limit stands in for a slower machine."""
    script = "async function run() { for (let i = 0; i < 3e6; i++); return await host.interrupt('go on?') }"
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        (question,) = rt.spawn("a", script=script).call("run").pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        assert rt.spawn("a", script=script, limits=Limits(script_seconds=0.03)).resume(question.id, 7).output == 7
