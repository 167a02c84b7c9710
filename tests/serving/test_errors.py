import pytest

import greenroom
from greenroom.server import Access
from support.serving import attached, get, post, serving

SECRET = "row 17 of the payroll"


def broken(*_):
    raise RuntimeError(SECRET)


class BrokenMiddleware:
    async def model(self, request, proceed):
        broken()


def broken_graph():
    graph = greenroom.Graph()
    graph.add_node("broken", lambda state: broken())
    graph.add_edge(greenroom.START, "broken")
    graph.add_edge("broken", greenroom.END)
    return graph


def complete(client, model, text="hi", **more):
    body = {"model": model, "messages": [{"role": "user", "content": text}], **more}
    return client.post("/v1/chat/completions", json=body)


@pytest.fixture
def acme(rt, model):
    with serving(rt, lambda request: Access(tenant="acme", kinds="all", can=["approve", "inspect"])) as client:
        yield client


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"llm": lambda prompt: broken()}, SECRET),
        ({"middleware": [BrokenMiddleware()]}, SECRET),
        ({"graph": broken_graph()}, "the node 'broken' failed"),
    ],
)
def test_only_the_operator_sees_why_a_turn_failed(rt, acme, client, options, cause, caplog):
    rt.define("broken", **options)
    name = "broken/acme:1"
    with attached(acme, name) as stream:
        answers = [
            post(acme, "chat", name, message="hi"),
            post(acme, "chat", name, message="hi", stream=True),
            complete(acme, "broken"),
            complete(acme, "broken", stream=True),
        ]
        seen = stream.until("failed")
    assert all(seen[-1]["error"] in answer.text for answer in answers)
    told = str([seen, get(acme, "timeline", agent=name).json(), *(each.json() for each in answers[::2])])
    told += "".join(each.text for each in answers)
    assert SECRET not in told and cause not in told
    assert cause in post(client, "chat", name, message="hi").text and SECRET in caplog.text


def test_a_wrong_access_is_the_servers_fault_and_is_logged(rt, caplog):
    with serving(rt, lambda request: Access(tenant=17)) as client:
        assert get(client, "kinds").status_code == 500
    assert any(each.name == "greenroom" and "got 17" in each.getMessage() for each in caplog.records)


def test_a_failed_request_is_logged_without_keys(rt, caplog):
    def hook(request):
        raise ConnectionError("postgres://app:hunter2@db is away")

    with serving(rt, hook) as client:
        assert get(client, "kinds").status_code == 500
    assert "@db is away" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.parametrize("key, escaped", [("a/b", "a%2Fb"), ("50%", "50%25"), ("a~b", "a%7Eb")])
def test_a_key_that_is_not_escaped_is_shown_its_name(acme, client, key, escaped):
    for caller in (acme, client):
        refused = post(caller, "chat", f"support/acme:{key}", message="hi")
        assert refused.status_code == 400 and f"'support/acme:{escaped}'" in refused.text
        assert post(caller, "chat", f"support/acme:{escaped}", message="hi").status_code == 200


def test_a_kind_is_told_apart_from_its_conversations(acme, client):
    for caller, example in ((acme, "support/acme:KEY"), (client, "support/KEY")):
        assert example in complete(caller, "support", remember=True).text
        paused = complete(caller, "support", 'call pay {"amount": 1}')
        assert paused.status_code == 409 and example in paused.text


def test_one_model_can_be_read_by_those_who_may_use_it(rt, acme, client):
    rt.spawn("team/bob")
    assert acme.get("/v1/models/support").json() == acme.get("/v1/models").json()["data"][0]
    assert client.get("/v1/models/team%2Fbob").json()["object"] == "model"
    assert [acme.get(f"/v1/models/{name}").status_code for name in ("alice", "nobody")] == [404, 404]


def broken_tool(task: str):
    broken()


def repeater(prompt):
    last = prompt["messages"][-1]
    return last["content"] if last["role"] == "tool" else {"tool_calls": [{"name": "work", "arguments": {"task": "x"}}]}


@pytest.mark.parametrize(
    "work",
    [
        broken_tool,
        greenroom.SubAgent({"llm": broken}, name="work"),
        greenroom.SubAgent({"llm": repeater, "tools": {"work": broken_tool}}, name="work"),
    ],
)
def test_a_tenants_model_cannot_repeat_the_applications_exception(rt, acme, client, caplog, work):
    kind = rt.define("desk", llm=repeater, tools={"work": work})
    answers = [post(acme, "chat", "desk/acme:1", message="hi"), complete(acme, "desk")]
    kind("acme:1").chat("The application's own turn.")
    answers.append(get(acme, "history", agent="desk/acme:1"))
    for answer in answers:
        assert answer.status_code == 200 and "Error" in answer.text and SECRET not in answer.text
    assert SECRET in caplog.text


def test_a_tenant_is_told_what_a_tool_meant_to_say(rt, acme):
    def refuse(task: str):
        raise greenroom.ToolError("That order is closed.")

    rt.define("desk", llm=repeater, tools={"work": refuse})
    assert post(acme, "chat", "desk/acme:1", message="hi").json()["content"] == "That order is closed."


@pytest.mark.parametrize("nested", [False, True])
def test_the_turn_that_a_tenants_answer_sets_going_withholds_exceptions_too(rt, acme, nested):
    work = greenroom.tool(broken_tool, approval=True)
    if nested:
        work = greenroom.SubAgent({"llm": repeater, "tools": {"work": work}}, name="work")
    (question,) = rt.define("desk", llm=repeater, tools={"work": work})("acme:1").chat("hi").pending
    assert post(acme, "approve", "desk/acme:1", id=question.id).json()["content"] == "RuntimeError"
