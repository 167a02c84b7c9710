"""What a caller can do and see with each grant, and without it."""

import pytest
from starlette.testclient import TestClient

import greenroom
from greenroom.server import Access, create_app
from greenroom.testing import ScriptedModel, call
from support.serving import get, post

NAME = "support/acme:1"
GRANTS = ["answer", "approve", "edit", "inspect", "invoke", "manage"]
PAY, ASK = 'call pay {"amount": 5}', "call ask_name {}"


@pytest.fixture
def granted(rt, model):
    """A function that gives the tenant's client, with these grants from now on."""
    can = []
    with TestClient(create_app(rt, authorize=lambda request: Access(tenant="acme", kinds="all", can=can))) as client:

        def with_grants(*grants):
            can[:] = grants
            return client

        yield with_grants


def resume_run(client, *entries):
    body = {"threadId": "t", "runId": "r", "messages": [], "resume": entries}
    return client.post("/ag-ui", params={"agent": NAME, "remember": True}, json=body)


def reply_to(client, id, route, fields):
    if route == "ag-ui":
        return resume_run(client, {"interruptId": id, "status": "resolved", **fields})
    return post(client, route, NAME, id=id, **fields)


@pytest.mark.parametrize(
    ("message", "route", "fields", "enough"),
    [
        (PAY, "approve", {}, ["approve", "edit"]),
        (PAY, "approve", {"arguments": {"amount": 9}}, ["edit"]),
        (PAY, "deny", {}, ["approve", "edit"]),
        (ASK, "resume", {"value": "Ada"}, ["answer"]),
        (ASK, "approve", {}, ["answer"]),
        (ASK, "deny", {}, ["answer"]),
        (PAY, "ag-ui", {"payload": {"approved": True}}, ["approve", "edit"]),
        (PAY, "ag-ui", {"payload": {"approved": True, "editedArgs": {"amount": 9}}}, ["edit"]),
        (PAY, "ag-ui", {"status": "cancelled"}, ["approve", "edit"]),
        (ASK, "ag-ui", {"payload": "Ada"}, ["answer"]),
    ],
)
def test_a_question_is_settled_only_with_its_own_grant(rt, granted, message, route, fields, enough):
    for grant in enough:
        [question] = post(granted(), "chat", NAME, message=message).json()["pending"]
        refused = reply_to(granted(*set(GRANTS).difference(enough)), question["id"], route, fields)
        assert refused.status_code == 403 and len(rt.pending()) == 1
        assert reply_to(granted(grant), question["id"], route, fields).status_code == 200 and not rt.pending()


def test_a_run_that_lacks_one_grant_settles_nothing(rt, granted):
    both = {"tool_calls": [{"name": "pay", "arguments": {"amount": 5}}, {"name": "ask_name", "arguments": {}}]}
    agent = rt.kinds()["support"]("acme:1")
    agent.configure(llm=ScriptedModel(both))
    entries = [{"interruptId": each.id, "status": "cancelled"} for each in agent.chat("hi").pending]
    for grant in ("approve", "answer"):
        assert resume_run(granted(grant), *entries).status_code == 403
    assert len(rt.pending()) == 2


def test_who_settled_a_question_takes_inspect(rt, granted):
    [question] = post(granted(), "chat", NAME, message=PAY).json()["pending"]
    rt.get(NAME).deny(question["id"], by="the auditor")
    late = [post(granted("approve", *more), "approve", NAME, id=question["id"]) for more in ([], ["inspect"])]
    assert [(each.status_code, "auditor" in each.text) for each in late] == [(409, False), (409, True)]


def test_a_graphs_state_is_set_with_invoke_and_seen_with_inspect(rt, granted):
    patch = {"margin": "<margin>", "messages": [{"role": "assistant", "content": "ok"}]}
    rt.define("claims", graph=greenroom.Graph().add_node("pay", lambda state: patch).add_edge(greenroom.START, "pay"))
    name, state = "claims/acme:1", {"note": "<note>"}
    assert post(granted(*set(GRANTS) - {"invoke"}), "invoke", name, state=state).status_code == 403
    assert not rt.summaries("claims")
    assert post(granted("invoke"), "invoke", name, state=state).json()["output"]["note"] == "<note>"
    for can in ([], ["inspect"]):
        assert ("<margin>" in post(granted(*can), "chat", name, message="hi", stream=True).text) == bool(can)
        assert ("<note>" in get(granted(*can), "timeline", agent=name).text) == bool(can)


@pytest.mark.parametrize("in_child", [False, True])
def test_details_and_system_messages_take_inspect(rt, granted, in_child):
    script = """async function chat() {
        host.append({ role: "system", content: "<added>" });
        host.append({ role: "assistant", content: await host.tool("stock", {}) });
    }"""
    options = {"script": script, "tools": {"stock": lambda: greenroom.ToolResult("plenty", details="<details>")}}
    if in_child:
        model = ScriptedModel(call("work", task="x"), "plenty", by_prompt=True)
        options = {"llm": model, "tools": [greenroom.SubAgent(options, name="work")]}
    rt.define("shop", history=[{"role": "system", "content": "<seeded>"}], **options)
    for number, can in enumerate([set(GRANTS) - {"inspect"}, {"inspect"}]):
        client, name = granted(*can), f"shop/acme:{number}"
        text = post(client, "chat", name, message="hi", stream=True).text + get(client, "history", agent=name).text
        assert "plenty" in text
        assert [word in text for word in ("<seeded>", "<added>", "<details>")] == ["inspect" in can] * 3


def test_an_error_of_the_turn_that_an_answer_sets_going_is_withheld(rt, granted):
    class Strict:
        async def model(self, request, proceed):
            raise greenroom.UsageError("<internal>")

    [question] = post(granted(), "chat", NAME, message=PAY).json()["pending"]
    wrong = post(granted("edit"), "approve", NAME, id=question["id"], arguments={"amount": "much"})
    assert wrong.status_code == 400 and "amount" in wrong.text
    rt.get(NAME).configure(middleware=[Strict()])
    failed = post(granted("edit"), "approve", NAME, id=question["id"])
    assert failed.is_error and "<internal>" not in failed.text


def test_a_caller_can_read_its_grants(granted, client):
    assert get(granted(), "access").json() == {"can": []}
    assert get(granted("edit"), "access").json() == {"can": ["approve", "edit"]}
    assert get(client, "access").json() == {"can": GRANTS}
