"""What Greenroom assumes of QuickJS and its binding. A failure here means that an upgrade has changed it."""

import hashlib
import json
import signal
import subprocess
import sys
import threading
import time

import pytest
import quickjs

from support import PATIENCE
from support.sandbox import RUNAWAYS


def limited(*, seconds=-1, memory=-1):
    context = quickjs.Context()
    context.set_time_limit(seconds)
    context.set_memory_limit(memory)
    return context


def test_the_time_limit_stops_a_plain_loop_and_cannot_be_caught():
    with pytest.raises(quickjs.JSException, match="interrupted"):
        limited(seconds=0.01).eval("try { for (;;) {} } catch {}")


def test_python_cannot_be_called_under_a_time_limit():
    context = limited(seconds=1)
    context.add_callable("python", lambda: 1)
    with pytest.raises(quickjs.JSException, match="time limit"):
        context.eval("python()")


def test_the_time_limit_counts_other_threads():
    stop = threading.Event()

    def burn():
        while not stop.is_set():
            hashlib.sha256(bytes(10**7))

    threads = [threading.Thread(target=burn) for _ in range(4)]
    for thread in threads:
        thread.start()
    began = time.thread_time()
    try:
        with pytest.raises(quickjs.JSException, match="interrupted"):
            limited(seconds=0.2).eval("for (;;) {}")
    finally:
        stop.set()
    own = time.thread_time() - began
    for thread in threads:
        thread.join()
    assert own < 0.2


def test_the_time_limit_starts_again_with_each_job():
    context = limited(seconds=0.05)
    context.eval("(async () => { while (1) await 0 })(); 0")
    began = time.thread_time()
    while time.thread_time() - began < 0.1:
        assert context.execute_pending_job()


@pytest.mark.parametrize("name", ["promises that swallow the interrupt", "join", "sort", "indexOf"])
def test_some_runaways_outlive_the_time_limit_but_not_the_kernels_timer(name):
    program = (
        "import quickjs, signal, sys; context = quickjs.Context(); context.set_time_limit(0.01);"
        "signal.setitimer(signal.ITIMER_PROF, 0.15); context.eval(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", program, RUNAWAYS[name]], timeout=PATIENCE)
    assert done.returncode == -signal.SIGPROF


def test_an_interrupted_job_never_runs_its_catch():
    context = limited(seconds=0.01)
    context.eval("var caught = false; (async () => { try { await 0; for (;;) {} } catch { caught = true } })(); 0")
    with pytest.raises(quickjs.JSException, match="interrupted"):
        context.execute_pending_job()
    assert not context.execute_pending_job()
    assert context.get("caught") is False


@pytest.mark.parametrize(
    ("source", "thrown"),
    [('"x".repeat(1e8)', "InternalError: out of memory"), ("const a = []; for (;;) a.push({x: 1})", "null")],
)
def test_running_out_of_memory_throws_an_error_or_null(source, thrown):
    context = limited(memory=8 << 20)
    with pytest.raises(quickjs.JSException, match=f"^{thrown}"):
        context.eval(source)
    assert context.memory()["malloc_size"] <= 8 << 20


@pytest.mark.parametrize("source", ["(function f() { f() })()", 'JSON.parse("[".repeat(1e6))'])
def test_deep_recursion_is_a_range_error(source):
    with pytest.raises(quickjs.JSException, match=r"^RangeError: Maximum call stack size exceeded"):
        quickjs.Context().eval(source)


def test_an_unhandled_rejection_is_silent():
    context = quickjs.Context()
    assert context.eval("Promise.reject(new Error('lost')); 1") == 1
    assert not context.execute_pending_job()


def test_only_json_text_crosses_unharmed():
    context = quickjs.Context()
    assert context.eval("x => x")(2**32 + 5) != 2**32 + 5
    assert context.eval(r"'a\0b'") == "a"
    with pytest.raises(UnicodeError):
        context.eval(r"'\ud800'")
    assert json.loads(context.eval(r"JSON.stringify('a\0b\ud800é😀')")) == "a\0b\ud800é😀"


def test_json_through_javascript_changes_numbers_and_the_order_of_keys():
    through = quickjs.Context().eval("text => JSON.stringify(JSON.parse(text))")
    assert through('{"b":9007199254740993,"1":1.0}') == '{"1":1,"b":9007199254740992}'


def test_no_global_reaches_outside_and_the_clocks_are_known():
    names = set(json.loads(quickjs.Context().eval("JSON.stringify(Object.getOwnPropertyNames(globalThis))")))
    assert {name for name in names if name.islower() or name[0].islower()} == {
        "atob", "btoa", "decodeURI", "decodeURIComponent", "encodeURI", "encodeURIComponent", "escape", "eval",
        "globalThis", "isFinite", "isNaN", "parseFloat", "parseInt", "performance", "queueMicrotask", "undefined",
        "unescape",
    }  # fmt: skip
    assert not names & {"Temporal", "Intl", "Worker", "WebAssembly"}


def test_a_script_cannot_sleep_where_no_cpu_timer_would_see_it():
    with pytest.raises(quickjs.JSException, match="cannot block"):
        quickjs.Context().eval("Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1)")


def test_there_is_no_module_loader(tmp_path):
    (module := tmp_path / "secret.js").write_text("export default 1")
    context = quickjs.Context()
    context.eval(f"var loaded; import({json.dumps(str(module))}).then(() => loaded = true, () => loaded = false); 0")
    while context.execute_pending_job():
        pass
    assert context.get("loaded") is False
