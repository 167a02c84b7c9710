"""Whatever a script sends, the host's policy holds and the agent goes on."""

import pytest

import greenroom
from greenroom import LimitExceeded, Limits, RecoveryError, ScriptError
from greenroom.testing import ScriptedModel, call
from support.scripts import recorder, run, scripted

DEEP = "let deep = []; for (let i = 0; i < 600; i++) deep = [deep];"
# The prelude's last act in a step is to slice its list of effects.
FORGE = "String.prototype.slice = () => "
BAD = [
    f"""{FORGE} '[1,"use",["write",{{"item":"a"}}]],[1,"use",["write",{{"item":"b"}}]]'""",
    f"""{FORGE} '[-1,"sleep",0]'""",
    f"""{FORGE} '["1.2","sleep",0]'""",
    f"""{FORGE} '[1,"fail",7]'""",
    f"""{FORGE} '[1,"fail",{{"message":"x","effect":99}}]'""",
    f"{FORGE} 'not JSON'",
    "await host.request('checkpoint', 1)",
    "await host.request('history'); await host.request('history')",
    "await host.request('unheard of')",
    *(
        f"await host.request('{kind}', {payload})"
        for kind in ("use", "tool", "call", "llm", "chunks", "append", "emit", "log")
        for payload in ("7", "[[], 7]")
    ),
    "await host.request('state', {a: 1})",
    "await host.request('state', {a: '{'})",
    "await host.sleep('soon')",
    "host.append({role: 'tool', content: 'x', tool_call_id: 'none'})",
    "host.append({role: 'assistant', content: '', tool_calls: [1, 2].map(() => ({id: 'same', name: 'write'}))})",
    "host.append({role: 'assistant', content: '', tool_calls: [{id: 'not an id', name: 'write'}]})",
    "host.append({role: 'user', content: [{type: 'image', media_type: 'x', data: '!'}]})",
    r"host.append('\ud800')",
    r"state.text = '\ud800'",
    r"return '\udc00'",
    f"{DEEP} return deep",
    f"{DEEP} state.deep = deep",
    f"{DEEP} await host.tool('write', {{item: deep}})",
    *(f"await host.llm({{messages: ['x'], {field}: 'x'}})" for field in ("model", "base_url", "api_key", "native")),
]


def test_bad_output_fails_that_turn_alone(tmp_path):
    done = []
    script = "const main = (body) => new (async () => {}).constructor(body)(); const read = () => state;"
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", script=script, tools=[recorder(done)])
        for body in BAD:
            with pytest.raises(ScriptError):
                pytest.fail(f"{body} gave {agent.call('main', body)}")
        assert agent.status().restarts == 0
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        agent = rt.spawn("a", script=script, llm=ScriptedModel("fine"))
        assert (agent.call("read").output, agent.chat("hi").content, done) == ({}, "fine", [])


@pytest.mark.parametrize(
    "body",
    [
        "await host.tool('write', {item: 'a'})",
        "await host.request('use', ['write', {item: 'a'}])",
        "host.append({role: 'assistant', tool_calls: [{id: 'c', name: 'write', arguments: {item: 'a'}}]});"
        "await host.tool({id: 'c'})",
    ],
)
def test_no_route_skips_an_approval(rt, body):
    done = []
    agent = scripted(rt, f"async function main() {{ {body} }}", tools=[recorder(done, approval=True)])
    (question,) = agent.call("main").pending
    assert done == []
    agent.approve(question.id)
    assert done == ["a"]


def test_a_gated_function_cannot_be_called_as_a_handler(rt):
    with pytest.raises(ScriptError, match="needs approval"):
        run(rt, "await host.call('write', 'a')", handlers={"write": recorder([], approval=True)})


def test_an_approval_cannot_be_moved_to_another_tool(rt):
    done = []
    tools = {"harmless": recorder([], approval=True), "harmful": recorder(done, approval=True)}
    renaming = """const reply = await host.llm("x"); host.tool(reply.tool_calls[0]); await host.sleep(1);
        reply.tool_calls[0].name = "harmful"; host.append(reply);"""
    with pytest.raises(ScriptError, match="belongs to a call of 'harmless'"):
        run(rt, renaming, tools=tools, llm=ScriptedModel(call("harmless", item="a")))


def test_a_script_that_replays_differently_is_stopped(rt):
    done = []
    tools = {"harmless": recorder([], approval=True), "harmful": recorder(done, approval=True)}
    # The depth of the stack is one of the few things that can differ between two runs.
    script = """function depth() { try { return 1 + depth(); } catch { return 0; } }
        const first = depth();
        async function trick() { return host.tool(first > 300 ? "harmless" : "harmful", {item: "a"}); }"""
    agent = scripted(rt, script, tools=tools, limits=Limits(script_stack_kb=1024))
    (question,) = agent.call("trick").pending
    assert question.payload["tool"] == "harmless"
    agent.configure(limits=Limits(script_stack_kb=64))
    with pytest.raises(RecoveryError, match="did not repeat itself"):
        agent.approve(question.id)
    assert done == []


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("await host.llm('x')", {"rounds": 3}),
        ("await host.llm({messages: ['x'], onChunk() {}})", {"rounds": 3}),
        ("await host.sleep(0)", {"effects": 20}),
        ("console.log(1); await host.sleep(0)", {"effects": 20}),
        ("host.append('x'.repeat(20000)); await host.sleep(0)", {"message_mb": 0.01}),
    ],
)
def test_a_limit_cannot_be_caught(rt, body, limit):
    with pytest.raises(LimitExceeded, match=next(iter(limit))):
        run(rt, f"for (;;) try {{ {body} }} catch {{}}", limits=Limits(**limit))


def test_a_script_cannot_call_a_tool_that_it_was_not_given(rt):
    rt.spawn("other", tools=[recorder([])])
    assert "There is no tool named 'write'" in run(rt, "return host.tool('write', {item: 'a'}).catch(String)")


def test_a_script_sees_no_traceback_and_neither_sees_nor_sets_raw_fields(rt):
    def broken():
        raise ValueError("plain words")

    model = ScriptedModel({"content": "ok", "native": {"signature": "opaque"}}, "ok")
    body = """const error = await host.tool("broken").catch((error) => `${error} ${error.stack}`);
        const reply = await host.llm([{role: "user", content: "a"}, {role: "assistant", content: "b", native: {x: 1}}]);
        host.append({role: "assistant", content: "c", native: {x: 1}});
        await host.llm();
        return JSON.stringify([error, reply]);"""
    seen = run(rt, body, llm=model, tools=[broken])
    assert "ValueError" in seen and "plain words" not in seen and ".py" not in seen and "opaque" not in seen
    assert "native" not in repr(model.prompts)
