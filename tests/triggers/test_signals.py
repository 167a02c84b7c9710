import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom import Signal
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, wait_until


class Order(pydantic.BaseModel):
    id: int
    rush: bool = False


def test_a_python_handler_gets_typed_data_the_context_and_the_state(rt):
    def placed(order, call):
        call.state["last"] = order.id
        return [type(order).__name__, call.context]

    agent = rt.spawn("a", signals=[Signal("placed", placed, schema=Order)])
    assert agent.signal("placed", Order(id=7), context="ann").result(PATIENCE).output == ["Order", "ann"]
    assert agent.state() == {"last": 7}
    assert agent.history() == []


def test_any_json_reaches_a_python_handler_and_comes_back_unchanged(rt):
    async def echo(data):
        return data

    agent = rt.spawn("a", signals=[Signal("echo", echo)])
    leaves = st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()

    @given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
    def check(data):
        assert repr(agent.signal("echo", data).result(PATIENCE).output) == repr(data)

    check()


def test_script_functions_and_python_handlers_share_an_agent(rt):
    signals = [Signal("placed", "onPlaced", schema=Order), Signal("ping", lambda _: 2**70)]
    agent = rt.spawn("a", script="console.log('hi'); function onPlaced(order) { return order }", signals=signals)
    assert agent.signal("placed", {"id": "7"}).result(PATIENCE).output == {"id": 7, "rush": False}
    assert agent.signal("ping").result(PATIENCE).output == 2**70


def test_a_bad_signal_is_refused_and_nothing_is_stored(rt):
    seen = []
    agent = rt.spawn("a", signals=[Signal("count", seen.append, schema={"type": "integer"})])
    for name, data, cause in [("count", "x", "not valid"), ("other", 1, "accepts count"), ("count", object(), "JSON")]:
        with pytest.raises(greenroom.UsageError, match=cause):
            agent.signal(name, data)
    agent.signal("count", 1).result(PATIENCE)
    assert seen == [1]


def test_acknowledged_signals_survive_a_restart_in_order_and_a_key_counts_once(durable_store):
    seen = []
    with greenroom.Runtime(durable_store) as rt:
        agent = rt.spawn("a", llm=ScriptedModel(Fault()), signals=[Signal("count", seen.append)])
        agent.send("Keep busy")
        for number in (1, 2, 2, 3):
            agent.signal("count", number, key=str(number))
    assert seen == []
    with greenroom.Runtime(durable_store) as rt:
        rt.spawn("a", signals=[Signal("count", seen.append)]).signal("count", 4).result(PATIENCE)
    assert seen == [1, 2, 3, 4]


def test_a_signal_never_withdraws_a_question(rt):
    tools = {"pay": greenroom.tool(lambda: 1, approval=True)}
    agent = rt.spawn("a", llm=ScriptedModel(call("pay"), "Paid"), tools=tools, signals=[Signal("ping", lambda _: 1)])
    [question] = agent.chat("Pay").pending
    turn = agent.signal("ping")
    assert agent.approve(question.id).content == "Paid"
    assert turn.result(PATIENCE).output == 1


def test_a_handler_can_fail_or_ask_a_person(rt):
    agent = rt.spawn(
        "a", signals=[Signal("bad", lambda _: 1 / 0), Signal("ask", lambda data: greenroom.interrupt(data))]
    )
    with pytest.raises(greenroom.ToolError, match="'bad' raised ZeroDivisionError"):
        agent.signal("bad").result(PATIENCE)
    [question] = agent.signal("ask", "Which?").result(PATIENCE).pending
    assert agent.resume(question.id, "This").output == "This"


def test_a_script_signals_only_its_peers_and_cannot_run_a_handler_itself(rt):
    seen = []
    signals = [Signal("placed", seen.append, schema=Order)]
    rt.spawn("shop", signals=signals)
    rt.spawn("other", signals=signals)
    script = "function send(to, data) { return host.signal(to, 'placed', data) }"
    sender = rt.spawn(
        "a", script=script + "function forge() { return host.request('trigger') }", peers=["shop"], signals=[]
    )
    with pytest.raises(greenroom.ScriptError, match="not in its peers"):
        sender.call("send", "other", {"id": 1})
    with pytest.raises(greenroom.Error, match="not valid"):
        sender.call("send", "shop", {})
    with pytest.raises(greenroom.ScriptError, match="not started by a signal"):
        sender.call("forge")
    sender.call("send", "shop", {"id": 2})
    assert wait_until(lambda: seen) == [Order(id=2)]


def test_a_tool_can_signal_its_own_agent(rt):
    seen = []
    tools = {"later": lambda: agent.signal("ping", 1).id}
    agent = rt.spawn("a", llm=ScriptedModel(call("later"), "Sent"), tools=tools, signals=[Signal("ping", seen.append)])
    assert agent.chat("Go").content == "Sent"
    assert wait_until(lambda: seen) == [1]


def test_bad_declarations_name_their_cause(rt):
    for make, cause in [
        (lambda: Signal("", print), "name"),
        (lambda: Signal("s", 5), "handler is a function"),
        (lambda: Signal("s", lambda: 1), "must take"),
        (lambda: Signal("s", print, schema={"type": "nothing"}), "not valid JSON Schema"),
        (lambda: Signal("s", greenroom.tool(lambda data: 1, approval=True)), "needs approval"),
        (lambda: rt.spawn("a", signals=[Signal("s", "onS")]), "no script"),
        (lambda: rt.spawn("a", signals=[Signal("s", print), Signal("s", print)]), "two signals"),
    ]:
        with pytest.raises(greenroom.UsageError, match=cause):
            make()


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr
    salt: bytes = b""


def test_data_that_json_would_change_is_refused_and_its_text_arrives_whole(rt):
    def read(login):
        return [login.password.get_secret_value(), login.salt == b"hello"]

    signals = [Signal("python", read, schema=Login), Signal("script", "f", schema=Login), Signal("any", repr)]
    agent = rt.spawn("a", signals=signals, script="function f(data) { return data }", trusted=True)
    text = {"password": "hunter2", "salt": "hello"}
    for name, data in [
        ("python", Login(**text)),
        ("python", text | {"salt": b"hello"}),
        ("script", text),
        ("any", [{"deep": pydantic.SecretStr("hunter2")}]),
    ]:
        with pytest.raises(greenroom.UsageError, match=r"holds (bytes|a SecretStr)") as raised:
            agent.signal(name, data)
        assert "hunter2" not in str(raised.value)
    assert agent.signal("python", text).result(PATIENCE).output == ["hunter2", True]
