"""What a script's author is likely to try first gives the right result or a clear error."""

import pytest

import greenroom
from greenroom import ScriptError
from greenroom.testing import ScriptedModel, call
from support import said
from support.scripts import recorder, run, scripted


def with_steps(steps):
    return f"const chat = (text) => host.chat(text, {steps});"


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("host.tool({...call, arguments: {item: 'mine'}})", (["mine"], [])),
        ("(call.arguments.item = 'mine', host.tool(call))", (["mine"], [])),
        ("host.tool({...call, name: 'other'})", ([], ["model's"])),
        ("host.tool({...call, arguments: {item: []}})", ([], [])),
        ("host.tool({id: call.id})", (["model's"], [])),
    ],
)
def test_a_changed_call_runs_as_changed_and_answers_the_same_id(rt, step, expected):
    written, other = [], []
    tools = {"write": recorder(written), "other": recorder(other)}
    model = ScriptedModel(call("write", item="model's"), "done")
    agent = scripted(rt, with_steps(f"{{tool: (call) => {step}}}"), llm=model, tools=tools)
    assert agent.chat("hi").content == "done"
    _, asked, result, _ = agent.history()
    assert (written, other) == expected
    assert result["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert result.get("is_error", False) == (not written and not other)


def test_a_broken_call_stays_refused_when_only_the_text_of_its_reply_is_changed(rt):
    done = []
    model = ScriptedModel({"tool_calls": [{"name": "wipe", "arguments": '{"only": '}]}, "done")
    script = with_steps("{llm: async (options) => ({...(await host.llm(options)), content: 'changed'})}")
    agent = scripted(rt, script, llm=model, tools={"wipe": lambda only=None: done.append(only)})
    agent.chat("hi")
    assert "not a complete JSON object" in agent.history()[2]["content"] and done == []


def test_a_changed_call_is_what_is_approved_across_a_restart(tmp_path):
    done = []
    script = with_steps("{tool: (call) => host.tool({...call, arguments: {item: 'mine'}})}")
    options = {"script": script, "tools": [recorder(done, approval=True)]}
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        (question,) = rt.spawn("a", llm=ScriptedModel(call("write", item="x")), **options).chat("hi").pending
    assert (question.payload["arguments"], done) == ({"item": "mine"}, [])
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        assert rt.spawn("a", llm=ScriptedModel("done"), **options).approve(question.id).content == "done"
    assert done == ["mine"]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("var state = state || {n: 0}; const chat = () => 'x'", "declares its own `state`"),
        ("let state = {n: 0}; const chat = () => 'x'", "declares its own `state`"),
        ("let state = globalThis.state; function chat() { state = {}; return 'x' }", "declares its own `state`"),
        (with_steps("{onChunk() {}}"), "host.chat has no option 'onChunk'; it takes llm, tool"),
        (with_steps("{llm: async (o) => (await host.llm(o)).content}"), "llm step must return a message"),
        (with_steps("{llm(o) { host.llm(o) }}"), "llm step .* is a return missing"),
        (with_steps("{tool(c) { host.tool(c) }}"), "tool step .* is a return missing"),
        (with_steps("{tool: () => 'denied'}"), 'tool step must return a message.*got "denied"'),
        (with_steps("{tool: (c) => host.tool(c, {item: 'a'})}"), "too many arguments"),
        (with_steps("{tool: (c) => host.tool({...c, arguments: 'a'})}"), "one object of arguments"),
        ("const chat = (text) => host.llm(text, {system: 'x'})", "too many arguments"),
        ("const chat = (text) => host.llm({prompt: text})", "no option 'prompt'.*onChunk, onEnd"),
        ("const chat = () => host.llm()", "no messages to send"),
        ("const chat = () => host.llm([])", "no messages to send"),
        ("const chat = (message) => message.content", "returned nothing and appended no reply"),
        ("const chat = (m) => host.append({role: 'user', content: m.content})", "with a role and content"),
        ("function chat(text) { host.append(text); host.append(host.llm()) }", "is an await missing"),
        ("const chat = () => ({price: host.sleep(0)})", 'at the key "price"; is an await missing'),
        ("function chat() { state.n += 1; return 'x' }", "NaN is not JSON data, in state.n"),
        ("function chat() { state.a = {b: 1 / 0}; return 'x' }", 'Infinity .* at the key "b", in state.a'),
        ("function chat() { state.f = () => 1; return 'x' }", "a function is not JSON data, in state.f"),
    ],
)
def test_a_mistake_is_named(rt, script, error):
    agent = scripted(rt, script, llm=ScriptedModel(call("write", item="a"), "done"), tools=[recorder([])])
    with pytest.raises(ScriptError, match=error):
        agent.chat("hi")
    assert agent.state() == {}
    assert all(content == "hi" for role, content in said(agent) if role == "user")


def test_state_may_be_given_a_local_name(rt):
    agent = scripted(rt, "const { state } = globalThis; const count = () => (state.n = (state.n ?? 0) + 1);")
    assert [agent.call("count").output for _ in range(2)] == [1, 2]


def test_a_chat_that_returns_nothing_may_end_on_a_tool(rt):
    model, tool = ScriptedModel(call("write", item="a")), recorder([], ends_turn=True)
    agent = scripted(rt, "async function chat(text) { await host.chat(text) }", llm=model, tools=[tool])
    assert agent.chat("hi").content == "wrote a"


def test_an_error_is_stored_with_its_name_and_message(rt):
    script = """async function main() {
        state.own = Object.assign(new RangeError("far"), {code: 4});
        state.tool = await host.tool("none").catch((error) => error);
        return [state.tool instanceof ToolError, state.own instanceof ToolError];
    }"""
    agent = scripted(rt, script)
    assert agent.call("main").output == [True, False]
    assert agent.state() == {
        "own": {"name": "RangeError", "message": "far", "code": 4},
        "tool": {"name": "ToolError", "message": "There is no tool named 'none'. There are no tools."},
    }


def test_llm_can_be_given_to_map(rt):
    assert run(rt, "return (await Promise.all(['a', 'b'].map(host.llm))).length", llm=ScriptedModel(then="x")) == 2


def test_a_script_may_start_with_a_hashbang(rt):
    assert scripted(rt, "#!/usr/bin/env node\nconst one = () => 1").call("one").output == 1


def test_a_file_name_is_not_taken_for_source(rt):
    with pytest.raises(greenroom.UsageError, match=r"pass Path\('scripts/agent.js'\)"):
        scripted(rt, "scripts/agent.js")
