"""Looking into a conversation and managing it, with the grants that each needs."""

import asyncio
import gc
import time

import pytest
from starlette.testclient import TestClient

import greenroom
from greenroom.server import Access, create_app
from support import wait_until
from support.serving import Stream, ask_name, get, pay, populate, post, serving, text_of, whose

NAME = "support/acme:1"
GRANTS = {"answer", "approve", "edit", "inspect", "invoke", "manage"}


@pytest.fixture
def can():
    return set(GRANTS)


@pytest.fixture
def tenant(rt, model, can):
    def authorize(request):
        return Access(tenant="acme", kinds="all", can=can)

    with TestClient(create_app(rt, authorize=authorize)) as client:
        yield client


def texts(answer):
    return [message["content"] for message in answer.json()["messages"]]


@pytest.mark.parametrize(
    ("method", "route", "fields", "grant"),
    [
        (get, "search", {"query": "hi"}, None),
        (get, "tasks", {}, None),
        (get, "decisions", {}, "inspect"),
        (get, "prompt", {"span": None}, "inspect"),
        (get, "record", {}, "inspect"),
        (get, "branches", {}, "manage"),
        (post, "regenerate", {}, "manage"),
        (post, "cancel_task", {"id": "none"}, "manage"),
        (post, "rewind", {"id": None}, "manage"),
        (post, "clear", {}, "manage"),
        (post, "delete", {}, "manage"),
    ],
)
def test_each_route_needs_its_grant_and_reaches_no_other_tenant(rt, tenant, can, method, route, fields, grant):
    def ask(name):
        given = {field: value or rt.get(name).history()[-1]["id"] for field, value in fields.items()}
        return method(tenant, route, agent=name, **given).status_code

    for name in (NAME, "support/rival:1"):
        rt.kinds()["support"](name.partition("/")[2]).chat("hi")
    assert ask("support/rival:1") == 404
    can.discard(grant)
    assert ask(NAME) == (403 if grant else 200)
    assert len(rt.get(NAME).history()) == len(rt.get("support/rival:1").history()) == 2
    can &= set()
    can |= {grant} - {None}
    assert ask(NAME) == 200


def test_history_comes_in_pages_and_a_search_leaves_out_system_messages(rt, tenant, can):
    lines = [("system", "secret kettle"), *(("user", word) for word in ("one", "two", "red kettle", "four"))]
    rt.kinds()["support"]("acme:1").set_history([{"role": role, "content": text} for role, text in lines])
    can.clear()
    pages, before = [], ""
    while before is not None:
        page = get(tenant, "history", agent=NAME, limit=2, before=before)
        pages.append(texts(page))
        before = page.json()["before"]
    assert pages == [["red kettle", "four"], ["one", "two"], []]
    assert texts(get(tenant, "search", agent=NAME, query="kettle")) == ["red kettle"]
    assert get(tenant, "history", agent=NAME, limit=0).status_code == 400
    assert get(tenant, "history", agent=NAME, before="nothing").status_code == 400


def test_a_model_call_gives_what_it_was_sent_and_what_it_answered(rt, tenant):
    post(tenant, "chat", NAME, message="hi")
    post(tenant, "chat", NAME, message="fail")
    done, failed = (get(tenant, "prompt", agent=NAME, span=turn.spans[0].id).json() for turn in rt.get(NAME).timeline())
    assert (done["prompt"]["system"], done["reply"]["content"]) == ("Be kind.", "[hi]")
    assert (failed["prompt"]["messages"][-1]["content"], failed["reply"]) == ("fail", None)


def test_a_cleared_conversation_is_a_branch_to_go_back_to_and_a_deleted_one_is_gone(tenant, can):
    post(tenant, "chat", NAME, message="hi")
    post(tenant, "clear", NAME)
    assert texts(get(tenant, "history", agent=NAME)) == []
    (branch,) = get(tenant, "branches", agent=NAME).json()["branches"]
    assert branch["preview"] == "[hi]"
    can.discard("inspect")
    assert get(tenant, "branches", agent=NAME).json()["branches"] == [branch | {"preview": ""}]
    post(tenant, "rewind", NAME, id=branch["id"])
    assert texts(get(tenant, "history", agent=NAME)) == ["hi", "[hi]"]
    post(tenant, "delete", NAME)
    assert get(tenant, "agents").json()["agents"] == []


def test_a_background_task_is_listed_and_cancelled(rt, tenant, model):
    @greenroom.tool(background=True)
    async def crawl():
        await asyncio.Event().wait()

    rt.define("crawler", llm=model, tools=[crawl])
    name = "crawler/acme:1"
    post(tenant, "chat", name, message="call crawl {}")
    (task,) = get(tenant, "tasks", agent=name).json()["tasks"]
    assert task["name"] == "crawl"
    assert post(tenant, "cancel_task", name, id=task["id"]).json() == {"cancelled": True}
    assert get(tenant, "tasks", agent=name).json() == {"tasks": []}


@pytest.mark.parametrize(("route", "said"), [("approve", "paid 5"), ("deny", "denied")])
def test_an_answer_streams_the_rest_of_its_turn(client, route, said):
    (question,) = post(client, "chat", "alice", message='call pay {"amount": 5}').json()["pending"]
    body = {"id": question["id"], "stream": True}
    with client.stream("POST", f"/api/{route}", params={"agent": "alice"}, json=body) as response:
        events = list(Stream(response))
    assert said in text_of(events)
    assert [event["reply"]["status"] for event in events if event["type"] == "done"] == ["done"]
    assert post(client, route, "alice", **body).status_code == 409


def test_a_steer_with_a_key_is_added_once(rt, client, model):
    post(client, "send", "alice", message="hold")
    for _ in range(2):
        assert post(client, "steer", "alice", message="faster", key="k").status_code == 202
    model.go.set()
    wait_until(lambda: rt.get("alice").status().state == "idle")
    assert [each["content"] for each in rt.get("alice").history() if each["role"] == "user"] == ["hold", "faster"]


def test_recent_conversations_are_the_callers_own_with_the_latest_first(rt, tenant):
    for key in ("acme:b", "acme:c", "rival:d", "acme:a", "acme:b"):
        stamp = rt.kinds()["support"](key).chat("hi").timestamp
        wait_until(lambda stamp=stamp: time.time() > stamp + 0.003)

    def keys(**query):
        return [each["name"][-1] for each in get(tenant, "recent", **query).json()["agents"]]

    assert (keys(), keys(limit=2), keys(contains=":C")) == (["b", "a", "c"], ["b", "a"], ["c"])


def test_a_recording_replays_and_has_the_text_of_errors_only_for_the_operator(rt, tenant, client):
    post(tenant, "chat", NAME, message="hi")
    assert greenroom.replay(
        get(tenant, "record", agent=NAME).json()["recording"], system="Be kind.", tools=[pay, ask_name, whose]
    ).same
    post(tenant, "chat", NAME, message="fail")
    assert "no way" not in get(tenant, "record", agent=NAME).text
    assert get(client, "record", agent=NAME).json()["recording"] == rt.get(NAME).record()
    assert "no way" in rt.get(NAME).record()


def test_a_regenerated_turn_streams_and_does_not_borrow_the_context_of_the_first(rt, tenant, client):
    seen = []
    agent = rt.define("desk", system=lambda turn: seen.append(turn.context) or "Hello.")("acme:1")
    agent.chat("hi", context={"user": "admin"})
    assert post(client, "regenerate", agent.name).json()["status"] == "done"
    with tenant.stream("POST", "/api/regenerate", params={"agent": agent.name}, json={"stream": True}) as response:
        assert text_of(Stream(response)) == agent.history()[-1]["content"]
    assert seen == [{"user": "admin"}, {"user": "admin"}, {}]
    assert len(agent.branches()) == 3


def test_a_scripts_model_call_has_a_reply_though_it_added_no_message(rt, tenant, model):
    script = 'async function aside() { await host.llm({messages: [{role: "user", content: "psst"}]}); }'
    agent = rt.define("desk", llm=model, script=script)("acme:1")
    agent.call("aside")
    assert agent.history() == []
    found = get(tenant, "prompt", agent=agent.name, span=agent.timeline()[0].spans[0].id).json()
    assert found["reply"]["content"] == "[psst]"


def test_regenerating_the_applications_own_call_needs_invoke(rt, tenant, model, can):
    script = 'async function audit() { host.append({role: "user", content: "go"}); return "private"; }'
    agent = rt.define("desk", llm=model, script=script)("acme:1")
    agent.call("audit")
    can.discard("invoke")
    assert post(tenant, "regenerate", agent.name).status_code == 403


def test_a_stored_conversation_is_recent_until_it_is_deleted(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt, serving(rt) as client:
        populate(rt)
        for name in ("support/a", "support/b"):
            post(client, "chat", name, message="hi")
        gc.collect()
        assert [each["name"] for each in get(client, "recent").json()["agents"]] == ["support/b", "support/a"]
        post(client, "delete", "support/b")
        get(client, "history", agent="support/b")
        assert [each["name"] for each in get(client, "recent").json()["agents"]] == ["support/a"]
