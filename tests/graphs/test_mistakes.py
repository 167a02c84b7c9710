import pytest

import greenroom
from greenroom import Command, Graph, Supervisor, Swarm, UsageError
from greenroom.testing import ScriptedModel, crash_everywhere
from support import PATIENCE
from support.graphs import chain


@pytest.mark.parametrize("given", [None, Command(update={"answer": 1})])
def test_input_that_is_meant_to_resume_is_refused_at_once(rt, given):
    agent = rt.spawn("a", graph=chain(ask=lambda state: {"answer": greenroom.interrupt("Well?")}))
    [question] = agent.invoke({}).pending
    with pytest.raises(UsageError, match=r"agent\.resume"):
        agent.invoke(given, timeout=PATIENCE)
    assert agent.resume(question.id, 2).output == {"answer": 2}


def test_a_command_cannot_resume_and_a_graph_is_not_compiled():
    with pytest.raises(UsageError, match=r"agent\.resume"):
        Command(resume=None)
    with pytest.raises(UsageError, match="spawn"):
        Graph().compile(checkpointer=None)


def test_what_is_not_a_node_is_refused_with_what_to_give_instead(rt):
    for action, advice in [
        (ScriptedModel("Hi"), "llm=model"),
        (rt.define("kind"), r"kind\(key\)"),
        (Supervisor({}, workers={"w": {}}), "'team'"),
        (Swarm({"a": {}}), "'team'"),
    ]:
        with pytest.raises(UsageError, match=advice):
            Graph().add_node("n", action)
    with pytest.raises(greenroom.Error, match="llm=function"):
        rt.spawn("a", graph=chain(n=lambda prompt: "Hi")).chat("Hi")


def test_a_graphs_agent_cannot_have_output(rt):
    with pytest.raises(UsageError, match="cannot have output"):
        rt.spawn("a", output=int, graph=chain(n=lambda state: None))


def test_a_chat_with_no_reply_gives_what_it_wrote_wherever_it_crashes():
    graph = chain(n=(lambda state: {"result": 42}, {"idempotent": True}))
    crashes = list(crash_everywhere(lambda rt: rt.spawn("g", graph=graph).chat("Go", key="job").output))
    assert crashes
    assert all(crash.result == {"result": 42} for crash in crashes)
