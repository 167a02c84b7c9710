import asyncio
import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import greenroom
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, ROOT

SYSTEM = "You work in a bank.\nBe brief.\nNever guess."


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @greenroom.tool(approval=lambda arguments: arguments["amount"] > 100)
    def pay(to: str, amount: int, call: greenroom.ToolContext) -> dict:
        """Send money."""
        paid.append((to, amount))
        call.state["total"] = call.state.get("total", 0) + amount
        return {"receipt": len(paid)}

    return pay


@pytest.fixture
def bank(rt, pay):
    steps = call("pay", to="ann", amount=5), "Paid.", call("pay", to="bob", amount=500), "Paid less.", "Bye."
    agent = rt.spawn("bank", llm=ScriptedModel(*steps), system=SYSTEM, tools=[pay])
    agent.chat("Pay Ann 5.")
    agent.approve(agent.chat("Pay Bob 500.").pending[0].id, arguments={"to": "bob", "amount": 200})
    agent.chat("Thanks.")
    return agent


def found(result):
    return [(each.turn, each.kind, each.summary) for each in result.differences]


def test_a_recording_replays_as_the_same_and_runs_nothing(bank, pay, paid, tmp_path):
    (tmp_path / "bank.jsonl").write_text(bank.record(), encoding="utf-8")
    before = bank.history(), bank.state(), list(paid)
    for source in (tmp_path / "bank.jsonl", str(tmp_path / "bank.jsonl"), bank.record()):
        result = greenroom.replay(source, system=SYSTEM, tools=[pay])
        assert result.same, result
    assert [turn.replayed for turn in result.turns] == ["Paid.", "Paid less.", "Bye."]
    assert str(result) == "No differences in 3 turns."
    assert asyncio.run(greenroom.aio.replay(bank)).same
    assert (bank.history(), bank.state(), paid) == before


def test_a_changed_prompt_is_told_once_as_a_diff(bank):
    result = greenroom.replay(bank, system=SYSTEM.replace("brief", "kind"))
    assert not result
    assert str(result).splitlines() == [
        "Turn 1: the system prompt has changed",
        "      You work in a bank.",
        "    - Be brief.",
        "    + Be kind.",
        "      Never guess.",
    ]
    assert greenroom.replay(bank, system=SYSTEM.upper(), compare=lambda old, new: old.lower() == new.lower())


def test_a_changed_schema_and_a_lost_approval_are_named(bank, paid):
    def pay(to: str, amount: int, note: str = "") -> dict:
        """Send money."""
        paid.append("again")

    result = greenroom.replay(bank, tools=[pay])
    assert found(result)[0] == (1, "tools", "the tool pay has changed")
    assert '"note"' in str(result.differences[0])
    assert (2, "call", "the tool pay needs no approval") in found(result)
    assert "again" not in paid


def test_a_live_model_shows_its_other_calls_answers_and_cost(rt, pay, paid):
    def says(text, tokens):
        return {"content": text, "usage": {"input_tokens": tokens, "output_tokens": 1}}

    agent = rt.spawn("a", llm=ScriptedModel(call("pay", to="ann", amount=5), says("Paid.", 9), "Bye."), tools=[pay])
    agent.chat("Pay Ann 5.")
    agent.chat("Thanks.")
    live = ScriptedModel(call("pay", to="ann", amount=50), says("Ciao.", 99))
    result = greenroom.replay(agent, llm=live)
    assert found(result) == [
        (1, "call", "the tool pay gets other arguments"),
        (2, "output", "the reply differs"),
        (0, "cost", "the replay costs more"),
    ]
    assert (result.usage.input_tokens, result.recorded_usage.input_tokens, paid) == (99, 9, [("ann", 5)])
    # The second turn starts from what was recorded, and not from the first turn's replay.
    assert [message["content"] for message in live.prompts[1]["messages"][-2:]] == ["Paid.", "Thanks."]
    assert greenroom.replay(agent, llm=ScriptedModel(call("pay", amount=5, to="ann"), "Paid.", "Bye."))


def test_a_script_sees_its_old_time_chance_and_races_and_a_change_is_found(rt):
    script = """async function chat(message) {
      const winner = await Promise.race([host.call("slow"), host.call("quick", Math.random(), Date.now())]);
      const late = await Promise.race([host.sleep(60000), host.call("quick", LIMIT)]);
      const early = await Promise.race([host.sleep(20).then(() => "timer"), host.call("slow")]);
      state.seen = [winner, late, early];
      return host.chat(message);
    }"""
    ran = []

    async def slow():
        ran.append("slow")
        await asyncio.sleep(0.3)
        return "slow"

    handlers = {"slow": slow, "quick": lambda *given: ran.append("quick") or "quick"}
    agent = rt.spawn("a", script=script.replace("LIMIT", "1"), handlers=handlers)
    agent.chat("Go")
    assert agent.state() == {"seen": ["quick", "quick", "timer"]}
    ran.clear()
    assert (result := greenroom.replay(agent)), result
    changed = greenroom.replay(agent, script=script.replace("LIMIT", "2"))
    assert found(changed) == [(1, "call", "the handler quick gets other arguments")]
    assert ran == []


def test_children_and_code_mode_replay_too(rt, pay, paid):
    def team(system):
        model = ScriptedModel(call("run_js", code="(await tools.pay({to: 'ann', amount: 1 + 2})).receipt"), "Done.")
        return [
            greenroom.SubAgent({"llm": model, "system": system, "tools": [greenroom.CodeMode([pay])]}, name="clerk")
        ]

    agent = rt.spawn("a", llm=ScriptedModel(call("clerk", task="Pay Ann."), "OK."), tools=team("You pay."))
    agent.chat("Go")
    assert '"arguments":{"to":"ann","amount":3}' in agent.record()
    assert (result := greenroom.replay(agent, tools=team("You pay."))), result
    assert found(greenroom.replay(agent, tools=team("You steal."))) == [
        (1, "system", "in clerk, the system prompt has changed")
    ]
    assert paid == [("ann", 3)]


def test_a_graph_replays_without_its_nodes_and_a_changed_route_is_found(rt):
    ran = []

    def build(limit):
        graph = greenroom.Graph(reducers={"seen": lambda old, new: old + new})
        sends = [greenroom.Send("each", number) for number in (1, 2)]
        graph.add_node("split", lambda state: ran.append(1) or greenroom.Command(update={"n": 2}, goto=sends))
        graph.add_node("each", lambda number: ran.append(1) or {"seen": [number]})
        graph.add_node("big", lambda state: ran.append(1) or {"size": greenroom.interrupt("How big?")})
        graph.add_node("small", lambda state: ran.append(1) or {"size": 0})
        graph.add_edge(greenroom.START, "split")
        graph.add_conditional_edges("each", lambda state: "big" if state["n"] > limit else "small")
        return graph

    agent = rt.spawn("a", graph=build(1))
    assert agent.resume(agent.invoke({"seen": []}).pending[0].id, 9).output == {"n": 2, "seen": [1, 2], "size": 9}
    ran.clear()
    assert (result := greenroom.replay(agent)), result
    changed = greenroom.replay(agent, graph=build(5))
    assert found(changed) == [(1, "call", "the node small is called in place of the node big")]
    assert ran == []


class Sign:
    async def model(self, request, proceed):
        reply = await proceed(request)
        return reply | {"content": reply["content"] + " -- Bank"}

    async def tool(self, call, proceed):
        call.arguments["to"] = "key-123"
        result = await proceed(call)
        return greenroom.ToolResult({"count": result.value["receipt"]})


def test_middleware_that_is_added_or_lost_is_found_and_its_secrets_are_not_stored(rt, pay):
    model = ScriptedModel(call("pay", to="ann", amount=5), "Paid.", by_prompt=True)
    plain, signed = rt.spawn("a", llm=model, tools=[pay]), rt.spawn("b", llm=model, tools=[pay], middleware=[Sign()])
    plain.chat("Pay.")
    signed.chat("Pay.")
    assert "key-123" not in signed.record()
    assert "receipt" not in signed.record()
    added = [summary for _, _, summary in found(greenroom.replay(plain, middleware=[Sign()]))]
    assert {"middleware gives the tool pay other arguments", "the tool pay gives another result"} < {*added}
    assert "the reply differs" in added
    assert (result := greenroom.replay(signed)), result
    assert "and there is none to do so" in str(greenroom.replay(signed, middleware=None))


def test_failures_retries_and_odd_replies_replay_as_the_same(rt, pay):
    broken = {"tool_calls": [{"name": "pay", "arguments": "{"}]}
    steps = [greenroom.RateLimitError("wait"), broken, call("nothing"), call("pay", to=[]), "Sorry."]
    steps += [{"content": "No.", "stop": "refusal"}, KeyError("x"), KeyError("y")]
    agent = rt.spawn(
        "a", llm=ScriptedModel(*steps, then="Fine."), tools=[pay], middleware=[greenroom.Retry(2, delay=0)]
    )
    agent.chat("One")
    agent.rewind(agent.chat("Two").id)
    agent.set_history([{"role": "user", "content": "Old"}, {"role": "assistant", "content": "Older"}])
    with pytest.raises(greenroom.ModelError):
        while True:
            agent.chat("Three")
    agent.chat([greenroom.Image(b"\x89PNG...."), "Four"])
    assert (result := greenroom.replay(agent, middleware=[greenroom.Retry(2, delay=60)])), result
    assert (1, "output", "the turn ends as failed, and was done") in found(greenroom.replay(agent, middleware=None))


def test_steering_and_a_cancel_replay_as_the_same(rt):
    began, go_on = threading.Event(), threading.Event()

    def wait() -> str:
        """Wait."""
        began.set()
        go_on.wait(PATIENCE)
        return "waited"

    agent = rt.spawn(
        "a", llm=ScriptedModel(call("wait"), "Left.", "And more.", ["Half", Fault()], "Yes."), tools=[wait]
    )
    turn = agent.send("Go")
    began.wait(PATIENCE)
    agent.steer("Go left")
    agent.follow_up("More")
    go_on.set()
    assert turn.result().content == "And more."
    next(event for event in agent.chat_stream("Stall") if event.type == "chunk")
    agent.cancel()
    agent.chat("Still there?")
    result = greenroom.replay(agent)
    assert result, result
    assert [turn.replayed for turn in result.turns] == ["And more.", None, "Yes."]


def test_deps_system_guards_and_validate_run(rt):
    def options(name, word="no"):
        def validate(answer, turn):
            if answer == word:
                raise ValueError("say more")

        guard = greenroom.Guard(input=lambda text, turn: text + "!", output=lambda text, turn: text.strip("."))
        return {
            "deps": lambda context: name + context,
            "system": lambda turn: turn.deps,
            "validate": validate,
            "middleware": [guard],
        }

    agent = rt.spawn("a", llm=ScriptedModel("no.", "yes."), **options("Ann"))
    agent.chat("Well?", context="7")
    assert (result := greenroom.replay(agent.record(), **options("Ann"))), result
    assert greenroom.replay(agent.record(), **options("Bob")).differences[0].replayed == "Bob7"
    assert (1, "output", "the reply differs") in found(greenroom.replay(agent.record(), **options("Ann", "maybe")))


def test_a_handoffs_function_does_not_run(rt):
    ran = []
    members = {
        "front": {"llm": ScriptedModel(call("transfer_to_back"))},
        "back": {"llm": ScriptedModel("Here."), "on_handoff": ran.append},
    }
    agent = rt.spawn("a", team=greenroom.Swarm(members))
    agent.chat("Hello")
    assert (result := greenroom.replay(agent)), result
    assert len(ran) == 1


def test_a_redacted_recording_holds_no_trace_and_still_replays(rt, pay):
    model = ScriptedModel(call("pay", to="ann@example.com", amount=500), "I did not pay ann@example.com.")
    agent = rt.spawn("ann@example.com", llm=model, tools=[pay])
    question = agent.chat("Pay ann@example.com", context={"ann@example.com": 1}).pending[0]
    agent.deny(question.id, reason="ann@example.com is a fraud", by="ann@example.com")
    text = agent.record(redact=lambda text: re.sub(r"\w+@example.com", "someone", text))
    assert "ann@" not in text
    assert (result := greenroom.replay(text, tools=[pay])), result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_have_been_saved_by_an_editor(bank, pay, tmp_path, encoding):
    (tmp_path / "a.jsonl").write_text(bank.record() + "\n", encoding=encoding, newline="\r\n")
    assert greenroom.replay(tmp_path / "a.jsonl", system=SYSTEM, tools=[pay])


def test_bad_input_is_named(bank):
    heading = bank.record().partition("\n")[0]
    for source, error in [
        ("missing.jsonl", "cannot read missing.jsonl"),
        (bank.export_history(), "not a recording"),
        (f"{heading}\n{{}}\n", "line 2"),
        (bank.record().replace('"is_error":false', '"error":0'), "line 2.*is_error"),
        (heading.replace(":1,", ":9,"), "upgrade"),
        (7, "an agent, a recording or its path"),
    ]:
        with pytest.raises(greenroom.UsageError, match=error):
            greenroom.replay(source)


def test_turns_of_the_first_format_replay_and_say_what_they_lack(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "durability" / "formats" / "format-1.sqlite", tmp_path / "a.db")
    with greenroom.Runtime(tmp_path / "a.db", read_only=True) as rt:
        results = [greenroom.replay(agent.record()) for agent in rt.agents()]
    assert any("were not stored" in str(result) for result in results)
    assert not any(each.kind in ("system", "tools") for result in results for each in result.differences)


# The turns of these end in other processes, where the recorder is not.
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in ("cluster", "processes")]


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_replays_as_the_same(example, tmp_path):
    command = [sys.executable, Path(__file__).with_name("recorded_example.py"), tmp_path / "report", example]
    subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True, timeout=PATIENCE * 6)
    report = json.loads((tmp_path / "report").read_text())
    assert (report["differences"], report["turns"] > 0) == ([], True)
