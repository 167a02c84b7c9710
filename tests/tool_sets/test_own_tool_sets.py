import pytest

import greenroom


class ByPlan(greenroom.ToolSet):
    async def tools(self, turn):
        return {"free": []}[turn.context["plan"]]


def test_a_tool_set_that_raises_fails_only_its_turn(rt):
    agent = rt.spawn("a", tools=[ByPlan()])
    for _ in range(10):
        with pytest.raises(greenroom.UsageError, match=r"ByPlan raised KeyError$") as raised:
            agent.chat("Hi", context={"plan": "secret"})
        assert isinstance(raised.value.__cause__, KeyError)
    assert agent.chat("Hi", context={"plan": "free"}).status == "done"
