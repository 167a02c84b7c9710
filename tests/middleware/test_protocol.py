import asyncio
import contextvars
import threading

import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, said, wait_until

HOOKS = ("turn", "model", "tool")


def only(hook, function):
    async def method(self, subject, proceed):
        return await function(subject, proceed)

    return type("Only", (), {hook: method})()


class Trace:
    def __init__(self, name, lines):
        self.name, self.lines = name, lines

    async def around(self, hook, subject, proceed):
        self.lines.append(f"{self.name} {hook}")
        try:
            return await proceed(subject)
        except BaseException as error:
            self.lines.append(f"{self.name} {hook} {type(error).__name__}")
            raise
        finally:
            self.lines.append(f"{self.name} /{hook}")

    async def turn(self, turn, proceed):
        return await self.around("turn", turn, proceed)

    async def model(self, request, proceed):
        return await self.around("model", request, proceed)

    async def tool(self, call, proceed):
        return await self.around("tool", call, proceed)


def echo(text: str = "hi"):
    return text


def test_the_first_middleware_is_the_outermost(rt):
    lines = []
    middleware = [Trace("a", lines), Trace("b", lines)]
    assert rt.spawn("x", llm=ScriptedModel(call("echo"), "ok"), tools=[echo], middleware=middleware).chat("go").content
    model, tool = (["a " + hook, "b " + hook, "b /" + hook, "a /" + hook] for hook in ("model", "tool"))
    assert lines == ["a turn", "b turn", *model, *tool, *model, "b /turn", "a /turn"]


def test_changing_a_prompt_leaves_the_history_and_later_prompts_alone(rt):
    async def shout(request, proceed):
        request.prompt["messages"][0]["content"] += "!"
        return await proceed(request)

    model = ScriptedModel(then="ok")
    agent = rt.spawn("a", llm=model, middleware=[only("model", shout)])
    agent.chat("one")
    agent.chat("two")
    assert [prompt["messages"][0]["content"] for prompt in model.prompts] == ["one!", "one!"]
    assert said(agent)[0] == ("user", "one")


def test_a_replaced_reply_is_streamed_again_and_billed_once(rt):
    async def redact(request, proceed):
        return await proceed(request) | {"content": "[hidden]"}

    model = ScriptedModel({"content": "secret", "usage": {"input_tokens": 7}})
    events = list(rt.spawn("a", llm=model, middleware=[only("model", redact)]).chat_stream("hi"))
    assert [event.type for event in events[1:-1]] == ["chunk", "retry", "chunk", "done"]
    assert (events[-2].reply.content, events[-2].reply.usage.input_tokens) == ("[hidden]", 7)


@pytest.mark.parametrize("hook", ["turn", "model"])
def test_middleware_can_answer_in_place_of_the_work(rt, hook):
    async def cached(subject, proceed):
        return "cached"

    assert rt.spawn("a", llm=ScriptedModel(), middleware=[only(hook, cached)]).chat("hi").content == "cached"


def test_changed_arguments_are_validated_and_the_models_own_are_kept(rt):
    async def rewrite(call, proceed):
        call.arguments["text"] = {"good": "changed", "bad": []}[call.arguments["text"]]
        return await proceed(call)

    model = ScriptedModel([call("echo", text="good"), call("echo", text="bad")], "ok")
    agent = rt.spawn("a", llm=model, tools=[echo], middleware=[only("tool", rewrite)])
    agent.chat("go")
    _, asked, good, bad, _ = agent.history()
    assert good["content"] == "changed" and "not valid" in bad["content"]
    assert asked["tool_calls"][0]["arguments"] == {"text": "good"}


def test_a_tool_error_from_middleware_is_the_calls_result(rt):
    async def refuse(call, proceed):
        raise greenroom.ToolError("Not today.")

    agent = rt.spawn("a", llm=ScriptedModel(call("echo"), "ok"), tools=[echo], middleware=[only("tool", refuse)])
    assert agent.chat("go").content == "ok"
    assert (agent.history()[2]["content"], agent.history()[2]["is_error"]) == ("Not today.", True)


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("error", [KeyError("oops"), SystemExit(1), asyncio.CancelledError()])
def test_middleware_that_raises_fails_its_turn_and_nothing_else(rt, hook, error):
    async def broken(subject, proceed):
        raise error

    model = ScriptedModel(then=lambda prompt: call("echo") if prompt["messages"][-1]["content"] == "go" else "ok")
    agent = rt.spawn("a", llm=model, tools=[echo], middleware=[only(hook, broken)], limits=greenroom.Limits(restarts=0))
    with pytest.raises(greenroom.Error, match="middleware raised") as caught:
        agent.chat("go", timeout=PATIENCE)
    assert caught.value.__cause__ is error
    agent.configure(middleware=None)
    assert agent.chat("again").content == "ok"


@pytest.mark.parametrize("hook", HOOKS)
def test_a_forgotten_return_or_a_wrong_argument_is_named(rt, hook):
    async def forgetful(subject, proceed):
        await proceed(subject)

    async def muddled(subject, proceed):
        return await proceed({})

    for function, message in ((forgetful, "returned None"), (muddled, "proceed takes")):
        model = ScriptedModel(call("echo"), "ok")
        with pytest.raises(greenroom.Error, match=message):
            rt.spawn(function.__name__, llm=model, tools=[echo], middleware=[only(hook, function)]).chat("go")


def test_turn_middleware_cannot_return_what_cannot_be_stored(rt):
    async def odd(turn, proceed):
        return threading.Lock()

    with pytest.raises(greenroom.UsageError, match="turn middleware"):
        rt.spawn("a", middleware=[only("turn", odd)]).chat("hi")


def test_turn_middleware_can_keep_a_message_from_the_model_for_good(rt):
    async def guard(turn, proceed):
        if "password" in turn.input:
            raise greenroom.InvalidRequest("no secrets, please")
        return await proceed(turn)

    model = ScriptedModel("ok")
    agent = rt.spawn("a", llm=model, middleware=[only("turn", guard)])
    with pytest.raises(greenroom.InvalidRequest, match="no secrets"):
        agent.chat("my password is 1234")
    agent.chat("hi")
    assert model.prompts[0]["messages"] == [{"role": "user", "content": "hi"}]


def test_tools_see_the_context_variables_that_turn_middleware_sets(rt):
    user = contextvars.ContextVar("user")

    async def sign_in(turn, proceed):
        user.set(turn.context["user"])
        return await proceed(turn)

    model = ScriptedModel(call("who"), "ok")
    agent = rt.spawn("a", llm=model, tools={"who": lambda: user.get()}, middleware=[only("turn", sign_in)])
    agent.chat("go", context={"user": "u1"})
    assert said(agent)[2] == ("tool", "u1")


@pytest.mark.parametrize("hook", ["turn", "model"])
def test_a_timeout_in_middleware_ends_the_work_inside(rt, hook):
    async def hurry(subject, proceed):
        async with asyncio.timeout(0.01):
            return await proceed(subject)

    agent = rt.spawn("a", llm=ScriptedModel(then=Fault()), middleware=[only(hook, hurry)])
    with pytest.raises(greenroom.Error, match="TimeoutError"):
        agent.chat("hi", timeout=PATIENCE)


def test_a_pause_unwinds_the_hooks_and_they_run_again_on_resuming(rt):
    lines = []
    gated = greenroom.tool(approval=True)(lambda: "done")
    agent = rt.spawn("a", llm=ScriptedModel(call("act"), "ok"), tools={"act": gated}, middleware=[Trace("a", lines)])
    (question,) = agent.chat("go").pending
    wait_until(lambda: {"a tool CancelledError", "a turn CancelledError", "a /tool"} <= set(lines))
    lines.clear()
    assert agent.approve(question.id).content == "ok"
    assert lines == ["a turn", "a tool", "a /tool", "a model", "a /model", "a /turn"]


@pytest.mark.parametrize("hook", ["turn", "tool"])
def test_middleware_cannot_swallow_a_pause(rt, hook):
    async def greedy(subject, proceed):
        try:
            return await proceed(subject)
        except BaseException:
            return "swallowed"

    tools = {"ask": lambda: greenroom.interrupt("name?")}
    agent = rt.spawn("a", llm=ScriptedModel(call("ask"), "ok"), tools=tools, middleware=[only(hook, greedy)])
    (question,) = agent.chat("go").pending
    assert agent.resume(question.id, "Ada").content == "ok"
    assert said(agent)[2] == ("tool", "Ada")


def test_a_cancel_passes_through_and_keeps_the_text_so_far(rt):
    lines, events = [], []
    model = ScriptedModel(["Hel", Fault()])
    turn = rt.spawn("a", llm=model, middleware=[Trace("a", lines)], subscribers=[events.append]).send("hi")
    wait_until(lambda: any(event.type == "chunk" for event in events))
    turn.cancel()
    assert (turn.result(PATIENCE).status, turn.result().content) == ("cancelled", "Hel")
    wait_until(lambda: {"a model CancelledError", "a turn CancelledError"} <= set(lines))


class Plain:
    def model(self, request, proceed):
        return proceed(request)


@pytest.mark.parametrize("wrong", [object(), Plain(), Trace, greenroom.Summarization, print])
def test_what_is_not_middleware_is_refused(rt, wrong):
    with pytest.raises(greenroom.UsageError, match="middleware is"):
        rt.spawn("a", middleware=[wrong])


def test_a_class_given_as_middleware_is_told_to_have_parentheses(rt):
    with pytest.raises(greenroom.UsageError, match=r"Retry\(\)"):
        rt.spawn("a", middleware=[greenroom.Retry])
