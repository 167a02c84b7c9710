"""A history that is given is read whole, or refused."""

import pytest

import greenroom
from support.values import result_of

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}


def loaded(rt, history):
    messages = rt.spawn("a", history=history).history()
    return [{key: value for key, value in each.items() if key not in ("id", "timestamp")} for each in messages]


def test_openais_format_is_read(rt):
    from openai.types.chat import ChatCompletionMessage

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw==", "detail": "auto"}}
    history = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "name": "Ann", "content": [{"type": "text", "text": "Here?"}, image]},
        ChatCompletionMessage(role="assistant", tool_calls=[CALL], annotations=[], reasoning_content="Look it up."),
        {"role": "tool", "tool_call_id": "c1", "name": "weather", "content": "18"},
        {"role": "assistant", "content": None, "refusal": "I cannot say.", "audio": None, "function_call": None},
    ]
    system, user, asking, result, refusal = loaded(rt, history)
    assert system == {"role": "system", "content": "Be brief."}
    assert [part.get("text") or part["data"] for part in user["content"]] == ["Ann:", "Here?", "iVBORw=="]
    assert asking["tool_calls"] == [{"id": "c1", "name": "weather", "arguments": {"city": "Oslo"}}]
    assert (asking["thinking"], result["content"], refusal["content"]) == ("Look it up.", "18", "I cannot say.")


def test_langchains_arguments_are_read(rt):
    made = {"id": "c1", "name": "purge", "args": {"folder": "tmp"}, "type": "tool_call"}
    history = [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "c1", "content": "ok"}]
    assert loaded(rt, history)[0]["tool_calls"][0]["arguments"] == {"folder": "tmp"}


def test_a_time_and_a_member_are_kept(rt):
    given = {"role": "assistant", "content": "Hi", "member": "billing", "timestamp": "1970-01-01T00:01:00Z"}
    (message,) = rt.spawn("a", history=[given]).history()
    assert (message["member"], message["timestamp"]) == ("billing", 60)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "user", "content": "x", "images": ["a.png"]}, "no place for 'images'"),
        ({"role": "user", "content": "x", "tool_calls": [CALL]}, "no place for 'tool_calls'"),
        ({"role": "assistant", "content": "x", "thinking": ["a"]}, "no place for 'thinking'"),
        ({"role": "assistant", "tool_calls": [{"id": "c", "name": "f", "input": {"a": 1}}]}, "no place for 'input'"),
        ({"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}, "file_id"),
        ({"role": "user", "content": "x", "timestamp": "yesterday"}, "timestamp"),
    ],
)
def test_what_cannot_be_read_is_refused(rt, message, words):
    with pytest.raises(greenroom.UsageError, match=rf"history\[0\].*{words}"):
        rt.spawn("a", history=[message])


def test_a_new_message_is_held_to_the_same_rule(rt):
    with pytest.raises(greenroom.UsageError, match="no place for 'images'"):
        rt.spawn("a").chat({"content": "x", "images": ["a.png"]})


def test_a_document_may_be_in_a_message_a_result_or_a_history(rt):
    document = greenroom.Document(b"%PDF-1")
    part = {"type": "document", "media_type": "application/pdf", "data": "JVBERi0x"}
    for function in (lambda: document, lambda: (each for each in [document])):
        assert result_of(rt, function) == ([part], False)
    file = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0x"}}
    agent = rt.spawn("a", history=[{"role": "user", "content": [file]}])
    agent.chat([document])
    assert [message["content"] for message in agent.history()[:2]] == [[part | {"name": "a.pdf"}], [part]]
