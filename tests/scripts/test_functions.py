"""`script=`, `handlers=` and `agent.call`."""

import asyncio
import logging
import re
import time
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom import ScriptError, UsageError
from support.scripts import recorder, run, scripted


@pytest.mark.parametrize("trusted", [False, True])
def test_call_runs_a_top_level_function_however_it_is_declared(rt, trusted):
    script = """'use strict';
        const base = await Promise.resolve(10);
        function add(a, b) { return base + a + b; }
        const twice = async (a) => add(a, a);
        const strict = function () { return this === undefined; };"""
    agent = scripted(rt, script, trusted=trusted)
    assert [agent.call(*how).output for how in (("add", 1, 2), ("twice", 4), ("strict",))] == [13, 18, True]
    assert agent.history() == []


@pytest.mark.parametrize("name", ["eval", "setTimeout", "constructor", "appendAll", "inner", "value", "(()=>1)"])
def test_call_runs_nothing_else(rt, name):
    agent = scripted(rt, "const value = 1; function outer() { function inner() {} }")
    with pytest.raises(ScriptError, match="no top-level function"):
        agent.call(name, "1")


def test_only_state_lasts_from_turn_to_turn(rt):
    script = (
        "let n = 0; function bump() { globalThis.g ??= 0; state.n = (state.n ?? 0) + 1; return [++n, ++g, state.n]; }"
    )
    agent = scripted(rt, script, trusted=True)
    assert [agent.call("bump").output for _ in range(2)] == [[1, 1, 1], [1, 1, 2]]


def test_an_error_has_the_file_line_and_stack(rt, tmp_path):
    path = tmp_path / "shop.js"
    path.write_text("function main() {\n  inner();\n}\nfunction inner() {\n  throw new RangeError('no');\n}")
    with pytest.raises(ScriptError, match=r"RangeError: no\n +at inner \(shop.js:5:\d+\)\n +at main \(shop.js:2:"):
        scripted(rt, path).call("main")


def test_a_syntax_error_is_reported_before_any_turn(rt):
    broken = "function main() {}\nlet x = ;"
    agent = scripted(rt, "function main() { return 1; }")
    for attempt in (
        lambda: rt.spawn("broken", script=broken),
        lambda: rt.define("broken", script=broken),
        lambda: agent.configure(script=broken),
        lambda: asyncio.run(rt.aio.spawn("broken", script=broken)),
    ):
        with pytest.raises(ScriptError, match=r"(?s)SyntaxError.*script.js:2:9"):
            attempt()
    assert agent.call("main").output == 1


def test_a_file_is_read_once(rt, tmp_path):
    path = tmp_path / "once.js"
    path.write_text("const main = () => 1;")
    agent = scripted(rt, path)
    path.unlink()
    agent.configure(system="changed")
    assert agent.call("main").output == 1


def test_wrong_options_are_named(rt, tmp_path):
    for options, problem in (
        ({"script": 1}, "JavaScript source"),
        ({"script": tmp_path / "absent.js"}, "cannot read"),
        ({"script": tmp_path / "typed.ts"}, "compile it first"),
        ({"script": " " * 1_000_001}, "over the limit"),
        ({"handlers": {"a": 1}}, "name to function"),
        ({"trusted": "no"}, "True or False"),
    ):
        with pytest.raises(UsageError, match=problem):
            rt.spawn("wrong", **options)


def test_handlers_take_arguments_and_their_errors_can_be_caught(rt):
    async def double(number):
        return number * 2

    def fail():
        raise KeyError("gone")

    handlers = {"add": lambda a, b: a + b, "double": double, "fail": fail}
    body = "return [await host.call('double', await host.call('add', 1, 2)), await host.call('fail').catch(String)]"
    assert run(rt, body, handlers=handlers) == [6, "ToolError: KeyError"]
    with pytest.raises(ScriptError, match=r"(?s)KeyError.*script.js:1") as caught:
        run(rt, "await host.call('fail')", handlers=handlers)
    assert isinstance(caught.value.__cause__.__cause__, KeyError)
    with pytest.raises(ScriptError, match="no handler named 'other'"):
        run(rt, "await host.call('other')", handlers=handlers)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.just("__proto__"), inner),
    max_leaves=12,
)


def test_json_values_cross_the_boundary_unchanged(rt):
    def echo(value) -> list:
        return [value]

    script = """
        async function trip(value) {
          state.value = await host.call("echo", structuredClone((await host.tool("echo", {value}))[0]));
        }
        const read = () => state.value[0];"""
    agent = scripted(rt, script, tools=[echo], handlers={"echo": echo})

    @given(JSON)
    def check(value):
        agent.call("trip", value)
        assert agent.call("read").output == value

    check()


def test_the_usual_globals_are_there(rt):
    before = time.time()
    now, date, random, one, two, order, cloned = run(
        rt,
        """const order = [];
        clearTimeout(setTimeout(() => order.push("cleared"), 1));
        await new Promise((resolve) => setTimeout((word) => resolve(order.push(word)), 5, "rang"));
        const original = {when: new Date(5), seen: new Map([[1, new Set([2])]])};
        original.self = original;
        const copy = structuredClone(original);
        const cloned = [copy !== original, copy.self === copy, +copy.when, [...copy.seen.get(1)]];
        return [Date.now(), +new Date(), Math.random(), crypto.randomUUID(), crypto.randomUUID(), order, cloned];""",
    )
    assert before - 1 < now / 1000 < time.time() + 1 and date == now
    assert 0 <= random < 1 and one != two and uuid.UUID(one).version == 4
    assert (order, cloned) == (["rang"], [True, True, 5, [2]])


def test_console_goes_to_the_log_as_data(rt, caplog):
    with caplog.at_level(logging.INFO, "greenroom"):
        run(rt, r"console.warn('one\nevent=forged', {n: 1}, '😀'.slice(1))")
    (record,) = [record for record in caplog.records if "script console" in record.message]
    assert record.levelname == "WARNING" and "\n" not in record.message and '{"n":1}' in record.message


def test_emit_sends_a_custom_event(rt):
    agent = scripted(rt, "function chat(text) { host.emit('progress', {text}); return ''; }")
    assert [(e.name, e.data) for e in agent.chat_stream("hi") if e.type == "custom"] == [("progress", {"text": "hi"})]


@pytest.mark.parametrize(
    "body",
    [
        "Promise.reject(new Error('lost'))",
        "new Promise(() => { throw new Error('lost'); })",
        "Promise.resolve().then(() => 1).then(() => { throw new Error('lost'); })",
        "host.call('lost')",
        "failing()",
        "[1].forEach(async () => { await 0; throw new Error('lost'); })",
        "setTimeout(() => { throw new Error('lost'); }); await host.sleep(1e6)",
    ],
)
def test_an_unhandled_rejection_fails_the_turn(rt, body):
    script = f"async function failing() {{ await 0; throw new Error('lost'); }} async function main() {{ {body} }}"
    with pytest.raises(ScriptError, match="lost"):
        scripted(rt, script).call("main")


def test_a_rejection_that_is_handled_late_does_not(rt):
    body = """const early = host.call('absent'), all = Promise.allSettled([Promise.reject(1), host.call('absent')]);
        await host.sleep(2);
        try { await early; } catch { return (await all).length; }"""
    assert run(rt, body) == 2


def test_a_promise_that_can_never_settle_fails_the_turn(rt):
    with pytest.raises(ScriptError, match="never settle"):
        run(rt, "await new Promise(() => {})")


def test_the_turn_waits_for_calls_that_were_not_awaited_but_not_for_timers_or_questions(rt):
    done = []
    script = """async function main() {
        host.interrupt("still there?");
        setTimeout(() => host.tool("write", {item: "late"}), 1e6);
        host.tool("write", {item: "a"}).then(() => host.tool("write", {item: "b"}));
        return 1;
    }"""
    agent = scripted(rt, script, tools=[recorder(done)])
    reply = agent.call("main")
    assert (reply.status, reply.output, done, agent.pending()) == ("done", 1, ["a", "b"], [])


def test_a_cleared_timer_does_not_hold_up_a_pause(rt):
    agent = scripted(rt, "async function main() { clearTimeout(setTimeout(() => 0, 1e7)); return host.interrupt(1); }")
    (question,) = agent.call("main").pending
    assert agent.resume(question.id, {"n": 2**70}).output == {"n": 2**70}


def test_a_script_can_ask_its_peers_only(rt):
    rt.spawn("peer", llm=lambda prompt: "from the peer")
    rt.spawn("stranger")
    assert run(rt, "return (await host.ask('peer', 'hi')).content", peers=["peer"]) == "from the peer"
    for options in ({"peers": ["peer"]}, {}):
        with pytest.raises(ScriptError, match=re.compile("cannot ask|does not offer")):
            run(rt, "await host.ask('stranger', 'hi')", **options)
    assert rt.get("stranger").history() == []
