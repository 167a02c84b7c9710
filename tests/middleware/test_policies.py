"""Summarization, ToolApproval, Retry and Fallback."""

import pytest

import greenroom
from greenroom import CallBudget, Fallback, RateLimit, Retry, Summarization, ToolApproval
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until
from support.delegating import child_tool
from support.windows import SmallModel, exchanges, facts, facts_in


def pay(amount: int = 500):
    return f"paid {amount}"


def look():
    return "found"


def asked_about(reply):
    return sorted((question.payload["tool"], str(question.payload["arguments"])) for question in reply.pending)


def test_summarization_sets_the_agents_compaction(rt):
    model = ScriptedModel("ok")
    middleware = [Summarization(llm=SmallModel(4000), max_tokens=300)]
    agent = rt.spawn("a", llm=model, history=exchanges(5), middleware=middleware)
    agent.chat("hi")
    assert facts_in(model.prompts[0]) == facts(5)
    assert len(model.prompts[0]["messages"]) < 5
    with pytest.raises(greenroom.UsageError, match="not both"):
        agent.configure(compaction=False)


@pytest.mark.parametrize(
    ("approval", "expected"),
    [(ToolApproval(), ["look", "pay"]), (ToolApproval(["pay"]), ["pay"]), (ToolApproval(allow=["pay"]), ["look"])],
)
def test_tool_approval_asks_about_the_chosen_tools(rt, approval, expected):
    model = ScriptedModel([call("pay"), call("look")])
    reply = rt.spawn("a", llm=model, tools=[pay, look], middleware=[approval]).chat("go")
    assert [name for name, _ in asked_about(reply)] == expected


def test_an_approval_predicate_sees_validated_arguments_and_defaults(rt):
    model = ScriptedModel([call("pay", amount=5), call("pay", amount="5000"), call("pay")])
    approval = ToolApproval({"pay": lambda arguments: arguments["amount"] > 100})
    reply = rt.spawn("a", llm=model, tools=[pay], middleware=[approval]).chat("go")
    assert asked_about(reply) == [("pay", "{'amount': '5000'}"), ("pay", "{}")]


def test_no_policy_lifts_another(rt):
    own = greenroom.tool(approval=True)(lambda: "done")
    middleware = [ToolApproval({"pay": lambda _: True}), ToolApproval({"pay": lambda _: False, "own": False})]
    model = ScriptedModel([call("pay"), call("own")])
    assert len(rt.spawn("a", llm=model, tools={"pay": pay, "own": own}, middleware=middleware).chat("go").pending) == 2


def test_a_denial_holds_after_a_restart_without_the_middleware(tmp_path):
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=ScriptedModel(call("pay")), tools=[pay], middleware=[ToolApproval()])
        (question,) = agent.chat("go").pending
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=ScriptedModel("ok"), tools=[pay])
        agent.deny(question.id)
        assert "denied" in said(agent)[2][1]


def test_a_child_cannot_go_round_tool_approval(rt):
    child = child_tool("helper", llm=ScriptedModel(call("pay"), "paid"), tools=[pay])
    agent = rt.spawn(
        "a", llm=ScriptedModel(call("helper", task="go"), "ok"), tools=[child], middleware=[ToolApproval(["pay"])]
    )
    reply = agent.chat("go")
    assert asked_about(reply) == [("pay", "{}")]
    assert agent.approve(reply.pending[0].id).content == "ok"


@pytest.mark.parametrize("kind", ["retry", "fallback"])
def test_a_second_attempt_discards_the_firsts_text_but_not_its_usage(rt, kind):
    first = [{"content": "Hel", "usage": {"input_tokens": 3}}, greenroom.NetworkError("dropped")]
    second = {"content": "Hello", "usage": {"input_tokens": 4}}
    middleware = Retry(delay=0) if kind == "retry" else Fallback(ScriptedModel(second))
    agent = rt.spawn("a", llm=ScriptedModel(first, second), middleware=[middleware])
    events = list(agent.chat_stream("hi"))
    assert [event.type for event in events[1:-1]] == ["chunk", "retry", "chunk", "done"]
    assert events[-2].reply.usage.input_tokens == 7
    assert said(agent) == [("user", "hi"), ("assistant", "Hello")]


@pytest.mark.parametrize(
    ("error", "on", "attempts"),
    [
        (greenroom.RateLimitError("slow down"), None, 3),
        (ConnectionError("reset"), None, 3),
        (greenroom.AuthenticationError("no key"), None, 1),
        (greenroom.InvalidRequest("bad"), None, 1),
        (ConnectionError("reset"), ConnectionError, 3),
        (KeyError("bug"), (ConnectionError, TimeoutError), 1),
    ],
)
def test_retry_repeats_only_what_may_pass(rt, error, on, attempts):
    model = ScriptedModel(then=error)
    with pytest.raises(greenroom.ModelError):
        rt.spawn("a", llm=model, middleware=[Retry(delay=0.001, on=on)]).chat("hi")
    assert len(model.prompts) == attempts


def test_each_attempt_starts_from_the_same_prompt(rt):
    class Stamp:
        async def model(self, request, proceed):
            request.prompt["messages"][-1]["content"] += "!"
            return await proceed(request)

    model = ScriptedModel(OSError(), OSError(), "ok")
    rt.spawn("a", llm=model, middleware=[Retry(delay=0), Stamp()]).chat("hi")
    assert [prompt["messages"][0]["content"] for prompt in model.prompts] == ["hi!"] * 3


def test_retry_repeats_only_idempotent_tools(rt):
    runs = []

    def flaky(name: str):
        runs.append(name)
        if runs.count(name) < 3:
            raise OSError("busy")
        return "done"

    tools = {"read": greenroom.tool(idempotent=True)(lambda: flaky("read")), "write": lambda: flaky("write")}
    model = ScriptedModel([call("read"), call("write")], "ok")
    agent = rt.spawn("a", llm=model, tools=tools, middleware=[Retry(delay=0, tools=True)])
    agent.chat("go")
    assert sorted(runs) == ["read", "read", "read", "write"]
    assert said(agent)[2:4] == [("tool", "done"), ("tool", "OSError")]


def test_fallback_goes_down_its_list_and_starts_again_on_the_next_call(rt):
    first, second = ScriptedModel(OSError(), "first", OSError()), ScriptedModel(then=OSError())
    third = ScriptedModel("third", greenroom.RateLimitError("full"))
    agent = rt.spawn("a", llm=first, middleware=[Fallback(second, third)])
    assert [agent.chat("hi").content for _ in range(2)] == ["third", "first"]
    with pytest.raises(greenroom.RateLimitError):
        agent.chat("hi")


def test_an_overflow_is_compacted_and_a_summary_is_retried(rt):
    spare, model = ScriptedModel(), SmallModel(1000, tells=False)
    middleware = [Fallback(spare), Retry(delay=0), Summarization(llm=ScriptedModel(OSError(), "short"))]
    assert rt.spawn("a", llm=model, history=exchanges(12), middleware=middleware).chat("hi").content == "ok"
    assert (len(model.refused), spare.prompts) == (1, [])


def test_a_pause_or_a_cancel_is_neither_retried_nor_fallen_back_on(rt):
    runs, spare = [], ScriptedModel()
    ask = greenroom.tool(idempotent=True)(lambda: runs.append(1) or greenroom.interrupt("sure?"))
    model = ScriptedModel(call("ask"), Fault())
    middleware = [Fallback(spare, on=Exception), Retry(delay=0, on=Exception, tools=True)]
    agent = rt.spawn("a", llm=model, tools={"ask": ask}, middleware=middleware)
    assert agent.chat("go").status == "paused"
    turn = agent.send("never mind")
    wait_until(lambda: len(model.prompts) == 2)
    turn.cancel()
    assert turn.result(PATIENCE).status == "cancelled"
    assert (runs, len(model.prompts), spare.prompts) == ([1], 2, [])


def test_a_cancel_ends_the_delay_before_a_retry(rt):
    model = ScriptedModel(OSError())
    turn = rt.spawn("a", llm=model, middleware=[Retry(delay=3600)]).send("hi")
    wait_until(lambda: model.prompts)
    turn.cancel()
    assert turn.result(PATIENCE).status == "cancelled"


@pytest.mark.parametrize(
    "make",
    [
        lambda: ToolApproval("pay"),
        lambda: ToolApproval([pay]),
        lambda: ToolApproval({"pay": "yes"}),
        lambda: ToolApproval(["pay"], allow=["look"]),
        lambda: Retry(0),
        lambda: Retry(delay=-1),
        lambda: Retry(on="NetworkError"),
        lambda: Retry(on=BaseException),
        lambda: Fallback(),
        lambda: Fallback(3),
        lambda: RateLimit(),
        lambda: RateLimit(concurrent=0),
        lambda: RateLimit(1, float("nan")),
        lambda: CallBudget(),
        lambda: CallBudget(cost="5"),
        lambda: CallBudget(cost=1, price=3),
        lambda: CallBudget(tokens=1, per="day"),
    ],
)
def test_wrong_settings_are_refused(make):
    with pytest.raises(greenroom.UsageError):
        make()


def test_the_result_of_code_says_how_a_person_edited_its_call(rt):
    llm = ScriptedModel(call("run_js", code="await tools.pay({amount: 500}); 'sent'"), "Done.")
    agent = rt.spawn("a", llm=llm, tools=[greenroom.CodeMode([pay])], middleware=[ToolApproval(["pay"])])
    agent.approve(agent.chat("Go").pending[0].id, arguments={"amount": 25})
    assert llm.prompts[-1]["messages"][-1]["content"].endswith('It ran as pay({"amount":25})]\nsent')
    assert (result := greenroom.replay(agent)), result
