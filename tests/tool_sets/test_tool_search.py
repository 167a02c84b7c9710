"""`ToolSearch`, and tool sets that users write."""

import json

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call


def refund(amount: int) -> str:
    """Pay money back to a customer."""
    return f"paid {amount}"


def many(count=500):
    def lookup(key: str) -> str:
        """Read a record."""
        return key

    return greenroom.ToolSearch(
        {f"table_{n}": lookup for n in range(count)} | {"listOpenOrders": lookup, "refund": refund}
    )


def through(name, **arguments):
    return call("call_tool", name=name, arguments=arguments)


def results(agent):
    return [message["content"] for message in agent.history() if message["role"] == "tool"]


def test_a_tool_is_found_and_called_while_the_prompt_only_grows(rt):
    queries = [call("search_tools", query=query) for query in ("paying customers", "open order", "table_7", "zebra")]
    model = ScriptedModel(*queries, through("refund", amount=5), "Done.")
    agent = rt.spawn("a", llm=model, tools=[many()])
    started = [event.name for event in agent.chat_stream("hi") if event.type == "tool_start"]
    *found, nothing, paid = results(agent)
    assert [json.loads(each)[0]["name"] for each in found] == ["refund", "listOpenOrders", "table_7"]
    assert (nothing, paid, started[-1]) == ("[]", "paid 5", "refund")
    first, last = model.prompts[0], model.prompts[-1]
    assert (first["system"], first["tools"]) == (last["system"], last["tools"]) and len(json.dumps(first)) < 1500


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        (through("refnd"), "Find one with search_tools"),
        (through("refund", amount="x"), "amount"),
        (call("call_tool", name="refund", amount=1), "not valid"),
        (call("call_tool", name="refund", arguments='{"amount": 2}'), "paid 2"),
        (call("refund", amount=3), "paid 3"),
    ],
)
def test_a_models_slips(rt, asked, told):
    agent = rt.spawn("a", llm=ScriptedModel(asked, "Done."), tools=[many(1)])
    agent.chat("hi")
    assert told in results(agent)[0]


def test_an_approval_is_of_the_real_tool_and_survives_a_restart(tmp_path):
    def start(rt, *replies):
        return rt.spawn(
            "a", llm=ScriptedModel(*replies), tools=[many(1)], middleware=[greenroom.ToolApproval(["refund"])]
        )

    with greenroom.Runtime(tmp_path / "s.db") as rt:
        (question,) = start(rt, through("refund", amount=500)).chat("hi").pending
    assert question.payload == {"tool": "refund", "arguments": {"amount": 500}}
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        agent = start(rt, "Done.")
        agent.approve(question.id, arguments={"amount": 5})
        assert results(agent) == ["paid 5"]
        assert agent.history()[1]["tool_calls"][0]["arguments"] == {"name": "refund", "arguments": {"amount": 5}}


@pytest.mark.parametrize("name", ["refnud", "call_tool"])
def test_an_approval_that_would_never_apply_is_refused(rt, name):
    agent = rt.spawn("a", llm=ScriptedModel("Hi."), tools=[many(1)], middleware=[greenroom.ToolApproval([name])])
    with pytest.raises(greenroom.UsageError, match="no such tool"):
        agent.chat("hi")


def test_a_budget_counts_each_call_once(rt):
    model = ScriptedModel(*[through("refund", amount=n) for n in range(3)], "Done.")
    agent = rt.spawn("a", llm=model, tools=[many(1)], middleware=[greenroom.CallBudget(tool_calls=2)])
    agent.chat("hi")
    assert [text[:6] for text in results(agent)] == ["paid 0", "paid 1", "The to"]


def test_code_searches_and_calls_with_approval(rt):
    code = """const [found] = await tools.search_tools({query: "money"});
    await tools.call_tool({name: found.name, arguments: {amount: 9}})"""
    model = ScriptedModel(call("run_js", code=code), "Done.")
    agent = rt.spawn(
        "a", llm=model, tools=[greenroom.CodeMode([many(9)])], middleware=[greenroom.ToolApproval(["refund"])]
    )
    (question,) = agent.chat("hi").pending
    agent.approve(question.id)
    assert "paid 9" in results(agent)[0] and "table_" not in json.dumps(model.prompts[0])


def test_a_users_tool_set_gives_functions_and_may_change_behind_a_search(rt):
    class ByRole(greenroom.ToolSet):
        async def tools(self, turn):
            return [refund] if turn.context == "staff" else []

    model = ScriptedModel(*[call("search_tools", query="money"), through("refund", amount=1), "Done."] * 2)
    agent = rt.spawn("a", llm=model, tools=[greenroom.ToolSearch([ByRole()])])
    agent.chat("hi", context="staff")
    agent.chat("hi", context="guest")
    assert ["money" in text or "paid" in text for text in results(agent)] == [True, True, False, False]
