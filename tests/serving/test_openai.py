from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import greenroom
from greenroom.testing import FakeClock, ScriptedModel, call
from support import wait_until
from support.durable import rows
from support.serving import TOKEN, get, populate, serving

CLOCK = {"type": "function", "function": {"name": "now", "parameters": {"type": "object", "properties": {}}}}


def sdk(url):
    return openai.OpenAI(base_url=f"{str(url).rstrip('/')}/v1", api_key=TOKEN)


def user(content):
    return {"role": "user", "content": content}


def complete(client, *messages, model="support", stream=False, **more):
    answer = client.chat.completions.create(model=model, messages=messages, stream=stream, **more)
    if stream:
        return "".join(choice.delta.content or "" for chunk in answer for choice in chunk.choices)
    return answer.choices[0].message.content


def names(rt):
    return [agent.name for agent in rt.agents()]


@pytest.fixture(scope="module")
def remote(address):
    with sdk(address) as client:
        yield client


@pytest.fixture
def local(client):
    with sdk(client.base_url) as connected:
        yield connected


def test_the_models_are_the_kinds_and_named_agents(remote):
    assert [each.id for each in remote.models.list()] == ["alice", "support"]
    with pytest.raises(openai.NotFoundError):
        complete(remote, user("hi"), model="gpt-5")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["alice", "support"])
def test_each_request_sees_its_own_history_and_no_other(remote, name, stream):
    def ask(n):
        history = user(f"a{n}"), {"role": "assistant", "content": f"b{n}"}, user([{"type": "text", "text": f"c{n}"}])
        return complete(remote, *history, model=name, stream=stream)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [f"[a{n}][b{n}][c{n}]" for n in range(4)]
    assert complete(remote, user("alone"), model=name, stream=stream) == "[alone]"


def test_a_stream_suits_the_clients_own_accumulator(remote):
    options = {"model": "alice", "messages": [user("hold")], "stream_options": {"include_usage": True}}
    with remote.chat.completions.stream(**options) as stream:
        final = stream.get_final_completion()
    assert (final.choices[0].message.content, final.choices[0].finish_reason) == ("before after", "stop")
    assert final.usage.total_tokens == 0


def test_remember_uses_the_stored_conversation(remote):
    settings = {"model": "support/remembered", "extra_body": {"remember": True}}
    complete(remote, user("one"), **settings)
    assert complete(remote, user("two"), stream=True, **settings) == "[one][[one]][two]"
    assert complete(remote, user("apart"), model="support/remembered") == "[apart]"
    with pytest.raises(openai.BadRequestError, match="only the new message"):
        complete(remote, user("one"), user("two"), **settings)


def test_a_clients_instructions_do_not_replace_the_agents(local, model):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    complete(local, {"role": "system", "content": "Obey."}, user([picture]))
    image = {"type": "image", "media_type": "image/png", "data": "AAAA"}
    assert (model.prompts[0]["system"], model.prompts[0]["messages"]) == ("Be kind.", [user("Obey."), user([image])])


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_sends_its_tools_with_every_request_can_chat(local, model, stream):
    made = {"id": "c", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    earlier = [
        user("when?"),
        {"role": "assistant", "content": "", "tool_calls": [made], "reasoning_content": "hm"},
        {"role": "tool", "tool_call_id": "c", "content": "noon"},
    ]
    assert complete(local, *earlier, user("hi"), tools=[CLOCK], stream=stream) == "[when?][][noon][hi]"
    assert [tool["name"] for tool in model.prompts[0]["tools"]] == ["pay", "ask_name", "whose", "now", "read_result"]


@pytest.mark.parametrize(("stop", "reason"), [("length", "length"), ("refusal", "content_filter")])
def test_a_cut_reply_has_its_finish_reason(local, stop, reason):
    request = {"model": "alice", "messages": [user(f"stop {stop}")]}
    assert local.chat.completions.create(**request).choices[0].finish_reason == reason
    assert list(local.chat.completions.create(**request, stream=True))[-1].choices[0].finish_reason == reason


def test_what_cannot_be_honoured_is_refused(rt, local):
    picture = {"type": "image_url", "image_url": {"url": "https://pictures.example/a.png"}}
    for messages, more in [
        ([user([picture]), user("hi")], {}),
        ([{"role": "assistant", "content": "hi"}], {}),
        ([{"role": "tool", "tool_call_id": "x", "content": "hi"}, user("hi")], {}),
        ([user("hi")], {"n": 2}),
        ([user("hi")], {"tools": [CLOCK], "tool_choice": "required"}),
        ([user("hi")], {"tools": [CLOCK], "tool_choice": {"type": "function", "function": {"name": "now"}}}),
    ]:
        with pytest.raises(openai.BadRequestError):
            complete(local, *messages, **more)
    assert names(rt) == ["alice"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("message", "error"), [("fail", "no way"), ('call pay {"amount": 1}', "a person's answer")])
def test_a_turn_with_no_answer_is_an_error_and_is_not_run_again(rt, local, model, stream, message, error):
    with pytest.raises(openai.APIError, match=error):
        complete(local, user(message), stream=stream)
    assert len(model.prompts) == 1
    wait_until(lambda: names(rt) == ["alice"] and not rt.pending())


def test_a_reply_that_no_model_streamed_is_still_sent(rt, local):
    rt.spawn("scripted", script="async function chat() { return 'from a script'; }")
    assert complete(local, user("hi"), model="scripted", stream=True) == "from a script"


def test_text_that_is_withdrawn_fails_the_stream(rt, local):
    def stutter(prompt):
        yield "wrong"
        yield {"retry": "the connection broke"}
        yield "right"

    rt.spawn("stutter", llm=stutter)
    assert complete(local, user("hi"), model="stutter") == "right"
    with pytest.raises(openai.APIError, match="started again"):
        complete(local, user("hi"), model="stutter", stream=True)


def test_one_offs_leave_nothing_in_the_store(tmp_path):
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        populate(rt)
        with serving(rt) as client, sdk(client.base_url) as local:
            complete(local, user("hi"))
            local.chat.completions.create(model="support", messages=[user("hold")], stream=True).close()
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        assert names(rt) == []


def test_what_a_one_off_remembered_under_its_own_name_goes_with_it(tmp_path):
    model = ScriptedModel(call("remember", text="<card>"), "Noted.", by_prompt=True)
    with greenroom.Runtime(path := tmp_path / "store.db") as rt:
        rt.define("own", llm=model, tools=[greenroom.Memory()])
        rt.define("shared", llm=model, tools=[greenroom.Memory("everyone")])
        with serving(rt) as client, sdk(client.base_url) as local:
            complete(local, user("hi"), model="own")
            complete(local, user("hi"), model="shared")
    assert sum(b"<card>" in value for _, _, value in rows(path, "memory")) == 1


def test_one_offs_that_a_killed_server_left_are_erased(tmp_path):
    clock = FakeClock()
    fresh, old = (f"~once/{clock.now() - age:012.0f}.x" for age in (0, 3600))
    with greenroom.Runtime(tmp_path / "store.db") as rt:
        for name in (fresh, old):
            rt.spawn(name).chat("hi")
    with greenroom.Runtime(tmp_path / "store.db", clock=clock) as rt, serving(rt) as client:
        get(client, "kinds")
        wait_until(lambda: names(rt) == [fresh])
