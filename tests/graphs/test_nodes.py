import asyncio
import operator
import threading

import pytest

import greenroom
from greenroom import START, Graph, NodeError, Send
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until
from support.graphs import chain, logs, parallel

LOG = {"log": operator.add}


def contents(reply):
    return [message["content"] for message in reply.output["messages"]]


def test_a_failure_names_the_node_and_keeps_its_cause(rt):
    agent = rt.spawn("g", graph=chain(outer=chain(divide=lambda state: {"n": 1 / state["n"]})))
    with pytest.raises(NodeError, match=r"^the node 'outer/divide' failed: ZeroDivisionError") as caught:
        agent.invoke({"n": 0})
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert agent.invoke({"n": 1}).output == {"n": 1.0}


def test_a_failure_cancels_the_other_branches(rt):
    cancelled = threading.Event()

    async def endless(state):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(NodeError, match="'exits'"):
        rt.spawn("g", graph=parallel(endless=endless, exits=lambda state: exit())).invoke({})
    assert cancelled.wait(PATIENCE)


def test_cancel_stops_a_graph_and_tells_a_plain_node(rt):
    contexts, ran = [], []

    def waits(state, context):
        contexts.append(context)
        wait_until(lambda: context.cancelled)

    agent = rt.spawn("g", graph=chain(inner=chain(waits=waits), after=logs("after", ran)))
    turn = agent.send("go", context={"user": "u1"})
    wait_until(lambda: contexts)
    agent.cancel()
    assert turn.result(PATIENCE).status == "cancelled"
    assert (contexts[0].cancelled, contexts[0].context, contexts[0].agent, ran) == (True, {"user": "u1"}, "g", [])


def test_retries_get_a_fresh_state_the_same_id_and_no_repeat_of_once(rt):
    attempts, charged = [], []

    def flaky(state, context):
        state["items"].append(1)
        attempts.append((context.id, len(state["items"])))
        greenroom.once("charge", lambda: charged.append(1))
        if len(attempts) < 3:
            raise ConnectionError("down")
        return {"ok": True}

    graph = chain(flaky=(flaky, {"retries": 2, "retry_seconds": 0}))
    assert rt.spawn("g", graph=graph).invoke({"items": []}).output == {"items": [], "ok": True}
    assert attempts == [(attempts[0][0], 1)] * 3
    assert charged == [1]


@pytest.mark.parametrize(("idempotent", "runs"), [(True, 3), (False, 1)])
def test_a_timeout_is_retried_only_if_the_node_is_idempotent(rt, idempotent, runs):
    began = []

    async def stalls(state):
        began.append(1)
        await asyncio.Event().wait()

    settings = {"timeout": 0.01, "retries": 2, "retry_seconds": 0, "idempotent": idempotent}
    with pytest.raises(NodeError, match=r"'stalls' failed.*did not finish within 0.01 s"):
        rt.spawn("g", graph=chain(stalls=(stalls, settings))).invoke({})
    assert len(began) == runs


def test_a_cache_is_keyed_by_input_and_context(rt):
    ran = []
    agent = rt.spawn("g", graph=chain(LOG, a=(logs("a", ran), {"cache": True})))
    for state, context, runs in [({"n": 1}, None, 1), ({"n": 1}, None, 1), ({"n": 2}, None, 2), ({"n": 1}, "u", 3)]:
        assert agent.invoke(state, context=context).output == state | {"log": ["a"]}
        assert len(ran) == runs


def test_a_cache_entry_expires(rt):
    ran = []
    agent = rt.spawn("g", graph=chain(a=(logs("a", ran), {"cache": 0.01})))
    assert wait_until(lambda: agent.invoke({}) and len(ran) == 2)


def test_an_answer_is_never_cached_and_a_denial_never_retried(rt):
    gate = lambda state: {"ok": greenroom.interrupt("ok?")}  # noqa: E731
    agent = rt.spawn("g", graph=chain(gate=(gate, {"cache": True, "retries": 3, "retry_seconds": 600})))
    assert agent.approve(agent.invoke({}).pending[0].id).output == {"ok": True}
    with pytest.raises(NodeError, match=r"'gate' failed.*denied: no"):
        agent.deny(agent.invoke({}).pending[0].id, "no")


def test_a_model_node_answers_the_messages_and_is_counted(rt):
    model = ScriptedModel(Fault(greenroom.NetworkError("down")), {"content": "Hi", "usage": {"output_tokens": 3}})
    graph = chain(answer=(None, {"llm": model, "system": "Be brief.", "retries": 1, "retry_seconds": 0}))
    reply = rt.spawn("g", graph=graph).invoke({"messages": ["Hello"]})
    assert contents(reply) == ["Hello", "Hi"]
    assert model.prompts[1] == {"system": "Be brief.", "messages": [{"role": "user", "content": "Hello"}], "tools": []}
    assert reply.usage.output_tokens == 3


def test_a_model_node_uses_other_keys_and_the_agents_model_and_middleware(rt):
    class Shout:
        async def model(self, request, proceed):
            reply = await proceed(request)
            return reply | {"content": reply["content"].upper()}

    graph = chain(title=(None, {"system": "Give a title.", "reads": "text", "writes": "title"}))
    agent = rt.spawn("g", graph=graph, llm=lambda prompt: prompt["messages"][0]["content"], middleware=[Shout()])
    assert agent.invoke({"text": "abc"}).output == {"text": "abc", "title": "ABC"}
    with pytest.raises(NodeError, match="it reads 'text', which its input does not have"):
        agent.invoke({})


def test_a_running_agent_is_a_node_by_handle_or_by_name(rt):
    writer = rt.spawn("writer", llm=lambda prompt: prompt["messages"][-1]["content"] + "!")
    graph = chain(first=writer, second=(None, {"agent": "writer"}))
    assert contents(rt.spawn("g", graph=graph).invoke({"messages": "a"})) == ["a", "a!", "a!!"]
    with pytest.raises(NodeError, match=r"'first' failed.*no agent named 'ghost'"):
        rt.spawn("h", graph=chain(first=(None, {"agent": "ghost"}))).invoke({"messages": "a"})


def test_each_run_of_an_agent_node_has_a_conversation_of_its_own(rt):
    def llm(prompt):
        return "+".join(message["content"] for message in prompt["messages"])

    graph = Graph().add_node("each", {"llm": llm})
    graph.add_conditional_edges(START, lambda state: [Send("each", "a"), Send("each", "b")])
    agent = rt.spawn("g", graph=graph)
    assert [contents(agent.invoke({})) for _ in range(2)] == [["a", "b"]] * 2


def test_an_agent_nodes_approval_surfaces_on_the_graph(rt):
    sent = []

    @greenroom.tool(approval=True)
    def send_mail():
        sent.append(1)

    agent = rt.spawn("g", graph=chain(mailer={"llm": ScriptedModel(call("send_mail"), "Sent."), "tools": [send_mail]}))
    (question,) = agent.chat("Mail it").pending
    assert (question.kind, sent) == ("approval", [])
    assert agent.approve(question.id).content == "Sent."
    assert sent == [1]


def test_a_stream_shows_nodes_updates_and_tokens(rt):
    def speak(state, context):
        context.write("a")
        context.write("b")
        return {"n": 1}

    graph = chain(inner=chain(speak=speak), answer=(None, {"llm": ScriptedModel(["He", "llo"])}))
    events = list(rt.spawn("g", graph=graph).invoke_stream({"messages": "Hi"}))
    assert [(event.type, getattr(event, "node", getattr(event, "delta", None))) for event in events[1:-2]] == [
        *(("node_start", "inner"), ("node_start", "inner/speak"), ("chunk", "a"), ("chunk", "b")),
        *(("state_update", "inner/speak"), ("node_end", "inner/speak"), ("state_update", "inner")),
        *(("node_end", "inner"), ("node_start", "answer"), ("chunk", "He"), ("chunk", "llo")),
        *(("state_update", "answer"), ("node_end", "answer")),
    ]
    assert events[5].to_dict()["update"] == {"n": 1}
    assert events[-2].reply.output["messages"][-1]["id"] == events[-5].id


def test_a_retried_node_tells_the_stream_to_discard_its_text(rt):
    attempts = []

    async def speak(state, context):
        attempts.append(1)
        context.write("Hel")
        assert len(attempts) == 2

    graph = chain(speak=(speak, {"retries": 1, "retry_seconds": 0}))
    events = rt.spawn("g", graph=graph).invoke_stream({})
    assert [event.type for event in events if event.type in ("chunk", "retry")] == ["chunk", "retry", "chunk"]


def test_a_chat_gives_the_graph_its_history_and_keeps_the_other_keys(rt):
    def answer(state):
        text = f"turn {state['turns']}, {len(state['messages'])} messages"
        return {"messages": [{"role": "assistant", "content": text}]}

    agent = rt.spawn("g", graph=chain({"turns": operator.add}, count=lambda state: {"turns": 1}, answer=answer))
    assert agent.chat("a").content == "turn 1, 1 messages"
    assert agent.chat("b").content == "turn 2, 3 messages"
    assert agent.chat("c", window=0).content == "turn 3, 1 messages"
    assert [role for role, _ in said(agent)] == ["user", "assistant"] * 3


def test_a_chats_chunks_carry_the_id_of_its_reply(rt):
    agent = rt.spawn("g", graph=chain(inner=chain(answer=(None, {"llm": ScriptedModel(["He", "llo"])}))))
    events = list(agent.chat_stream("Hi"))
    reply = events[-2].reply
    assert [(event.id, event.delta) for event in events if event.type == "chunk"] == [
        (reply.id, "He"),
        (reply.id, "llo"),
    ]
    assert said(agent) == [("user", "Hi"), ("assistant", "Hello")]


def test_cancelling_a_chat_keeps_the_text_that_was_seen(rt):
    agent = rt.spawn("g", graph=chain(answer=(None, {"llm": ScriptedModel(["Hel", Fault()])})))
    for event in agent.chat_stream("Hi"):
        if event.type == "chunk":
            agent.cancel()
    assert said(agent) == [("user", "Hi"), ("assistant", "Hel")]


def test_messages_that_would_break_the_conversation_are_refused(rt):
    stray = {"role": "tool", "tool_call_id": "x", "content": "?"}
    agent = rt.spawn("g", graph=chain(a=lambda state: {"messages": [stray]}))
    with pytest.raises(NodeError, match="answers no open tool call"):
        agent.chat("Hi")
    assert said(agent) == [("user", "Hi")]


def test_a_call_id_that_a_node_uses_in_every_chat_is_renamed(rt):
    messages = [
        {"role": "assistant", "tool_calls": [{"id": "c1", "name": "look", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "c1", "content": "seen"},
    ]
    agent = rt.spawn("g", graph=chain(a=lambda state: {"messages": messages}))
    agent.chat("a")
    agent.chat("b")
    assert len({message["tool_call_id"] for message in agent.history() if message["role"] == "tool"}) == 2


def test_a_scripts_function_is_a_node_and_leaves_other_keys_unchanged(rt):
    source = """
        function double(state) { return {n: state.n * 2}; }
        async function ask(state) { return {n: await host.call("add", state.n, await host.interrupt("how many?"))}; }
    """
    asker = {"script": source, "handlers": {"add": lambda a, b: a + b}}
    agent = rt.spawn("g", graph=chain(double=(None, {"script": source}), other=(asker, {"call": "ask"})))
    (question,) = agent.invoke({"n": 2, "big": 2**70 + 1}).pending
    assert agent.resume(question.id, 3).output == {"n": 7, "big": 2**70 + 1}


def test_a_scripts_failure_names_its_node(rt):
    graph = chain(bad=(None, {"script": "function bad() { throw new Error('no'); }"}))
    with pytest.raises(NodeError, match=r"'bad' failed: ScriptError.*no"):
        rt.spawn("g", graph=graph).invoke({})
