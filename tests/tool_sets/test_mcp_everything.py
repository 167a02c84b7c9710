"""The MCP project's own test server. Its `gzip-file-as-resource` fetches from the network, so it is never offered."""

import json
import shutil
from subprocess import DEVNULL

import psutil
import pytest

import greenroom
from greenroom import MCP
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, ROOT, missing, wait_until
from support.mcp_processes import listening
from support.servers import free_port
from support.tool_sets import obedient, offered, order, use

pytestmark = pytest.mark.slow

PROGRAM = ROOT / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
# The server would listen on every interface, and has no setting for that.
ON_LOOPBACK = (
    "data:text/javascript,import { Server } from 'node:net'; const { listen } = Server.prototype;"
    "Server.prototype.listen = function (port, ready) { return listen.call(this, port, '127.0.0.1', ready); };"
)
ASK = "all_trigger-elicitation-request"


@pytest.fixture(scope="module", params=["stdio", "http", "sse"])
def config(request, tmp_path_factory):
    node = shutil.which("node") or missing("Node.js")
    if not PROGRAM.exists():
        missing("@modelcontextprotocol/server-everything")

    def write(**entry):
        entry |= {"type": request.param, "disabledTools": ["gzip-file-as-resource"]}
        file = tmp_path_factory.mktemp("everything") / ".mcp.json"
        file.write_text(json.dumps({"mcpServers": {"all": entry}}))
        return file

    if request.param == "stdio":
        yield write(command=node, args=[str(PROGRAM)])
        return
    port = free_port()
    mode, path = ("sse", "sse") if request.param == "sse" else ("streamableHttp", "mcp")
    words = [node, "--import", ON_LOOPBACK, PROGRAM, mode]
    with listening(port, words, env={"PORT": str(port)}, stdout=DEVNULL, stderr=DEVNULL) as process:
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        yield write(url=f"http://127.0.0.1:{port}/{path}")


@pytest.fixture
def servers(config):
    return MCP.load(config, connect_timeout=PATIENCE)


def spawn(rt, servers, name="a", **options):
    agent = rt.spawn(name, llm=obedient, tools=servers, **options)
    wait_until(lambda: ASK in offered(agent))  # The server adds it after the handshake.
    return agent


def test_tools_and_resources(rt, servers):
    events = []
    agent = spawn(rt, servers, subscribers=[events.append])
    assert "all_gzip-file-as-resource" not in offered(agent)
    assert use(agent, "all_echo", message="é😀") == "Echo: é😀"
    assert use(agent, "all_get-sum", a=2, b=3) == "The sum of 2 and 3 is 5."
    assert json.loads(use(agent, "all_get-structured-content", location="Chicago"))["temperature"] == 36
    use(agent, "all_get-tiny-image")
    assert "image" in [part["type"] for part in agent.history()[-2]["content"]]
    assert "completed" in use(agent, "all_trigger-long-running-operation", duration=0.2, steps=2)
    wait_until(lambda: any(event.type == "tool_update" for event in events))

    listed = json.loads(use(agent, "all_list_resources"))
    assert use(agent, "all_read_resource", uri=listed["resources"][0]["uri"]).startswith("# Everything Server")
    for template in listed["templates"]:
        uri = template["uri_template"].format(resourceId=7)
        assert use(agent, "all_read_resource", uri=uri).startswith("Resource 7: ")


def test_prompts(rt, servers):
    agent = rt.spawn("a", llm=lambda prompt: prompt["messages"][-1]["content"], tools=servers)
    assert ("all:args-prompt", "<city> [state]") in [(command.name, command.hint) for command in agent.commands()]
    assert agent.chat("/all:args-prompt Albany New York").content == "What's weather in Albany, New York?"
    assert "Resource 3: " in agent.chat("/all:resource-prompt Text 3").content
    with pytest.raises(greenroom.Error, match="/all:resource-prompt failed"):
        agent.chat("/all:resource-prompt Sound 3")


def test_a_call_stays_open_through_a_pause(rt, servers):
    agent = spawn(rt, servers, limits=greenroom.Limits(tool_seconds=PATIENCE))
    (question,) = agent.chat(order(ASK)).pending
    assert question.expires == pytest.approx(question.timestamp + 3600)
    assert use(spawn(rt, servers, "b"), "all_echo", message="meanwhile") == "Echo: meanwhile"
    (question,) = agent.resume(question.id, {"name": 5}).pending
    assert "- Name: Ada" in agent.resume(question.id, {"name": "Ada"}).content

    (question,) = agent.chat(order(ASK)).pending
    assert "declined" in agent.deny(question.id).content

    (question,) = agent.chat(order("all_trigger-url-elicitation", url="http://127.0.0.1/pay")).pending
    assert question.payload["url"] == "http://127.0.0.1/pay"
    assert '"accept"' in agent.approve(question.id).content

    assert agent.chat(order(ASK)).status == "paused"
    assert use(agent, "all_echo", message="instead") == "Echo: instead"
    assert agent.pending() == []


def test_a_question_goes_to_the_conversation_whose_call_asked(rt, servers):
    events = []
    busy, one, two = (
        spawn(rt, servers, "busy", subscribers=[events.append]),
        spawn(rt, servers),
        spawn(rt, servers, "b"),
    )
    turn = busy.send(order("all_trigger-long-running-operation", duration=1, steps=10))
    wait_until(lambda: any(event.type == "tool_update" for event in events))
    (first,), (second,) = one.chat(order(ASK)).pending, two.chat(order(ASK)).pending
    assert turn.result().status == "done"
    assert "- Name: Two" in two.resume(second.id, {"name": "Two"}).content
    assert "- Name: One" in one.resume(first.id, {"name": "One"}).content


def test_questions_that_could_be_either_conversations_reach_neither(rt, servers):
    events = []
    busy = spawn(rt, servers, "busy", subscribers=[events.append])
    askers = [spawn(rt, servers, name) for name in ("one", "two")]
    busy.send(order("all_trigger-long-running-operation", duration=2, steps=20))
    wait_until(lambda: any(event.type == "tool_update" for event in events))
    for turn in [agent.send(order(ASK)) for agent in askers]:
        assert "cannot tell which call asks this" in turn.result().content


def test_two_calls_of_one_reply_can_both_ask(rt, servers):
    spawn(rt, servers)
    agent = rt.spawn("both", llm=ScriptedModel([call(ASK), call(ASK)], "done"), tools=servers)
    reply = agent.chat("go")
    for name in ("One", "Two"):
        reply = agent.resume(reply.pending[0].id, {"name": name})
    results = "".join(message["content"] for message in agent.history() if message["role"] == "tool")
    assert reply.content == "done" and results.count("- Name: One") == results.count("- Name: Two") == 1


def test_a_call_that_a_restart_cut_off_at_its_question_is_not_repeated(servers, tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        (question,) = spawn(rt, servers).chat(order(ASK)).pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        reply = rt.spawn("a", llm=obedient, tools=servers).resume(question.id, {"name": "Ada"})
    assert reply.status == "done" and "outcome is unknown" in reply.content
