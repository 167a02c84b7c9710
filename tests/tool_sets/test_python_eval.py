import subprocess
import sys
import venv

import pytest
from jupyter_client import KernelManager

import greenroom
from greenroom import CodeTools
from support import PATIENCE, wait_until
from support.tool_sets import is_running, obedient, offered, order, use

PID = "import os; os.getpid()"
SPIN = "open('started', 'w').write(str(__import__('os').getpid()))\nwhile True: __import__('time').sleep(0.01)"


def coder(rt, root, name="a", **options):
    return rt.spawn(name, llm=obedient, tools=[CodeTools(root, approval=False, **options)])


def run(agent, code):
    return use(agent, "python_eval", code=code).strip()


def started(folder):
    return wait_until(lambda: (folder / "started").exists() and (folder / "started").read_text())


def test_there_are_three_tools_and_evaluating_needs_approval(rt, tmp_path):
    agent = rt.spawn("a", llm=obedient, tools=[CodeTools(tmp_path)])
    assert offered(agent) == ["python_eval", "ast_search", "ast_replace"]
    (question,) = agent.chat(order("python_eval", code="open('made', 'w').close()")).pending
    assert not (tmp_path / "made").exists()
    agent.approve(question.id)
    assert (tmp_path / "made").exists()


def test_variables_last_and_output_errors_and_await_work(rt, tmp_path):
    agent = coder(rt, tmp_path)
    assert run(agent, "import asyncio, os\nx = 2") == "[No output]"
    assert run(agent, "print('é'); os.system('echo child'); await asyncio.sleep(0, x * 21)") == "é\nchild\n42"
    failure = run(agent, "1 / 0")
    assert "ZeroDivisionError" in failure and failure.count("File") == 1 and agent.history()[-2]["is_error"]
    assert "SyntaxError" in run(agent, "def")
    assert "EOFError" in run(agent, "input()")
    assert "SystemExit" in run(agent, "raise SystemExit")
    assert run(agent, "print('\\0' * 5_000_000)") and run(agent, "x") == "2"


def test_it_runs_on_the_projects_python_after_its_start_up_without_the_hosts_keys(rt, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-host")
    venv.create(tmp_path / ".venv", symlinks=True)
    (tmp_path / "app.py").write_text("import os, sys\nmode = os.environ['MODE']")
    agent = coder(rt, tmp_path, startup="from app import *", env={"MODE": "test"})
    assert run(agent, "mode, sys.prefix, os.getenv('OPENAI_API_KEY')") == repr(("test", str(tmp_path / ".venv"), None))


def test_no_code_runs_after_a_failed_start_up(rt, tmp_path, caplog):
    agent = coder(rt, tmp_path, startup="import absent")
    for _ in range(2):
        told = run(agent, "open('made', 'w')")
        assert "start-up failed" in told and "absent" not in told
    assert "No module named" in caplog.text
    assert not (tmp_path / "made").exists()


def test_cancelling_keeps_the_variables_and_a_crash_is_told(rt, tmp_path):
    agent = coder(rt, tmp_path)
    run(agent, "x = 1; lazy = (n for n in [5])")
    turn = agent.send(order("python_eval", code=f"x = 2\n{SPIN}"))
    started(tmp_path)
    turn.cancel()
    assert run(agent, "x, next(lazy)") == "(1, 5)"
    assert "outcome is unknown" in run(agent, "import os; os._exit(1)")
    assert run(agent, "x") == "[These variables could not be restored, and are gone: lazy]\n1"


def test_each_agent_has_its_own_interpreter_which_ends_with_the_runtime(tmp_path):
    tools = CodeTools(tmp_path, approval=False)
    with greenroom.Runtime() as rt:
        pids = {run(rt.spawn(name, llm=obedient, tools=[tools]), PID) for name in "ab"}
        assert len(pids) == 2 and all(map(is_running, pids))
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.slow
def test_a_busy_interpreter_does_not_outlive_a_killed_host(tmp_path):
    source = (
        "import greenroom, sys; from greenroom.testing import *\n"
        "tools = [greenroom.CodeTools('.', approval=False)]\n"
        "greenroom.spawn('a', llm=ScriptedModel(call('python_eval', code=sys.argv[1])), tools=tools).chat('go')"
    )
    code = f"import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n{SPIN}"
    with subprocess.Popen([sys.executable, "-c", source, code], cwd=tmp_path) as host:
        try:
            pid = started(tmp_path)
        finally:
            host.kill()
    wait_until(lambda: not is_running(pid))


@pytest.mark.slow
def test_it_attaches_to_a_jupyter_kernel_and_leaves_it_running(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    manager = KernelManager(connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=str(tmp_path))
    notebook = manager.client()
    try:
        notebook.start_channels()
        notebook.wait_for_ready(PATIENCE * 2)
        notebook.execute("x = 21", reply=True, timeout=PATIENCE)
        with greenroom.Runtime() as rt:
            agent = coder(rt, tmp_path, kernel=manager.connection_file)
            assert run(agent, "print('hi'); x * 2") == "hi\n42"
            failure = run(agent, "1 / 0")
            assert "ZeroDivisionError" in failure and "\x1b" not in failure
            turn = agent.send(order("python_eval", code=SPIN))
            started(tmp_path)
            turn.cancel()
            assert run(agent, "x") == "21"
        assert manager.is_alive()
    finally:
        notebook.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_damaged_connection_file_is_named_as_the_cause(rt, tmp_path):
    (tmp_path / "kernel.json").write_text("{")
    assert "kernel cannot be reached" in run(coder(rt, tmp_path, kernel=tmp_path / "kernel.json"), "1")


@pytest.mark.parametrize(
    "options",
    [
        {"root": "no/such"},
        {"python": "no/such"},
        {"kernel": "no/such"},
        {"approval": "no"},
        {"startup": 1},
        {"root": None},
        {"targets": {"project": {}}},
        {"targets": {"app": 1}},
        {"variables_kb": -1},
    ],
)
def test_bad_settings_are_refused(tmp_path, options):
    with pytest.raises(greenroom.UsageError):
        CodeTools(**{"root": tmp_path} | options)


@pytest.mark.slow
def test_the_least_recently_used_interpreter_makes_way(rt, tmp_path):
    tools = CodeTools(tmp_path, approval=False)
    agents = [rt.spawn(f"a{number}", llm=obedient, tools=[tools]) for number in range(17)]
    pids = [run(agent, PID) for agent in agents]
    wait_until(lambda: not is_running(pids[0]))
    assert run(agents[1], "os.getpid()") == pids[1]
    assert run(agents[0], "os.getpid()").isdigit()


@pytest.mark.slow
def test_code_that_ignores_an_interrupt_is_killed(rt, tmp_path):
    agent = coder(rt, tmp_path)
    turn = agent.send(order("python_eval", code=f"import signal; signal.signal(2, signal.SIG_IGN)\n{SPIN}"))
    pid = started(tmp_path)
    turn.cancel()
    assert run(agent, PID) != pid
    wait_until(lambda: not is_running(pid))


def test_the_model_is_told_of_an_edited_module_until_it_is_reloaded(rt, tmp_path):
    (tmp_path / "prices.py").write_text("TAX = 19\n")
    (tmp_path / "other.py").write_text("X = 1\n")
    agent = coder(rt, tmp_path, startup="import importlib, prices")
    assert run(agent, "prices.TAX") == "19"
    (tmp_path / "prices.py").write_text("TAX = 20\n")
    for code in "prices.TAX", "import prices; assert prices.TAX == 20":
        assert run(agent, code).startswith("[Stale modules: prices. ")
    assert run(agent, "importlib.reload(prices).TAX") == "20"
    edit = "import other, pathlib; pathlib.Path('other.py').write_text('X = 2')"
    assert run(agent, edit).startswith("[Stale modules: other. ")
    assert run(agent, "importlib.reload(other).X") == "2"
