import copy
import functools
import gc
import json
import logging
import operator
import threading
import weakref
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import END, START, Graph, Limits, NodeError, Send, UsageError, add_messages
from support import wait_until
from support.graphs import chain, logs, parallel

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["2", "1", "id", "é"]), inner),
    max_leaves=6,
)


@given(JSON)
def test_values_arrive_unchanged_through_input_sends_and_patches(value):
    graph = Graph().add_node("copy", lambda sent: {"out": sent["value"]})
    graph.add_conditional_edges(START, lambda state: Send("copy", {"value": state["in"]}))
    with greenroom.Runtime() as rt:
        output = rt.spawn("g", graph=graph).invoke({"in": value}).output
    assert json.dumps(output) == json.dumps({"in": value, "out": value})


@pytest.mark.parametrize(
    "reach",
    [
        lambda state: state["box"],
        lambda state: state.get("box"),
        lambda state: state.pop("box"),
        lambda state: state.popitem()[1],
        lambda state: state.setdefault("box"),
        lambda state: next(iter(state.values())),
        lambda state: next(iter(state.items()))[1],
        lambda state: dict(state)["box"],
        lambda state: {**state}["box"],
        lambda state: state.copy()["box"],
        lambda state: copy.copy(state)["box"],
        lambda state: (state | {})["box"],
        lambda state: ({} | state)["box"],
        lambda state: (lambda **keys: keys["box"])(**state),
    ],
)
def test_mutating_what_a_node_or_route_is_given_changes_nothing(rt, reach):
    def vandal(state):
        reach(state)["items"].append("damage")

    graph = chain(a=vandal).add_conditional_edges("a", lambda state: vandal(state) or END)
    assert rt.spawn("g", graph=graph).invoke({"box": {"items": []}}).output == {"box": {"items": []}}


def test_a_node_sees_its_own_changes_and_cannot_change_a_patch_later(rt):
    patch = {"kept": [1]}

    def first(state):
        state["items"].append(2)
        assert json.loads(json.dumps(state)) == state == {"items": [1, 2]}
        return patch

    graph = chain(first=first, second=lambda state: patch["kept"].append("late"))
    assert rt.spawn("g", graph=graph).invoke({"items": [1]}).output == {"items": [1], "kept": [1]}


def test_two_parallel_writes_need_a_reducer(rt):
    ran = []
    graph = parallel(a=lambda state: {"n": 1}, b=lambda state: {"n": 1})
    with pytest.raises(NodeError, match="'a' and 'b' both wrote 'n'"):
        rt.spawn("last", graph=graph).invoke({})
    graph.add_node("c", logs("c", ran)).add_node("d", logs("d", ran)).add_edge("a", "c").add_edge("a", "d")
    with pytest.raises(NodeError, match="'a' and 'b' both wrote 'n'"):
        rt.spawn("middle", graph=graph).invoke({})
    assert ran == []


def test_reducers_may_be_async_work_in_place_or_make_other_types(rt):
    threads = set()

    async def larger(old, new):
        return max(old, new)

    def extend(old, new):
        threads.add(threading.current_thread())
        old.extend(new)
        new.clear()
        return old

    def node(state):
        threads.discard(threading.current_thread())
        return {"top": len(state["items"]), "items": [1], "tally": {"x": 1}}

    async def gate(state):
        assert threading.current_thread() not in threads  # A plain reducer may block, so it stays off the loop.
        state["tally"]["x"] += 100
        greenroom.interrupt()

    reducers = {"top": larger, "items": extend, "tally": lambda old, new: Counter(old) + Counter(new)}
    agent = rt.spawn("g", graph=chain(reducers, a=node, b=node, gate=gate))
    (question,) = agent.invoke({"items": [0]}).pending
    # Resuming merges the recorded patches again, so it shows whether the reducer damaged them.
    assert agent.approve(question.id).output == {"items": [0, 1, 1], "top": 2, "tally": {"x": 2}}


def test_a_failed_reducer_names_its_key_and_node(rt):
    with pytest.raises(NodeError, match="reducer of 'log' failed on the patch of the node 'a': TypeError"):
        rt.spawn("g", graph=chain({"log": operator.add}, a=logs("a"))).invoke({"log": 1})


def test_a_run_whose_reducer_failed_is_not_kept_in_memory(rt, caplog):
    caplog.set_level(logging.CRITICAL, "greenroom")  # A captured entry would hold the error.
    seen = []

    class Local:
        pass

    async def fail(value, new):
        seen.append(weakref.ref(local := Local()))
        raise ValueError(local)

    agent = rt.spawn("g", graph=chain({"log": fail}, a=logs("a"), b=logs("b")))
    with pytest.raises(NodeError, match="reducer of 'log'"):
        agent.invoke({"log": []})
    wait_until(lambda: gc.collect() is not None and seen[0]() is None)


def test_add_messages_appends_replaces_and_removes_by_id():
    old = [{"id": "1", "role": "user", "content": "a"}, {"id": "2", "role": "user", "content": "b"}]
    kept = copy.deepcopy(old)
    new = add_messages(old, ["c", {"id": "1", "role": "user", "content": "A"}])
    assert [message["content"] for message in new] == ["A", "b", "c"]
    assert len({message["id"] for message in new}) == 3
    assert add_messages(new, {"id": "2", "remove": True}) == [new[0], new[2]]
    assert old == kept


def test_message_ids_survive_a_pause(rt):
    def edit(state):
        ids = greenroom.once("ids", lambda: [message["id"] for message in state["messages"]])
        greenroom.interrupt()
        return {"messages": [{"id": each, "role": "user", "content": "edited"} for each in ids]}

    agent = rt.spawn("g", graph=chain({"messages": add_messages}, say=lambda state: {"messages": "b"}, edit=edit))
    (question,) = agent.invoke({"messages": "a"}).pending
    assert [message["content"] for message in agent.approve(question.id).output["messages"]] == ["edited"] * 2


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("text", "a node returns a dict"),
        ({"thing": object()}, r"its patch\['thing'\] cannot be stored"),
        ({"messages": [7]}, "a message is text, or a dict"),
    ],
)
def test_a_bad_patch_names_its_node(rt, returned, message):
    with pytest.raises(NodeError, match=f"the node 'a' failed: {message}"):
        rt.spawn("g", graph=chain({"messages": add_messages}, a=lambda state: returned)).invoke({})


def test_the_state_must_be_a_dict(rt):
    with pytest.raises(UsageError, match="state is a dict"):
        rt.spawn("g", graph=chain(a=print)).invoke([1])


def test_a_patch_over_the_limit_is_refused(rt):
    agent = rt.spawn("g", graph=chain(a=lambda state: {"big": "x" * 20_000}), limits=Limits(message_mb=0.01))
    with pytest.raises(NodeError, match=r"'a' failed.*message_mb"):
        agent.invoke({})


def test_storage_grows_with_the_patches_and_not_with_the_state(tmp_path):
    def size(steps):
        async def add(state):
            update = {"n": state["n"] + 1, "log": ["x" * 200]}
            return greenroom.Command(update=update, goto="add" if update["n"] < steps else END)

        graph = Graph({"log": operator.add}).add_node("add", add).add_edge(START, "add")
        with greenroom.Runtime(tmp_path / f"{steps}.db") as rt:
            assert len(rt.spawn("g", graph=graph).invoke({"n": 0, "large": "y" * 50_000}).output["log"]) == steps
        return (tmp_path / f"{steps}.db").stat().st_size

    assert (size(160) - size(40)) / 120 < 1000


CHANGE = st.builds(
    lambda number, text: {"id": number, "role": "user", "content": text} if text else {"id": number, "remove": True},
    st.integers(0, 4),
    st.sampled_from(["", "a", "b"]),
)


@given(st.lists(st.lists(CHANGE, max_size=3), min_size=1, max_size=5))
def test_in_a_graph_messages_merge_as_add_messages_merges_them(patches):
    nodes = {str(index): lambda state, patch=patch: {"messages": patch} for index, patch in enumerate(patches)}
    with greenroom.Runtime() as rt:
        output = rt.spawn("g", graph=chain({"messages": add_messages}, **nodes)).invoke({}).output
    assert output == {"messages": functools.reduce(add_messages, patches, [])}
