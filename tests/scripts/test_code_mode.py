"""Model-written code."""

import asyncio
from typing import Literal

import pydantic
import pytest

import greenroom
from greenroom import CodeMode, Limits
from greenroom.testing import ScriptedModel, call
from support import wait_until
from support.scripts import coder, recorder, say

NOTHING = "(no output)"


def test_the_last_expression_is_the_result(rt):
    cases = {
        "1 + 1": "2",
        "const a = await Promise.resolve(2); a * 2;": "4",
        "console.log('one', {two: 2n ** 64n}); 'three'": 'one {"two":18446744073709551616}\nthree',
        "const b = [1]\nb // the list; all of it": "[1]",
        "const c = 3;\nc; // done; really\n/* yes */": "3",
        "'a; // b'": "a; // b",
        "[1, 2]\n  .map((n) => n * 2)\n  .join()": "2,4",
        "const d = (n) => n + 1;\nd\n(1)": "2",
        "1\n+ 2": "3",
        "function e() { return 1; }\n[e()]": "[1]",
        "{a: 1, b: [2]}": '{"a":1,"b":[2]}',
        "`x;\n${1 + 1}`": "x;\n2",
        "let f = 0; for (const n of [1, 2])\n f += n": NOTHING,
        "f": "3",
        "const g =\n 5": NOTHING,
        "if (true) return 'early'; 'late'": "early",
        "```javascript\n'fenced'\n```": "fenced",
        " ````js\r\n'```'````\n": "```",
        "new Map([[1, new Set([2])]])": "[[1,[2]]]",
        "'😀'.slice(1)": "\ufffd",
    }
    assert dict(zip(cases, say(coder(rt), *cases), strict=True)) == cases


def test_variables_last_and_may_be_declared_again(rt):
    declare = """const {a, b: [c]} = {a: 1, b: [2n ** 70n]}; let list = []; var when = new Date(5); loose = /x/g;
        const table = new Map([["k", new Set([undefined, NaN])]]), bytes = new Uint8Array([7]);
        function twice(n) { return n * 2 * a; }
        async function later() { return 1; }
        const thrice = (n) => n * 3;
        class Box { size() { return 4; } }"""
    read = """[a, c, list, +when, loose.flags, table.get("k").has(NaN), bytes[0], twice(2), thrice(1), await later(),
        new Box().size()].join(" ")"""
    assert say(coder(rt), declare, "const a = 10; list.push(1); undefined", read) == [
        NOTHING,
        NOTHING,
        f"10 {2**70} 1 5 g true 7 40 3 1 4",
    ]


def test_failed_code_leaves_the_last_good_variables(rt):
    agent = coder(rt)
    _, failed, broken, kept = say(agent, "let n = [1]", "n.push(2);\nconsole.log('so far');\nn.no()", "let = = 1", "n")
    assert "TypeError" in failed and "code.js:3" in failed and "so far" in failed
    assert "SyntaxError" in broken and kept == "[1]"


def test_what_cannot_be_kept_is_reported(rt):
    agent = coder(rt, code_mode=CodeMode(variables_kb=1))
    code = """const good = 1, promise = Promise.resolve(), cycle = {}, huge = "x".repeat(5000);
        const closure = ((n) => () => n)(1), one = "x".repeat(600), two = "x".repeat(700); cycle.self = cycle; 0"""
    report, kept = say(agent, code, "variables.list()")
    assert sorted(line.split()[2] for line in report.splitlines()[1:]) == ["closure", "cycle", "huge", "promise", "two"]
    assert kept == '["good","one"]'


def test_variables_can_be_listed_forgotten_and_reset(rt):
    listing = "variables.list()"
    results = say(coder(rt), "const a = 1, b = 2", "variables.forget('a')", listing, "variables.reset()", listing)
    assert results[2::2] == ['["b"]', "[]"]


def test_with_no_room_for_variables_every_call_is_fresh(rt):
    assert say(coder(rt, code_mode=CodeMode(variables_kb=0)), "const a = 1", "typeof a") == [NOTHING, "undefined"]


def test_variables_belong_to_one_conversation(rt):
    shared = CodeMode()
    first, second = coder(rt, code_mode=shared), coder(rt, code_mode=shared)
    first.chat("const a = 1")
    assert second.chat("typeof a").content == "undefined"
    first.clear_history()
    assert first.chat("typeof a").content == "undefined"


def test_variables_follow_a_fork(rt):
    agent = coder(rt)
    agent.chat("let a = 1")
    fork = agent.fork("forked")
    assert (fork.chat("++a").content, agent.chat("a").content) == ("2", "1")


def test_code_goes_on_from_a_gate_after_a_restart_whatever_its_sibling_did(tmp_path):
    done = []
    tools = {"write": recorder(done), "gated": recorder(done, approval=True)}
    gated = "count++; await tools.write({item: `w${count}${shared}`}); await tools.gated({item: 'g'}); count"
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = coder(rt, tools, name="a")
        agent.chat("let count = 0, shared = 'old'")
        (question,) = agent.chat(f"{gated}\n---\nshared = 'new'").pending
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = coder(rt, tools, name="a")
        assert agent.approve(question.id).content == "1\n---\nnew"
        assert (agent.chat("[count, shared]").content, done) == ('[1,"new"]', ["w1old", "g"])


def test_two_scripts_in_one_reply_both_get_results(rt):
    second_ran = asyncio.Event()

    async def slow():
        await second_ran.wait()
        return "slow"

    async def quick():
        second_ran.set()
        return "quick"

    agent = coder(rt, [slow, quick])
    assert (
        agent.chat("const a = await tools.slow(); a\n---\nconst b = await tools.quick(); b").content
        == "slow\n---\nquick"
    )
    assert agent.chat("a + b").content == "slowquick"


def test_a_call_from_code_takes_the_path_of_a_direct_one(rt):
    def observe(name, step, wrap):
        wrapped, events = [], []

        class Watcher:
            async def tool(self, call, proceed):
                wrapped.append(call.name)
                return await proceed(call)

        @greenroom.tool(approval=True)
        def pay(amount: int, context: greenroom.ToolContext):
            context.state["paid"] = amount
            return dict(context.state)

        model = ScriptedModel(step, "ok")
        agent = rt.spawn(name, llm=model, tools=wrap([pay]), middleware=[Watcher()], subscribers=[events.append])
        (question,) = agent.chat("pay").pending
        agent.approve(question.id)
        wait_until(lambda: sum(event.type == "done" for event in events) == 2)
        ends = [(e.type, getattr(e, "content", None)) for e in events if getattr(e, "name", None) == "pay"]
        return question.payload, ends, wrapped.count("pay")

    in_code = observe("code", call("run_js", code="await tools.pay({amount: '5'})"), lambda tools: [CodeMode(tools)])
    assert in_code == observe("direct", call("pay", amount="5"), list)


def test_invalid_arguments_are_an_error_that_code_can_catch(rt):
    result = coder(rt, [recorder([])]).chat("await tools.write({item: 1}).catch((error) => error.message)").content
    assert "The arguments are not valid" in result


def test_large_integers_reach_the_next_tool_exactly(rt):
    seen = []
    tools = {"find": lambda: {"id": 2**63 + 1}, "use": lambda id: seen.append(id)}
    say(coder(rt, tools), "const {id} = await tools.find(); await tools.use({id})", "await tools.use({id: id + 1n})")
    assert seen == [2**63 + 1, 2**63 + 2]


def test_awkward_names_are_callable(rt):
    agent = coder(rt, {"files-read": lambda: 1, "2fa": lambda: 2})
    assert (
        agent.chat("[await tools.files_read(), await tools['files-read'](), await tools['2fa']()]").content == "[1,1,2]"
    )


def test_the_model_gets_declarations_and_only_run_js(rt):
    class Node(pydantic.BaseModel):
        children: list["Node"] = []

    def walk(root: Node, order: Literal["pre", "post"] = "pre", depth: int | None = None):
        """Walk a tree."""

    model = ScriptedModel(call("walk", root={}), "ok")
    rt.spawn("walker", llm=model, tools=[CodeMode([walk])]).chat("hi")
    spec, _reader = model.prompts[0]["tools"]
    assert "type Node = { /** Default: [] */ children?: Array<Node> };" in spec["description"]
    assert (
        '/** Walk a tree. */ walk(args: { root: Node; /** Default: "pre" */ order?: "pre" | "post"; '
        "depth?: number | null })" in spec["description"]
    )
    assert "There is no tool named 'walk'" in model.prompts[1]["messages"][-1]["content"]


def test_code_has_no_sight_of_the_conversation_or_the_agents_other_tools(rt):
    done = []
    attempts = ["host.request('llm', {to: 1})", "host.append('x')", "host.request('use', ['write', {item: 'a'}])"]
    model = ScriptedModel(
        [call("run_js", code=f"await {code}") for code in (*attempts, "state", "host.history()")], "ok"
    )
    agent = rt.spawn("a", llm=model, tools=[CodeMode(), recorder(done)])
    agent.chat("private")
    assert [message.get("is_error") for message in agent.history()[2:-1]] == [True] * 5
    assert done == []


@pytest.mark.parametrize("code", ["(function () { for (;;) {} })()", "/^(a+)+$/.test('a'.repeat(60) + 'b')"])
def test_a_runaway_is_an_error_for_the_model(rt, code):
    agent = coder(rt, limits=Limits(script_seconds=0.2))
    assert say(agent, "const a = 1", code, "a")[1:] == ["the script has passed Limits.script_seconds=0.2", "1"]


@pytest.mark.parametrize("seconds", [0.2, None])
def test_waiting_is_not_charged(rt, seconds):
    async def wait():
        await asyncio.sleep(0.3)
        return "waited"

    assert coder(rt, [wait], limits=Limits(script_seconds=seconds)).chat("await tools.wait()").content == "waited"


def test_failed_code_withdraws_its_questions_and_says_what_it_cut_off(rt):
    started = asyncio.Event()

    async def endless():
        started.set()
        await asyncio.Event().wait()

    async def broken():
        await started.wait()
        raise ValueError("no")

    agent = coder(rt, [recorder([], approval=True), endless, broken])
    reply = agent.chat("await Promise.all([tools.write({item: 'a'}), tools.endless(), tools.broken()])")
    assert reply.content.startswith("Calls of endless were still running, so their outcome is unknown.")
    assert (reply.status, agent.pending()) == ("done", [])


def test_an_approval_that_comes_just_as_the_turn_pauses_runs_its_tool_once():
    async def after(ticks, work):
        for _ in range(ticks):
            await asyncio.sleep(0)
        return await work()

    async def runs(rt, ticks):
        ran, release = [], asyncio.Event()

        @greenroom.tool(approval=True)
        async def pay():
            ran.append(1)

        async def let_pause():
            release.set()

        model = ScriptedModel([call("run_js", code="await tools.pay({})"), call("hold")], "Paid.", by_prompt=True)
        agent = rt.spawn(str(ticks), llm=model, tools={"hold": release.wait, "code": CodeMode(tools=[pay])})
        turn = agent.send("Pay.")
        while not (asked := await agent.aio.pending()):
            await asyncio.sleep(0.001)
        await asyncio.gather(after(10, let_pause), after(ticks, lambda: agent.aio.approve(asked[0].id)), turn)
        return len(ran)

    async def main():
        async with greenroom.Runtime() as rt:
            return [await runs(rt, ticks) for ticks in range(24)]

    assert asyncio.run(main()) == [1] * 24
