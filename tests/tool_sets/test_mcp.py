import asyncio
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

import greenroom
from greenroom import MCP
from support import PATIENCE, missing, wait_until
from support.mcp_processes import command, is_listening, lines, stdio
from support.servers import free_port
from support.tool_sets import is_running, obedient, offered, order, use


def echo(text: str):
    return f"own: {text}"


def test_a_stdio_server_gives_results_progress_errors_and_new_tools_and_gets_no_keys(rt, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-host")
    events = []
    server = stdio(tmp_path, env={"SERVICE_TOKEN": "very-secret-token"})
    agent = rt.spawn("a", llm=obedient, tools=[server], subscribers=[events.append])
    assert use(agent, "echo", text="é\n😀") == "first: é\n😀"
    assert use(agent, "files_read_all") == "odd"
    assert "not valid" in use(agent, "echo", text=1)
    names = use(agent, "variables").split()
    assert "SERVICE_TOKEN" in names and "OPENAI_API_KEY" not in names
    assert use(agent, "refuse").endswith("bad key [key]")
    assert agent.history()[-2]["is_error"]
    use(agent, "picture")
    assert [part["type"] for part in agent.history()[-2]["content"]] == ["text", "image"]
    wait_until(lambda: any(event.type == "tool_update" for event in events))
    wait_until(lambda: use(agent, "grow") and "grown" in offered(agent))


def test_a_call_that_the_server_dies_in_is_not_repeated_and_the_next_reconnects(rt, tmp_path):
    agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path)])
    assert "outcome is unknown" in use(agent, "die")
    assert use(agent, "echo", text="again") == "first: again"
    assert lines(tmp_path / "calls") == ["die"]


def test_overlapping_runs_share_one_server_through_cancels_and_timeouts_and_close_ends_it(tmp_path):
    server = stdio(tmp_path)
    with greenroom.Runtime() as rt:
        agents = [rt.spawn(f"a{n}", llm=obedient, tools=[server]) for n in range(10)]
        rt.spawn("cancelled", llm=obedient, tools=[server]).send(order("hang")).cancel()
        turns = [agent.send(order("echo", text=agent.name)) for agent in agents]
        assert [turn.result().content for turn in turns] == [f"first: a{n}" for n in range(10)]
        hasty = rt.spawn("hasty", llm=obedient, tools=[server], limits=greenroom.Limits(tool_seconds=0.05))
        assert "outcome is unknown" in use(hasty, "hang")
        agents[0].stop()

        async def elsewhere():
            async with greenroom.Runtime() as other:
                return await other.spawn("b", llm=obedient, tools=[server]).aio.chat(order("echo", text="b"))

        assert asyncio.run(elsewhere()).content == "first: b"
        assert use(agents[1], "echo", text="still") == "first: still"
    pids = lines(tmp_path / "pids")
    assert len(pids) == 2 and not any(map(is_running, pids))


def test_clashing_names_are_all_reachable(rt, tmp_path):
    servers = [stdio(tmp_path, "one", tools=["echo"]), stdio(tmp_path, "two", tools=["echo"], prefix="two")]
    own = [greenroom.tool(echo, name=name) for name in ("echo", "echo_2", "two_echo")]
    agent = rt.spawn("a", llm=obedient, tools=[*servers, *own])
    assert {name: use(agent, name, text="")[:3] for name in offered(agent)} == {
        **dict.fromkeys(("echo", "echo_2", "two_echo"), "own"),
        "echo_3": "one",
        "two_echo_2": "two",
    }


@pytest.mark.slow
def test_a_server_that_is_down_leaves_the_other_tools_and_joins_when_it_is_up(rt, tmp_path):
    (tmp_path / "down").touch()
    agent = rt.spawn("a", llm=obedient, tools=[echo, stdio(tmp_path, prefix="s")])
    assert use(agent, "echo", text="hi") == "own: hi"
    assert offered(agent) == ["echo"]
    (tmp_path / "down").unlink()
    wait_until(lambda: "s_echo" in offered(agent))


def test_only_the_first_turn_waits_for_a_silent_server(rt, tmp_path):
    source = "import os, sys; print(os.getpid(), file=open('pids', 'a'), flush=True); sys.stdin.read()"
    silent = MCP([sys.executable, "-Sc", source], cwd=tmp_path, connect_timeout=0.3)
    agent = rt.spawn("a", llm=obedient, tools=[echo, silent])
    assert [use(agent, "echo", text="hi") for _ in range(30)] == ["own: hi"] * 30
    assert len(lines(tmp_path / "pids")) < 30


@pytest.mark.slow
def test_an_approval_outlasts_a_restart_with_its_server_down(tmp_path):
    def spawn(rt):
        return rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, approval=["echo"])])

    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = spawn(rt)
        assert use(agent, "files_read_all") == "odd"
        (question,) = agent.chat(order("echo", text="approved")).pending
    (tmp_path / "down").touch()
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = spawn(rt)
        assert [pending.id for pending in agent.pending()] == [question.id]

        async def approve():
            reply = asyncio.create_task(agent.aio.approve(question.id))
            await asyncio.to_thread(wait_until, lambda: len(lines(tmp_path / "refused")) > 1)
            (tmp_path / "down").unlink()
            return await reply

        assert asyncio.run(approve()).content == "first: approved"


@pytest.mark.slow
def test_a_slip_in_a_name_that_needs_approval_is_an_error(rt, tmp_path):
    agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, approval=["ecko"])])
    with pytest.raises(greenroom.UsageError, match=r"no tool 'ecko'; it has: echo"):
        use(agent, "echo", text="hi")


@pytest.mark.slow
def test_a_busy_server_does_not_outlive_a_killed_host(tmp_path):
    source = (
        "import greenroom, sys; from greenroom.testing import *\n"
        "greenroom.spawn('a', llm=ScriptedModel(call('block')), tools=[greenroom.MCP(sys.argv[1:])]).chat('go')"
    )
    with subprocess.Popen([sys.executable, "-c", source, *command(tmp_path)]) as host:
        try:
            wait_until(lambda: lines(tmp_path / "calls"))
        finally:
            host.kill()
    (pid,) = lines(tmp_path / "pids")
    wait_until(lambda: not is_running(pid))


@pytest.mark.slow
def test_an_http_server_gets_its_headers_and_may_restart(rt, tmp_path):
    port = free_port()
    started = []

    def start(label):
        started.append(subprocess.Popen(command(tmp_path, label, str(port))))
        wait_until(lambda: is_listening(port))

    try:
        start("old")
        server = MCP(
            url=f"http://127.0.0.1:{port}/mcp",
            headers={"Authorization": "Bearer very-secret-token"},
            approval=lambda name, arguments: arguments.get("text") == "risky",
        )
        agent = rt.spawn("a", llm=obedient, tools=[server])
        assert use(agent, "echo", text="x" * 2_000_000).startswith("old: xxx")
        assert use(agent, "refuse").endswith("bad key Bearer [key]")
        assert "outcome is unknown" in use(agent, "die")
        started[0].wait()
        assert "The tool did not run" in use(agent, "echo", text="hi")
        (question,) = agent.chat(order("echo", text="risky")).pending
        started.append(subprocess.Popen(command(tmp_path, "new", str(port))))
        assert agent.approve(question.id).content == "new: risky"
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_refused_key_is_logged_by_its_status(rt, caplog):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            server = MCP(url=f"http://127.0.0.1:{http.server_port}/mcp?key=very-secret")
            assert offered(rt.spawn("a", llm=obedient, tools=[echo, server])) == ["echo"]
        finally:
            http.shutdown()
    assert "HTTP 401" in caplog.text and "very-secret" not in caplog.text


@pytest.mark.slow
def test_the_reference_time_server_works(rt):
    if find_spec("mcp_server_time") is None:
        missing("mcp-server-time")
    server = MCP([sys.executable, "-m", "mcp_server_time", "--local-timezone", "UTC"], connect_timeout=PATIENCE * 2)
    agent = rt.spawn("a", llm=obedient, tools=[server])
    result = use(agent, "convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    assert "T21:00:00+09:00" in json.loads(result)["target"]["datetime"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either command"),
        ({"command": [sys.executable], "url": "http://127.0.0.1"}, "either command"),
        ({"command": "python server.py"}, "command is a list"),
        ({"command": ["no-such-program-anywhere"]}, "was not found"),
        ({"command": [sys.executable], "cwd": "no/such/folder"}, "cwd must be a folder"),
        ({"command": [sys.executable], "env": {"TOKEN": None}}, "TOKEN"),
        ({"command": [sys.executable], "approval": "echo"}, "approval takes a list"),
        ({"command": [sys.executable], "prefix": "a b"}, "prefix is"),
        ({"command": [sys.executable], "timeout": "1"}, "timeout is"),
        ({"url": "ftp://user:secret@127.0.0.1"}, "url must"),
        ({"url": "http://127.0.0.1", "headers": {"Authorization": "secret\nmore"}}, "on one line"),
    ],
)
def test_bad_settings_are_refused_without_quoting_keys(options, message):
    with pytest.raises(greenroom.UsageError, match=message) as caught:
        MCP(**options)
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize(("verdict", "told"), [("deny", "was denied"), ("approve", "cannot be reached")])
def test_a_question_can_be_settled_though_its_server_stays_down(tmp_path, verdict, told):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, approval=True)])
        (question,) = agent.chat(order("echo", text="hi")).pending
    (tmp_path / "down").touch()
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[MCP(command(tmp_path), approval=True, connect_timeout=0.2)])
        result = getattr(agent, verdict)(question.id).content
        assert told in result and result.endswith("The tool did not run.")


@pytest.mark.slow
def test_resources_are_offered_only_where_there_are_some_and_obey_the_servers_rules(rt, tmp_path):
    assert "read_resource" not in offered(rt.spawn("bare", llm=obedient, tools=[stdio(tmp_path)]))
    agent = rt.spawn("a", llm=obedient, tools=[stdio(tmp_path, "library", prefix="s")])
    listed = json.loads(use(agent, "s_list_resources"))
    assert [each["uri"] for each in listed["resources"]] == ["notes://today", "notes://logo"]
    assert [each["uri_template"] for each in listed["templates"]] == ["notes://day/{day}"]
    assert use(agent, "s_read_resource", uri="notes://today") == "Buy bolts."
    assert use(agent, "s_read_resource", uri="notes://day/Monday") == "Nothing on Monday."
    use(agent, "s_read_resource", uri="notes://logo")
    assert [part["type"] for part in agent.history()[-2]["content"]] == ["image"]
    assert "refused the call" in use(agent, "s_read_resource", uri="notes://none")

    server = stdio(tmp_path, "library", tools=["echo", "read_resource"], exclude=["echo"], approval=True)
    guarded = rt.spawn("guarded", llm=obedient, tools=[server])
    assert offered(guarded) == ["read_resource"]
    assert guarded.chat(order("read_resource", uri="notes://today")).status == "paused"
