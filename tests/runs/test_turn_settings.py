from dataclasses import dataclass

import pytest

import greenroom
from greenroom.testing import FakeClock, Fault, ScriptedModel, call
from support import said, wait_until
from support.wire import reply, serving


@dataclass
class Answer:
    euros: int


def read() -> str:
    """Read."""
    return "read"


@greenroom.tool(approval=True)
def write() -> str:
    """Write."""
    return "written"


def ask_name() -> str:
    """Ask."""
    return greenroom.interrupt("Name?")


def offered(prompt):
    return ",".join(tool["name"] for tool in prompt["tools"]) or "none"


def test_output_holds_for_one_turn(rt):
    agent = rt.spawn("a", llm=lambda prompt: '{"euros": 3}' if "output" in prompt else "three")
    assert agent.chat("hi", output=Answer, key="k").output == Answer(3)
    assert (agent.chat("hi").output, agent.chat("hi").content) == (None, "three")
    assert agent.chat("hi", output=Answer, key="k").output == Answer(3)
    assert agent.chat_stream("hi", output={"type": "object"}).result().output == {"euros": 3}


def test_tools_narrows_what_is_offered_and_what_can_run(rt):
    agent = rt.spawn("a", llm=offered, tools=[read, write])
    assert agent.chat("hi", tools=["read"]).content == "read,read_result"
    assert agent.chat("hi", tools=[]).content == "none"
    assert agent.chat("hi").content == "read,write,read_result"
    agent.configure(llm=ScriptedModel(call("write"), "ok"))
    assert agent.chat("hi", tools=["read"]).status == "done"
    assert said(agent)[-2][1].startswith("There is no tool named 'write'")


def test_wrong_settings_are_refused(rt):
    agent = rt.spawn("a", tools=[read])
    for settings, message in [
        ({"tools": ["raed"]}, "no tool named 'raed'; it has read"),
        ({"tools": [read]}, "names"),
        ({"llm": offered}, "a model string"),
        ({"llm": "nobody:model"}, "nobody"),
    ]:
        with pytest.raises(greenroom.UsageError, match=message):
            agent.chat("hi", **settings)
    assert agent.history() == []
    with pytest.raises(greenroom.UsageError, match="no tool named 'raed'"):
        rt.spawn("b", tools=[greenroom.Memory()]).chat("hi", tools=["raed"])


def test_llm_holds_for_one_turn(rt, monkeypatch):
    with serving(lambda _: reply("openai", False, ["from the server"])) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        agent = rt.spawn("a", llm=lambda _: "own")
        assert agent.chat("hi", llm="openai-chat:gpt-5.4").content == "from the server"
        assert agent.chat("hi").content == "own"


def test_settings_hold_across_a_pause_and_a_restart(tmp_path):
    def options():
        return {"llm": ScriptedModel(call("write"), "no", '{"euros": 3}', by_prompt=True), "tools": [read, write]}

    with greenroom.Runtime(path := tmp_path / "a.db") as rt:
        same = rt.spawn("same", **options())
        assert same.approve(same.chat("hi", output=Answer).pending[0].id).output == Answer(3)
        (question,) = rt.spawn("other", **options()).chat("hi", output=Answer, tools=["write"], key="k").pending
    with greenroom.Runtime(path) as rt:
        other = rt.spawn("other", **(given := options()))
        assert other.approve(question.id).output == {"euros": 3}
        assert {offered(prompt) for prompt in given["llm"].prompts} == {"write,read_result"}
    with greenroom.Runtime(path) as rt:
        other = rt.spawn("other", **options())
        assert other.chat("hi", key="k").output == {"euros": 3}
        assert other.chat("hi", output=Answer, key="k").output == Answer(3)


def test_validate_runs_once_for_each_answer_and_its_complaint_goes_to_the_model(rt):
    async def check(answer, turn):
        turn.state.setdefault("seen", []).append(answer.euros)
        if answer.euros > turn.deps:
            raise ValueError(f"At most {turn.deps}.")

    agent = rt.spawn("a", llm=ScriptedModel("no", '{"euros": 9}', '{"euros": 2}'), output=Answer, validate=check)
    assert agent.chat("hi", deps=5).output == Answer(2)
    assert agent.state() == {"seen": [9, 2]}
    assert "At most 5." in said(agent)[-2][1]


def test_validate_checks_text_and_gives_up(rt):
    agent = rt.spawn("a", llm=ScriptedModel("long", "ok", then="long"), validate=lambda text, turn: len(text) < 3)
    assert agent.chat("hi").content == "ok"
    with pytest.raises(greenroom.OutputError, match="did not pass `validate` in 3 tries"):
        agent.chat("hi")


def test_another_exception_of_validate_is_not_shown_to_the_model(rt):
    agent = rt.spawn("a", llm=lambda _: "ok", validate=lambda text, turn: {}["secret"])
    with pytest.raises(greenroom.OutputError, match="validate raised KeyError"):
        agent.chat("hi")
    assert said(agent) == [("user", "hi")]


def test_answers_can_be_streamed(rt):
    def paused(name, tool):
        agent = rt.spawn(name, llm=ScriptedModel(call(tool.__name__), ["Do", "ne."], by_prompt=True), tools=[tool])
        return agent, agent.chat("hi").pending[0]

    def heard(stream):
        events = list(stream)
        assert stream.result().content == "Done."
        assert {event.turn for event in events} == {stream.id}
        return [e.delta if e.type == "chunk" else e.content for e in events if e.type in ("chunk", "tool_end")]

    agent, question = paused("a", write)
    assert heard(agent.approve_stream(question.id)) == ["written", "Do", "ne."]
    with pytest.raises(greenroom.AlreadyDecided):
        list(agent.approve_stream(question.id))
    agent, question = paused("b", write)
    assert heard(agent.deny_stream(question.id, "no"))[0].startswith("The request was denied: no")
    agent, question = paused("c", ask_name)
    assert heard(agent.resume_stream(question.id, "Ada")) == ["Ada", "Do", "ne."]


def test_turn_seconds_bounds_the_running_and_not_the_pause():
    clock = FakeClock()
    with greenroom.Runtime(clock=clock) as rt:
        model = ScriptedModel(call("write"), "Done.", Fault(), "Next.")
        agent = rt.spawn("a", llm=model, tools=[write], limits=greenroom.Limits(turn_seconds=10))
        (question,) = agent.chat("hi").pending
        clock.advance(100)
        assert agent.approve(question.id).content == "Done."
        turn = agent.send("stall")
        wait_until(lambda: len(model.prompts) == 3)
        clock.advance(11)
        with pytest.raises(greenroom.LimitExceeded, match="turn_seconds=10"):
            turn.result()
        assert agent.chat("hi").content == "Next."
