import asyncio
import gc
import json
import weakref

import pydantic
import pytest

import greenroom
from greenroom import SubAgent, Supervisor, Swarm
from greenroom.testing import ScriptedModel, call
from support import PATIENCE, said, wait_until
from support.teams import Stall, billed, boss_of, caller, names, parrot, relay, task_of


def test_a_supervisor_delegates_in_parallel_and_takes_the_answers_back(any_rt):
    both = asyncio.Barrier(2)

    async def meet(prompt):
        await both.wait()
        return billed(task_of(prompt).upper())

    lead = caller(call("delegate_to_a", task="one"), call("delegate_to_b", task="two"))
    workers = {"a": {"llm": meet, "description": "Shouts."}, "b": {"llm": meet}}
    boss = any_rt.spawn("boss", team=Supervisor({"llm": lead, "system": "Lead."}, workers=workers))
    reply = boss.chat("go", timeout=PATIENCE)
    assert reply.content == "ONE | TWO"
    assert reply.usage.input_tokens == boss.usage().input_tokens == 4
    assert (lead.prompts[0]["system"], lead.prompts[0]["tools"][0]["description"]) == ("Lead.", "Shouts.")
    assert names(any_rt) == ["boss"]


def test_one_team_called_twice_completes_both_with_separate_state(rt):
    first = ScriptedModel(then=call("transfer_to_b"))
    second = ScriptedModel(then=lambda prompt: f"{task_of(prompt)} after {len(prompt['messages'])}")
    team = rt.spawn("the team", team=Swarm({"a": {"llm": first}, "b": {"llm": second}}))
    boss = rt.spawn("boss", llm=caller(call("the_team", task="x"), call("the_team", task="y")), tools=[team])
    assert boss.chat("go").content == boss.chat("again").content == "x after 3 | y after 3"
    assert team.history() == []


def test_a_shared_agent_keeps_every_call_in_its_own_conversation(any_rt):
    notes = any_rt.spawn("notes", llm=parrot("noted "))
    boss = any_rt.spawn("boss", llm=relay("notes"), tools=[notes.as_tool(shared=True)])
    assert [boss.chat(text).usage.input_tokens for text in "ab"] == [3, 3]
    assert said(notes) == [("user", "a"), ("assistant", "noted a"), ("user", "b"), ("assistant", "noted b")]


def test_a_shared_agent_of_another_runtime_is_not_mistaken_for_its_namesake(rt):
    namesake = rt.spawn("notes")
    with greenroom.Runtime() as other:
        boss = rt.spawn("boss", llm=relay("notes"), tools=[other.spawn("notes").as_tool(shared=True)])
        with pytest.raises(greenroom.UsageError, match="this runtime is not running it"):
            boss.chat("hi")
    assert namesake.history() == []


def test_a_child_has_its_parents_model_and_context_unless_it_has_its_own(rt):
    def whoami(task: str, context: greenroom.ToolContext):
        return f"{context.context['user']} in {context.agent.rpartition('.')[0]}"

    def step(prompt):
        last = prompt["messages"][-1]
        return last["content"] if last["role"] == "tool" else call(prompt["tools"][0]["name"], task="x")

    boss = rt.spawn("boss", llm=step, tools={"helper": SubAgent({"tools": [whoami]})})
    assert boss.chat("go", context={"user": "u1"}).content == "u1 in boss/~helper"


def test_typed_output_reaches_the_parent_as_json(rt):
    class Score(pydantic.BaseModel):
        value: int

    worker = {"llm": ScriptedModel('```json\n{"value": 12345678901234567890}\n```'), "output": Score}
    assert rt.spawn("boss", **boss_of(worker, ends_turn=True)).chat("go").output == {"value": 12345678901234567890}


def test_the_stream_shows_the_events_of_every_level_and_ends_once(rt):
    boss = rt.spawn("boss", **boss_of(boss_of({"llm": ScriptedModel(["Hel", "lo"])})))
    events = list(boss.chat_stream("go"))
    inner = [event for event in events if event.type == "child"]
    assert {event.id for event in inner} == {event.id for event in events if event.type == "tool_start"}
    deepest = [event.event for event in inner if event.event.agent.count("/~") == 2]
    assert [event.delta for event in deepest if event.type == "chunk"] == ["Hel", "lo"]
    assert [event.type for event in events if event.type in ("done", "failed")] == ["done"]
    assert [event.seq for event in events] == sorted({event.seq for event in events})
    assert json.loads(inner[0].to_json())["event"]["type"] == "status"


def test_a_streamed_run_with_invalid_arguments_still_ends(rt):
    boss = rt.spawn("boss", team=Supervisor({"llm": caller(call("delegate_to_a", job=1))}, {"a": {}}))
    (done,) = [event for event in boss.chat_stream("go") if event.type in ("done", "failed")]
    assert "'task' is a required property" in done.reply.content


@pytest.mark.parametrize(
    ("second", "limits", "error"),
    [(RuntimeError("down"), {}, "ModelError"), ("unreached", {"rounds": 1}, "LimitExceeded")],
)
def test_a_childs_failure_is_an_error_result_and_its_tokens_still_count(any_rt, second, limits, error):
    worker = {"llm": ScriptedModel(billed(call("nothing")), second), "limits": greenroom.Limits(**limits)}
    boss = any_rt.spawn("boss", **boss_of(worker))
    reply = boss.chat("go")
    assert error in reply.content and boss.history()[2]["is_error"]
    assert reply.usage.input_tokens == 3


def test_cancel_reaches_every_level_before_it_returns(any_rt):
    stall, events = Stall(), []
    boss = any_rt.spawn("boss", **boss_of(boss_of(stall.options)), subscribers=[events.append])
    turn = boss.send("go")
    assert stall.began.wait(PATIENCE)
    assert [name.count("/~worker.") for name in names(any_rt)] == [0, 1, 2]
    assert boss.cancel()
    assert stall.cancelled.is_set()
    assert turn.result().usage.input_tokens == 3
    assert "outcome is unknown" in boss.history()[-1]["content"]
    assert names(any_rt) == ["boss"]
    wait_until(lambda: any(event.type == "done" for event in events))
    assert [e.event.reply.status for e in events if e.type == "child" and e.event.type == "done"] == ["cancelled"] * 2


def test_children_stop_with_their_parent(any_rt):
    stall = Stall()
    boss = any_rt.spawn("boss", **boss_of(boss_of(stall.options)))
    turn = boss.send("go")
    assert stall.began.wait(PATIENCE)
    running = [agent for agent in any_rt.agents() if agent != boss]
    boss.stop()
    assert stall.cancelled.is_set() and len(running) == 2
    for waiting in (turn.result, *(child.status for child in running)):
        with pytest.raises(greenroom.AgentStopped):
            waiting()


def test_deleting_a_parent_ends_and_erases_its_running_descendants(any_rt):
    stall = Stall()
    boss = any_rt.spawn("boss", **boss_of(boss_of(stall.options)))
    boss.send("go")
    assert stall.began.wait(PATIENCE)
    boss.delete()
    assert stall.cancelled.is_set() and names(any_rt) == []


def test_a_child_that_is_stopped_on_its_own_gives_an_error_result_and_leaves_no_descendant(any_rt):
    stall = Stall()
    turn = any_rt.spawn("boss", **boss_of(boss_of(stall.options))).send("go")
    assert stall.began.wait(PATIENCE)
    any_rt.agents()[1].stop()
    assert "AgentStopped" in turn.result(PATIENCE).content
    assert names(any_rt) == ["boss"]


def test_a_child_that_was_stopped_with_its_runtime_goes_on_at_the_next_start(path):
    stall = Stall()
    options = boss_of(stall.options)
    with greenroom.Runtime(path) as rt:
        rt.spawn("boss", **options).send("go", key="k")
        assert stall.began.wait(PATIENCE)
    with greenroom.Runtime(path) as rt:
        reply = rt.spawn("boss", **options).chat("go", key="k")
        assert "was cut off" in reply.content and reply.usage.input_tokens == 4
    assert len(stall.options["llm"].prompts) == 2


def test_a_closing_runtime_lets_a_turn_start_children_while_it_drains():
    rt = greenroom.Runtime()
    turn = rt.spawn("boss", **boss_of(boss_of({"llm": parrot()}))).send("go")
    turn.accepted.result(PATIENCE)
    rt.close(drain=PATIENCE)
    assert turn.result().content == "go"


def test_a_child_past_its_timeout_is_cancelled_and_its_outcome_unknown(any_rt):
    boss = any_rt.spawn("boss", **boss_of(Stall().options, timeout=0.01))
    assert "no answer within 0.01 s. Its outcome is unknown" in boss.chat("go").content
    assert names(any_rt) == ["boss"]


def test_endless_nesting_fails_the_whole_tree_at_the_depth_limit(rt):
    model = relay("again")
    agent = rt.spawn("again", llm=model, limits=greenroom.Limits(depth=3))
    agent.add_tools(agent)
    with pytest.raises(greenroom.LimitExceeded, match=r"Limits\.depth=3"):
        agent.chat("go")
    assert len(model.prompts) == 4
    assert names(rt) == ["again"]


def test_finished_children_leave_nothing_in_memory(rt):
    children = []

    class Watch:
        async def turn(self, turn, proceed):
            children.append(weakref.ref(turn.post.__self__))
            return await proceed(turn)

    boss = rt.spawn("boss", **boss_of({"llm": parrot(), "middleware": [Watch()]}))
    for _ in range(20):
        boss.chat("go")
    assert len(children) == 20
    wait_until(lambda: gc.collect() >= 0 and not any(child() for child in children))
    assert len(rt._registry.ports.store._streams) == 1


def test_inherited_middleware_wraps_each_descendants_calls_once(rt):
    seen = []

    class Watch:
        inherited = True

        async def model(self, request, proceed):
            seen.append(request.effect.turn.agent.count("/~"))
            return await proceed(request)

    watch = Watch()
    rt.spawn("boss", **boss_of(boss_of({"llm": parrot()}) | {"middleware": [watch]}), middleware=[watch]).chat("go")
    assert seen == [0, 1, 2, 1, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rt: SubAgent("bob"), "an agent or a dict of options"),
        (lambda rt: SubAgent({}, shared=True), "needs a running agent"),
        (lambda rt: SubAgent({}, parallel=0), "parallel is a whole number"),
        (lambda rt: SubAgent({}, timeout="1"), "timeout is a number"),
        (lambda rt: SubAgent({"tols": []}, name="x"), "the sub-agent 'x'.*did you mean"),
        (lambda rt: Supervisor({}, {}), "at least one"),
        (lambda rt: Supervisor({"peers": []}, {"a": {}}), "give it to spawn"),
        (lambda rt: rt.spawn("a", team={"b": {}}), "a Swarm or a Supervisor"),
        (lambda rt: rt.spawn("a", peers="bob"), "peers is a list"),
        (lambda rt: rt.spawn("a/~b"), "marks a sub-agent's"),
    ],
)
def test_a_mistake_is_named(rt, make, message):
    with pytest.raises(greenroom.UsageError, match=message):
        make(rt)
