"""Worker processes: their life and death, and what the scripts on them notice."""

import asyncio
import signal
import subprocess
import sys
import textwrap

import pytest

import greenroom
from greenroom import LimitExceeded, Limits
from support import PATIENCE, run_python, wait_until
from support.sandbox import RUNAWAYS, cpu_seconds, has_ended, workers_of

PATIENT = """
async function chat() {
  const ballast = new ArrayBuffer(await host.call("ballast")), luck = Math.random();
  return String(await host.call("wait", luck) === luck && ballast.byteLength >= 0);
}
"""


class Waiters:
    """Scripted agents, each in the middle of a turn until `finish`."""

    def __init__(self, rt, count, ballast=0):
        self.calls = []

        async def give_ballast():
            return ballast

        async def wait(luck):
            self._loop = asyncio.get_running_loop()
            self.calls.append(luck)
            await self._gate.wait()
            return luck

        self._gate = asyncio.Event()
        kind = rt.define("waiter", script=PATIENT, handlers={"wait": wait, "ballast": give_ballast})
        self._turns = [kind(str(index)).send("go") for index in range(count)]
        wait_until(lambda: len(self.calls) == count)

    def finish(self):
        """Check that nobody lost anything, and that no handler ran twice."""
        self._loop.call_soon_threadsafe(self._gate.set)
        assert {turn.result(PATIENCE).content for turn in self._turns} == {"true"}
        assert len(self.calls) == len(self._turns)


def spin(rt, workers, **limits):
    """A turn that is running away, and its worker."""
    turn = rt.spawn("spinner", script="function chat() { for (;;) {} }", limits=Limits(**limits)).send("go")
    (worker,) = wait_until(lambda: [worker for worker in workers() if cpu_seconds(worker) > 0.4])
    return turn, worker


def test_built_in_agents_start_no_worker(rt, workers):
    rt.spawn("a").chat("hello")
    assert not workers()


def test_turns_share_a_worker_but_never_a_context(rt, workers):
    script = "function run() { const seen = [].leak; Array.prototype.leak = 1; return seen ?? 0 }"
    assert [rt.spawn(name, script=script).call("run").output for name in "abc"] == [0, 0, 0]
    assert len(workers()) == 1


def test_neighbours_of_a_runaway_lose_nothing(rt, workers):
    waiters = Waiters(rt, 1)
    (shared,) = workers()
    script = f"function run() {{ {RUNAWAYS['join']} }}"
    with pytest.raises(LimitExceeded):
        rt.spawn("runaway", script=script, limits=Limits(script_seconds=0.05)).call("run")
    assert has_ended(shared)
    waiters.finish()


def test_nobody_waits_for_a_runaway_to_end(rt, workers):
    waiters = Waiters(rt, 1)
    (shared,) = workers()
    _, worker = spin(rt, workers, script_seconds=None)
    assert worker == shared
    assert rt.spawn("built-in").chat("hello").status == "done"
    waiters.finish()
    assert not has_ended(worker)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV], ids=lambda how: how.name)
def test_a_worker_killed_from_outside_loses_nothing(rt, workers, how):
    waiters = Waiters(rt, 10)
    for worker in workers():
        worker.send_signal(how)
    waiters.finish()


def test_a_step_whose_worker_is_killed_from_outside_runs_again(rt, workers):
    turn, worker = spin(rt, workers, script_seconds=None)
    worker.kill()
    wait_until(lambda: [other for other in workers() - {worker} if cpu_seconds(other) > 0.25])
    turn.cancel()
    assert turn.result(PATIENCE).status == "cancelled"


def test_time_that_a_worker_is_kept_off_the_processor_is_not_charged(rt, workers):
    agent = rt.spawn("a", script="function chat() { return 'fine' }", limits=Limits(script_seconds=0.05))
    agent.chat("warm")
    (worker,) = workers()
    worker.suspend()
    turn = agent.send("go")
    with pytest.raises(greenroom.Timeout):
        turn.result(0.5)
    worker.resume()
    assert turn.result(PATIENCE).content == "fine"


@pytest.mark.slow
def test_a_thousand_scripted_agents_share_a_handful_of_workers(rt, workers):
    waiters = Waiters(rt, 1000)
    assert len(workers()) <= 8
    waiters.finish()


@pytest.mark.slow
def test_more_turns_than_the_workers_have_contexts_all_finish(rt):
    Waiters(rt, 2200).finish()


def test_scripts_that_together_pass_a_workers_memory_take_turns(rt):
    Waiters(rt, 160, ballast=60 * 2**20).finish()  # Over 2 GB a worker, which is its whole address space.


def test_closing_the_runtime_ends_a_busy_worker(workers):
    with greenroom.Runtime() as rt:
        _, worker = spin(rt, workers, script_seconds=None)
    assert has_ended(worker)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a busy worker lasts until its compute limit")
def test_a_busy_worker_dies_with_its_host():
    program = """
        import greenroom
        limits = greenroom.Limits(script_seconds=None)
        greenroom.spawn("a", script="function chat() { for (;;) {} }", limits=limits).chat("go")
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)]) as host:
        try:
            (worker,) = wait_until(lambda: [worker for worker in workers_of(host.pid) if cpu_seconds(worker) > 0.3])
        finally:
            host.kill()
    try:
        wait_until(lambda: has_ended(worker))
    except AssertionError:
        worker.kill()
        raise


def test_a_program_needs_no_main_guard_and_its_folder_cannot_shadow_a_workers_modules(tmp_path):
    (tmp_path / "zlib.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "app.py").write_text(
        "import greenroom, os\n"
        "print('top')\n"
        "os.environ['PYTHONPATH'] = os.getcwd()\n"
        "print(greenroom.spawn('a', script='function run() { return 42 }').call('run').output)"
    )
    done = subprocess.run([sys.executable, "-P", "app.py"], cwd=tmp_path, capture_output=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == (b"top\n42\n", b"")


def test_the_timer_works_in_a_host_that_ignores_its_signal():
    program = """
        import signal, sys, greenroom
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])
        try:
            greenroom.spawn("a", script=sys.argv[1], limits=greenroom.Limits(script_seconds=0.05)).call("run")
        except greenroom.Error as error:
            print(type(error).__name__)
    """
    assert run_python(program, f"function run() {{ {RUNAWAYS['join']} }}") == "LimitExceeded\n"


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_workers_run_on_the_applications_loop(library):
    async def main():
        async with greenroom.Runtime() as rt:
            script = f"function run() {{ {RUNAWAYS['join']} }} function fine() {{ return 1 }}"
            agent = rt.spawn("a", script=script, limits=Limits(script_seconds=0.05))
            with pytest.raises(LimitExceeded):
                await agent.aio.call("run")
            return (await agent.aio.call("fine")).output

    assert pytest.importorskip(library).run(main()) == 1


def test_local_time_in_a_worker_is_utc(rt):
    script = "function run() { return new Date(2020, 5, 1).toISOString() }"
    assert rt.spawn("a", script=script).call("run").output == "2020-06-01T00:00:00.000Z"
