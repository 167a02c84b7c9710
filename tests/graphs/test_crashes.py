import operator
from collections import Counter

import greenroom
from greenroom import END, START, Graph, NodeError, Send
from greenroom.testing import crash_everywhere
from support import said
from support.graphs import chain

STEPS = {"plan": 1, "left": 2, "in1": 2, "in2": 2, "send0": 2, "send1": 2, "late": 3, "join": 4}
FINAL = {"log": ["plan", "left", "in1", "in2", "send0", "send1", "late", "join"]}


def wide_graph(ran, **settings):
    """Branches of different lengths, a subgraph, Sends and a join. `ran` gets each node's name as it begins."""

    async def work(name):
        ran.append(name)
        return {"log": [name]}

    def node(name):
        async def function(state):
            return await work(name)

        return function

    graph = Graph({"log": operator.add})
    for name in ("plan", "left", "late", "join"):
        graph.add_node(name, node(name), **settings)
    graph.add_node("inner", chain(in1=(node("in1"), settings), in2=(node("in2"), settings)))
    graph.add_node("send", work, **settings)
    graph.add_edge(START, "plan").add_edge("plan", "left").add_edge("plan", "inner").add_edge("left", "late")
    graph.add_conditional_edges("plan", lambda state: [Send("send", "send0"), Send("send", "send1")])
    return graph.add_edge(["late", "inner", "send"], "join").add_edge("join", END)


def test_after_a_crash_anywhere_the_result_is_the_same_and_only_the_step_that_was_cut_off_repeats():
    ran, repeats = [], 0
    graph = wide_graph(ran, idempotent=True)
    for crash in crash_everywhere(lambda rt: rt.spawn("g", graph=graph).invoke({}, key="job").output):
        assert crash.result == FINAL
        steps = [STEPS[name] for name in ran]
        assert steps == sorted(steps), crash
        assert "in1" not in ran[ran.index("in2") :], crash
        repeats += len(ran) - len(STEPS)
        ran.clear()
    assert repeats


def test_after_a_crash_anywhere_a_node_has_by_default_run_at_most_once():
    ran, results = [], []
    graph = wide_graph(ran)

    def scenario(rt):
        try:
            return rt.spawn("g", graph=graph).invoke({}, key="job").output
        except NodeError as error:
            assert "outcome is unknown" in str(error)
            return None

    for crash in crash_everywhere(scenario):
        assert max(Counter(ran).values(), default=0) <= 1, crash
        results.append(crash.result)
        ran.clear()
    assert {result and result == FINAL for result in results} == {True, None}


def test_after_a_crash_anywhere_in_a_chat_with_a_question_messages_and_state_count_once():
    graph = chain(
        {"turns": operator.add},
        count=(lambda state: {"turns": greenroom.interrupt()}, {"idempotent": True}),
        answer=(
            lambda state: {"messages": [{"role": "assistant", "content": f"turn {state['turns']}"}]},
            {"idempotent": True},
        ),
    )

    def scenario(rt):
        agent = rt.spawn("g", graph=graph)
        for text in "ab":
            for question in agent.chat(text, key=text).pending:
                agent.resume(question.id, 1)
        return said(agent)

    results = [crash.result for crash in crash_everywhere(scenario)]
    assert results
    assert results == [[("user", "a"), ("assistant", "turn 1"), ("user", "b"), ("assistant", "turn 2")]] * len(results)
