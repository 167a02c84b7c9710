"""Tools that the client runs. The protocols share all but their syntax, so most of this goes through OpenAI's."""

import json

import openai
import pytest

import greenroom
from greenroom.testing import FakeClock
from support import wait_until
from support.front_ends import LOCATE, PAY, Planner, by_headers, child_that_pays, define_shop, plan, user
from support.serving import post, serving

QUESTION = {"name": "greenroom_question"}
STORED = "shop/acme:1"
WHERE = pytest.mark.parametrize("name", ["shop", STORED], ids=["one-off", "stored"])


@pytest.fixture
def shop(rt):
    return define_shop(rt)


@pytest.fixture
def client(rt):
    with serving(rt, by_headers) as connected:
        yield connected


def complete(client, messages, name="shop", tools=(LOCATE,), headers=None, **more):
    offered = [{"type": "function", "function": tool} for tool in tools]
    body = {"model": name, "messages": messages, "tools": offered, "remember": "/" in name, **more}
    return client.post("/v1/chat/completions", json=body, headers=headers)


def said(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def result(call, content):
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def first_call(client, *rounds, **more):
    return said(complete(client, [user(plan(*rounds))], **more))["tool_calls"][0]


@WHERE
@pytest.mark.parametrize("stream", [False, True])
def test_the_stock_client_completes_a_turn_with_its_own_tool_and_an_approval(rt, shop, client, name, stream):
    messages, tokens = [user(plan(["locate", PAY], ["ask_name"]))], []
    tools = [{"type": "function", "function": tool} for tool in (LOCATE, QUESTION)]
    request = {"model": name, "messages": messages, "tools": tools, "extra_body": {"remember": name == STORED}}
    url = f"{str(client.base_url).rstrip('/')}/v1"
    with openai.OpenAI(base_url=url, api_key="-", default_headers={"x-can": "approve answer"}) as sdk:
        for _ in range(3):
            if stream:
                with sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as chunks:
                    completion = chunks.get_final_completion()
            else:
                completion = sdk.chat.completions.create(**request)
            [choice] = completion.choices
            tokens.append((choice.finish_reason, completion.usage.total_tokens))
            messages.append(choice.message)
            for call in choice.message.tool_calls or ():
                kind = json.loads(call.function.arguments).get("kind")
                content = {None: "Oslo", "approval": '{"approved": true}', "input": "Ada"}[kind]
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        assert choice.message.content == "Oslo | paid 5 | they said Ada."
        assert tokens == [("tool_calls", 11), ("tool_calls", 11), ("stop", 11)]
        assert shop.tools == ["pay", "ask_name", "locate", "read_result"]
        if name == "shop":
            sdk.chat.completions.create(**request | {"messages": [*messages, user(plan())]})
            assert "greenroom_question" not in str(shop.prompts[-1]) and "Oslo" in str(shop.prompts[-1])
    assert [agent.name for agent in rt.agents()] == [STORED] * (name == STORED)


@WHERE
def test_results_need_no_grant_and_may_come_one_at_a_time_and_only_once(shop, client, name):
    one, two = said(complete(client, [user(plan(["locate", ("locate", {"n": 2})]))], name))["tool_calls"]
    assert said(complete(client, [result(two, "1.10")], name))["tool_calls"] == [one]
    assert complete(client, [result(two, "again")], name).status_code == 404
    assert said(complete(client, [result(one, "")], name))["content"] == " | 1.10."
    assert "ended or expired" in complete(client, [result(one, "")], name).json()["error"]["message"]


def test_a_result_may_hold_an_image(shop, client):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    said(complete(client, [result(first_call(client, ["locate"]), [{"type": "text", "text": "Here"}, picture])]))
    image = {"type": "image", "media_type": "image/png", "data": "AAAA"}
    assert shop.prompts[-1]["messages"][-1]["content"] == [{"type": "text", "text": "Here"}, image]


@pytest.mark.parametrize("call", [PAY, "ask_name"])
def test_a_result_settles_no_other_kind_of_question(rt, shop, client, call):
    stand_in = first_call(client, [call], name=STORED, tools=[QUESTION])
    [question] = rt.pending()
    assert complete(client, [result(stand_in, '{"approved": true}')], STORED).status_code == 403
    [spans] = [turn.spans for turn in rt.get(STORED).timeline()]
    model_id = rt.get(STORED).history()[-1]["tool_calls"][0]["id"]
    for id in (question.id, model_id, *(span.id for span in spans)):
        given = [result({"id": id}, '{"approved": true}')]
        assert complete(client, given, STORED, headers={"x-can": "approve answer"}).status_code == 404
    assert rt.pending() == [question]


@pytest.mark.parametrize(
    ("name", "headers", "status"),
    [("shop", {"x-tenant": "globex"}, 404), ("shop", {"x-user": "bob"}, 404), (STORED, {"x-user": "bob"}, 403)],
)
def test_another_caller_cannot_give_the_result(rt, shop, client, name, headers, status):
    call = first_call(client, ["locate"], name=name)
    assert complete(client, [result(call, "Mars")], name, headers=headers).status_code == status
    assert said(complete(client, [result(call, "Oslo")], name))["content"] == "Oslo."


def test_the_json_api_takes_the_result_too_and_the_tool_is_for_one_turn(rt, shop, client):
    first_call(client, ["locate"], name=STORED)
    [question] = rt.pending()
    assert (question.kind, question.payload["tool"]) == ("client_tool", "locate")
    assert post(client, "resume", STORED, id=question.id, value={"x": 1}).json()["content"] == '{"x":1}.'
    rt.get(STORED).chat(plan())
    assert "locate" not in shop.tools


def hidden() -> str:
    """Reached only through code."""
    return "the agent's"


@pytest.mark.parametrize("name", ["pay", "Ask-Name", "read_result", "hidden", "run_js", "refund", "search_tools"])
def test_a_clients_tool_never_takes_the_name_of_one_that_the_agent_can_reach(rt, client, name):
    child = greenroom.SubAgent({"llm": Planner(), "tools": {"refund": hidden}}, name="clerk")
    model = define_shop(rt, greenroom.CodeMode([hidden]), greenroom.ToolSearch({"rare": hidden}), child)
    offered = [{"name": each, "description": "The client's."} for each in (name, "rare", "locate")]
    said(complete(client, [user(plan())], tools=offered))
    assert [tool["name"] for tool in model.prompts[0]["tools"] if tool["description"] == "The client's."] == ["locate"]


def test_the_agents_tool_runs_when_a_client_offers_its_name(rt, client):
    define_shop(rt, hidden)
    assert said(complete(client, [user(plan(["hidden"]))], tools=[{"name": "hidden"}]))["content"] == "the agent's."


def test_a_policy_of_approval_covers_a_clients_tool(rt, client):
    define_shop(rt, middleware=[greenroom.ToolApproval()])
    client.headers["x-can"] = "edit"
    asked = first_call(client, [("locate", {"exact": True})], tools=[LOCATE, QUESTION])
    assert asked["function"]["name"] == "greenroom_question"
    answer = result(asked, '{"approved": true, "editedArgs": {"exact": false}}')
    [call] = said(complete(client, [answer], tools=[QUESTION]))["tool_calls"]
    assert call["function"] == {"name": "locate", "arguments": '{"exact":false}'}


def test_a_childs_approval_comes_to_the_client(rt, client):
    define_shop(rt, child_that_pays())
    client.headers["x-can"] = "approve"
    asked = first_call(client, [("clerk", {"task": plan([PAY])})], tools=[QUESTION])
    assert complete(client, [result(asked, "yes")]).status_code == 400
    assert "paid 5" in said(complete(client, [result(asked, '{"approved": true}')]))["content"]


@pytest.mark.parametrize("tools", [[LOCATE], [LOCATE, QUESTION]])
def test_a_one_off_does_not_wait_for_what_its_caller_cannot_give(rt, shop, client, tools):
    assert complete(client, [user(plan(["locate", PAY]))], tools=tools).json()["error"]["type"] == "Paused"
    assert not rt.agents() and not rt.pending()


def test_tool_choice_none_offers_the_model_nothing_of_the_clients(shop, client):
    said(complete(client, [user(plan())], tool_choice="none"))
    assert "locate" not in shop.tools


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([{"name": "a b"}], "'a b'"),
        ([LOCATE, LOCATE], "two of"),
        ([{"name": "a", "parameters": {"properties": 3}}], "not valid JSON Schema"),
        ([{"name": f"t{n}"} for n in range(513)], "at most 512"),
        ([{"name": "a", "description": "x" * 600_000}], "512 KB"),
    ],
)
def test_faulty_tools_are_refused_before_anything_runs(rt, shop, client, tools, cause):
    refused = complete(client, [user(plan())], tools=tools)
    assert refused.status_code == 400 and cause in refused.json()["error"]["message"]
    assert not shop.prompts and not rt.agents()


@pytest.mark.parametrize("is_durable", [False, True])
def test_an_abandoned_pause_expires_without_another_model_call(tmp_path, is_durable):
    with greenroom.Runtime(tmp_path / "store.db" if is_durable else None, clock=(clock := FakeClock())) as rt:
        model = define_shop(rt)
        with serving(rt, by_headers, pause_seconds=100) as client:
            client.headers["x-can"] = "approve"
            for name, call in [("shop", "locate"), ("shop", PAY), (STORED, "locate")]:
                first_call(client, [call], name=name, tools=[LOCATE, QUESTION])
            clock.advance(99)
            late = first_call(client, ["locate"])
            assert len(rt.pending()) == 4
            clock.advance(2)
            wait_until(lambda: len(rt.agents()) == 2 and rt.get(STORED).status().state == "idle")
            assert len(model.prompts) == 4
            assert said(complete(client, [result(late, "Oslo")]))["content"] == "Oslo."
            assert said(complete(client, [user(plan())], STORED))["content"] == "."


def test_a_pause_outlasts_a_restart_and_still_expires(tmp_path):
    clock, path = FakeClock(), tmp_path / "store.db"

    def start():
        define_shop(rt := greenroom.Runtime(path, clock=clock))
        rt.spawn("alice", llm=Planner())
        return rt

    with start() as rt, serving(rt) as client:
        calls = {name: first_call(client, ["locate"], name=name) for name in ("shop", "alice")}
        first_call(client, [PAY], tools=[QUESTION])
    with start() as rt, serving(rt) as client:
        for name, call in calls.items():
            assert said(complete(client, [result(call, "Oslo")], name))["content"] == "Oslo."
        assert len(rt.pending()) == 1
        clock.advance(3601)
        wait_until(lambda: [agent.name for agent in rt.agents()] == ["alice"] and not rt.pending())


def test_an_approval_that_comes_too_late_is_refused_even_as_a_new_servers_first_request(tmp_path):
    clock, path = FakeClock(), tmp_path / "store.db"
    with greenroom.Runtime(path, clock=clock) as rt, serving(rt) as client:
        define_shop(rt)
        asked = first_call(client, [PAY], tools=[QUESTION])
    clock.advance(3601)
    with greenroom.Runtime(path, clock=clock) as rt, serving(rt) as client:
        model = define_shop(rt)
        assert complete(client, [result(asked, '{"approved": true}')], tools=[QUESTION]).status_code == 404
        assert (model.prompts, rt.pending()) == ([], [])


@pytest.mark.parametrize(
    ("typed", "answer"),
    [("1.10", "1.10"), ("12e4", "12e4"), ("1.5", 1.5), ("0.00001", 0.00001), ("7", 7), ('"7"', "7"), ("[1]", [1])],
)
def test_an_answer_is_a_number_only_if_that_loses_nothing(rt, client, typed, answer):
    answers = []

    def version() -> None:
        """Ask."""
        answers.append(greenroom.interrupt("Which?"))

    define_shop(rt, version)
    client.headers["x-can"] = "answer"
    said(complete(client, [result(first_call(client, ["version"], tools=[QUESTION]), typed)], tools=[QUESTION]))
    assert answers == [answer]


@pytest.mark.parametrize("count", [2, 5, 40])
def test_many_results_in_one_request_give_the_turns_last_reply(tmp_path, count):
    with greenroom.Runtime(tmp_path / "store.db") as rt, serving(rt) as client:
        define_shop(rt)
        calls = said(complete(client, [user(plan(["locate"] * count))]))["tool_calls"]
        given = [result(call, str(number)) for number, call in enumerate(calls)]
        assert said(complete(client, given))["content"] == " | ".join(map(str, range(count))) + "."
