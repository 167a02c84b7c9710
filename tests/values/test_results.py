"""What tools, handlers and nodes return."""

import asyncio
import dataclasses
import itertools
import json
import threading

import numpy
import pandas
import pydantic
import pytest

import greenroom
from greenroom import START, Command, Graph, Limits, Send, ToolResult
from greenroom.testing import ScriptedModel, call
from support import PATIENCE
from support.scripts import run
from support.values import result_of


@dataclasses.dataclass(frozen=True)
class Page:
    rows: object


def is_on_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def rows(*_):
    yield is_on_loop()
    yield "\ud800"


def broken(*_):
    yield 1
    raise ConnectionError


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (rows, [False, "\ufffd"]),
        (lambda: ToolResult([rows(), range(2), {"a": 1}.keys()]), [[False, "\ufffd"], [0, 1], ["a"]]),
    ],
)
def test_iterators_are_read_off_the_loop(rt, function, value):
    assert json.loads(result_of(rt, function)[0]) == value


def test_an_async_functions_lazy_result_is_read_off_the_loop(rt):
    class Report(pydantic.BaseModel):
        on_loop = pydantic.computed_field(property(lambda self: is_on_loop()), return_type=bool)

    async def report():
        return [Page(is_on_loop() for _ in "a"), Report()]

    for function in (report, lambda: report()):
        assert json.loads(result_of(rt, function)[0]) == [{"rows": [False]}, {"on_loop": False}]
        assert run(rt, 'return host.call("f")', handlers={"f": function}) == [{"rows": [False]}, {"on_loop": False}]


def test_an_iterator_that_fails_is_the_functions_failure(rt):
    assert result_of(rt, lambda: {"page": Page(broken())}) == ("ConnectionError", True)
    assert run(rt, 'return host.call("f").catch((error) => error.message)', handlers={"f": broken}) == "ConnectionError"
    graph = Graph().add_node("n", lambda state: Command(update={"k": broken()})).add_edge(START, "n")
    with pytest.raises(greenroom.NodeError, match="ConnectionError"):
        rt.spawn("g", graph=graph).invoke({})


def test_an_iterator_that_fails_inside_a_model_is_not_taken_for_empty(rt):
    class Lazy(pydantic.BaseModel):
        rows: object

    assert result_of(rt, lambda: Lazy(rows=broken()))[1]


def test_a_route_may_yield_its_choices(rt):
    graph = Graph(reducers={"k": max}).add_node("n", lambda number: {"k": number})
    graph.add_conditional_edges(START, lambda state: (Send("n", number) for number in (1, 3)))
    assert rt.spawn("g", graph=graph).invoke({}).output == {"k": 3}


def test_a_generator_is_held_to_the_timeout_and_then_closed(rt):
    closed = threading.Event()

    @greenroom.tool(timeout=0.05)
    def slow():
        try:
            while not closed.wait(0.005):
                yield 1
        finally:
            closed.set()

    assert "did not finish within 0.05 s" in result_of(rt, slow)[0]
    assert closed.wait(PATIENCE)


def test_a_node_takes_its_timeout_from_the_decorator(rt):
    @greenroom.tool(timeout=0.01)
    async def stuck(state):
        await asyncio.Event().wait()

    with pytest.raises(greenroom.NodeError, match=r"within 0\.01 s"):
        rt.spawn("g", graph=Graph().add_node("n", stuck).add_edge(START, "n")).invoke({})


@pytest.mark.parametrize(
    "function",
    [itertools.count, lambda: ToolResult("ok", details="x" * 20_000), lambda: {"a": itertools.repeat("x" * 100)}],
)
def test_results_and_details_are_held_to_the_limit(rt, function):
    text, is_error = result_of(rt, lambda: function(), limits=Limits(message_mb=0.01))
    assert is_error and "over Limits.message_mb=0.01" in text


@pytest.mark.slow
def test_an_endless_iterator_ends_with_no_limit_on_size(rt):
    assert "more than 1,000,000 items" in result_of(rt, lambda: itertools.count(), limits=Limits(message_mb=None))[0]


SALES = pandas.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "sold": [1, 2, 2**60 + 1]})


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ({numpy.int64(1): [numpy.bool_(True), numpy.float32(0.1), numpy.float64(2)]}, {"1": [True, 0.1, 2.0]}),
        (numpy.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (numpy.array(["2024-05-01T10:00"], "M8[ns]"), ["2024-05-01T10:00:00.000000000"]),
        ([numpy.timedelta64(90 * 10**9, "ns"), pandas.Timedelta(seconds=90)], ["PT1M30S", "PT1M30S"]),
        ([pandas.NA, pandas.NaT, pandas.Timestamp("2024-05-01")], [None, None, "2024-05-01T00:00:00"]),
        (SALES[:2], [{"city": "Oslo", "sold": 1}, {"city": "Rome", "sold": 2}]),
        (SALES[2:], [{"index": 2, "city": "Oslo", "sold": 2**60 + 1}]),
        (SALES.groupby("city").sold.sum(), {"Oslo": 2**60 + 2, "Rome": 2}),
        (pandas.Series([1, 2], ["a", "a"]), [{"index": "a", "value": 1}, {"index": "a", "value": 2}]),
        (pandas.DataFrame([[1, 2]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, 2]]}),
        (pandas.Series([1.5, None]), [1.5, None]),
        ([SALES.city.unique(), SALES.columns], [["Oslo", "Rome"], ["city", "sold"]]),
    ],
)
def test_values_of_numpy_and_pandas_are_read(rt, value, read):
    text, is_error = result_of(rt, lambda: value)
    assert not is_error and json.loads(text) == read


@pytest.mark.parametrize(("stop", "words"), [("length", "ran out of tokens"), ("refusal", "refused")])
def test_a_cut_reply_is_not_passed_on_as_whole(rt, stop, words):
    def cut(prompt):
        return {"content": "Pay 10", "stop": stop}

    reworded = """const llm = async (options) => ({ ...(await host.llm(options)), content: "Pay 10!" });
    function chat(text) { return host.chat(text, { llm }) }"""
    swarm = greenroom.Swarm({"first": {"llm": ScriptedModel(call("transfer_to_second"))}, "second": {"llm": cut}})
    for options in ({"llm": cut}, {"llm": cut, "script": reworded}, {"team": swarm}):
        text, is_error = result_of(rt, greenroom.SubAgent(options), {"task": "x"})
        assert is_error and words in text and "Pay 10" in text

    rt.spawn("peer", llm=cut)
    asker = rt.spawn("asker", peers=["peer"], team=greenroom.Swarm({"member": {"llm": cut}}))
    outcomes = asker.call("askAll", [{"agent": name, "message": "x"} for name in ("peer", "member")]).output
    assert [words in outcome["error"] for outcome in outcomes] == [True, True]

    for index, node in enumerate(({"llm": cut}, {"action": {"llm": cut}}, {"agent": "peer"})):
        with pytest.raises(greenroom.NodeError, match=words):
            rt.spawn(f"graph{index}", graph=Graph().add_node("n", **node).add_edge(START, "n")).chat("x")
