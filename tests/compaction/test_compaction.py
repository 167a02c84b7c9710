import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom import Compaction
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, run_python, said, wait_until
from support.windows import SmallModel, exchanges, facts, facts_in, is_summarising


def test_a_long_conversation_is_compacted_before_the_window_fills_and_drops_nothing(rt):
    model = SmallModel(4000)
    agent = rt.spawn("a", llm=model)
    for fact in facts(60):
        agent.chat(f"{fact} {'x' * 600}")
    assert len(model.summaries) >= 3
    assert not model.refused
    assert facts_in(model.prompts[-1]) == facts(60)
    assert len(agent.history()) == 120
    assert "SUMMARY" not in str(agent.history())


def test_a_small_conversation_neither_asks_for_the_window_nor_imports_compaction(rt):
    model = SmallModel(4000)
    rt.spawn("a", llm=model, history=exchanges(10), compaction=Compaction()).chat("hi")
    assert model.asked_for_window == 0
    program = """
        import sys, greenroom
        greenroom.spawn("a").chat("hi")
        print("greenroom.handlers.features.compaction" in sys.modules)
    """
    assert run_python(program).strip() == "False"


@pytest.mark.parametrize("tells", [True, False])
def test_a_history_of_many_windows_is_summarised_in_calls_that_fit(rt, tells):
    model = SmallModel(4000, tells=tells)
    agent = rt.spawn("a", llm=model, history=exchanges(200, padding=1000))
    assert agent.chat("hi").content == "ok"
    assert facts_in(model.prompts[-1]) == facts(200)
    assert len(model.refused) <= (0 if tells else 6)


def test_one_old_message_of_many_windows_is_read_to_its_end(rt):
    model = SmallModel(4000)
    history = [{"role": "user", "content": "界" * 30_000 + " fact0;"}, {"role": "assistant", "content": "ok"}]
    rt.spawn("a", llm=model, history=history).chat("hi")
    assert sum(str(prompt).count("界") for prompt in model.summaries) == 30_000
    assert facts_in(model.prompts[-1]) == facts(1)
    assert not model.refused


def test_an_overflow_is_answered_by_a_few_compactions_only(rt):
    def llm(prompt):
        if is_summarising(prompt):
            return "short"
        attempts.append(prompt)
        raise greenroom.ContextOverflow("never fits")

    attempts = []
    with pytest.raises(greenroom.ContextOverflow):
        rt.spawn("a", llm=llm, history=exchanges(10)).chat("hi")
    sizes = [len(attempt["messages"]) for attempt in attempts]
    assert 2 <= len(sizes) <= 5
    assert sizes == sorted(set(sizes), reverse=True)


def test_a_new_message_that_cannot_fit_fails_alone(rt):
    model = SmallModel(1000, tells=False)
    agent = rt.spawn("a", llm=model, history=exchanges(2))
    with pytest.raises(greenroom.ContextOverflow):
        agent.chat("y" * 50_000)
    assert agent.chat("hi").content == "ok"
    assert not model.summaries


def test_compaction_can_be_turned_off_and_still_be_asked_for(rt):
    model = SmallModel(4000)
    agent = rt.spawn("a", llm=model, history=exchanges(60), compaction=False)
    with pytest.raises(greenroom.ContextOverflow):
        agent.chat("hi")
    assert not model.summaries
    agent.compact()
    assert agent.chat("hi").content == "ok"


def test_compact_gives_the_summary_and_a_second_pass_keeps_the_first(rt):
    model = SmallModel(100_000)
    agent = rt.spawn("a", llm=model, history=exchanges(10), system="Be brief.")
    before = agent.history()
    first, second = agent.compact(), agent.compact()
    assert first.content.startswith("SUMMARY fact0;")
    assert second.content.startswith(first.content) and second.content != first.content
    assert agent.history() == before
    agent.chat("hi")
    assert model.prompts[0]["system"] == "Be brief."
    assert facts_in(model.prompts[0]) == facts(10)
    assert len(model.prompts[0]["messages"]) < 6


def test_compacting_an_empty_conversation_calls_no_model(rt):
    assert rt.spawn("a", llm=ScriptedModel()).compact().content == ""


def test_the_summary_is_counted_and_announced_but_not_streamed(rt):
    model = SmallModel(4000)
    events = list(rt.spawn("a", llm=model, history=exchanges(30)).chat_stream("hi"))
    assert [event.type for event in events] == ["status", "compacted", "chunk", "done", "status"]
    assert events[2].delta == "ok"
    assert events[3].reply.usage.input_tokens == 100 * len(model.summaries) > 0


def test_the_summary_survives_a_restart_and_ends_with_its_history(tmp_path):
    with greenroom.Runtime(tmp_path / "db") as rt:
        rt.spawn("a", llm=SmallModel(4000), history=exchanges(30)).chat("hi")
    model = SmallModel(4000)
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=model)
        agent.chat("again")
        agent.clear_history()
        agent.chat("afresh")
    assert not model.summaries
    assert facts_in(model.prompts[0]) == facts(30)
    assert model.prompts[1]["messages"] == [{"role": "user", "content": "afresh"}]


def test_another_model_can_summarise_at_a_size_of_ones_choosing(rt):
    main, cheap = ScriptedModel(then="ok"), SmallModel(500)
    agent = rt.spawn("a", llm=main, history=exchanges(20), compaction=Compaction(llm=cheap, max_tokens=1000, keep=0))
    agent.chat("hi")
    assert not cheap.refused
    assert facts_in(main.prompts[0]) == facts(20)
    assert len(main.prompts[0]["messages"]) == 2


@pytest.mark.parametrize(
    "failure",
    ["", RuntimeError("down"), {"content": "No.", "stop": "refusal"}, {"content": "The user", "stop": "length"}],
)
def test_a_failed_summary_loses_nothing(rt, failure):
    main = ScriptedModel(then="ok")
    compaction = Compaction(llm=ScriptedModel(then=failure), max_tokens=100)
    agent = rt.spawn("a", llm=main, history=exchanges(5), compaction=compaction)
    with pytest.raises(greenroom.ModelError):
        agent.compact()
    agent.chat("hi")
    assert len(main.prompts[0]["messages"]) == 11


def test_a_summary_that_runs_on_still_leaves_a_prompt_that_fits(rt):
    model = SmallModel(4000)
    compaction = Compaction(llm=lambda prompt: "word " * 10_000)
    assert rt.spawn("a", llm=model, history=exchanges(40), compaction=compaction).chat("hi").content == "ok"
    assert not model.refused


def test_a_cancelled_compaction_keeps_its_progress(rt):
    writer = ScriptedModel("part one", Fault(), then="the rest")
    backend = SmallModel(1000)
    backend.function = writer
    agent = rt.spawn("a", llm=ScriptedModel(then="ok"), history=exchanges(20))
    agent.configure(compaction=Compaction(llm=backend, max_tokens=500))
    turn = agent.send("hi")
    wait_until(lambda: len(writer.prompts) == 2)
    turn.cancel()
    assert turn.result(PATIENCE).content == ""
    agent.chat("again")
    assert writer.prompts[2] == writer.prompts[1]


@pytest.mark.parametrize("how", ["send", "steer", "follow_up"])
def test_a_message_sent_during_compaction_is_handled_once(rt, how):
    started, finish, events = threading.Event(), threading.Event(), []

    def slow(prompt):
        started.set()
        assert finish.wait(PATIENCE)
        return "summary"

    model = ScriptedModel("ok")
    agent = rt.spawn("a", llm=model, history=exchanges(5), compaction=Compaction(llm=slow), subscribers=[events.append])

    async def scenario():
        first = asyncio.create_task(agent.aio.compact())
        await asyncio.to_thread(started.wait, PATIENCE)
        turn = getattr(agent, how)("hello")
        second = asyncio.create_task(agent.aio.compact())
        await turn.accepted
        finish.set()
        return await first, await turn, await second

    assert [reply.content for reply in asyncio.run(scenario())] == ["summary", "ok", "summary"]
    assert said(agent)[10:] == [("user", "hello"), ("assistant", "ok")]
    wait_until(lambda: sum(event.type == "done" for event in events) == 3)
    assert [event.delta for event in events if event.type == "chunk"] == ["ok"]


def test_a_call_cut_off_by_a_crash_can_be_compacted(tmp_path):
    program = """
        import os, sys, greenroom
        from greenroom.testing import ScriptedModel, call
        def pay():
            os._exit(0)
        greenroom.Runtime(sys.argv[1]).spawn("a", llm=ScriptedModel(call("pay")), tools=[pay]).chat("pay")
    """
    run_python(program, tmp_path / "db")
    model = SmallModel(4000)
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=model, tools={"pay": lambda: "paid"})
        agent.chat("and now?")
        agent.compact()
        assert agent.chat("and then?").content == "ok"
    assert "outcome is unknown" in str(model.summaries)


def test_one_huge_result_reaches_the_model_as_a_preview_with_a_way_to_read_on(rt):
    def read_on(prompt):
        return call("read_result", call_id=prompt["messages"][-1]["tool_call_id"], offset=4_999_990)

    steps = iter([lambda prompt: call("dump"), read_on])
    model = SmallModel(20_000, lambda prompt: next(steps, lambda prompt: "ok")(prompt))
    agent = rt.spawn("a", llm=model, tools={"dump": lambda: "x" * 5_000_000 + "END"})
    agent.chat("go")
    assert model.prompts[2]["messages"][-1]["content"].endswith("xEND")
    assert agent.chat("later").content == "ok"
    assert not model.refused


@pytest.mark.parametrize("tells", [True, False])
def test_the_newest_results_are_shortened_if_they_alone_do_not_fit(rt, tells):
    steps = iter([{"tool_calls": [{"name": "read", "arguments": {"size": size}} for size in (20_000, 5, 25_000)]}])
    model = SmallModel(4000, lambda prompt: next(steps, "ok"), tells=tells)
    agent = rt.spawn("a", llm=model, tools={"read": lambda size: "r" * size})
    assert agent.chat("fact0;").content == "ok"
    first, small, last = (message["content"] for message in model.prompts[-1]["messages"][-3:])
    assert "left out" in first and "left out" in last and small == "rrrrr"
    assert len(agent.history()[2]["content"]) == 20_000
    assert agent.chat("later").content == "ok"
    assert facts_in(model.prompts[-1]) == facts(1)


@pytest.mark.parametrize("tells", [True, False])
def test_a_turn_of_thirty_rounds_goes_on_past_the_window(rt, tells):
    steps = iter([call("look", number=number) for number in range(1, 31)])
    model = SmallModel(4000, lambda prompt: next(steps, "ok"), tells=tells)
    tools = {"look": lambda number: f"fact{number}; {'x' * 2000}"}
    assert rt.spawn("a", llm=model, tools=tools, limits=greenroom.Limits(rounds=31)).chat("fact0;").content == "ok"
    dropped = [message for message in model.prompts[-1]["messages"] if "read_result(" in message["content"]]
    kept = facts_in(model.prompts[-1])
    assert len(kept) + len(dropped) == 31 and (kept[0], kept[-1]) == ("fact0;", "fact30;")
    assert bool(model.refused) != tells


@settings(max_examples=30)
@given(st.lists(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 30_000)), max_size=3), max_size=8))
def test_whatever_the_sizes_every_prompt_is_valid_and_fits(rounds):
    def calls(sizes):
        return [{"name": "work", "arguments": {"given": "é" * given, "size": size}} for given, size in sizes]

    steps = iter([{"content": "ok", "tool_calls": calls(sizes)} for sizes in rounds])
    model = SmallModel(4000, lambda prompt: next(steps, "ok"))
    with greenroom.Runtime() as rt:
        agent = rt.spawn("a", llm=model, tools={"work": lambda given, size: "r" * size})
        for fact in facts(4):
            agent.chat(fact)
    assert not model.refused
    assert facts_in(model.prompts[-1]) == facts(4)


@pytest.mark.parametrize(
    "wrong", [{"at": 0}, {"at": 80}, {"keep": 6}, {"max_tokens": 0.5}, {"context_window": "8k"}, {"instructions": ""}]
)
def test_wrong_settings_are_named(wrong):
    with pytest.raises(greenroom.UsageError, match=next(iter(wrong))):
        Compaction(**wrong)


def test_the_option_takes_only_settings_or_a_switch(rt):
    with pytest.raises(greenroom.UsageError, match="compaction is"):
        rt.spawn("a", compaction="auto")


def test_old_results_are_dropped_with_no_summary_and_can_be_read_after_a_restart(tmp_path):
    tools = {"look": lambda number: f"fact{number}; {'x' * 2000}"}
    steps = iter([call("look", number=number) for number in range(1, 7)])
    model = SmallModel(4000, lambda prompt: next(steps, "ok"))
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        events = [event.type for event in rt.spawn("a", llm=model, tools=tools).chat_stream("fact0;")]
    before = model.prompts[-1]["messages"]
    assert events.count("compacted") == 1 and "fact1;" not in facts_in(model.prompts[-1])

    steps = iter([call("read_result", call_id=before[2]["tool_call_id"], offset=0)])
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        rt.spawn("a", llm=model, tools=tools).chat("What was the first?")
    assert model.prompts[-2]["messages"][: len(before)] == before
    assert model.prompts[-1]["messages"][-1]["content"].startswith("fact1;") and not model.summaries
