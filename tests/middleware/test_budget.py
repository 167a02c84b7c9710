import pytest

import greenroom
from greenroom import CallBudget, Retry, Summarization
from greenroom.handlers.models.backend import Backend
from greenroom.testing import ScriptedModel, call
from support import run_python, said
from support.delegating import child_tool
from support.windows import SmallModel, exchanges

TOOLS = {"look": lambda: "found"}


def using(tokens, step):
    return (step if isinstance(step, dict) else {"content": step}) | {"usage": {"input_tokens": tokens}}


def test_a_turns_budget_of_model_calls_starts_afresh_with_each_turn(rt):
    model = ScriptedModel(then=call("look"))
    agent = rt.spawn("a", llm=model, tools=TOOLS, middleware=[CallBudget(model_calls=3)])
    for calls in (3, 6):
        with pytest.raises(greenroom.LimitExceeded, match=r"turn has used 3 of CallBudget\(model_calls=3\)"):
            agent.chat("go")
        assert len(model.prompts) == calls


def test_tool_calls_past_the_budget_are_refused_and_the_model_may_still_answer(rt):
    model = ScriptedModel([call("look")] * 3, "ok")
    agent = rt.spawn("a", llm=model, tools=TOOLS, middleware=[CallBudget(tool_calls=2)])
    assert agent.chat("go").content == "ok"
    assert [content[:20] for _, content in said(agent)[2:5]] == ["found", "found", "The tool did not run"]


def test_a_conversations_budget_survives_a_restart_and_can_be_raised(tmp_path):
    def chats_allowed(tokens):
        model = ScriptedModel(then=using(40, "ok"))
        with greenroom.Runtime(tmp_path / "db") as rt, pytest.raises(greenroom.LimitExceeded):
            agent = rt.spawn("a", llm=model, middleware=[CallBudget(tokens=tokens, per="conversation")])
            for _ in range(10):
                agent.chat("hi")
        return len(model.prompts)

    assert [chats_allowed(100), chats_allowed(100), chats_allowed(200)] == [3, 0, 2]


def test_agents_that_share_a_budget_object_each_have_their_own_count(rt):
    support = rt.define("support", middleware=[CallBudget(model_calls=1, per="conversation")])
    assert [support(key).chat("hi").status for key in "ab"] == ["done", "done"]


def test_two_budgets_do_not_count_each_others_share(rt):
    model = ScriptedModel(then=using(10, call("look")))
    middleware = [CallBudget(tokens=40), CallBudget(tokens=50, model_calls=9)]
    with pytest.raises(greenroom.LimitExceeded, match="tokens=40"):
        rt.spawn("a", llm=model, tools=TOOLS, middleware=middleware).chat("go")
    assert len(model.prompts) == 4


@pytest.mark.parametrize("order", [1, -1])
def test_failed_attempts_count_as_tokens_but_not_as_calls(rt, order):
    model = ScriptedModel([using(30, "Hel"), OSError()], using(30, call("look")), using(30, call("look")))
    middleware = [CallBudget(tokens=90, model_calls=2), Retry(delay=0)][::order]
    with pytest.raises(greenroom.LimitExceeded, match=r"used 90 of CallBudget\(tokens=90\)"):
        rt.spawn("a", llm=model, tools=TOOLS, middleware=middleware).chat("go")
    assert len(model.prompts) == 3


def test_summaries_count(rt):
    middleware = [CallBudget(tokens=100), Summarization(llm=SmallModel(4000), max_tokens=100)]
    with pytest.raises(greenroom.LimitExceeded, match="used 100"):
        rt.spawn("a", history=exchanges(5), middleware=middleware).chat("hi")


def test_a_model_that_reports_no_usage_is_estimated(rt):
    agent = rt.spawn("a", llm=lambda prompt: "ok", middleware=[CallBudget(tokens=1000, per="conversation")])
    agent.chat("word " * 1000)
    with pytest.raises(greenroom.LimitExceeded):
        agent.chat("hi")


def test_an_unknown_price_is_an_error_until_one_is_given(rt):
    model = ScriptedModel(then=using(1_000_000, call("look")))
    agent = rt.spawn("a", llm=model, tools=TOOLS, middleware=[CallBudget(cost=5)])
    with pytest.raises(greenroom.LimitExceeded, match="not known"):
        agent.chat("go")
    agent.configure(middleware=[CallBudget(cost=5, price=(2, 8))])
    with pytest.raises(greenroom.LimitExceeded, match=r"used 6.0 of CallBudget\(cost=5\)"):
        agent.chat("go")
    assert len(model.prompts) == 1 + 3


def test_a_call_that_pauses_twice_is_counted_once(rt):
    gated = greenroom.tool(approval=True)(lambda: greenroom.interrupt("which?"))
    model = ScriptedModel(call("act"), call("look"), call("look"), "ok")
    agent = rt.spawn("a", llm=model, tools=TOOLS | {"act": gated}, middleware=[CallBudget(tool_calls=2)])
    reply = agent.approve(agent.chat("go").pending[0].id)
    agent.resume(reply.pending[0].id, "this")
    results = [content[:20] for role, content in said(agent) if role == "tool"]
    assert results == ["this", "found", "The tool did not run"]


def test_a_call_that_runs_again_after_a_crash_is_counted_once(tmp_path):
    program = """
        import os, sys, greenroom
        from greenroom.testing import ScriptedModel, call
        look = greenroom.tool(idempotent=True)(lambda: os._exit(0))
        budget = greenroom.CallBudget(tool_calls=2, model_calls=3, per="conversation")
        rt = greenroom.Runtime(sys.argv[1])
        rt.spawn("a", llm=ScriptedModel(call("look")), tools={"look": look}, middleware=[budget]).chat("go", key="k")
    """
    run_python(program, tmp_path / "db")
    tools = {"look": greenroom.tool(idempotent=True)(lambda: "found")}
    budget = CallBudget(tool_calls=2, model_calls=3, per="conversation")
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=ScriptedModel([call("look")] * 2, "ok"), tools=tools, middleware=[budget])
        assert agent.chat("go", key="k").content == "ok"
        results = [content[:20] for role, content in said(agent) if role == "tool"]
        assert results == ["found", "found", "The tool did not run"]
        with pytest.raises(greenroom.LimitExceeded, match="used 3"):
            agent.chat("more")


def test_children_and_grandchildren_draw_on_one_budget_while_they_run(rt):
    busy = ScriptedModel(then=call("look"))
    middle = child_tool(
        "middle", llm=ScriptedModel(call("leaf", task="go")), tools=[child_tool("leaf", llm=busy, tools=TOOLS)]
    )
    model = ScriptedModel([call("middle", task="go"), call("sibling", task="go")])
    tools = [middle, child_tool("sibling", llm=busy, tools=TOOLS)]
    with pytest.raises(greenroom.LimitExceeded, match="used 10"):
        rt.spawn("a", llm=model, tools=tools, middleware=[CallBudget(model_calls=10)]).chat("go")
    assert len(busy.prompts) == 10 - 2


def test_a_childs_tokens_are_counted_once_across_a_pause_and_a_restart(tmp_path):
    def spawn(rt, steps, child_steps):
        budget = CallBudget(tokens=220, tool_calls=2, per="conversation")
        tools = {"act": greenroom.tool(approval=True)(lambda: "done")}
        child = child_tool("helper", llm=ScriptedModel(*child_steps), tools=tools, middleware=[budget])
        return rt.spawn("a", llm=ScriptedModel(*steps), tools=[child], middleware=[budget])

    with greenroom.Runtime(tmp_path / "db") as rt:
        (question,) = spawn(rt, [using(10, call("helper", task="go"))], [using(100, call("act"))]).chat("go").pending
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = spawn(rt, [using(10, "ok")], [lambda prompt: using(100, prompt["messages"][-1]["content"])])
        assert agent.approve(question.id).usage.input_tokens == 220
        assert said(agent)[2] == ("tool", "done")
        with pytest.raises(greenroom.LimitExceeded, match="used 220 of"):
            agent.chat("more")


def test_a_known_model_is_charged_at_its_own_price(rt):
    class Priced(Backend):
        async def fill(self, prompt, draft, threads):
            draft.model = "openai:gpt-4o"
            draft.add(using(100_000, "ok"))

    cost = rt.spawn("probe", llm=Priced()).chat("hi").usage.cost
    agent = rt.spawn("a", llm=Priced(), middleware=[CallBudget(cost=cost * 1.5, price=(0, 0), per="conversation")])
    assert [agent.chat("hi").content for _ in range(2)] == ["ok", "ok"]
    with pytest.raises(greenroom.LimitExceeded, match="cost="):
        agent.chat("hi")


def test_calls_from_code_use_the_budget_as_direct_calls_do(rt):
    ran = []
    tools = [greenroom.CodeMode({"look": greenroom.tool(approval=True)(lambda: ran.append(1))})]
    model = ScriptedModel(call("run_js", code="for (let n = 0; n < 3; n++) await tools.look({});"), "ok")
    middleware = [CallBudget(tool_calls=2), greenroom.RateLimit(concurrent=1, tools=True)]
    agent = rt.spawn("a", llm=model, tools=tools, middleware=middleware)
    reply = agent.chat("go")
    for _ in range(2):
        reply = agent.approve(reply.pending[0].id)
    assert (reply.content, ran) == ("ok", [1, 1])
    assert "used 2 of CallBudget(tool_calls=2)" in said(agent)[2][1]


def test_a_swarms_members_share_its_budget_and_keep_their_own(rt):
    def member(*steps):
        return {"llm": ScriptedModel(*steps), "middleware": [CallBudget(model_calls=2, per="conversation")]}

    team = greenroom.Swarm({"one": member("1", call("transfer_to_two")), "two": member("2", "3")})
    agent = rt.spawn("a", team=team, middleware=[CallBudget(model_calls=4, per="conversation")])
    assert [agent.chat("hi").content for _ in range(3)] == ["1", "2", "3"]
    with pytest.raises(greenroom.LimitExceeded, match="model_calls=4"):
        agent.chat("hi")
