import asyncio
import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from greenroom.cli import main
from support import PATIENCE, wait_until
from support.serving import AUTHORIZATION, attached, connect, get, post, server_process, write_target

RELEASE_WHEN_CLOSING = """
close = rt.aio.close

async def release_and_close(drain=0):
    __import__("threading").Timer(0.1, model.go.set).start()
    await close(drain=drain)

rt.aio.close = release_and_close
"""


def test_definitions_are_served_on_loopback_with_a_new_token(tmp_path):
    (tmp_path / "bob.json").write_text(
        json.dumps({"id": "bob", "name": "Bob", "description": "A helper.", "goal": "Help."})
    )
    with server_process(tmp_path, "bob.json", "--store", "store.db", GREENROOM_TOKEN="") as (_, address):
        url, token = address.split("#token=")
        assert url.startswith("http://127.0.0.1:")
        with connect(url, {"authorization": f"Bearer {token}"}) as client:
            assert "hi" in post(client, "chat", "bob", message="hi").json()["content"]
            assert client.get("/api/kinds", headers=AUTHORIZATION).status_code == 401


def test_sigterm_lets_a_turn_finish_and_ends_its_streams(tmp_path):
    with (
        server_process(tmp_path, more=RELEASE_WHEN_CLOSING) as (process, url),
        connect(url) as client,
        attached(client, "alice") as stream,
    ):
        post(client, "send", "alice", message="hold")
        stream.until("chunk")
        process.terminate()
        assert [event["reply"]["content"] for event in stream if event["type"] == "done"] == ["before after"]
        assert process.wait(PATIENCE) == 0


def test_an_open_turn_goes_on_after_a_restart_and_its_client_is_told_of_the_gap(tmp_path):
    with (
        server_process(tmp_path, "served:rt", "--drain", 0, TEST_STORE="store.db") as (process, url),
        connect(url) as client,
        attached(client, "support/1") as stream,
    ):
        post(client, "send", "support/1", message="hold")
        stream.until("chunk")
        process.terminate()
        assert process.wait(PATIENCE) == 0
    with server_process(tmp_path, TEST_STORE="store.db", TEST_GO="1") as (_, url), connect(url) as client:
        wait_until(lambda: get(client, "agents", prefix="support").json()["agents"][0]["state"] == "idle")
        with attached(client, "support/1", stream.last_id) as stream:
            assert stream.until("gap")[1:] == [{"type": "gap", "reason": "unknown_id"}]
        assert get(client, "history", agent="support/1").json()["messages"][-1]["content"] == "before after"


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["nowhere"], "not a file or a folder"),
        (["os:nothing"], "cannot be imported"),
        (["os:path"], "not a greenroom.Runtime"),
        (["os:path", "--store", "a.db"], "--store is for definitions"),
        (["os:path", "--port", "70000"], "cannot listen"),
    ],
)
def test_a_wrong_command_says_what_is_wrong(words, error, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    assert main(["serve", "--port", "0", *words]) == 1
    assert error in capsys.readouterr().err


def test_an_mcp_client_talks_to_agents_and_kinds(tmp_path):
    environment = write_target(tmp_path, "print('noise')\nrt.spawn('a b')\nrt.spawn('a/b')")
    words = ["-m", "greenroom", "mcp", "served:rt"]
    server = StdioServerParameters(command=sys.executable, args=words, env=environment, cwd=tmp_path)

    async def talk():
        async with Client(server) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                return result.is_error, result.content[0].text

            assert [tool.name for tool in (await client.list_tools()).tools] == ["a_b", "a_b_2", "alice", "support"]
            assert await call("alice", message="hi") == (False, "[hi]")
            assert await call("support", message="one", key="k") == (False, "[one]")
            assert await call("support", message="two", key="k") == (False, "[one][[one]][two]")
            assert await call("support", message="two") == (True, "UsageError: this tool needs a key")
            failed, text = await call("alice", message="fail")
            assert failed and text.startswith("ModelError") and "no way" not in text
            failed, text = await call("alice", message="stop length")
            assert failed and "'length'" in text and text.endswith("Transfer 10")
            assert "waits for a person" in (await call("alice", message='call pay {"amount": 1}'))[1]

    asyncio.run(talk())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "complaint"), [(b"\xff\xfe{\0", b"not UTF-8"), (b"x" * (33 << 20), b"32 MB")], ids=len
)
def test_the_mcp_server_ends_at_input_that_it_cannot_take(tmp_path, line, complaint):
    command = [sys.executable, "-m", "greenroom", "mcp", "served:rt"]
    done = subprocess.run(command, input=line, cwd=tmp_path, env=write_target(tmp_path), capture_output=True)
    assert done.returncode == 1 and complaint in done.stderr and b"Traceback" not in done.stderr


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(tmp_path):
    with server_process(tmp_path, TEST_STORE="store.db", TEST_GO="1") as (_, url):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}openapi.json", "--seed", "1", "-n", "25"]
        command += ["-H", f"Authorization: {AUTHORIZATION['authorization']}", "--phases", "coverage,fuzzing"]
        command += ["--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"]
        # Random names only find 404s, so a second run aims at an agent. A stream of events never ends.
        (tmp_path / "aimed.toml").write_text('[parameters]\nagent = "support/fuzzed"\n')
        aimed = [*command[:3], "--config-file", "aimed.toml", *command[3:]]
        for words in (command, aimed):
            done = subprocess.run(
                [*words, "--exclude-path", "/api/events"], cwd=tmp_path, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
        with connect(url) as client:
            assert get(client, "history", agent="support/fuzzed").json()["messages"]
