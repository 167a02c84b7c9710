import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import said, wait_until
from support.serving import Stream, attached, get, post, serving, text_of


def test_a_chat_is_answered_and_kept(client):
    assert post(client, "chat", "alice", message="hi").json()["content"] == "[hi]"
    assert [each["content"] for each in get(client, "history", agent="alice").json()["messages"]] == ["hi", "[hi]"]
    assert get(client, "status", agent="alice").json()["message_count"] == 2
    assert get(client, "timeline", agent="alice").json()["timeline"]
    assert get(client, "graph", agent="alice").json() == {"graph": None}


@pytest.mark.parametrize("name", ["..", "a/history", "a b&c=d#e?", "%2F", "é\n\0😀"])
def test_a_name_may_hold_any_character(rt, client, name):
    agent = rt.spawn(name, llm=lambda prompt: "here")
    assert post(client, "chat", name, message="hi").json()["content"] == "here"
    assert len(agent.history()) == 2


def test_only_a_message_starts_a_conversation_of_a_kind(client):
    assert get(client, "kinds").json() == {"kinds": ["support"]}
    assert get(client, "history", agent="support/1").status_code == 404
    assert post(client, "chat", "support/1", message=" ").status_code == 400
    assert post(client, "chat", "sales/1", message="hi").status_code == 404
    assert get(client, "agents", prefix="s").json()["agents"] == []
    post(client, "chat", "support/1", message="hi")
    assert get(client, "agents", prefix="s").json()["agents"] == [
        {"name": "support/1", "state": "idle", "kind": "support"}
    ]


def test_agents_come_in_pages(client):
    for key in "abc":
        post(client, "chat", f"support/{key}", message="hi")
    first = get(client, "agents", limit=2).json()
    second = get(client, "agents", limit=2, after=first["next"]).json()
    names = [each["name"] for each in first["agents"] + second["agents"]]
    assert (names, second["next"]) == (["alice", "support/a", "support/b", "support/c"], None)


def test_a_key_runs_once_and_its_second_stream_still_ends(client, model):
    def stream():
        body = {"message": "hi", "key": "k", "stream": True}
        with client.stream("POST", "/api/chat?agent=alice", json=body) as response:
            return list(Stream(response))

    first, second = stream(), stream()
    assert [event["type"] for event in first] == ["status", "chunk", "done", "status"]
    assert [event["reply"] for event in second] == [first[2]["reply"]]
    assert len(model.prompts) == 1


def test_a_running_turn_is_steered(rt, client, model):
    with attached(client, "alice") as stream:
        assert post(client, "send", "alice", message="hold").status_code == 202
        stream.until("chunk")
        assert post(client, "steer", "alice", message="faster").status_code == 202
        model.go.set()
        assert text_of(stream.until("done")) == "after[hold][before after][faster]"


def test_a_running_turn_is_cancelled(client):
    with attached(client, "alice") as stream:
        post(client, "send", "alice", message="hold")
        stream.until("chunk")
        assert post(client, "cancel", "alice").json() == {"cancelled": True}
        assert stream.until("done")[-1]["reply"]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("call", "route", "answer", "result"),
    [
        ('pay {"amount": 5}', "approve", {}, "paid 5"),
        ('pay {"amount": 5}', "approve", {"arguments": {"amount": 2}}, "paid 2"),
        ('pay {"amount": 5}', "deny", {"reason": "too much"}, "too much"),
        ("ask_name {}", "resume", {"value": "Ada"}, "they said Ada"),
    ],
)
def test_a_question_is_listed_and_answered_once(client, call, route, answer, result):
    paused = post(client, "chat", "support/1", message=f"call {call}").json()
    [question] = get(client, "questions").json()["questions"]
    assert paused["pending"] == [question] == get(client, "questions", agent="support/1").json()["questions"]
    assert result in post(client, route, "support/1", id=question["id"], **answer).json()["content"]
    assert post(client, route, "support/1", id=question["id"], **answer).status_code == 409


def test_a_graph_is_invoked(rt, client):
    graph = greenroom.Graph()
    graph.add_node("double", lambda state: {"n": state["n"] * 2})
    graph.add_edge(greenroom.START, "double")
    graph.add_edge("double", greenroom.END)
    rt.spawn("doubler", graph=graph)
    assert post(client, "invoke", "doubler", state={"n": 2**70}).json()["output"]["n"] == 2**71


def test_a_failed_turn_names_its_error(client):
    response = post(client, "chat", "alice", message="fail")
    assert (response.status_code, response.json()["error"]) == (502, {"type": "ModelError", "message": "no way"})


def test_a_client_that_drops_does_not_cancel_the_turn(rt, model):
    with serving(rt, max_requests=1) as client:
        with client.stream("POST", "/api/chat?agent=alice", json={"message": "hold", "stream": True}) as response:
            Stream(response).until("chunk")
        wait_until(lambda: get(client, "kinds").status_code == 200)  # So the server has seen it go.
        model.go.set()
        wait_until(lambda: said(rt.get("alice"))[1:] == [("assistant", "before after")])


@pytest.mark.parametrize(
    ("part", "keys"), [("ZOE", ["Zoë", "a/zoe"]), ("a/z", ["a%2Fzoe"]), ("port/b", ["bob"]), ("nobody", [])]
)
def test_agents_are_found_by_any_part_of_a_name(client, part, keys):
    for key in ("Zoë", "a%2Fzoe", "bob"):
        post(client, "chat", f"support/{key}", message="hi")
    found, after = [], ""
    while after is not None:
        page = get(client, "agents", contains=part, limit=1, after=after).json()
        found, after = found + [each["name"] for each in page["agents"]], page["next"]
    assert found == [f"support/{key.replace('/', '%2F')}" for key in keys]


def test_history_gives_only_what_follows_a_settled_message_unless_that_has_gone(rt, client):
    agent = rt.spawn("a", llm=ScriptedModel(greenroom.ModelError("down"), "2", "3"))
    post(client, "chat", "a", message="one")
    first = get(client, "history", agent="a").json()
    assert [(each["after"], each["message"]) for each in first["endings"]] == [(first["settled"], "down")]
    agent.chat("two")
    second = get(client, "history", agent="a", after=first["settled"]).json()
    assert [each["content"] for each in second["messages"]] == ["two", "2"]
    assert (second["after"], second["endings"]) == (first["settled"], [])
    agent.clear_history()
    agent.chat("three")
    third = get(client, "history", agent="a", after=second["settled"]).json()
    assert (third["after"], third["endings"], len(third["messages"])) == (None, [], 2)


def test_a_cancel_that_names_a_turn_leaves_the_next_one_running(rt, client):
    model = ScriptedModel(["a", Fault()], ["b", Fault()])
    rt.spawn("a", llm=model)
    first, second = (post(client, "send", "a", message=text).json()["turn"] for text in ("one", "two"))
    wait_until(lambda: model.prompts)
    assert [each["id"] for each in get(client, "history", agent="a").json()["waiting"]] == [second]
    for expected in (True, False):
        assert client.post("/api/cancel", params={"agent": "a", "turn": first}).json() == {"cancelled": expected}
        wait_until(lambda: get(client, "history", agent="a").json()["turn"] == second)


@pytest.mark.parametrize("then", [["Working", Fault()], greenroom.ModelError("down")], ids=["runs on", "fails"])
def test_without_waiting_the_answer_is_about_the_decision_and_not_the_turn(rt, client, then):
    pay = greenroom.tool(lambda euros: "paid", name="pay", approval=True)
    (question,) = rt.spawn("a", llm=ScriptedModel(call("pay", euros=5), then), tools=[pay]).chat("Pay").pending

    def answer(route, **body):
        return client.post(f"/api/{route}?agent=a&wait=false", json={"id": question.id, **body})

    assert answer("approve", arguments={"pounds": 2}).status_code == 400
    assert answer("approve", arguments={"euros": 2}).json() == {"id": question.id}
    assert answer("deny").status_code == 409
    (settled,) = get(client, "decisions", agent="a").json()["decisions"]
    assert (settled["question"]["id"], settled["decision"]["value"]) == (question.id, {"euros": 2})
    assert get(client, "decisions", agent="a", since=settled["decision"]["timestamp"] + 1).json()["decisions"] == []
