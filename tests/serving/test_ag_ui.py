import pytest
from ag_ui.core import Event, RunAgentInput
from pydantic import TypeAdapter

import greenroom
from support.front_ends import LOCATE, PAY, by_headers, define_shop, plan
from support.serving import Stream, connect, serving

EVENT = TypeAdapter(Event)


@pytest.fixture
def remote(address):
    with connect(address) as client:
        yield client


def user(content):
    return {"id": "m", "role": "user", "content": content}


def run(client, agent, *messages, remember=False, **more):
    given = RunAgentInput.model_validate({"threadId": "t", "runId": "r", "messages": messages, **more})
    query = {"agent": agent, "remember": remember}
    with client.stream("POST", "/ag-ui", params=query, json=given.model_dump(by_alias=True)) as response:
        events = [EVENT.validate_python(event) for event in Stream(response)]
    assert not any(event.model_extra for event in events)
    return events


def types(events):
    return [event.type.value for event in events]


def text(events):
    return "".join(event.delta for event in events if event.type.value == "TEXT_MESSAGE_CONTENT")


def test_a_run_with_a_tool_gives_the_protocols_events_in_order(remote):
    events = run(remote, "support", user("call whose {}"))
    assert " ".join(types(events)).replace("TEXT_MESSAGE_", "").replace("TOOL_CALL", "TOOL") == (
        "RUN_STARTED START CONTENT END TOOL_START TOOL_ARGS TOOL_END TOOL_RESULT "
        "START CONTENT CONTENT CONTENT END RUN_FINISHED"
    )
    assert events[4].parent_message_id == events[1].message_id
    assert (events[-1].thread_id, events[-1].run_id, events[-1].outcome.type) == ("t", "r", "success")


def test_a_run_sees_the_history_that_it_brings_and_no_other(remote):
    calls = [{"id": id, "type": "function", "function": {"name": "whose", "arguments": "{}"}} for id in ("a.1", "a.2")]
    history = [
        user("one"),
        {"id": "r", "role": "reasoning", "content": "hmm"},
        {"id": "a", "role": "assistant", "toolCalls": calls},
        {"id": "t", "role": "tool", "toolCallId": "a.1", "content": "result"},
    ]
    assert text(run(remote, "alice", *history, user("two"))) == "[one][][result][two]"
    assert text(run(remote, "alice", user("three"))) == "[three]"


@pytest.mark.parametrize(
    ("call", "answer", "result"),
    [
        ('pay {"amount": 5}', {"payload": {"approved": True, "editedArgs": {"amount": 2}}}, "paid 2"),
        ('pay {"amount": 5}', {"payload": {"approved": False}}, "denied"),
        ('pay {"amount": 5}', {"status": "cancelled"}, "denied"),
        ("ask_name {}", {"payload": "Ada"}, "they said Ada"),
    ],
)
def test_a_question_is_an_interrupt_that_the_next_run_answers(client, call, answer, result):
    first = run(client, "support/1", user(f"call {call}"), remember=True)
    [interrupt] = first[-1].outcome.interrupts
    resume = [{"interruptId": interrupt.id, "status": "resolved", **answer}]
    second = run(client, "support/1", remember=True, resume=resume)
    assert (types(second)[1], second[1].tool_call_id) == ("TOOL_CALL_RESULT", first[4].tool_call_id)
    assert result in second[1].content and second[-1].outcome.type == "success"


def test_thinking_is_reasoning(rt, client):
    rt.spawn("thinker", llm=lambda prompt: iter([{"thinking": "hmm"}, "yes"]))
    assert types(run(client, "thinker", user("hi")))[1:7] == [
        *("REASONING_START", "REASONING_MESSAGE_START", "REASONING_MESSAGE_CONTENT", "REASONING_MESSAGE_END"),
        *("REASONING_END", "TEXT_MESSAGE_START"),
    ]


@pytest.mark.parametrize(
    ("message", "code"),
    [("fail", "ModelError"), ("stop length", "length"), ("stop refusal", "refusal")],
)
def test_a_run_with_no_whole_answer_ends_in_an_error(remote, message, code):
    assert run(remote, "support", user(message))[-1].code == code


def test_a_one_off_waits_for_an_approval_only_if_its_caller_can_give_it(rt):
    define_shop(rt)
    with serving(rt, by_headers) as client:
        assert run(client, "shop", user(plan([PAY])))[-1].code == "Paused" and not rt.agents()
        client.headers["x-can"] = "approve"
        [interrupt] = run(client, "shop", user(plan([PAY])))[-1].outcome.interrupts
        resume = [{"interruptId": interrupt.id, "status": "resolved", "payload": {"approved": True}}]
        assert text(run(client, "shop", resume=resume)) == "paid 5." and not rt.agents()


def test_a_clients_call_streams_and_its_failure_reaches_the_model(rt, client):
    model = define_shop(rt)
    first = run(client, "shop", user(plan([("locate", {"exact": True})])), tools=[LOCATE])
    assert [event.delta for event in first if event.type.value == "TOOL_CALL_ARGS"] == ['{"exact"', ":", " true}"]
    [id] = first[-1].outcome.pending_tool_call_ids
    second = run(client, "shop", {"id": "t", "role": "tool", "toolCallId": id, "content": "", "error": "No signal"})
    assert "TOOL_CALL_RESULT" not in types(second)
    assert (text(second), model.prompts[-1]["messages"][-1]["is_error"]) == ("No signal.", True)


@pytest.mark.parametrize(("name", "remember"), [("shop", False), ("shop/1", True)])
def test_cancelling_an_interrupt_never_leaves_a_thread_stuck(rt, client, name, remember):
    define_shop(rt)
    [interrupt] = run(client, name, asked := user(plan([PAY])), remember=remember)[-1].outcome.interrupts
    call = {"id": interrupt.tool_call_id, "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    history = asked, {"id": "a", "role": "assistant", "toolCalls": [call]}
    cancel = {"remember": remember, "resume": [{"interruptId": interrupt.id, "status": "cancelled"}]}
    assert "denied" in text(run(client, name, *history, **cancel))
    assert run(client, name, *history, **cancel)[-1].outcome.type == "cancelled"
    assert text(run(client, name, *history, user(plan()), **cancel)) == "."


def test_a_call_that_was_cut_off_does_not_spoil_the_history(remote):
    call = {"id": "c", "type": "function", "function": {"name": "who.se", "arguments": '{"a'}}
    result = {"id": "t", "role": "tool", "toolCallId": "c", "content": "faulty"}
    history = user("one"), {"id": "a", "role": "assistant", "toolCalls": [call]}, result
    assert text(run(remote, "alice", *history, user("two"))) == "[one][][faulty][two]"


def test_a_call_through_tool_search_is_shown_once_as_the_model_made_it(rt, client):
    define_shop(rt, greenroom.ToolSearch({"rare": lambda: "found"}))
    events = run(client, "shop", user(plan([("call_tool", {"name": "rare", "arguments": {}})])))
    [start], [result] = ([e for e in events if e.type.value == f"TOOL_CALL_{kind}"] for kind in ("START", "RESULT"))
    assert (start.tool_call_name, result.tool_call_id, result.content) == ("call_tool", start.tool_call_id, "found")
