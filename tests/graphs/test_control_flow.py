import asyncio
import operator
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import END, START, Command, Graph, LimitExceeded, Limits, NodeError, Send, UsageError
from support import PATIENCE
from support.graphs import chain, logs, parallel

LOG = {"log": operator.add}


def logging_graph(*names):
    graph = Graph(LOG)
    for name in names:
        graph.add_node(name, logs(name))
    return graph


def run(rt, graph, state=None, **options):
    return rt.spawn("g", graph=graph, **options).invoke(state or {}).output


def test_plain_and_async_nodes_run_in_order(rt):
    async def double(state):
        return {"n": state["n"] * 2}

    graph = chain(add=lambda state: {"n": state["n"] + 1}, nothing=lambda state: None, double=double)
    assert run(rt, graph, {"n": 1, "kept": True}) == {"n": 4, "kept": True}


def test_invocations_share_no_state_and_leave_no_history(rt):
    agent = rt.spawn("g", graph=chain(LOG, a=logs("a")))
    assert [agent.invoke({}).output for _ in range(2)] == [{"log": ["a"]}] * 2
    assert agent.history() == []


def counter(until):
    graph = Graph().add_node("count", lambda state: {"n": state["n"] + 1}).add_edge(START, "count")
    return graph.add_conditional_edges("count", lambda state: state["n"] < until, {True: "count", False: END})


def test_a_cycle_may_use_every_step_of_its_limit(rt):
    assert run(rt, counter(5), {"n": 0}, limits=Limits(graph_steps=5)) == {"n": 5}


def test_a_cycle_stops_at_the_step_limit_and_the_agent_goes_on(rt):
    agent = rt.spawn("g", graph=counter(6), limits=Limits(graph_steps=5))
    with pytest.raises(LimitExceeded, match=r"graph_steps=5 before the node 'count'"):
        agent.invoke({"n": 0})
    assert agent.invoke({"n": 4}).output == {"n": 6}


def test_an_async_route_may_choose_several_nodes(rt):
    async def route(state):
        return ["c", "a", END]

    assert run(rt, logging_graph("a", "b", "c").add_conditional_edges(START, route)) == {"log": ["c", "a"]}


def test_branches_run_at_once_and_merge_in_the_order_of_their_edges(rt):
    second_done = threading.Event()

    def first(state):
        assert second_done.wait(PATIENCE)
        return {"log": [f"first saw {state['log']}"]}

    def watch(event):
        if event.type == "node_end":
            second_done.set()

    graph = parallel(LOG, first=first, second=logs("second"))
    assert run(rt, graph, {"log": []}, subscribers=[watch]) == {"log": ["first saw []", "second"]}


def test_a_join_waits_for_branches_of_different_lengths_in_every_round(rt):
    graph = logging_graph("top", "short", "long1", "long2", "join")
    graph.add_edge(START, "top").add_edge("top", "short").add_edge("top", "long1").add_edge("long1", "long2")
    graph.add_edge(["short", "long2"], "join")
    graph.add_conditional_edges("join", lambda state: "top" if len(state["log"]) < 10 else END)
    assert run(rt, graph)["log"] == ["top", "short", "long1", "long2", "join"] * 2


def test_sends_run_on_their_own_input_and_what_follows_runs_once(rt):
    routed = []

    async def square(number):
        await asyncio.sleep(0.001 * (3 - number))
        return {"log": [number**2]}

    graph = Graph(LOG).add_node("square", square).add_node("total", lambda state: {"total": sum(state["log"])})
    graph.add_conditional_edges(START, lambda state: [Send("square", number) for number in range(4)], ["square"])
    graph.add_conditional_edges("square", lambda state: routed.append(state["log"]) or "total")
    assert run(rt, graph) == {"log": [0, 1, 4, 9], "total": 14}
    assert routed == [[0, 1, 4, 9]]


def test_no_sends_end_the_graph(rt):
    assert run(rt, logging_graph("a").add_conditional_edges(START, lambda state: []), {"n": 1}) == {"n": 1}


def test_a_command_updates_and_jumps(rt):
    graph = logging_graph("b", "c").add_node("echo", lambda text: {"log": [text]})
    graph.add_node("a", lambda state: Command(update={"log": ["a"]}, goto=[Send("echo", "sent"), "c"]))
    assert run(rt, graph.add_edge(START, "a"))["log"] == ["a", "c", "sent"]


def test_any_text_is_a_name(rt):
    names = ["__proto__", "constructor", "1", "0", 'a"b\\', "\x00", "🙂"]
    assert run(rt, chain(LOG, **{name: logs(name) for name in names}))["log"] == names


@given(st.lists(st.sets(st.integers(0, 7), max_size=3), min_size=1, max_size=8))
def test_in_any_graph_of_joins_each_node_runs_once_after_its_sources(drawn):
    sources = {str(node): [str(each) for each in wanted if each < node] for node, wanted in enumerate(drawn)}
    graph = Graph(LOG)
    for name, needed in sources.items():
        graph.add_node(name, lambda state, name=name: {"log": [[name, [done for done, _ in state["log"]]]]})
        graph.add_edge(needed or START, name)
    with greenroom.Runtime() as rt:
        log = run(rt, graph, {"log": []})["log"]
    assert sorted(name for name, _ in log) == list(sources)
    assert all(set(sources[name]) <= set(seen) for name, seen in log)


def test_a_subgraph_hands_back_its_writes_once(rt):
    inner = chain(x=logs("x"), y=lambda state: {"log": ["y"], "seen": state["log"]})
    middle = chain(inner=inner)
    graph = chain(LOG, a=logs("a"), middle=middle, b=logs("b"))
    assert run(rt, graph) == {"log": ["a", "x", "y", "b"], "seen": ["a", "x"]}


def test_parallel_subgraphs_do_not_clash_over_keys_that_they_only_read(rt):
    graph = parallel(left=chain(a=lambda state: {"a": state["n"]}), right=chain(b=lambda state: {"b": -state["n"]}))
    assert run(rt, graph, {"n": 1}) == {"n": 1, "a": 1, "b": -1}


def test_each_send_runs_a_subgraph_of_its_own(rt):
    graph = Graph(LOG).add_node("each", chain(a=lambda state: {"log": [state["n"]]}, b=logs("b")))
    graph.add_conditional_edges(START, lambda state: [Send("each", {"n": n}) for n in range(3)])
    assert run(rt, graph) == {"log": [0, "b", 1, "b", 2, "b"]}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph(), "no edge from START"),
        (chain(fetch=print).add_edge("fetch", "fetc"), "'fetc', which is not a node.*did you mean 'fetch'"),
        (chain(a=print).add_edge("ghost", "a"), "from 'ghost', which is not a node"),
        (chain(a=print).add_edge(END, "a"), "not a node"),
        (chain(a=print).add_conditional_edges("a", print, {"x": "ghost"}), "'ghost', which is not a node"),
        (chain(a=print).add_conditional_edges("ghost", print, []), "from 'ghost', which is not a node"),
        (chain(a=(print, {"goto": "ghost"})), "'ghost', which is not a node"),
        (chain(a=print).add_node("lost", print), "unreachable nodes: 'lost'"),
        (chain(a=print).add_node("b", print).add_edge(["a", "b"], "b"), "unreachable nodes: 'b'"),
        (chain(inner=chain(a=print).add_node("lost", print)), "in the node 'inner'.*'lost'"),
        (chain(a=lambda: None), "in the node 'a'.*takes the state"),
        ((lambda graph: graph.add_node("self", graph))(Graph()), "cannot contain itself"),
        ("a graph", "graph is a greenroom.Graph"),
    ],
)
def test_mistakes_are_reported_at_spawn(rt, graph, message):
    with pytest.raises(UsageError, match=message):
        rt.spawn("g", graph=graph)


@pytest.mark.parametrize(
    ("name", "action", "settings", "message"),
    [
        ("a", print, {}, "named 'a' already"),
        (END, print, {}, "not START or END"),
        (1, print, {}, "is text"),
        ("b", 7, {}, "a node is a function"),
        ("b", print, {"retry": 1}, "no setting 'retry'"),
        ("b", print, {"retries": -1}, "retries is a whole number"),
        ("b", print, {"timeout": "1"}, "timeout is a number"),
        ("b", greenroom.tool(approval=True)(lambda state: None), {}, "needs approval"),
        ("b", Graph(), {"cache": True}, "no setting 'cache'"),
        ("b", {"lmm": print}, {}, "did you mean 'llm'"),
    ],
)
def test_a_bad_node_is_refused_and_leaves_the_graph_as_it_was(rt, name, action, settings, message):
    graph = chain(LOG, a=logs("a"))
    with pytest.raises(UsageError, match=message):
        graph.add_node(name, action, **settings)
    assert run(rt, graph) == {"log": ["a"]}


@pytest.mark.parametrize(
    ("choice", "mapping", "message"),
    [
        ("ghost", None, "'ghost', which is not a node"),
        (Send("ghost", 1), None, "'ghost', which is not a node"),
        (None, None, "None, which is not a node"),
        ("x", {"y": "a"}, r"its mapping has only \['y'\]"),
        (Send("a", object()), None, "cannot be stored as JSON"),
    ],
)
def test_a_bad_choice_names_its_route(rt, choice, mapping, message):
    graph = logging_graph("a").add_edge(START, "a").add_conditional_edges("a", lambda state: choice, mapping)
    with pytest.raises(NodeError, match=f"the route from 'a' failed: .*{message}"):
        run(rt, graph)


def test_changing_a_graph_leaves_spawned_agents_alone(rt):
    graph = chain(LOG, a=logs("a"))
    agent = rt.spawn("g", graph=graph)
    graph.add_node("b", logs("b")).add_edge("a", "b").add_conditional_edges("a", lambda state: "b")
    assert agent.invoke({}).output == {"log": ["a"]}


def test_mermaid_draws_every_kind_of_edge_and_keeps_names_as_text():
    graph = Graph().add_node('a"]; x', print).add_node("end", chain(b=print)).add_node("c", print)
    graph.add_edge(START, 'a"]; x').add_conditional_edges('a"]; x', print, {"<yes>": "end"})
    diagram = graph.add_edge(['a"]; x', "end"], "c").add_edge("c", END).mermaid()
    assert [line.strip() for line in diagram.splitlines()] == [
        "flowchart TD",
        "n0([START])",
        'n1["a#34;#93;#59; x"]',
        *('subgraph n2 ["end"]', "n5([START])", 'n6["b"]', "n7([END])", "n5 --> n6", "n6 --> n7", "end"),
        'n3["c"]',
        "n4([END])",
        *("n0 --> n1", "n1 ==> n3", "n2 ==> n3", "n3 --> n4", 'n1 -.->|"#60;yes#62;"| n2'),
    ]
    assert diagram._repr_markdown_() == f"```mermaid\n{diagram}\n```"


def test_a_script_cannot_share_an_agent_with_a_graph(rt):
    with pytest.raises(UsageError, match="a graph or a script, not both"):
        rt.spawn("g", graph=chain(a=print), script="function other() {}")
