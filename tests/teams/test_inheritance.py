import copy

import pytest

import greenroom
from greenroom import Limits, Memory, SubAgent, Supervisor, Swarm
from greenroom.testing import ScriptedModel, call
from support.graphs import chain


def relay(prompt):
    """Gives the message to its one tool, and answers with the result."""
    last = prompt["messages"][-1]
    return last["content"] if last["role"] == "tool" else call(prompt["tools"][0]["name"], task=last["content"])


PARENTS = {
    "node": lambda child: {"graph": chain(n=child)},
    "node with a team": lambda child: {"graph": chain(n={"team": Supervisor(child, workers={"w": {}})})},
    "member": lambda child: {"team": Swarm({"a": child, "b": {}})},
    "supervisor": lambda child: {"team": Supervisor(child, workers={"w": {}})},
    "sub-agent": lambda child: {"llm": relay, "tools": [SubAgent(child)]},
    "worker": lambda child: {"llm": relay, "team": Supervisor({}, workers={"w": child})},
}


@pytest.mark.parametrize("place", PARENTS)
def test_a_child_with_no_model_has_its_parents(rt, place):
    def llm(prompt):
        return "from the parent's model" if prompt["system"] == "child" else relay(prompt)

    agent = rt.spawn("a", **PARENTS[place]({"system": "child"}) | {"llm": llm})
    assert agent.chat("Go").content == "from the parent's model"


@pytest.mark.parametrize("place", PARENTS)
@pytest.mark.parametrize(
    ("own", "rounds"), [(None, 2), (Limits(tool_seconds=50), 2), (Limits(rounds=3), 3), (Limits(rounds=25), 25)]
)
def test_a_limit_that_a_child_leaves_out_is_its_parents(rt, place, own, rounds):
    model = ScriptedModel(then=call("again"))
    child = {"llm": model, "tools": {"again": lambda: 1}, "limits": copy.deepcopy(own)}
    agent = rt.spawn("a", limits=Limits(rounds=2), **PARENTS[place](child))
    try:
        outcome = agent.chat("Go").content
    except greenroom.LimitExceeded as error:
        outcome = str(error)
    assert f"Limits.rounds={rounds}" in outcome
    assert len(model.prompts) == rounds


@pytest.mark.parametrize("place", ["node", "worker"])
@pytest.mark.parametrize("namespace", [None, lambda call: call.agent])
def test_a_childs_memory_is_that_of_the_topmost_agent(rt, place, namespace):
    def llm(prompt):
        last = prompt["messages"][-1]
        if last["role"] == "tool":
            return last["content"]
        return call("recall", query="tea") if "?" in last["content"] else call("remember", text=last["content"])

    user = rt.define("user", **PARENTS[place]({"llm": llm, "tools": [Memory(namespace)]}))
    user("ann").chat("I like tea")
    assert "I like tea" in user("ann").chat("Drink?").content
    assert user("bob").chat("Drink?").content == "[]"
    assert [entry.text for entry in rt.memory("user/ann").recent()] == ["I like tea"]


@pytest.mark.parametrize("place", ["node", "worker"])
def test_a_childs_graph_that_writes_no_message_answers_with_what_it_wrote(rt, place):
    agent = rt.spawn("a", **PARENTS[place]({"graph": chain(n=lambda state: {"result": 42})}))
    assert agent.chat("Go").content.replace(" ", "") == '{"result":42}'
