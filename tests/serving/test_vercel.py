import pytest

import greenroom
from support.front_ends import PAY, by_headers, define_shop, events, of_type, plan, read
from support.serving import Stream, serving


def user(text, *more):
    return {"id": "u", "role": "user", "parts": [*more, {"type": "text", "text": text}]}


def chat(client, *messages, agent="shop", remember=False, **more):
    return events(client, "/vercel", {"id": "chat", "messages": messages, **more}, agent=agent, remember=remember)


def text(chunks):
    return "".join(chunk["delta"] for chunk in of_type(chunks, "text-delta"))


def test_a_turn_gives_steps_reasoning_calls_and_sources(rt, client):
    define_shop(rt, greenroom.tool(lambda a: {"twice": 2 * a}, name="double"))
    chunks = chat(client, user(plan([("double", {"a": 2})])))
    step = "start-step reasoning-start reasoning-delta reasoning-end"
    assert " ".join(chunk["type"] for chunk in chunks) == (
        f"start {step} tool-input-start {'tool-input-delta ' * 3}tool-input-available tool-output-available "
        f"finish-step {step} text-start text-delta text-delta text-end source-url finish-step finish"
    )
    assert len({chunk["toolCallId"] for chunk in chunks if "toolCallId" in chunk}) == 1
    assert of_type(chunks, "tool-output-available")[0]["output"] == {"twice": 4}


def test_the_history_has_the_clients_calls_results_and_files(client, model):
    def call(id, state, **more):
        return {"type": "tool-whose", "toolCallId": id, "state": state, "input": {}, **more}

    parts = [
        *({"type": "step-start"}, {"type": "reasoning", "text": "hm"}, {"type": "text", "text": "Wait."}),
        *(call("a", "output-available", output={"n": 1}), call("b", "output-error", errorText="broke")),
        *(call("c", "input-streaming"), {"type": "step-start"}, {"type": "text", "text": "Done."}),
    ]
    picture = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AAAA"}
    chunks = chat(client, user("one", picture), {"role": "assistant", "parts": parts}, user("two"), agent="alice")
    assert text(chunks).endswith('[Wait.][{"n":1}][broke][Done.][two]')
    messages = model.prompts[0]["messages"]
    assert messages[0]["content"][0]["data"] == "AAAA" and messages[3]["is_error"]


@pytest.mark.parametrize(
    ("message", "last"),
    [
        ("stop length", {"type": "finish", "finishReason": "length"}),
        ("stop refusal", {"type": "finish", "finishReason": "content-filter"}),
        ("fail", {"type": "error", "errorText": "ModelError: no way"}),
    ],
)
def test_an_answer_that_is_not_whole_is_marked(client, message, last):
    assert chat(client, user(message), agent="support")[-1] == last


def test_a_call_that_the_model_withdraws_is_closed(rt, client):
    def stutter(prompt):
        yield {"tool_delta": {"name": "pay", "delta": '{"amo'}}
        yield {"retry": "the connection broke"}
        yield "No need."

    rt.spawn("stutter", llm=stutter)
    chunks = chat(client, user("hi"), agent="stutter")
    [begun], [closed] = of_type(chunks, "tool-input-start"), of_type(chunks, "tool-output-error")
    assert (closed["toolCallId"], text(chunks)) == (begun["toolCallId"], "No need.")


def test_an_approval_needs_its_grant(rt):
    define_shop(rt)
    with serving(rt, by_headers) as client:
        [asked] = of_type(chat(client, user(plan([PAY])), agent="shop/acme:1", remember=True), "tool-approval-request")
        part = {"type": "tool-pay", "toolCallId": asked["toolCallId"]}
        for given, status in [
            ({"state": "approval-responded", "approval": {"id": asked["approvalId"], "approved": True}}, 403),
            ({"state": "output-available", "output": {"approved": True}}, 404),
        ]:
            body = {"messages": [{"role": "assistant", "parts": [part | given]}]}
            response = client.post("/vercel", params={"agent": "shop/acme:1", "remember": True}, json=body)
            assert response.status_code == status and len(rt.pending()) == 1


@pytest.mark.parametrize("more", [{"trigger": "regenerate-message"}, {"messageId": "u"}])
def test_a_stored_conversation_is_not_sent_a_message_twice(client, model, more):
    body = {"messages": [user("hi")], **more}
    assert client.post("/vercel", params={"agent": "alice", "remember": True}, json=body).status_code == 400
    assert not model.prompts and text(chat(client, user("hi"), agent="alice", **more)) == "[hi]"


def test_only_its_own_caller_resumes_a_stream(rt, model):
    path, query = "/vercel/chat/stream", {"agent": "support"}
    with serving(rt, by_headers) as client:
        assert client.get(path, params=query).status_code == 204
        with client.stream("POST", "/vercel", params=query, json={"id": "chat", "messages": [user("hold")]}) as first:
            before = Stream(first).until("text-delta")
        for other in ({"x-tenant": "globex"}, {"x-user": "bob"}):
            assert client.get(path, params=query, headers=other).status_code == 204
        with client.stream("GET", path, params=query) as again:
            model.go.set()
            chunks = read(again)
        assert chunks[: len(before)] == before and text(chunks) == "before after"
        assert again.headers["x-vercel-ai-ui-message-stream"] == "v1"
        assert client.get(path, params=query).status_code == 204
