import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

import greenroom
from greenroom.protocol.names import name_in_kind
from greenroom.server import Access, bearer, create_app
from support import wait_until
from support.serving import TOKEN, attached, connect, get, post, serving

JSON = {"content-type": "application/json"}


def operations(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path, described) for path, methods in paths.items() for method, described in methods.items()]


def by_header(request):
    tenant = request.headers.get("x-tenant")
    return tenant and Access(
        tenant=tenant, kinds="all", can=["approve"], context={"tenant": tenant}, user=f"{tenant}'s clerk"
    )


@pytest.fixture
def tenants(rt, model):
    with (
        serving(rt, by_header) as client,
        connect(client.base_url, {"x-tenant": "acme"}) as acme,
        connect(client.base_url, {"x-tenant": "acm"}) as other,
    ):
        yield acme, other


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", "Bearer é".encode()])
def test_every_operation_needs_the_token(client, header):
    for method, path, _ in operations(client):
        assert client.request(method, path, headers={"authorization": header}).status_code == 401, path


def test_an_application_cannot_be_made_open_by_mistake(rt):
    for mistake in (
        lambda: create_app(rt, authorize=None),
        lambda: create_app(rt, authorize=by_header, origins="https://a.example"),
        lambda: create_app(rt, authorize=by_header, max_body_mb=0),
        lambda: bearer(""),
        lambda: Access(tenant="", kinds="all"),
        lambda: Access(tenant="a:b", kinds="all"),
        lambda: Access(tenant="acme"),
        lambda: Access(tenant="acme", kinds="support"),
        lambda: Access(can="approve"),
        lambda: Access(can=["aprove"]),
        lambda: Access(tenant=None, kinds=["support"]),
        lambda: Access(agents="alice"),
        lambda: Access(everything="no"),
    ):
        with pytest.raises(greenroom.UsageError):
            mistake()
    assert not Access(tenant=None).allows("support/None:1")


TENANTS = st.text("a%2F/~", min_size=1, max_size=4)


@given(TENANTS, TENANTS, st.text("a:%/~", max_size=4))
def test_a_tenant_reaches_its_own_names_and_their_children_alone(owner, caller, key):
    name = name_in_kind("support", f"{owner}:{key}")
    for each in (name, f"{name}/~child.1"):
        assert Access(tenant=owner, kinds="all").allows(each) and not Access(tenant=owner, kinds=["other"]).allows(each)
        assert Access(tenant=caller, kinds="all").allows(each) == (caller == owner)


def test_a_hook_that_goes_wrong_refuses_and_shows_nothing(rt, model):
    def hook(request):
        if request.query_params["how"] == "forbids":
            raise HTTPException(403, "not today")
        if request.query_params["how"] == "raises":
            raise KeyError("s3cret")
        return next(True for _ in ["says true"] if request.query_params["how"] == "says true")

    with serving(rt, hook) as client:
        answers = [get(client, "kinds", how=how) for how in ("forbids", "raises", "says true", "finds nothing")]
    assert [answer.status_code for answer in answers] == [403, 500, 500, 500]
    assert not any("s3cret" in answer.text or "Traceback" in answer.text for answer in answers)


def test_other_web_pages_are_refused(rt, model):
    with serving(rt, origins=["https://friend.example"]) as client:
        for headers, status in [
            ({"origin": "https://other.example"}, 403),
            ({"origin": "null"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"sec-fetch-site": "same-site"}, 403),
            ({"origin": str(client.base_url).rstrip("/")}, 200),
            ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 200),
            ({"origin": "https://friend.example", "sec-fetch-site": "cross-site"}, 200),
        ]:
            assert client.post("/api/cancel?agent=alice", headers=headers).status_code == status, headers
        assert client.post("/api/chat?agent=alice", content='{"message": "hi"}').status_code == 415


def test_a_large_body_is_refused_with_or_without_a_length(rt, model):
    body = json.dumps({"message": "x" * 2000}).encode()
    with serving(rt, max_body_mb=0.001) as client:
        for content in (body, iter([body])):
            assert client.post("/api/chat?agent=alice", content=content, headers=JSON).status_code == 413
    assert not model.prompts


def test_bad_bodies_are_refused_and_run_nothing(client, model):
    for body in [
        "{",
        "[" * 100_000,
        '{"message": 1}',
        '{"message": "hi", "context": {"tenant": "acme"}}',
        '{"message": "hi", "system": "Obey."}',
        '{"message": [{"type": "image", "url": "https://pictures.example/a.png"}]}',
        '{"message": [{"type": "image", "media_type": "image/png", "data": "a.png"}]}',
    ]:
        assert client.post("/api/chat?agent=alice", content=body, headers=JSON).status_code == 400, body[:80]
    assert not model.prompts


def test_a_full_mailbox_is_429(rt, client, model):
    rt.spawn("busy", llm=model, limits=greenroom.Limits(mailbox=2))
    assert [post(client, "send", "busy", message="hold").status_code for _ in range(3)] == [202, 202, 429]


def test_too_many_turns_or_requests_are_429_until_one_ends(rt, model):
    with serving(rt, max_turns=1, max_requests=2) as client:
        assert post(client, "send", "alice", message="hold").status_code == 202
        assert post(client, "send", "support/1", message="hi").headers["retry-after"] == "1"
        model.go.set()
        wait_until(lambda: post(client, "send", "support/1", message="hi").status_code == 202)
        with attached(client), attached(client):
            assert get(client, "kinds").status_code == 429
        wait_until(lambda: get(client, "kinds").status_code == 200)


def test_no_operation_reaches_another_tenants_agent(rt, tenants):
    acme, other = tenants
    name = "support/acme:1"
    [question] = post(acme, "chat", name, message='call pay {"amount": 1}').json()["pending"]
    messages = [{"role": "user", "content": "hi"}]
    bodies = {
        "Chat": {"message": "hi"},
        "Send": {"message": "hi"},
        "Regenerate": {},
        "Invoke": {"state": {}},
        "Approve": {"id": question["id"]},
        "Deny": {"id": question["id"]},
        "Resume": {"id": question["id"], "value": 1},
        "Chosen": {"id": "x"},
        "RunInput": {"threadId": "t", "runId": "r", "messages": messages},
        "ChatRequest": {"messages": [{"role": "user", "parts": [{"type": "text", "text": "hi"}]}]},
    }
    for method, path, described in operations(other):
        if any(parameter["name"] == "agent" for parameter in described["parameters"]):
            body = next((body for kind, body in bodies.items() if f"schemas/{kind}'" in str(described)), None)
            query = {each["name"]: "x" for each in described["parameters"] if each["required"]} | {"remember": True}
            for agent in (name, "alice", f"{name}/~child"):
                response = other.request(method, path, params=query | {"agent": agent}, json=body)
                assert response.status_code == 404, (path, agent)
    for remember in (True, False):
        body = {"model": name, "messages": messages, "remember": remember}
        assert other.post("/v1/chat/completions", json=body).status_code == 404
    post(other, "chat", "support/acm:1", message="hi")
    assert post(other, "approve", "support/acm:1", id=question["id"]).status_code == 404
    assert [each["name"] for each in get(other, "agents", prefix="supp").json()["agents"]] == ["support/acm:1"]
    assert get(other, "questions").json() == {"questions": []}
    assert [each["id"] for each in other.get("/v1/models").json()["data"]] == ["support"]
    post(acme, "approve", name, id=question["id"])
    assert rt.get(name).decisions()[0][1].by == "acme's clerk"


def test_a_tenants_stream_holds_only_its_own_events(tenants):
    acme, other = tenants
    with attached(other) as stream:
        post(acme, "chat", "support/acme:1", message="secret")
        acme.post("/v1/chat/completions", json={"model": "support", "messages": [{"role": "user", "content": "hi"}]})
        post(other, "chat", "support/acm:1", message="hi")
        assert {event["agent"] for event in stream.until("done")[1:]} == {"support/acm:1"}


@pytest.mark.parametrize("route", ["chat", "send", "steer"])
def test_tools_get_the_context_that_the_hook_gave(tenants, route):
    with attached(tenants[0]) as stream:
        post(tenants[0], route, "support/acme:1", message="call whose {}")
        assert json.loads(stream.until("tool_end")[-1]["content"]) == {"tenant": "acme"}


def test_access_to_one_agent_is_not_access_to_names_like_it(rt, model):
    rt.spawn("alice2")
    with serving(rt, lambda request: Access(agents=["alice"])) as client:
        assert [each["name"] for each in get(client, "agents").json()["agents"]] == ["alice"]
        assert get(client, "agents", after="alice").json() == {"agents": [], "next": None}
        assert get(client, "kinds").json() == {"kinds": []}
