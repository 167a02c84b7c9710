import asyncio
import contextlib
import datetime
import gc
import weakref
from dataclasses import dataclass

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import said, wait_until


@dataclass
class Deps:
    customer: int


def whoami(call: greenroom.ToolContext[Deps]) -> int:
    """The customer's number."""
    return call.deps.customer


@greenroom.tool(approval=True)
def close_account(call: greenroom.ToolContext[Deps]) -> str:
    """Close the account."""
    return f"closed {call.deps.customer}"


def using(tool):
    """Options whose model calls the tool, and answers with its result."""

    def llm(prompt):
        last = prompt["messages"][-1]
        return last["content"] if last["role"] == "tool" else call(tool.__name__)

    return {"llm": llm, "tools": [tool]}


def from_context(context):
    return Deps(context["customer"])


async def from_context_later(context):
    return Deps(context["customer"])


@pytest.mark.parametrize("make", [from_context, from_context_later])
def test_a_function_makes_them_and_an_object_takes_its_place_for_one_turn(rt, make):
    agent = rt.spawn("a", **using(whoami), deps=make)
    assert agent.chat("hi", context={"customer": 7}).content == "7"
    assert agent.chat("hi", deps=Deps(8)).content == "8"
    assert agent.chat("hi", context={"customer": 9}).content == "9"
    assert rt.run("hi", **using(whoami), deps=Deps(10)).content == "10"


def test_they_reach_nodes_handlers_middleware_and_children(rt):
    def node(state, context: greenroom.NodeContext[Deps]):
        return {"seen": context.deps.customer}

    graph = greenroom.Graph().add_node("node", node).add_edge(greenroom.START, "node")
    agent = rt.spawn("graph", graph=graph, deps=lambda _: Deps(1))
    assert agent.invoke({}).output == {"seen": 1}

    def add(amount: int, call: greenroom.ToolContext[Deps]) -> int:
        return amount + call.deps.customer

    script = "async function sum() { return await host.call('add', '10'); }"
    agent = rt.spawn("script", script=script, handlers={"add": add}, deps=lambda _: Deps(2), trusted=True)
    assert agent.call("sum").output == 12

    class Tell:
        async def turn(self, turn, proceed):
            return str(turn.deps.customer)

    assert rt.spawn("wrapped", middleware=[Tell()]).chat("hi", deps=Deps(3)).content == "3"

    child = greenroom.SubAgent(using(whoami), name="child")
    parent = rt.spawn("parent", llm=ScriptedModel(call("child", task="go"), "ok"), tools=[child])
    parent.chat("hi", deps=Deps(4))
    assert ("tool", "4") in said(parent)


def test_an_object_outlasts_a_pause_and_is_let_go_at_the_end(tmp_path):
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent, deps = rt.spawn("a", **using(close_account)), Deps(7)
        (question,) = agent.chat("hi", deps=deps).pending
        alive = weakref.ref(deps)
        del deps
        assert agent.approve(question.id).content == "closed 7"
        agent.status()
        gc.collect()
        assert alive() is None


def test_after_a_restart_the_function_is_called_again_and_a_lost_object_is_an_error(tmp_path):
    with greenroom.Runtime(path := tmp_path / "a.db") as rt:
        rt.spawn("made", **using(close_account), deps=from_context).chat("hi", context={"customer": 7})
        rt.spawn("remade", **using(close_account)).chat("hi", context={"customer": 8}, deps=Deps(987654321))
        rt.spawn("lost", **using(close_account)).chat("hi", deps=Deps(987654321))
    with greenroom.Runtime(path) as rt:
        for name, customer in ("made", 7), ("remade", 8):
            agent = rt.spawn(name, **using(close_account), deps=from_context)
            assert agent.approve(agent.pending()[0].id).content == f"closed {customer}"
        lost = rt.spawn("lost", **using(close_account))
        with pytest.raises(greenroom.RecoveryError, match="deps=function"):
            lost.approve(lost.pending()[0].id)
        assert lost.chat("hi", deps=Deps(1)).status == "paused"


def test_a_cached_node_does_not_give_one_callers_result_to_another(rt):
    def node(state, context):
        return {"messages": [{"role": "assistant", "content": str(context.deps.customer)}]}

    graph = greenroom.Graph().add_node("node", node, cache=True).add_edge(greenroom.START, "node")
    kind = rt.define("cached", graph=graph)
    assert [kind.run("hi", deps=Deps(n)).content for n in (1, 2)] == ["1", "2"]


def test_a_function_that_fails_fails_only_its_turn(rt):
    agent = rt.spawn("a", **using(whoami), deps=from_context)
    with pytest.raises(greenroom.Error, match="the deps function raised KeyError"):
        agent.chat("hi", context={})
    assert agent.chat("hi", context={"customer": 1}).content == "1"
    assert agent.status().restarts == 0
    with pytest.raises(greenroom.UsageError, match="deps=lambda context"):
        rt.spawn("b", deps=Deps(1))


@pytest.mark.parametrize("value", [Deps(1), datetime.date(2020, 1, 1), {1}, b"x", float("nan"), object()])
def test_a_context_that_is_not_plain_json_is_refused(rt, value):
    with pytest.raises(greenroom.UsageError, match=r"context\['user'\]\[0\] is of type .* deps"):
        rt.spawn("a").chat("hi", context={"user": [value]})


def test_a_system_function_gives_each_turn_its_prompt(rt):
    def system(turn):
        turn.state["turns"] = turn.state.get("turns", 0) + 1
        return f"{turn.agent} {turn.context['customer']} {turn.deps.customer} {turn.state['turns']}"

    agent = rt.spawn("a", llm=lambda prompt: prompt["system"], system=system, deps=from_context)
    assert [agent.chat("hi", context={"customer": n}).content for n in (7, 8)] == ["a 7 7 1", "a 8 8 2"]
    agent.configure(system=lambda turn: None)
    with pytest.raises(greenroom.UsageError, match="system function returns"):
        agent.chat("hi", context={"customer": 1})


def test_a_handoff_runs_its_function_and_members_have_system_functions(rt):
    def note(call):
        if call.deps.customer < 0:
            raise greenroom.ToolError("Billing serves customers only.")
        call.state["escalated"] = call.deps.customer

    members = {
        "desk": {
            "llm": ScriptedModel(call("transfer_to_billing"), lambda p: p["messages"][-1]["content"], by_prompt=True)
        },
        "billing": {
            "llm": lambda prompt: prompt["system"],
            "system": lambda turn: f"Customer {turn.state['escalated']}.",
            "on_handoff": note,
        },
    }
    kind = rt.define("swarm", team=greenroom.Swarm(members), system=lambda turn: "Be brief.")
    assert kind.run("hi", deps=Deps(7)).content == "Be brief.\n\nCustomer 7."
    assert kind.run("hi", deps=Deps(-1)).content == "Billing serves customers only."


def test_a_supervisor_has_a_system_function(rt):
    team = greenroom.Supervisor({"llm": lambda p: p["system"], "system": lambda turn: turn.agent}, {"worker": {}})
    assert rt.spawn("boss", team=team).chat("hi").content == "boss"


def test_a_tool_that_uses_another_loops_object_is_told_how_to_share_the_loop(rt):
    async def main():
        pending = asyncio.get_running_loop().create_future()

        async def query() -> str:
            """Ask the database."""
            return await pending

        return await rt.spawn("a", **using(query)).aio.chat("hi")

    assert "async with greenroom.Runtime()" in asyncio.run(main()).content


def test_other_libraries_names_lead_to_ours(rt):
    for given, ours in ("model", "llm"), ("instructions", "system"):
        with pytest.raises(greenroom.UsageError, match=f"did you mean '{ours}'"):
            rt.spawn("a", **{given: "x"})
    for arguments, options in (("a",), {}), ((), {"name": "a", "instructions": "x"}), ((), {}):
        with pytest.raises(greenroom.UsageError, match=r"greenroom\.spawn"):
            greenroom.Agent(*arguments, **options)


def test_a_background_task_has_them_and_its_result_is_no_users_message(rt):
    def only_hi(text, turn):
        if text != "hi":
            raise greenroom.Refused("Off topic.")

    @greenroom.tool(background=True)
    def look_up(call: greenroom.ToolContext[Deps]) -> str:
        """Look the customer up."""
        return f"customer {call.deps.customer}"

    model = ScriptedModel(call("look_up"), then="ok")
    agent = rt.spawn("a", llm=model, tools=[look_up], middleware=[greenroom.Guard(input=only_hi)])
    agent.chat("hi", deps=Deps(7))
    wait_until(lambda: "customer 7" in str(said(agent)))


def test_a_deps_function_that_yields_is_refused(rt):
    def plain(context):
        yield Deps(7)

    async def awaited(context):
        yield Deps(7)

    for make in plain, awaited, contextlib.contextmanager(plain), contextlib.asynccontextmanager(awaited):
        with pytest.raises(greenroom.UsageError, match="not yield"):
            rt.spawn("a", deps=make)
