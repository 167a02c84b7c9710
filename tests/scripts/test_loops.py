"""Scripts that replace or wrap the chat loop."""

import threading

import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel
from support import PATIENCE, said
from support.scripts import run, scripted

LOOP = """async function chat(text) {
  host.append(text);
  for (;;) {
    const reply = await host.llm();
    host.append(reply);
    if (!reply.tool_calls) return reply;
    for (const call of reply.tool_calls) host.append(await host.tool(call));
  }
}"""
SHOUT = """function chat(text) {
  const onChunk = (delta) => delta.toUpperCase();
  return host.chat(text, {llm: (options) => host.llm({...options, onChunk, onEnd: () => "!"})});
}"""


def echo(value):
    return value


@pytest.mark.parametrize("script", [LOOP, "const chat = (text) => host.chat(text);", "function other() {}"])
def test_a_loop_gives_the_history_that_the_built_in_one_does(rt, script):
    def converse(**options):
        step = {"tool_calls": [{"id": "c1", "name": "echo", "arguments": {"value": [2**80, 1.0]}, "native": {"s": 1}}]}
        model = ScriptedModel(step, "done")
        agent = rt.spawn(f"agent-{len(script)}-{len(options)}", llm=model, tools=[echo], **options)
        reply = agent.chat("hi")
        assert reply.id == agent.history()[-1]["id"]
        return repr(model.prompts), reply.content

    assert converse(script=script) == converse()


def test_unchanged_text_is_stored_once(tmp_path):
    text = "a long and particular message " * 20
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        scripted(rt, LOOP, llm=lambda prompt: text.upper()).chat(text)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert stored.count(text.encode()) == stored.count(text.upper().encode()) == 1


def test_a_script_can_change_messages(rt):
    script = """async function chat(text) {
        host.append(text.trim());
        const reply = await host.llm();
        reply.content += " (checked)";
        host.append(reply);
        return reply;
    }"""
    agent = scripted(rt, script, llm=lambda prompt: "ok")
    assert agent.chat(" hi ").content == "ok (checked)"
    assert said(agent) == [("user", "hi"), ("assistant", "ok (checked)")]


def test_chat_gets_parts_when_there_is_an_image(rt):
    agent = scripted(rt, "function chat(parts) { host.append(parts); return parts.map((p) => p.type).join(); }")
    assert agent.chat(["look", greenroom.Image(b"\x89PNG")]).content == "text,image"
    assert len(agent.history()[0]["content"]) == 2


@pytest.mark.parametrize("read", ["host.history()", "await host.history()"])
def test_history_can_be_read_at_any_point_and_repeats_nothing(rt, read):
    calls = []
    script = f"""async function main() {{
        host.append("new");
        state.n = await host.call("count");
        let seen;
        try {{ seen = {read}; }} catch {{ await host.call("count"); }}
        host.append({{role: "assistant", content: "newer"}});
        return [seen.length, host.history()];
    }}"""
    old = [{"role": "user", "content": "old"}]
    agent = scripted(rt, script, history=old, handlers={"count": lambda: calls.append(1)})
    length, history = agent.call("main").output
    assert (length, calls) == (2, [1])
    assert [(m["id"], m["content"]) for m in history] == [(m["id"], m["content"]) for m in agent.history()]


def test_llm_takes_its_own_messages_and_system_text(rt):
    model = ScriptedModel(then="ok")
    body = "await host.llm({messages: ['one'], system: 'Judge.', tools: false}); return (await host.llm('two')).content"
    assert run(rt, body, llm=model, system="Usual.", tools=[echo], history=[{"role": "user", "content": "x"}]) == "ok"
    assert model.prompts[0] == {"system": "Judge.", "messages": [{"role": "user", "content": "one"}], "tools": []}
    assert (model.prompts[1]["system"], model.prompts[1]["messages"][0]["content"]) == ("Usual.", "two")


def test_a_model_error_keeps_its_class(rt):
    with pytest.raises(greenroom.RateLimitError):
        scripted(rt, LOOP, llm=ScriptedModel(greenroom.RateLimitError("slow down"))).chat("hi")


@pytest.mark.parametrize("in_swarm", [False, True])
def test_rewritten_chunks_are_what_subscribers_and_the_history_get(rt, in_swarm):
    model = ScriptedModel(["he", "llo"])
    agent = scripted(rt, SHOUT, **({"team": greenroom.Swarm({"a": {"llm": model}})} if in_swarm else {"llm": model}))
    chunks = [event for event in agent.chat_stream("hi") if event.type == "chunk"]
    assert [chunk.delta for chunk in chunks] == ["HE", "LLO", "!"]
    assert (agent.history()[-1]["id"], agent.history()[-1]["content"]) == (chunks[0].id, "HELLO!")


def test_a_retry_discards_rewritten_chunks(rt):
    agent = scripted(rt, SHOUT, llm=ScriptedModel(["lost", Fault(delay=0.02), {"retry": "dropped"}, "kept"]))
    shown = ""
    for event in agent.chat_stream("hi"):
        shown = "" if event.type == "retry" else shown + getattr(event, "delta", "")
    assert shown == said(agent)[-1][1] == "KEPT!"


def test_a_cancel_keeps_the_rewritten_text(rt):
    agent = scripted(rt, SHOUT, llm=ScriptedModel(["secret", Fault()]))
    for event in agent.chat_stream("hi"):
        if event.type == "chunk":
            agent.cancel()
    assert said(agent)[-1] == ("assistant", "SECRET")


def test_a_chunk_callback_that_throws_fails_the_turn(rt):
    with pytest.raises(greenroom.ScriptError, match="bad chunk"):
        run(rt, "await host.llm({messages: ['x'], onChunk() { throw new Error('bad chunk'); }})")


def test_steering_carries_its_content(rt):
    entered, release = threading.Event(), threading.Event()
    script = """async function chat() {
        await host.call("wait");
        const [message] = host.steering();
        host.append(message);
        return message.content;
    }"""
    agent = scripted(rt, script, handlers={"wait": lambda: entered.set() or release.wait(PATIENCE)})
    turn = agent.send("hi")
    entered.wait(PATIENCE)
    agent.steer("turn left").accepted.result(PATIENCE)
    release.set()
    assert turn.result(PATIENCE).content == "turn left"
    assert said(agent) == [("user", "turn left")]
