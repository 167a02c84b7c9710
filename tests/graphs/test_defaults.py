"""`Graph(defaults=)`, and graphs that definitions name."""

import json

import pytest

import greenroom
from greenroom import START, Graph


def extend(value, new):
    value += new
    return value


def counter():
    graph = Graph({"log": extend}, defaults={"count": 0, "log": ["start"]})
    graph.add_node("step", lambda state: {"count": state["count"] + 1, "log": ["step"]})
    graph.add_edge(START, "step")
    return graph


def test_defaults_fill_unset_keys_afresh_in_each_run(rt):
    agent = rt.spawn("a", graph=counter())
    assert [agent.invoke({}).output for _ in range(2)] == [{"count": 1, "log": ["start", "step"]}] * 2
    assert agent.invoke({"count": 5, "log": []}).output == {"count": 6, "log": ["step"]}


def test_a_chat_goes_on_from_its_state(rt):
    agent = rt.spawn("a", graph=counter())
    agent.chat("one")
    agent.chat("two")
    assert agent.state() == {"count": 2, "log": ["start", "step", "step"]}


def test_a_subgraph_has_its_own(rt):
    outer = Graph({"log": extend})
    outer.add_node("inner", counter())
    outer.add_edge(START, "inner")
    assert rt.spawn("a", graph=outer).invoke({}).output == {"count": 1, "log": ["step"]}


@pytest.mark.parametrize("wrong", [[1], {"key": object()}])
def test_defaults_are_a_dict_of_json(wrong):
    with pytest.raises(greenroom.UsageError, match="defaults"):
        Graph(defaults=wrong)


def test_a_definition_names_a_registered_graph(rt):
    fields = {"id": "a", "name": "A", "description": "It counts.", "goal": "Count."}
    with pytest.raises(greenroom.DefinitionError, match="did you mean 'counter'"):
        rt.load(json.dumps(fields | {"graph": "countr"}), graphs={"counter": counter()})
    (agent,) = rt.load(json.dumps(fields | {"graph": "counter"}), graphs={"counter": counter()})
    assert agent.invoke({}).output["count"] == 1
