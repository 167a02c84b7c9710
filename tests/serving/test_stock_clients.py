"""The npm packages `@ag-ui/client` and `ai`, against a server on loopback."""

import asyncio
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import greenroom
from support import PATIENCE, ROOT, missing
from support.front_ends import LOCATE, PAY, Planner, by_headers, child_that_pays, define_shop, plan
from support.serving import pay, serving

pytestmark = pytest.mark.slow

PACKAGES = {"ag-ui": "@ag-ui/client", "vercel": "ai"}
WHERE = pytest.mark.parametrize("query", ["agent=shop", "agent=shop/acme:1&remember=true"], ids=["one-off", "stored"])
PLANS = pytest.mark.parametrize(
    ("rounds", "answer"),
    [
        ([["locate"], [PAY]], "Oslo | paid 5."),
        ([[PAY, "locate", PAY], ["ask_name"]], "paid 5 | Oslo | paid 5 | they said Ada."),
        ([[("clerk", {"task": plan([PAY])}), "locate"]], "paid 5. | Oslo."),
    ],
    ids=["in turn", "at once", "a child's"],
)


def drive(rt, protocol, message, query="agent=shop", on_resume=None, **more):
    """What the client has after the turn. It then sends one more message, which brings all that back."""
    if not (shutil.which("node") and (ROOT / "node_modules" / PACKAGES[protocol]).exists()):
        missing(f"Node.js with {PACKAGES[protocol]}")
    with serving(rt, by_headers) as client:
        url = f"{str(client.base_url).rstrip('/')}/{protocol}?{query}"
        given = {"url": url, "headers": {"x-can": "approve answer"}, "message": message, "tool": LOCATE, **more}
        command = ["node", Path(__file__).parent / "clients" / f"{protocol}.mjs", json.dumps(given)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            (deadline := threading.Timer(PATIENCE, process.kill)).start()
            if on_resume and process.stdout.readline():
                on_resume()
            printed, warned = process.communicate()
            deadline.cancel()
    assert (process.returncode, warned) == (0, "")
    return json.loads(printed)


def results(model):
    return [message["content"] for message in model.prompts[-1]["messages"] if message["role"] == "tool"]


@WHERE
@PLANS
def test_ag_ui_completes_a_turn_with_its_own_tool_and_an_approval(rt, query, rounds, answer):
    model = define_shop(rt, child_that_pays())
    seen = drive(rt, "ag-ui", plan(*rounds), query)
    assert seen["messages"][-1]["content"] == answer
    assert seen["ran"] == [{"name": "locate", "arguments": "{}"}]
    assert sorted(results(model)) == sorted(answer[:-1].split(" | "))


@WHERE
@PLANS
def test_use_chat_completes_a_turn_with_its_own_tool_and_an_approval(rt, query, rounds, answer):
    model = define_shop(rt, child_that_pays())
    seen = drive(rt, "vercel", plan(*rounds), query)
    _, reply = seen["messages"]
    *_, thought, text, source = reply["parts"]
    assert (thought["text"], text["text"], source["url"]) == ("Hmm.", answer, "https://example.com/a")
    assert {part["state"] for part in reply["parts"] if "toolCallId" in part} == {"output-available"}
    assert seen["ran"].count("locate") == 1 and results(model) == answer[:-1].split(" | ")


@pytest.mark.parametrize("protocol", PACKAGES)
def test_a_client_runs_a_tool_that_needs_approval_once_it_has_that(rt, protocol):
    model = define_shop(rt, middleware=[greenroom.ToolApproval()])
    assert len(drive(rt, protocol, plan(["locate"]))["ran"]) == 1 and results(model) == ["Oslo"]


def test_use_chat_shows_a_denial_and_does_not_run_the_denied_tool(rt):
    define_shop(rt, middleware=[greenroom.ToolApproval()])
    seen = drive(rt, "vercel", plan(["locate"]), approved=False)
    parts = seen["messages"][-1]["parts"]
    assert [part["state"] for part in parts if "toolCallId" in part] == ["output-denied"] and not seen["ran"]
    assert "denied: Too much" in parts[-2]["text"]


@WHERE
def test_use_chat_gets_its_whole_message_back_after_a_reload(rt, query):
    planner, go = Planner(), threading.Event()

    async def hesitant(prompt):
        async for piece in planner(prompt):
            yield piece
            while piece == "Oslo | paid 5" and not go.is_set():
                await asyncio.sleep(0.002)

    rt.define("shop", llm=hesitant, tools=[pay])
    seen = drive(rt, "vercel", plan(["locate"], [PAY]), query, go.set, reloadAt="paid 5")
    parts = seen["messages"][-1]["parts"]
    assert [part["output"] for part in parts if "toolCallId" in part] == ["Oslo", "paid 5"]
    assert (parts[-2]["text"], seen["ran"]) == ("Oslo | paid 5.", ["locate"])
