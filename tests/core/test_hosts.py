"""Fitting into a Python program: loops, threads, exit and logs."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading

import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel
from support import PATIENCE, run_python, wait_until


def test_blocking_calls_work_without_inside_and_after_a_loop(rt):
    agent = rt.spawn("a", llm=ScriptedModel(then="ok"))

    async def as_in_a_notebook():
        assert agent.chat("blocking").content == "ok"
        assert (await agent.aio.chat("async")).content == "ok"
        assert (await agent.send("sent")).content == "ok"
        assert len([event async for event in agent.chat_stream("streamed")]) == 4

    agent.chat("before")
    asyncio.run(as_in_a_notebook())
    asyncio.run(as_in_a_notebook())
    assert agent.chat("after").content == "ok"


def test_async_with_runs_on_the_applications_loop_and_refuses_to_block_it():
    async def main():
        async def llm(prompt):
            return str(asyncio.get_running_loop() is loop)

        loop = asyncio.get_running_loop()
        async with greenroom.Runtime() as rt:
            agent = rt.spawn("a", llm=llm)
            for blocking in (lambda: agent.chat("no"), agent.history, agent.cancel, agent.clear_history, rt.close):
                with pytest.raises(greenroom.Deadlock, match="aio"):
                    blocking()
            assert rt.get("a") == agent
            assert (await agent.aio.chat("yes")).content == "True"
            assert (await asyncio.to_thread(agent.chat, "from a thread")).content == "True"
            assert len(await agent.aio.history()) == 4

    asyncio.run(main())


def test_cancelling_the_task_cancels_the_turn(rt):
    model = ScriptedModel(Fault(), "ok")
    agent = rt.spawn("a", llm=model)

    async def main():
        task = asyncio.create_task(agent.aio.chat("stall"))
        await asyncio.to_thread(wait_until, lambda: model.prompts)
        task.cancel()
        return await agent.aio.chat("next", timeout=PATIENCE)

    assert asyncio.run(main()).content == "ok"


def test_a_caller_gets_an_error_when_the_applications_loop_ends():
    async def main():
        agent = greenroom.Runtime(loop=asyncio.get_running_loop()).spawn("a", llm=ScriptedModel(Fault()))
        turn = agent.send("hi")
        await turn.accepted
        return agent, turn

    agent, turn = asyncio.run(main())
    for waiting in (lambda: turn.result(PATIENCE), lambda: agent.chat("hi")):
        with pytest.raises(greenroom.AgentStopped):
            waiting()


def test_many_threads_share_one_agent(rt):
    agent = rt.spawn("a", llm=lambda prompt: prompt["messages"][-1]["content"])
    wrong = []

    def talk(name):
        wrong.extend(n for n in range(25) if agent.chat(f"{name} {n}").content != f"{name} {n}")

    threads = [threading.Thread(target=talk, args=(name,)) for name in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, agent.status().message_count) == ([], 400)


ENDLESS = """
import threading, greenroom
started = threading.Event()
def endless():
    print("started", flush=True)
    started.set()
    threading.Event().wait()
agent = greenroom.spawn("a", llm=lambda prompt: {"tool_calls": [{"name": "endless"}]}, tools=[endless])
"""


def test_the_default_runtime_never_holds_up_exit():
    assert run_python(ENDLESS + "agent.send('go'); started.wait()") == "started\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_cancels_the_turn_and_the_process_exits():
    program = f"""{ENDLESS}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    agent.chat("go")
except KeyboardInterrupt:
    agent.configure(llm=lambda prompt: "still here")
    print(agent.chat("next").content)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "still here\n"
    assert process.returncode == 0


def test_warnings_reach_standard_error_and_change_no_set_up():
    program = """
        import contextlib, io, logging, greenroom
        with contextlib.redirect_stderr(io.StringIO()) as errors, contextlib.suppress(greenroom.ModelError):
            greenroom.spawn("quiet").chat("hi")
            print(repr(errors.getvalue()))
            greenroom.spawn("a", llm=lambda prompt: 1 / 0).chat("hi")
        import structlog
        print("\\n  ZeroDivisionError" in errors.getvalue(), logging.root.handlers, structlog.is_configured())
    """
    assert run_python(program) == "''\nTrue [] False\n"


def test_logs_are_bound_to_the_agent_and_the_turn(rt, caplog):
    turn = None
    with caplog.at_level(logging.WARNING, "greenroom"), pytest.raises(greenroom.ModelError):
        turn = rt.spawn("alice", llm=lambda prompt: 1 / 0).send("hi")
        turn.result()
    assert f"event='turn failed' agent='alice' turn='{turn.id}'" in caplog.text


def test_logs_go_through_the_applications_structlog():
    program = """
        import greenroom, structlog
        structlog.configure(processors=[structlog.processors.JSONRenderer()])
        greenroom.spawn("alice").chat("hi")
    """
    assert '"agent": "alice"' in run_python(program)


def test_importing_loads_no_heavy_package():
    heavy = "{'httpx', 'aiohttp', 'pydantic', 'structlog', 'jsonschema', 'sqlite3'}"
    assert (
        run_python(f"import sys, greenroom; greenroom.spawn('a').chat('hi'); print({heavy} & set(sys.modules))")
        == "set()\n"
    )


def test_turns_that_never_suspend_still_let_the_loop_run():
    async def llm(prompt):
        return "at once"

    async def main():
        async with greenroom.Runtime() as rt:
            agent, other = rt.spawn("a", llm=llm, window=0), asyncio.create_task(asyncio.sleep(0))
            for _ in range(200):
                await agent.aio.chat("hi")
            assert other.done()

    asyncio.run(main())


def test_a_model_and_a_tool_each_run_in_a_task_that_is_not_the_callers():
    tasks = []

    async def slow():
        tasks.append(asyncio.current_task())
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    async def llm(prompt):
        tasks.append(asyncio.current_task())
        return {"tool_calls": [{"name": "slow"}]} if len(tasks) == 1 else prompt["messages"][-1]["content"]

    async def main():
        async with greenroom.Runtime() as rt:
            caller = asyncio.current_task()
            assert (await rt.spawn("a", llm=llm, tools=[slow]).aio.chat("hi")).content == "TimeoutError"
            assert len({caller, *tasks[:2]}) == 3
            assert asyncio.current_task() is caller

    asyncio.run(main())


def test_a_closed_runtimes_loop_finishes_its_clean_up_before_exit():
    program = """
        import asyncio, greenroom
        async def connection():
            try:
                yield
            finally:
                await asyncio.sleep(0.1)
                print("closed")
        held = connection()
        async def llm(prompt):
            return await anext(held) or "ok"
        with greenroom.Runtime() as rt:
            rt.spawn("a", llm=llm).chat("hi")
    """
    assert run_python(program) == "closed\n"


def test_a_first_reply_with_fields_needs_no_thread_of_the_applications_executor():
    program = """
        import asyncio, concurrent.futures, greenroom

        async def main():
            asyncio.get_running_loop().set_default_executor(concurrent.futures.ThreadPoolExecutor(1))
            async with greenroom.Runtime() as rt:
                agent = rt.spawn("a", llm=lambda prompt: {"content": "hi", "native": {"a": 1}})
                print((await asyncio.to_thread(agent.chat, "x", timeout=20)).content)

        asyncio.run(main())
    """
    assert run_python(program) == "hi\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_childs_subscriber_is_not_left_to_a_thread_of_the_parent():
    program = """
        import os, queue, greenroom

        def hears_the_end(name):
            events = queue.SimpleQueue()
            greenroom.spawn(name, subscribers=[events.put]).chat("hi")
            while events.get(timeout=20).type != "done":
                pass
            print(name, flush=True)

        hears_the_end("parent")
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            hears_the_end("child")
            os._exit(0)
    """
    assert run_python(program) == "parent\nchild\n"


def test_a_runtime_from_before_a_fork_says_what_to_do_and_still_works_in_the_parent():
    source = """
        import os, greenroom

        agent = greenroom.Runtime().spawn("a", llm=lambda prompt: "ok")
        agent.chat("before")
        if not os.fork():
            try:
                agent.chat("in the child", timeout=20)
            except greenroom.UsageError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(agent.chat("after").content)
    """
    refusal, reply = run_python(source).splitlines()
    assert ("after the fork" in refusal, reply) == (True, "ok")
