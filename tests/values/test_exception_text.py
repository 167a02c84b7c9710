"""Models, scripts and stored messages get an exception's type. The developer gets the rest."""

import logging

import pydantic
import pytest

import greenroom
from greenroom import START, Graph
from greenroom.testing import ScriptedModel, call
from support.scripts import coder, run, say
from support.values import result_of


def fail(*_):
    raise LookupError("the private detail")


class Failing:
    async def tool(self, call, proceed):
        fail()


def test_a_tools_exception_goes_to_the_log_and_not_to_the_model(rt, caplog):
    assert result_of(rt, fail) == ("LookupError", True)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert "LookupError: the private detail" in record.message and "in fail" in record.message


@pytest.mark.parametrize(
    ("shown", "told"),
    [
        (LookupError, "LookupError: the private detail"),
        ([OSError, Exception], "LookupError: the private detail"),
        (KeyError, "LookupError"),
    ],
)
def test_a_function_names_the_classes_to_pass_on(rt, shown, told):
    function = greenroom.tool(fail, show_errors=shown)
    assert result_of(rt, function) == (told, True)
    assert run(rt, 'return host.call("f").catch((error) => error.message)', handlers={"f": function}) == told


@pytest.mark.parametrize("error", [BaseException(), BaseExceptionGroup("", [KeyboardInterrupt()])])
def test_no_exception_leaves_a_turn_stuck(rt, error):
    def stop():
        raise error

    assert result_of(rt, stop) == ("RuntimeError", True)


def test_show_errors_takes_only_classes_of_exception():
    with pytest.raises(greenroom.UsageError, match="show_errors"):
        greenroom.tool(show_errors="ValueError")


def test_a_serialisers_exception_stays_from_the_model(rt, caplog):
    class Row(pydantic.BaseModel):
        total = pydantic.computed_field(property(fail), return_type=int)

    text, is_error = result_of(rt, lambda: {"row": Row()})
    assert is_error and "the result['row']" in text and "private" not in text
    assert "the private detail" in caplog.text


def test_middlewares_exception_stays_from_scripts_and_code(rt):
    body = 'return host.tool("t").catch((error) => error.message)'
    assert run(rt, body, tools={"t": lambda: 1}, middleware=[Failing()]) == "MiddlewareError"

    class Inner:
        async def tool(self, call, proceed):
            return await proceed(call) if call.name == "run_js" else fail()

    (text,) = say(coder(rt, {"t": lambda: 1}, middleware=[Inner()]), "await tools.t()")
    assert "MiddlewareError" in text and "private" not in text


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"llm": fail}, "ModelError"),
        ({"graph": Graph().add_node("n", llm=fail).add_edge(START, "n")}, "NodeError"),
        ({"script": "function chat() { throw new Error('the private detail') }"}, "ScriptError"),
    ],
)
def test_another_agents_failure_is_only_a_type(rt, options, kind):
    child = greenroom.SubAgent(options)
    assert result_of(rt, child, {"task": "x"}) == (f"t gave no answer. {kind}", True)
    rt.spawn("peer", **options)
    outcomes = rt.spawn("asker", peers=["peer"]).call("askAll", [{"agent": "peer", "message": "x"}]).output
    assert outcomes == [{"error": f"peer gave no answer. {kind}"}]


@pytest.mark.parametrize(
    "graph",
    [
        Graph().add_node("n", fail).add_edge(START, "n"),
        Graph().add_node("n", lambda state: None).add_conditional_edges(START, fail),
        Graph(reducers={"k": fail}).add_node("n", lambda state: {"k": 2}).add_edge(START, "n"),
    ],
)
def test_a_graphs_error_has_the_exception_as_its_cause(rt, graph):
    with pytest.raises(greenroom.NodeError, match=r"failed.*: LookupError$") as raised:
        rt.spawn("g", graph=graph).invoke({"k": 1})
    assert str(raised.value.__cause__) == "the private detail"


def test_the_store_keeps_no_text_of_an_exception(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn(
            "a", llm=ScriptedModel(call("fail"), "ok"), tools=[fail], signals=[greenroom.Signal("s", fail)]
        )
        agent.chat("A stored message.")
        with pytest.raises(greenroom.ToolError, match=r"raised LookupError$") as raised:
            agent.signal("s", 1).result()
        assert isinstance(raised.value.__cause__, LookupError)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"A stored message." in stored and b"private detail" not in stored


@pytest.mark.parametrize(
    "text",
    [
        "404 for url 'http://127.0.0.1/v1?q=Oslo&api_key=%s'",
        "GET /maps?key=%s failed",
        "{'Authorization': 'Bearer %s'}",
        '{"x-api-key": "%s"}',
        "postgresql://ann:%s@127.0.0.1/shop",
        "host=127.0.0.1 password=%s",
        "Incorrect key: sk-%s",
    ],
)
def test_keys_stay_out_of_the_log(rt, caplog, monkeypatch, text):
    key, other = "k3y" * 8, "0th3r" * 4
    monkeypatch.setenv("SHOP_TOKEN", other)

    def fetch():
        raise OSError(f"{text % key} {other} \x1b[2J")

    result_of(rt, fetch)
    assert f"{(text % '[key]').replace('sk-', '')} [key] \\x1b[2J" in caplog.records[0].message
