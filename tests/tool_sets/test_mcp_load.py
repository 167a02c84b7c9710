import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom import MCP
from support import PATIENCE, raw_mcp_server, wait_until
from support.tool_sets import obedient, offered, order

PAGES = json.dumps({"first": {"tools": [{"name": name, "inputSchema": {}} for name in "abc"]}})
RAW = {"command": sys.executable, "args": ["-S", raw_mcp_server.__file__, PAGES]}
REPORT = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('report', 'w'))"


def write(folder, text, name=".mcp.json"):
    file = folder / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return file


def test_each_server_is_a_tool_set_under_its_own_name_with_the_files_limits(rt, tmp_path):
    servers = {
        "one": RAW | {"type": "stdio", "tools": ["*"], "disabledTools": ["b", "gone"], "autoApprove": ["a"]},
        "my.second server": RAW | {"includeTools": ["b"], "env": None},
        "off": {"command": "${NOT_SET_ANYWHERE}", "disabled": True},
        "_comment": "People leave these.",
    }
    tools = MCP.load(write(tmp_path, {"mcpServers": servers}), approval={"one": ["a"]}, connect_timeout=PATIENCE)
    agent = rt.spawn("a", llm=obedient, tools=tools)
    assert offered(agent) == ["one_a", "one_c", "my_second_server_b"]
    assert [agent.chat(order(name)).status for name in ("one_c", "one_a")] == ["done", "paused"]


def test_variables_are_filled_once_and_the_server_runs_in_the_projects_folder(rt, tmp_path, monkeypatch):
    for name, value in {"A": "a ${B} \\1", "B": "b", "EMPTY": "", "API_KEY": "from-input", "OTHER": "x"}.items():
        monkeypatch.setenv(name, value)
    words = ["${A}", "${env:B}", "${NOT_SET_ANYWHERE:-http://x}", "${EMPTY:-d}", "${EMPTY}", "$B", "${workspaceFolder}"]
    entry = {
        "command": sys.executable,
        "args": ["-Sc", REPORT, *words, 80],
        "env": {"K": "${input:api-key}", "ON": True},
    }
    text = f'\ufeff// A comment.\r\n{{"inputs": [], "servers": {{"s": {json.dumps(entry)},}}}}'
    offered(rt.spawn("a", llm=obedient, tools=MCP.load(write(tmp_path, text, ".vscode/mcp.json"))))
    arguments, variables = json.loads(wait_until((tmp_path / "report").read_text))
    assert arguments == ["a ${B} \\1", "b", "http://x", "d", "", "$B", str(tmp_path), "80"]
    assert (variables["K"], variables["ON"]) == ("from-input", "true") and "OTHER" not in variables


def test_servers_can_be_chosen_so_that_a_broken_one_is_no_obstacle(tmp_path):
    file = write(tmp_path, {"good": RAW, "bad": {"command": "no-such-program-anywhere"}})
    assert len(MCP.load(file, servers=["good"])) == 1
    for options in ({"servers": ["god"]}, {"approval": {"god": True}}):
        with pytest.raises(greenroom.UsageError, match="no server 'god'; it has: good, bad"):
            MCP.load(file, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\n"mcpServers":\nx}', "is not JSON: line 3: Invalid value"),
        ("[" * 5000, "is not JSON"),
        (" " * 2**21, "over the limit"),
        ({"mcpServers": []}, "must hold"),
        ({"s": "python"}, "'s' must be an object"),
        ({"s": {}}, "'s': it has no command"),
        ({"s": {"type": "http"}}, "it has no url"),
        ({"s": {"type": "ws", "url": "ws://127.0.0.1"}}, "type is stdio, http or sse"),
        ({"s": RAW | {"args": "-m secret"}}, r"\$\.args"),
        ({"s": RAW | {"env": {"A": ["secret"]}}}, "each value in env"),
        ({"s": RAW | {"env": {"A": "secret${NOT_SET_ANYWHERE}"}}}, "NOT_SET_ANYWHERE is not set"),
        ({"s": {"command": "${MY_TOKEN}"}}, "was not found"),
        ({"s": {"url": "http://127.0.0.1", "headersHelper": "x"}}, "headersHelper is not supported"),
        ({"a.b": RAW, "a b": RAW}, "same prefix"),
    ],
    ids=lambda value: f"{value!s:.30}",
)
def test_a_faulty_file_is_refused_with_the_cause_and_without_keys(tmp_path, monkeypatch, content, message):
    monkeypatch.setenv("MY_TOKEN", "very-secret")
    file = write(tmp_path, content)
    with pytest.raises(greenroom.UsageError, match=message) as caught:
        MCP.load(file)
    assert str(caught.value).startswith(str(file)) and "secret" not in str(caught.value).removeprefix(str(file))


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text(max_size=5)
    | st.sampled_from([sys.executable, "${", "\0", "~x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
fields = st.sampled_from(["type", "command", "args", "env", "cwd", "url", "headers", "oauth", "tools"])


@settings(max_examples=100)
@given(st.sampled_from([RAW, {"url": "http://127.0.0.1"}]), st.dictionaries(fields, values, max_size=2))
def test_any_entry_loads_or_is_refused_by_name(tmp_path, base, changes):
    try:
        assert len(MCP.load(write(tmp_path, {"s": base | changes}))) == 1
    except greenroom.UsageError as error:
        assert "server 's'" in str(error)
