import threading
import time

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call, crash_everywhere
from support import PATIENCE, wait_until

FIVE, SIX = call("pay", amount=5), call("pay", amount=6)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, call: greenroom.ToolContext) -> str:
        """Send money."""
        paid.append(amount)
        call.state["paid"] = [*call.state.get("paid", ()), amount]
        return f"receipt {len(paid)}"

    return pay


def said(agent):
    return [message["content"] for message in agent.history() if message["content"]]


def test_it_answers_again_on_a_new_branch_with_options_for_that_turn_alone(rt):
    own, other = ScriptedModel("a", "b", "c"), ScriptedModel("B")
    agent = rt.spawn("a", llm=own, system="Old")
    agent.chat("One")
    old = agent.chat("Two")
    assert agent.regenerate(llm=other, system="New").content == "B"
    agent.chat("Three")
    assert said(agent) == ["One", "a", "Two", "B", "Three", "c"]
    assert agent.history(at=old.id)[-1]["content"] == "b"
    assert [prompt["system"] for prompt in (*other.prompts, own.prompts[-1])] == ["New", "Old"]
    assert agent.prompt(agent.timeline()[2].spans[0].id) == other.prompts[0]


def test_the_same_call_gets_its_result_and_its_state_however_often(rt, pay, paid):
    model = ScriptedModel(FIVE, "a", "no call", FIVE, "c")
    agent = rt.spawn("a", llm=model, tools=[greenroom.tool(pay, approval=True)])
    agent.approve(agent.chat("Pay").pending[0].id)
    agent.regenerate()
    assert agent.state() == {}
    agent.regenerate()
    assert (said(agent), agent.state(), paid) == (["Pay", "receipt 1", "c"], {"paid": [5]}, [5])
    assert (result := greenroom.replay(agent)), result


@pytest.mark.parametrize(("again", "is_asked"), [([SIX], True), ([FIVE, FIVE], True), ([call("look")], False)])
def test_another_call_to_a_tool_that_ran_needs_approval(rt, pay, paid, again, is_asked):
    tools = {"pay": pay, "look": lambda: "nothing"}
    agent = rt.spawn("a", llm=ScriptedModel(FIVE, "a", again, "b"), tools=tools)
    agent.chat("Pay")
    reply = agent.regenerate()
    assert (reply.status == "paused", paid) == (is_asked, [5])
    if is_asked:
        assert agent.approve(reply.pending[0].id).content == "b"
        assert len(paid) == 2


def test_an_idempotent_tool_needs_none(rt, pay, paid):
    agent = rt.spawn("a", llm=ScriptedModel(FIVE, "a", SIX, "b"), tools=[greenroom.tool(pay, idempotent=True)])
    agent.chat("Pay")
    assert (agent.regenerate().content, paid) == ("b", [5, 6])


def test_it_goes_on_after_a_tools_result(rt, pay, paid):
    model = ScriptedModel("hi", [FIVE, SIX], "a", "b", "c")
    agent = rt.spawn("a", llm=model, tools=[pay], window=0)
    agent.chat("Hello")
    first = agent.chat("Pay")
    old = agent.history()
    assert agent.regenerate(old[4]["id"]).content == "b"
    assert agent.regenerate(first.id).content == "c"
    assert (agent.history()[:-1], sorted(agent.state()["paid"]), len(paid)) == (old[:-1], [5, 6], 2)
    assert model.prompts[2] == model.prompts[3] == model.prompts[4]
    assert (result := greenroom.replay(agent)), result


def test_of_calls_that_ran_together_each_keeps_its_own_changes(rt):
    both = threading.Barrier(2, timeout=PATIENCE)

    def put(key: str, call: greenroom.ToolContext) -> None:
        call.state[key] = 1
        both.wait()

    steps = [call("put", key="a"), call("put", key="b")], "1", call("put", key="a"), "2", call("put", key="b"), "3"
    agent = rt.spawn("a", llm=ScriptedModel(*steps), tools=[put])
    agent.chat("Go")
    assert [(agent.regenerate(), agent.state())[1] for _ in "ab"] == [{"a": 1}, {"b": 1}]


def test_what_counts_is_the_call_as_a_person_edited_it(rt, pay, paid):
    agent = rt.spawn("a", llm=ScriptedModel(FIVE, "a", SIX, "b", FIVE), tools=[greenroom.tool(pay, approval=True)])
    agent.approve(agent.chat("Pay").pending[0].id, arguments={"amount": 6})
    assert (agent.regenerate().status, agent.regenerate().status, paid) == ("done", "paused", [6])


def test_code_and_sub_agents_cannot_pay_twice(rt, pay, paid):
    def code(source):
        return call("run_js", code=source)

    inner = ScriptedModel(
        code("await tools.pay({amount: 5})"),
        "x",
        code("await tools.pay({amount: 2 + 3})"),
        "y",
        code("await tools.pay({amount: 6})"),
    )
    clerk = greenroom.SubAgent({"llm": inner, "tools": [greenroom.CodeMode([pay])]}, name="clerk")
    steps = [step for task in ("Pay", "Pay", "Please pay", "Pay more") for step in (call("clerk", task=task), "OK")]
    agent = rt.spawn("a", llm=ScriptedModel(*steps), tools=[clerk])
    agent.chat("Go")
    assert [(agent.regenerate(), said(agent)[1])[1] for _ in range(2)] == ["x", "y"]
    assert agent.regenerate().pending[0].payload == {"tool": "pay", "arguments": {"amount": 6}}
    assert paid == [5]


@pytest.mark.parametrize("arguments", [{"task": "Pay"}, {"tasks": ["Pay", "Pay again"]}])
def test_a_regenerated_turn_that_reused_a_sub_agents_answer_replays_the_same(rt, pay, paid, arguments):
    inner = {"llm": ScriptedModel(FIVE, "Paid", by_prompt=True), "tools": [pay]}
    clerk = greenroom.SubAgent(inner, name="clerk", **({"parallel": 2} if "tasks" in arguments else {}))
    agent = rt.spawn("a", llm=ScriptedModel(call("clerk", **arguments), "OK", by_prompt=True), tools=[clerk])
    agent.chat("Go")
    before = list(paid)
    agent.regenerate()
    assert (result := greenroom.replay(agent)), result
    assert paid == before != []


def answering(first):
    """A model that answers "Go" with this, and all else with "OK"."""
    return lambda prompt: first if prompt["messages"][-1]["content"] == "Go" else "OK"


def until_reported(agent):
    wait_until(lambda: len(agent.history()) > 4 and agent.history()[-1]["content"] == "OK" and not agent.tasks())


@pytest.mark.parametrize("is_old_delegated", [False, True])
def test_a_background_sub_agent_cannot_pay_twice(rt, pay, paid, is_old_delegated):
    inner = {"llm": ScriptedModel(FIVE, "Paid", by_prompt=True), "tools": [pay]}
    models = [answering(FIVE), answering(call("clerk", task="Pay"))]
    old, new = models[::-1] if is_old_delegated else models
    agent = rt.spawn("a", llm=old, tools=[pay, greenroom.SubAgent(inner, name="clerk", background=True)])
    agent.chat("Go")
    wait_until(lambda: paid and not agent.tasks())
    (question,) = agent.regenerate(agent.history()[0]["id"], llm=new).pending
    assert (question.payload["tool"], paid) == ("pay" if is_old_delegated else "clerk", [5])


@pytest.mark.parametrize("is_from_start", [False, True])
def test_a_task_that_has_ended_gives_its_result_and_its_state_again(rt, pay, paid, is_from_start):
    agent, go_on = rt.spawn("a", llm=answering(FIVE)), threading.Event()

    def pay_later(amount: int, call: greenroom.ToolContext) -> str:
        """Send money."""
        go_on.wait(PATIENCE)
        return pay(amount, call)

    agent.configure(tools=[greenroom.tool(pay_later, name="pay", background=True)])
    agent.chat("Go")
    go_on.set()
    until_reported(agent)
    for _ in range(2):
        assert agent.regenerate(agent.history()[0]["id"] if is_from_start else None).status == "done"
        assert said(agent)[-2].endswith("\nreceipt 1")
        assert (agent.state(), paid, agent.tasks()) == ({"paid": [5]}, [5], [])
    assert (result := greenroom.replay(agent)), result


@pytest.mark.parametrize("parallel", [None, 2])
def test_a_shared_sub_agent_is_not_asked_twice(rt, pay, paid, parallel):
    def asking(task):
        return answering(call("clerk", **({"tasks": [task]} if parallel else {"task": task})))

    clerk = rt.spawn(
        "clerk", llm=lambda prompt: FIVE if prompt["messages"][-1]["role"] == "user" else "Paid", tools=[pay]
    )
    agent = rt.spawn("a", llm=asking("Pay"), tools=[greenroom.SubAgent(clerk, shared=True, parallel=parallel)])
    agent.chat("Go")
    assert (result := greenroom.replay(agent)), result
    assert agent.regenerate().status == "done"
    assert agent.regenerate(llm=asking("Please pay")).pending[0].payload["tool"] == "clerk"
    assert (paid, len(clerk.history())) == ([5], 4)


def test_it_may_be_an_agents_first_call(rt):
    history = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "Old"}]
    assert rt.spawn("a", llm=answering("New"), history=history).regenerate().content == "New"


def test_the_old_turns_own_output_type_is_kept(rt):
    agent = rt.spawn("a", llm=answering("[1, 2]"))
    assert agent.chat("Go", output=set[int]).output == agent.regenerate().output == {1, 2}


def test_a_forks_inherited_turn_is_not_paid_twice(rt, pay, paid):
    agent = rt.spawn("a", llm=ScriptedModel(FIVE, "a", FIVE, "b", SIX), tools=[pay])
    agent.chat("Pay")
    fork = agent.fork("b")
    assert (fork.regenerate().content, fork.state()) == ("b", {"paid": [5]})
    assert (fork.regenerate().status, paid) == ("paused", [5])


def test_a_call_of_a_turn_that_is_left_behind_needs_approval(rt, pay, paid):
    agent = rt.spawn("a", llm=ScriptedModel("hi", FIVE, "a", FIVE), tools=[pay])
    agent.chat("Hello")
    agent.chat("Pay")
    assert (agent.regenerate(agent.history()[0]["id"]).status, paid) == ("paused", [5])


def test_handlers_and_nodes_are_not_run_twice(rt):
    ran = []
    script = "async function chat(message) { await host.call('send', 1); return host.chat(message) }"
    scripted = rt.spawn("a", script=script, handlers={"send": ran.append})
    scripted.chat("Go")
    assert (scripted.regenerate().status, ran) == ("done", [1])

    graph = greenroom.Graph()
    graph.add_node("fetch", lambda state: ran.append("fetch"))
    graph.add_node("write", llm=ScriptedModel("a", "b"))
    graph.add_node("send", lambda state: ran.append("send"))
    for edge in ((greenroom.START, "fetch"), ("fetch", "write"), ("write", "send")):
        graph.add_edge(*edge)
    agent = rt.spawn("b", graph=graph)
    agent.chat("Go")
    (question,) = agent.regenerate().pending
    assert (question.payload["tool"], ran) == ("send", [1, "fetch", "send"])
    assert (agent.approve(question.id).content, ran[3:]) == ("b", ["send"])


def test_a_prompt_holds_across_a_restart_and_a_lost_model_is_named(tmp_path, pay):
    model = ScriptedModel(FIVE, "a", SIX, "b")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=model, tools=[pay])
        agent.chat("Pay")
        question = agent.regenerate(system="New").pending[0]
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=model, tools=[pay])
        assert (agent.approve(question.id).content, model.prompts[-1]["system"]) == ("b", "New")
        question = agent.regenerate(llm=ScriptedModel(call("pay", amount=7))).pending[0]
    with greenroom.Runtime(tmp_path / "a.db") as rt, pytest.raises(greenroom.RecoveryError, match="given llm"):
        rt.spawn("a", llm=model, tools=[pay]).approve(question.id)


def test_a_long_conversation_that_has_slept_can_be_regenerated_and_looked_at(tmp_path):
    model = ScriptedModel(then="Yes")
    for _ in range(2):
        with greenroom.Runtime(tmp_path / "a.db") as rt:
            agent = rt.spawn("a", llm=model, window=3)
            for number in range(8):
                agent.chat(f"{number} " * 10_000)
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=model, window=3)
        agent.regenerate()
        assert len(agent.history()) == 32
        assert [agent.prompt(turn.spans[0].id) for turn in agent.timeline()] == model.prompts


def test_a_mistake_changes_nothing(rt):
    agent = rt.spawn("a")
    with pytest.raises(greenroom.UsageError, match="no message from the user"):
        agent.regenerate()
    agent.chat("Hi")
    before = agent.history()
    for options, error in [({"at": "x"}, "no message 'x'"), ({"sytem": ""}, "system"), ({"script": "1"}, "configure")]:
        with pytest.raises(greenroom.UsageError, match=error):
            agent.regenerate(**options)
    assert agent.history() == before


@pytest.mark.parametrize("at", [None, 2])
def test_a_crash_anywhere_pays_nothing_twice(pay, paid, at):
    def model(prompt):
        if prompt["system"] == "Old":
            return [FIVE, "Old"][len(prompt["messages"]) // 2]
        return [FIVE, SIX, "New"][len(prompt["messages"]) // 2]

    def scenario(rt):
        agent = rt.spawn("a", llm=ScriptedModel(then=model), system="Old", tools=[pay])
        first = agent.history(at=agent.chat("Pay", key="first").id)
        reply = agent.regenerate(first[at or 0]["id"], system="New", key="again")
        while reply.pending:
            reply = agent.approve(reply.pending[0].id)
        return (
            reply.content,
            len(agent.history()),
            len(agent.branches()),
            [each.payload for each, _ in agent.decisions()],
        )

    for crash in crash_everywhere(scenario):
        assert crash.result == ("New", 6, 2, [{"tool": "pay", "arguments": {"amount": 6}}]), crash
        assert paid in ([5, 6], [5], [6], []), crash
        paid.clear()


def test_a_turn_is_regenerated_recorded_and_replayed_through_its_handle(rt):
    agent = rt.spawn("a", llm=ScriptedModel(call("now"), "Old"), tools={"now": lambda: time.time_ns()})
    agent.chat("When?")
    before = said(agent)
    assert agent.regenerate(llm=ScriptedModel(call("now"), "New"), system="Be new.").content == "New"
    assert said(agent) == [*before[:2], "New"]
    assert agent.prompt(agent.timeline()[1].spans[0].id)["system"] == "Be new."
    assert (greenroom.replay(agent).same, rt.check()) == (True, [])
