"""Stored variables, calls of the agent's tools, and targets inside the application."""

import base64
import json
import pickle
import threading

import pytest

import greenroom
from greenroom import CodeTools
from greenroom.testing import ScriptedModel, call
from support import PATIENCE
from support.tool_sets import obedient, order, use

DEFINITIONS = """
import dataclasses, functools, threading, xml.dom.minidom
@dataclasses.dataclass
class Point:
    x: int
    def scaled(self): return self.x * scale
def counter():
    count = 0
    def add():
        nonlocal count
        count += 1
    return add, lambda: count
@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
add, read = counter()
scale, point, rows, lock, alias = 2, Point(3), [1], threading.Lock(), settings
table = {"rows": rows}
"""


def run(agent, code, **arguments):
    return use(agent, "python_eval", code=code, **arguments).strip()


def coder(rt, root, *tools, **options):
    return rt.spawn("a", llm=obedient, tools=[CodeTools(root, approval=False, **options), *tools])


def test_variables_outlast_a_restart_and_follow_the_branch(tmp_path):
    startup = "settings = {'key': 'sk-' + 'of-the-project'}"
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = coder(rt, tmp_path, startup=startup)
        assert "would lose: lock (" in run(agent, DEFINITIONS)
        defined = agent.history()[-1]["id"]
        assert "ZeroDivisionError" in run(agent, "scale = 0; extra = 1; del point; 1 / 0")
        assert run(agent, "scale, point, 'extra' in dir()") == "(2, Point(x=3), False)"
    assert not any(b"of-the-project" in file.read_bytes() for file in tmp_path.glob("a.db*"))
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = coder(rt, tmp_path, startup=startup)
        told = run(agent, "scale = 10; add(); point.scaled(), read(), fib(20), xml.dom.minidom.Node.TEXT_NODE")
        assert told == "[These variables could not be restored, and are gone: lock]\n(30, 1, 6765, 3)"
        assert run(agent, "table['rows'] is rows and alias is settings and type(point) is Point") == "True"
        agent.rewind(defined)
        assert run(agent, "scale, read()").endswith("(2, 0)")
        agent.clear_history()
        assert run(agent, "'scale' in dir(), 'settings' in dir()") == "(False, True)"


def test_the_budget_keeps_the_smallest_and_names_the_others_once(rt, tmp_path):
    agent = coder(rt, tmp_path, variables_kb=1)
    told = run(agent, "small, medium, large, huge = 1, 'm' * 500, 'l' * 600, 'h' * 10**7")
    assert "large (it is over" in told and "huge (it is over" in told and "medium" not in told
    assert run(agent, "len(huge)") == "10000000"


class Marker:
    def __reduce__(self):
        return open, ("opened", "w")


def test_an_imported_history_gives_no_variables(rt, tmp_path):
    agent = coder(rt, tmp_path)
    run(agent, "x = 1")
    planted = {"python_eval.project y": base64.b64encode(pickle.dumps({"y": Marker()})).decode()}
    agent.import_history(agent.export_history() + json.dumps({"state": planted, "private": True}))
    assert run(agent, "'x' in dir(), 'y' in dir()") == "(False, False)"
    assert not (tmp_path / "opened").exists()


@pytest.mark.slow
def test_a_value_that_kills_the_interpreter_is_given_up(rt, tmp_path):
    agent = coder(rt, tmp_path)
    run(agent, "import os\nclass Bomb:\n    def __reduce__(self): return os._exit, (1,)\nbomb = Bomb()")
    run(agent, "os._exit(1)")
    assert ["died" in run(agent, "1") for _ in range(4)] == [True, True, False, False]


def double(number: int) -> dict:
    return {"twice": number * 2}


def payments():
    paid = []

    @greenroom.tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    return pay, paid


@pytest.fixture(params=["project", "application"])
def place(request, tmp_path):
    return {"root": tmp_path} if request.param == "project" else {"root": None, "targets": {"app": {}}}


def test_code_calls_tools_by_the_one_path(rt, place):
    pay, paid = payments()
    agent = coder(rt, place.pop("root"), double, pay, **place)
    events = list(agent.chat_stream(order("python_eval", code="tools.double(number=2**70)['twice']")))
    assert [event.name for event in events if event.type == "tool_start"] == ["python_eval", "double"]
    assert agent.history()[-1]["content"].strip() == str(2**71)
    assert "not valid" in run(agent, "try: tools.double(number='x')\nexcept tools.Error as error: print(error)")
    assert "another cell" in run(agent, "tools.python_eval(code='1')")

    (question,) = agent.chat(order("python_eval", code="print('once'); x = tools.pay(amount=5); x")).pending
    assert question.payload == {"tool": "pay", "arguments": {"amount": 5}} and not paid
    assert agent.approve(question.id).content == "once\n'paid'\n"
    (question,) = agent.chat(order("python_eval", code="x = 0; tools.pay(amount=6)")).pending
    assert "denied" in agent.deny(question.id).content
    assert agent.chat(order("python_eval", code="x = 0; tools.pay(amount=7)")).pending
    assert run(agent, "x") == "'paid'" and paid == [5]

    agent.configure(middleware=[greenroom.CallBudget(tool_calls=3)])
    assert "did not run" in run(agent, "while True: tools.double(number=1)")
    agent.configure(middleware=[], limits=greenroom.Limits(effects=20))
    with pytest.raises(greenroom.LimitExceeded):
        run(agent, "while True: tools.double(number=1)")
    assert run(agent, "x") == "'paid'"


def test_a_cell_that_a_restart_finds_paused_is_not_run_again(tmp_path):
    pay, paid = payments()
    code = "open('log', 'a').write('before'); tools.pay(amount=5); open('log', 'a').write('after')"
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        (question,) = coder(rt, tmp_path, pay).chat(order("python_eval", code=code)).pending
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        told = coder(rt, tmp_path, pay).approve(question.id).content
    assert "restarted" in told and told.endswith("paid")
    assert paid == [5] and (tmp_path / "log").read_text() == "before"


def test_cells_of_one_reply_run_in_order_and_never_keep_it_from_pausing(rt):
    pay, _ = payments()
    cells = [call("python_eval", code=code) for code in ("x = 1", "x += 1", "tools.pay(amount=x)", "x = 9")]
    tools = [CodeTools(targets={"app": {}}, approval=False), pay]
    reply = rt.spawn("a", llm=ScriptedModel(cells), tools=tools).chat("Go.", timeout=PATIENCE)
    assert [question.payload["arguments"] for question in reply.pending] == [{"amount": 2}]


def test_the_model_picks_among_its_targets(rt, tmp_path, capsys):
    namespace = {"orders": [1], "limit": 1}
    agent = coder(rt, tmp_path, targets={"shop": namespace})
    assert run(agent, "orders.append(2); mine = 5; print('hi'); orders", target="shop") == "hi\n[1, 2]"
    assert namespace == {"orders": [1, 2], "limit": 1} and not capsys.readouterr().out
    namespace["limit"] = 7
    assert "ZeroDivisionError" in run(agent, "mine = 0; 1 / 0", target="shop")
    assert run(agent, "mine, limit", target="shop") == "(5, 7)"
    assert "NameError" in run(agent, "orders")
    assert "not valid" in run(agent, "1", target="host")
    agent.clear_history()
    assert "NameError" in run(agent, "mine", target="shop")


def test_code_in_the_application_is_interrupted_at_its_timeout(rt):
    stopped = threading.Event()
    agent = coder(rt, None, targets={"app": {"stopped": stopped}}, timeout=0.3)
    assert "did not finish" in run(agent, "try:\n    while True: stopped.wait(0.01)\nfinally: stopped.set()")
    assert stopped.wait(PATIENCE)
    assert run(agent, "1") == "1"


@pytest.mark.parametrize("in_fork", [False, True])
def test_a_regenerated_turn_has_the_variables_of_the_cells_that_it_repeats(rt, tmp_path, in_fork):
    agent = coder(rt, tmp_path)
    run(agent, "n, gone = 1, 0")
    run(agent, "n += 1; del gone; open('runs', 'a').write('x')")
    if in_fork:
        parent, agent = agent, agent.fork("b")
        parent.delete()
    for _ in range(2):
        agent.regenerate()
    assert run(agent, "n, 'gone' in dir(), open('runs').read()") == "(2, False, 'x')"


def test_a_regenerated_turn_lacks_the_variables_of_the_cells_that_it_leaves_out(rt, tmp_path):
    first, second = (call("python_eval", code=code) for code in ("a = 1", "import threading; b = threading.Lock()"))
    agent = coder(rt, tmp_path)
    agent.configure(llm=ScriptedModel(first, second, "Done.", first, second, "The same.", second, "Half."))
    agent.chat("go")
    same = agent.regenerate()
    half = agent.regenerate()
    agent.configure(llm=obedient)
    assert run(agent, "'a' in dir()").endswith("gone: b]\nFalse")
    agent.rewind(same.id)
    assert half.content == "Half." and run(agent, "a").endswith("1")


def test_regenerating_keeps_what_only_the_interpreter_holds(rt, tmp_path):
    agent = coder(rt, tmp_path)
    run(agent, "import threading; lock = threading.Lock()")
    agent.regenerate()
    assert run(agent, "lock.locked()") == "False"
