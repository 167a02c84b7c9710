import asyncio
import gc

import pytest

import greenroom
from greenroom import START, CallBudget, Graph, Retry, Send, Summarization
from greenroom.handlers.models.backend import Backend
from greenroom.testing import ScriptedModel, call
from support import run_python, said, tasks, wait_until
from support.delegating import child_tool
from support.windows import exchanges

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
        model = ScriptedModel(then=using(400, "ok"))
        with greenroom.Runtime(tmp_path / "db") as rt, pytest.raises(greenroom.LimitExceeded):
            agent = rt.spawn("a", llm=model, middleware=[CallBudget(tokens=tokens, per="conversation")])
            for _ in range(10):
                agent.chat("hi")
        return len(model.prompts)

    assert [chats_allowed(1000), chats_allowed(1000), chats_allowed(2000)] == [3, 0, 2]


def test_agents_that_share_a_budget_object_each_have_their_own_count(rt):
    support = rt.define("support", middleware=[CallBudget(model_calls=1, per="conversation")])
    assert [support(key).chat("hi").status for key in "ab"] == ["done", "done"]


def test_two_budgets_do_not_count_each_others_share(rt):
    model = ScriptedModel(then=using(1000, call("look")))
    middleware = [CallBudget(tokens=4000), CallBudget(tokens=5000, model_calls=9)]
    with pytest.raises(greenroom.LimitExceeded, match="tokens=4000"):
        rt.spawn("a", llm=model, tools=TOOLS, middleware=middleware).chat("go")
    assert len(model.prompts) == 4


@pytest.mark.parametrize("order", [1, -1])
def test_failed_attempts_count_as_tokens_but_not_as_calls(rt, order):
    model = ScriptedModel([using(300, "Hel"), OSError()], using(300, call("look")), using(300, call("look")))
    middleware = [CallBudget(tokens=900, model_calls=2), Retry(delay=0)][::order]
    with pytest.raises(greenroom.LimitExceeded, match=r"used 900 of CallBudget\(tokens=900\)"):
        rt.spawn("a", llm=model, tools=TOOLS, middleware=middleware).chat("go")
    assert len(model.prompts) == 3


def test_summaries_count(rt):
    middleware = [CallBudget(tokens=5000), Summarization(llm=ScriptedModel(then=using(5000, "Brief.")), max_tokens=100)]
    with pytest.raises(greenroom.LimitExceeded, match="used 5000"):
        rt.spawn("a", history=exchanges(5), middleware=middleware).chat("hi")


def test_a_model_that_reports_no_usage_is_estimated(rt):
    agent = rt.spawn("a", llm=lambda prompt: "word " * 1000, middleware=[CallBudget(tokens=1000, per="conversation")])
    agent.chat("hi")
    with pytest.raises(greenroom.LimitExceeded):
        agent.chat("hi", window=0)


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
        budget = CallBudget(tokens=2500, tool_calls=2, per="conversation")
        tools = {"act": greenroom.tool(approval=True)(lambda: "done")}
        child = child_tool("helper", llm=ScriptedModel(*child_steps), tools=tools, middleware=[budget])
        return rt.spawn("a", llm=ScriptedModel(*steps), tools=[child], middleware=[budget])

    with greenroom.Runtime(tmp_path / "db") as rt:
        (question,) = spawn(rt, [using(100, call("helper", task="go"))], [using(1000, call("act"))]).chat("go").pending
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = spawn(rt, [using(400, "ok")], [lambda prompt: using(1000, prompt["messages"][-1]["content"])])
        assert agent.approve(question.id).usage.input_tokens == 2500
        assert said(agent)[2] == ("tool", "done")
        with pytest.raises(greenroom.LimitExceeded, match="used 2500 of"):
            agent.chat("more")


def test_a_known_model_is_charged_at_its_own_price(rt):
    class Priced(Backend):
        async def fill(self, prompt, draft, caller):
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


class Dollar(Backend):
    """Each call costs about a dollar, which only its reply tells."""

    def __init__(self):
        self.calls = 0

    async def fill(self, prompt, draft, caller):
        self.calls += 1
        await asyncio.sleep(0.01)
        draft.model = "openai:gpt-4o"
        draft.add(using(400_000, "ok"))


def fan_out(rt, model, budget, width=30):
    graph = Graph(reducers={"out": lambda old, new: new}).add_node("ask", llm=model, reads="text", writes="out")
    graph.add_conditional_edges(START, lambda state: [Send("ask", {"text": "abc" * 1000})] * width)
    return rt.spawn("a", graph=graph, middleware=[budget]).invoke({})


@pytest.mark.parametrize("budget", [CallBudget(tokens=3500), CallBudget(cost=3.5, price=(1000, 0))])
def test_parallel_calls_cannot_spend_the_same_tokens(rt, budget):
    started = []

    async def slow(prompt):
        started.append(prompt)
        await asyncio.sleep(0.2)
        return using(1000, "ok")

    with pytest.raises(greenroom.LimitExceeded, match="input needs about"):
        fan_out(rt, slow, budget)
    assert len(started) <= 3
    rt.get("a").delete()
    assert fan_out(rt, slow, budget, width=3).status == "done"


def test_calls_that_cannot_be_priced_beforehand_run_one_at_a_time(rt):
    model = Dollar()
    with pytest.raises(greenroom.LimitExceeded, match=r"cost=2\.5"):
        fan_out(rt, model, CallBudget(cost=2.5))
    assert model.calls == 3


def test_a_prompt_that_costs_more_than_is_left_is_not_sent(rt):
    model = Dollar()
    model.name = "openai:gpt-4o"
    with pytest.raises(greenroom.LimitExceeded, match=r"used 0 of .* needs about 0\.0[23]"):
        rt.spawn("a", llm=model, middleware=[CallBudget(cost=0.01)]).chat("word" * 10_000)
    assert model.calls == 0


def test_a_cancelled_call_keeps_its_estimate_and_a_refused_one_gives_it_back(rt):
    started = []

    async def model(prompt):
        started.append(prompt)
        if len(started) == 1:
            raise OSError
        await asyncio.Event().wait()

    agent = rt.spawn("a", llm=model, middleware=[CallBudget(tokens=1500, per="conversation")])
    with pytest.raises(greenroom.ModelError):
        agent.chat("word" * 1000, window=0)
    turn = agent.send("word" * 1000, window=0)
    wait_until(lambda: len(started) == 2)
    turn.cancel()
    with pytest.raises(greenroom.LimitExceeded, match=r"used 1\d\d\d of"):
        agent.chat("word" * 1000, window=0)


def test_a_call_that_a_crash_cuts_off_keeps_its_estimate(tmp_path):
    program = """
        import os, sys, greenroom
        rt = greenroom.Runtime(sys.argv[1])
        agent = rt.spawn("a", llm=lambda prompt: os._exit(0), middleware=[greenroom.CallBudget(tokens=1500)])
        agent.chat("word" * 1000, key="k")
    """
    run_python(program, tmp_path / "db")
    with greenroom.Runtime(tmp_path / "db") as rt, pytest.raises(greenroom.LimitExceeded, match=r"used 1\d\d\d of"):
        rt.spawn("a", middleware=[CallBudget(tokens=1500)]).chat("word" * 1000, key="k")


def spender(rt, gate, ran, budget):
    """An agent whose background helpers call a tool until they are stopped, once the gate is open."""

    async def loops(prompt):
        await gate.passed()
        return {"tool_calls": [{"name": "work"}], "usage": {"input_tokens": 1000}}

    work = {"work": lambda: ran.append(1)}
    tools = work | {"helper": greenroom.SubAgent({"llm": loops, "tools": work}, background=True)}
    return rt.spawn("a", llm=tasks.model, tools=tools, middleware=[budget], limits=greenroom.Limits(rounds=8))


@pytest.mark.parametrize("per", ["turn", "conversation"])
@pytest.mark.parametrize("durable", [False, True])
def test_parallel_background_tasks_share_one_budget(tmp_path, per, durable):
    gate, ran = tasks.Gate(), []
    with greenroom.Runtime(tmp_path / "a.db" if durable else None) as rt:
        agent = spender(rt, gate, ran, greenroom.CallBudget(tool_calls=8, per=per))
        agent.chat("|".join(['call helper {"task": "go"}'] * 3))
        gc.collect()
        gate.set()
        assert len(tasks.settled(agent)) == 3 and len(ran) == 5
        assert ("CallBudget" in agent.chat("call work").content) == (per == "conversation")


def test_a_task_and_later_turns_share_a_conversations_budget_until_the_history_is_cleared(rt):
    gate, ran = tasks.Gate(), []
    agent = spender(rt, gate, ran, greenroom.CallBudget(tool_calls=4, per="conversation"))
    agent.chat('call helper {"task": "go"}')
    before = agent.chat("call work")
    agent.chat("call work")
    gate.set()
    tasks.settled(agent)
    assert len(ran) == 3
    agent.rewind(before.id)
    assert "CallBudget" not in agent.chat("call work").content
    agent.clear_history()
    assert "CallBudget" not in agent.chat("|".join(["call work"] * 4)).content and len(ran) == 8


@pytest.mark.parametrize("limit", [{"tokens": 2000}, {"model_calls": 2}, {"cost": 0.002, "price": (1, 1)}])
def test_the_models_that_a_guard_calls_count_even_if_it_refuses(rt, limit):
    model = ScriptedModel(then={"content": "no", "usage": {"input_tokens": 1000}})
    judge = rt.define("judge", llm=model)

    def check(text, turn):
        raise greenroom.Refused(judge.run(text).content)

    agent = rt.spawn("a", middleware=[greenroom.Guard(input=check), CallBudget(per="conversation", **limit)])
    for error in (greenroom.Refused, greenroom.Refused, greenroom.LimitExceeded):
        with pytest.raises(error):
            agent.chat("hi")
    assert len(model.prompts) == 2


def test_a_guards_refusal_is_not_hidden_by_a_model_of_unknown_price(rt):
    judge = rt.define("judge", llm=lambda _: {"content": "no", "usage": {"input_tokens": 10}})

    def check(text, turn):
        raise greenroom.Refused(judge.run(text).content)

    with pytest.raises(greenroom.Refused):
        rt.spawn("a", middleware=[CallBudget(cost=1), greenroom.Guard(input=check)]).chat("hi")


@pytest.mark.parametrize("where", ["output", "validate", "system", "child"])
def test_the_models_that_the_applications_functions_call_use_up_a_budget(rt, where):
    judge = rt.define("judge", llm=lambda _: {"content": "ok", "usage": {"input_tokens": 1000}})

    def ask(*_):
        return judge.run("Well?").content

    budget, guard = CallBudget(tokens=1000, per="conversation"), greenroom.Guard(output=ask)
    child = greenroom.SubAgent({"llm": lambda _: "Hi", "validate": ask}, name="child", ends_turn=True)
    options = {
        "output": {"middleware": [budget, guard]},
        "validate": {"validate": ask},
        "system": {"system": ask},
        "child": {"llm": ScriptedModel(then=call("child", task="go")), "tools": [child]},
    }[where]
    agent = rt.spawn("a", **{"llm": lambda _: "Hi", "middleware": [budget]} | options)
    with pytest.raises(greenroom.LimitExceeded, match="CallBudget"):
        for _ in range(2):
            agent.chat("hi")
