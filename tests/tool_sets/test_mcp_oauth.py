import json
import logging
import sys
import webbrowser

import httpx
import pytest
from mcp.client.oauth import BearerAuth

import greenroom
from greenroom import MCP
from greenroom.cli import main
from support import ROOT, wait_until
from support.mcp_processes import lines, listening
from support.servers import free_port
from support.tool_sets import obedient, offered, use

pytestmark = pytest.mark.slow


@pytest.fixture
def url(tmp_path, monkeypatch):
    """A server, a data folder of the test's own, and a browser whose user agrees at once."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(webbrowser, "open", lambda start: httpx.get(start, follow_redirects=True))
    port = free_port()
    with listening(port, [sys.executable, ROOT / "tests/support/oauth_mcp_server.py", tmp_path, str(port)]):
        yield f"http://127.0.0.1:{port}/mcp"


def revoke(folder, tokens):
    (folder / "revoked").write_text("\n".join(tokens) + "\n")


def test_a_login_is_stored_refreshed_and_ended_and_no_token_gets_out(url, tmp_path, caplog, capsys):
    caplog.set_level(logging.INFO)
    events = []
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[MCP(url=url)], subscribers=[events.append])
        assert offered(agent) == [] and "greenroom mcp login" in caplog.text
        assert not (tmp_path / "data").exists()
        assert main(["mcp", "login", url]) == 0
        wait_until(lambda: offered(agent) == ["whoami"])
        assert use(agent, "whoami") == "you are Bearer [key]"

    (file,) = (tmp_path / "data/greenroom/mcp").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[MCP(url=url)], subscribers=[events.append])
        for issued in (4, 6):  # First on connecting, and then in a call.
            revoke(tmp_path, lines(tmp_path / "tokens")[::2])
            assert use(agent, "whoami") == "you are Bearer [key]"
            assert len(lines(tmp_path / "tokens")) == issued

        revoke(tmp_path, lines(tmp_path / "tokens"))
        result = use(agent, "whoami")
        assert "greenroom mcp login" in result and result.endswith("The tool did not run.")
        assert main(["mcp", "login", url]) == 0
        assert use(agent, "whoami") == "you are Bearer [key]"

        assert main(["mcp", "logout", url]) == 0
        assert lines(tmp_path / "tokens")[-1] in lines(tmp_path / "revoked")
        assert "greenroom mcp login" in use(agent, "whoami")

    assert len(lines(tmp_path / "calls")) == 4
    assert any(event.type == "tool_update" for event in events)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*")).decode("latin-1")
    seen = stored + caplog.text + repr(events) + "".join(capsys.readouterr())
    assert "you are Bearer" in stored and not [token for token in lines(tmp_path / "tokens") if token in seen]


def test_a_server_of_a_file_logs_in_by_name_with_its_own_client(url, rt, tmp_path):
    port = free_port()
    entry = {"type": "http", "url": url, "oauth": {"clientId": f"by-hand-{port}", "callbackPort": port}}
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"work": entry}}))
    assert main(["mcp", "login", "work"]) == 0
    assert lines(tmp_path / "clients") == [f"by-hand-{port}"]
    revoke(tmp_path, lines(tmp_path / "tokens")[:1])
    assert use(rt.spawn("a", llm=obedient, tools=MCP.load()), "work_whoami") == "you are Bearer [key]"

    own = MCP(url=url, auth=BearerAuth(lines(tmp_path / "tokens")[-2]))
    assert use(rt.spawn("own", llm=obedient, tools=[own]), "whoami") == "you are Bearer [key]"
    other = MCP(url=url, headers={"Authorization": "Bearer of-another-account"})
    assert offered(rt.spawn("other", llm=obedient, tools=[other])) == []


def test_a_login_that_cannot_work_says_why(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".mcp.json").write_text('{"mcpServers": {"local": {"command": "x"}}}')
    for words, message in [
        (["login"], "`login SERVER`"),
        (["login", "remote"], "has no server 'remote'; it has: local"),
        (["login", "local"], "only a server with a url"),
        (["login", f"http://127.0.0.1:{free_port()}/mcp?key=very-secret"], "the login failed"),
    ]:
        assert main(["mcp", *words]) == 1
        error = capsys.readouterr().err
        assert message in error and "very-secret" not in error
