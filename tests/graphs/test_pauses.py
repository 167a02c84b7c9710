import operator
import threading

import pytest

import greenroom
from greenroom import END, START, Graph, NodeError, RecoveryError, Send, interrupt
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, said
from support.graphs import chain, logs, parallel

LOG = {"log": operator.add}


def asks(name):
    return lambda state: {"log": [f"{name}={interrupt(name)}"]}


@pytest.fixture
def restart(tmp_path):
    """Spawns the graph in a new runtime on the same file, after closing the last."""
    runtimes = []

    def spawn(graph, **options):
        if runtimes:
            runtimes[-1].close()
        runtimes.append(greenroom.Runtime(tmp_path / "graph.db"))
        return runtimes[-1].spawn("g", graph=graph, **options)

    yield spawn
    runtimes[-1].close()


def test_parallel_questions_are_listed_together_and_each_gets_its_own_answer(restart):
    ran = []
    graph = parallel(LOG, a=asks("a"), done=logs("done", ran), b=asks("b"), inner=chain(c=asks("c")))
    asked = {question.payload: question.id for question in restart(graph).invoke({}).pending}
    assert sorted(asked) == ["a", "b", "c"]
    for name in "cba":
        agent = restart(graph)
        assert {question.id for question in agent.pending()} == set(asked.values())
        reply = agent.resume(asked.pop(name), name.upper())
    assert reply.output == {"log": ["a=A", "done", "b=B", "c=C"]}
    assert ran == ["done"]


def test_work_before_a_nested_pause_is_not_repeated(restart):
    ran = []
    inner = chain(one=logs("one", ran), gate=asks("gate"), two=logs("two", ran))
    graph = chain(LOG, plan=logs("plan", ran), middle=chain(inner=inner), last=logs("last", ran))
    (question,) = restart(graph).invoke({}).pending
    assert restart(graph).resume(question.id, 1).output == {"log": ["plan", "one", "gate=1", "two", "last"]}
    assert ran == ["plan", "one", "two", "last"]


@pytest.mark.parametrize("nested", [False, True])
def test_one_answer_opens_one_gate(rt, nested):
    gates = chain(LOG, first=asks("first"), second=lambda state: {"log": [interrupt("x"), interrupt("y")]})
    agent = rt.spawn("g", graph=chain(inner=gates) if nested else gates)
    reply = agent.invoke({})
    for payload in ("first", "x", "y"):
        (question,) = reply.pending
        assert question.payload == payload
        reply = agent.resume(question.id, payload.upper())
    assert reply.output == {"log": ["first=FIRST", "X", "Y"]}


def test_a_gate_in_a_cycle_asks_each_time_and_a_route_may_ask_too(rt):
    graph = Graph(LOG).add_node("gate", asks("gate")).add_edge(START, "gate")
    agent = rt.spawn("g", graph=graph.add_conditional_edges("gate", lambda state: interrupt("next?")))
    reply = agent.invoke({})
    for answer in (1, "gate", 2, END):
        reply = agent.resume(reply.pending[0].id, answer)
    assert reply.output == {"log": ["gate=1", "gate=2"]}


def test_sends_and_a_half_complete_join_survive_a_restart(restart):
    graph = Graph(LOG).add_node("ask", lambda number: {"log": [number + interrupt(number)]})
    graph.add_node("early", logs("early")).add_node("join", logs("join")).add_edge(START, "early")
    graph.add_conditional_edges("early", lambda state: [Send("ask", 2**70), Send("ask", 0)])
    graph.add_edge(["early", "ask"], "join")
    for question in restart(graph).invoke({}).pending:
        reply = restart(graph).resume(question.id, 1)
    assert reply.output == {"log": ["early", 2**70 + 1, 1, "join"]}


def test_a_child_agents_approval_works_after_a_restart(restart):
    sent = []

    @greenroom.tool(approval=True)
    def send_mail():
        sent.append(1)

    def graph(*steps):
        return chain(g={"llm": ScriptedModel(*steps), "tools": [send_mail]})  # Named like its parent.

    (question,) = restart(graph(call("send_mail"))).chat("Mail it").pending
    agent = restart(graph("Sent."))
    assert agent.approve(question.id).content == "Sent."
    assert (sent, said(agent)) == ([1], [("user", "Mail it"), ("assistant", "Sent.")])


def test_a_resumed_node_has_its_own_turns_context(restart):
    graph = chain(gate=lambda state, context: interrupt() and {"user": context.context})
    (question,) = restart(graph).invoke({}, context="u1").pending
    assert restart(graph).approve(question.id, by="operator").output == {"user": "u1"}


def test_a_node_that_is_gone_fails_the_turn_once(restart):
    (question,) = restart(chain(LOG, a=logs("a"), gate=asks("gate"))).invoke({}).pending
    agent = restart(chain(LOG, a=logs("a")))
    with pytest.raises(RecoveryError, match="the node 'gate' is gone"):
        agent.approve(question.id)
    assert agent.pending() == []
    assert agent.invoke({}).output == {"log": ["a"]}


def test_a_paused_graph_goes_on_in_a_version_with_other_finished_and_later_nodes(restart):
    (question,) = restart(chain(LOG, old=logs("old"), gate=asks("gate"))).invoke({}).pending
    agent = restart(chain(LOG, gate=asks("gate"), new=logs("new")))
    assert agent.resume(question.id, 1).output == {"log": ["old", "gate=1", "new"]}


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_node_that_was_cut_off_runs_again_only_if_it_is_idempotent(restart, idempotent):
    ran, began, released = [], threading.Event(), threading.Event()

    def stuck(state):
        began.set()
        released.wait(PATIENCE)

    def graph(node):
        return chain(LOG, a=logs("a", ran), b=(node, {"idempotent": idempotent}))

    restart(graph(stuck)).invoke_stream({}, key="job")
    assert began.wait(PATIENCE)
    agent = restart(graph(logs("b", ran)))
    released.set()
    if idempotent:
        assert agent.invoke({}, key="job").output == {"log": ["a", "b"]}
    else:
        with pytest.raises(NodeError, match=r"'b' failed.*outcome is unknown"):
            agent.invoke({}, key="job")
    assert ran == (["a", "b"] if idempotent else ["a"])


def test_two_routes_of_one_node_do_not_share_an_answer(rt):
    graph = Graph(LOG).add_node("a", logs("a")).add_node("b", logs("b"))
    graph.add_conditional_edges(START, lambda state: interrupt("a")).add_conditional_edges(
        START, lambda state: interrupt("b")
    )
    agent = rt.spawn("g", graph=graph)
    for question in agent.invoke({}).pending:
        reply = agent.resume(question.id, question.payload)
    assert reply.output == {"log": ["a", "b"]}


def test_a_paused_subgraph_finishes_on_the_script_that_it_began_with(tmp_path, monkeypatch):
    from greenroom.agent_scripts import Script, builtin
    from greenroom.handlers.features.graphs.nodes import subgraph

    graph = chain(inner=chain(ask=lambda state: {"answer": greenroom.interrupt("Well?")}))
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        (question,) = rt.spawn("g", graph=graph).invoke({}).pending
    later = "host.functions.invoke = () => { throw new Error('the later script'); };"
    monkeypatch.setattr(subgraph, "builtin", lambda name: Script((*builtin(name).loops, later)))
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("g", graph=graph)
        assert agent.resume(question.id, 2).output == {"answer": 2}
        with pytest.raises(greenroom.NodeError, match="the later script"):
            agent.invoke({})
