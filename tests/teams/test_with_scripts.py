import pytest

import greenroom
from greenroom import Supervisor, Swarm
from greenroom.testing import ScriptedModel, call
from support import PATIENCE
from support.teams import Stall, caller, names, parrot, payer

FORWARD = "async function pass(to, text) { return (await host.ask(to, text)).content; }"


def test_a_script_asks_its_peers_and_nobody_else(rt):
    rt.spawn("bob", llm=parrot("bob:"))
    rt.spawn("eve")
    agent = rt.spawn("alice", script=FORWARD, peers=["bob"])
    assert agent.call("pass", "bob", "hi").output == "bob:hi"
    with pytest.raises(greenroom.ScriptError, match="cannot ask 'eve'"):
        agent.call("pass", "eve", "hi")


def test_scripts_that_ask_each_other_get_deadlock(rt):
    for name, other in ("ab", "ba"):
        agent = rt.spawn(name, script=f"const chat = (text) => host.ask('{other}', text);", peers=[other])
    with pytest.raises(greenroom.Deadlock, match="a → b → a"):
        agent.chat("hi", timeout=PATIENCE)


def test_a_script_goes_on_from_a_workers_question_after_a_restart(path):
    paid = []
    options = {"script": FORWARD, "team": Supervisor({}, {"payer": payer(paid)})}
    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("boss", **options).call("pass", "payer", "x").pending
    with greenroom.Runtime(path) as rt:
        assert rt.spawn("boss", **options).approve(question.id).output == "paid x"
    assert paid == ["x"]


def test_a_script_that_fails_takes_its_children_with_it(rt):
    stall = Stall()
    script = "async function run() { host.ask('slow', 'go'); await host.call('wait'); throw new Error('oops'); }"
    handlers = {"wait": lambda: stall.began.wait(PATIENCE)}
    boss = rt.spawn("boss", script=script, handlers=handlers, team=Supervisor({}, {"slow": stall.options}))
    with pytest.raises(greenroom.ScriptError, match="oops"):
        boss.call("run", timeout=PATIENCE)
    assert stall.cancelled.is_set() and names(rt) == ["boss"]


def test_a_script_on_a_swarm_runs_as_its_active_member(rt):
    second = ScriptedModel(then="b")
    members = {
        "a": {"llm": caller(call("transfer_to_b"), call("nothing"))},
        "b": {"llm": second, "system": "Be b.", "tools": {"name": lambda: "b's tool"}},
    }
    script = """
        const chat = (text) => host.chat(text.toUpperCase());
        async function aside() {
          return [(await host.llm({messages: ["psst"], system: "Whisper."})).content, await host.tool("name", {})];
        }
    """
    agent = rt.spawn("desk", team=Swarm(members), script=script)
    assert agent.chat("hi").content == "b"
    assert agent.call("aside").output == ["b", "b's tool"]
    assert [(p["system"], p["messages"][0]["content"]) for p in second.prompts] == [
        ("Be b.", "HI"),
        ("Whisper.", "psst"),
    ]


def test_a_scripts_own_model_options_keep_the_members_name_and_budget(rt):
    def member(llm):
        return {"llm": llm, "middleware": [greenroom.CallBudget(model_calls=1)]}

    team = Swarm({"a": member(ScriptedModel(call("transfer_to_b"))), "b": member(ScriptedModel("Hello"))})
    script = "const chat = (text) => host.chat(text, {llm: (options) => host.llm({...options, system: 'Be brief.'})});"
    agent = rt.spawn("desk", team=team, script=script)
    assert agent.chat("hi").content == "Hello"
    assert [message["member"] for message in agent.history() if message["role"] == "assistant"] == ["a", "b"]
