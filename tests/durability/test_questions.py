"""Approvals and other questions to people."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import greenroom
from greenroom.actors.stores import MemoryStore
from greenroom.testing import FakeClock, ScriptedModel, call, crash_everywhere
from support import PATIENCE, said, wait_until
from support.durable import answer_with_results, calling, pause, payer, rows


def verdicts(agent):
    return [decision.verdict for _, decision in agent.decisions()]


def test_an_approval_pauses_the_turn_and_records_who_decided(store):
    paid = []
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", **payer(paid))
        reply = agent.chat("go")
        (question,) = reply.pending
        assert (reply.status, agent.status().state, paid) == ("paused", "paused", [])
        assert question.payload == {"tool": "pay", "arguments": {"amount": 5}}
        assert rt.pending() == agent.pending() == [question]
        assert agent.approve(question.id, by="ops").content == "paid 5"
        ((asked, decision),) = agent.decisions()
        assert (asked, decision.verdict, decision.by, rt.pending(), paid) == (question, "approved", "ops", [], [5])


def test_a_denial_tells_the_model_the_reason(rt):
    paid = []
    agent = rt.spawn("a", **payer(paid))
    reply = agent.deny(agent.chat("go").pending[0].id, "too much")
    assert (reply.content, paid) == ("The request was denied: too much The tool did not run.", [])


def test_a_predicate_sees_validated_arguments(rt):
    @greenroom.tool(approval=lambda arguments: arguments["amount"] > 100)
    def pay(amount: int) -> int:
        return amount

    reply = rt.spawn("a", llm=calling(call("pay", amount=5), call("pay", amount="5000")), tools=[pay]).chat("go")
    assert [question.payload["arguments"] for question in reply.pending] == [{"amount": "5000"}]


def test_an_answer_that_cannot_be_meant_leaves_the_question_open(rt):
    paid = []
    agent = rt.spawn("a", **payer(paid))
    (question,) = agent.chat("go").pending
    for arguments in ({"amount": "lots"}, {}, [7]):
        with pytest.raises(greenroom.UsageError, match="arguments"):
            agent.approve(question.id, arguments=arguments)
    with pytest.raises(greenroom.UsageError, match="approve"):
        agent.resume(question.id, "no")
    with pytest.raises(greenroom.QuestionNotFound):
        agent.approve("other")
    assert agent.pending() == [question]
    assert (agent.approve(question.id, arguments={"amount": 7}).content, paid) == ("paid 7", [7])


def test_parallel_questions_get_their_own_answers_and_finished_siblings_do_not_run_again(durable_store):
    mailed = []

    def ask(number: int) -> str:
        return f"{number}:{greenroom.interrupt(number)}"

    model = calling(call("email"), *(call("ask", number=number) for number in range(3)))
    options = {"llm": model, "tools": {"ask": ask, "email": lambda: mailed.append(1) or "sent"}}
    pause(durable_store, **options)
    for left in (3, 2, 1):
        with greenroom.Runtime(durable_store) as rt:
            assert sorted(question.payload for question in rt.pending()) == list(range(left))
            question = max(rt.pending(), key=lambda question: question.payload)
            reply = rt.spawn("a", **options).resume(question.id, "abc"[question.payload])
            assert len(reply.pending) == left - 1
    assert (reply.content, mailed) == ("sent | 0:a | 1:b | 2:c", [1])


@pytest.mark.parametrize("kind", ["plain", "async"])
def test_one_answer_passes_one_gate_and_once_is_not_repeated(rt, kind):
    work = []

    def plain() -> list:
        return [greenroom.once("work", lambda: work.append(1) or 7), greenroom.interrupt(1), greenroom.interrupt(2)]

    async def on_loop() -> list:
        return plain()

    agent = rt.spawn("a", llm=calling(call("gates")), tools={"gates": plain if kind == "plain" else on_loop})
    (first,) = agent.chat("go").pending
    with pytest.raises(greenroom.UsageError, match="resume"):
        agent.approve(first.id, arguments={"x": 1})
    (second,) = agent.resume(first.id, "x").pending
    assert (second.payload, agent.resume(second.id, None).content, work) == (2, '[7,"x",null]', [1])


def test_a_question_can_be_answered_while_a_sibling_runs(store):
    paid, release = [], threading.Event()
    options = payer(paid)
    options = {"llm": calling(call("pay", amount=5), call("slow")), "tools": {"pay": options["tools"][0]}}
    options["tools"]["slow"] = lambda: release.wait(PATIENCE)
    with greenroom.Runtime(store) as rt, ThreadPoolExecutor() as pool:
        agent = rt.spawn("a", **options)
        turn = agent.send("go")
        approving = pool.submit(agent.approve, wait_until(agent.pending)[0].id)
        wait_until(lambda: paid)
        release.set()
        assert approving.result().content == turn.result().content == "paid 5 | true"


def test_of_many_answers_at_once_one_counts_and_the_rest_are_told_how(durable_store):
    paid = []
    question = pause(durable_store, **payer(paid))
    together = threading.Barrier(4)

    def approve(agent):
        together.wait(PATIENCE)
        try:
            return agent.approve(question.id, by="ops").content
        except greenroom.AlreadyDecided as error:
            return str(error)

    with (
        greenroom.Runtime(durable_store) as one,
        greenroom.Runtime(durable_store) as two,
        ThreadPoolExecutor(4) as pool,
    ):
        told = sorted(pool.map(approve, [rt.spawn("a", **payer(paid)) for rt in (one, two)] * 2))
    assert (told, paid) == (["paid 5", *["the question was already approved by ops"] * 3], [5])


def test_a_process_without_the_code_records_its_answer_and_does_not_wait(durable_store):
    paid, release = [], threading.Event()
    tools = {"pay": payer(paid)["tools"][0], "slow": lambda: release.wait(PATIENCE)}
    with greenroom.Runtime(durable_store) as worker, greenroom.Runtime(durable_store) as desk:
        turn = worker.spawn("a", llm=calling(call("pay", amount=5), call("slow")), tools=tools).send("go")
        (question,) = wait_until(desk.pending)
        reply = desk.get("a").approve(question.id)
        assert (reply.status, reply.pending, turn.done()) == ("paused", (), False)
        wait_until(lambda: paid)
        release.set()
        assert turn.result().content == "paid 5 | true"


def test_a_stored_answer_is_acted_on_unprompted_whenever_the_crash_comes():
    paid, asked, heard = [], [], []
    model = ScriptedModel(call("pay", amount=5), lambda prompt: heard.append(1) or "ok", by_prompt=True)

    def scenario(rt):
        kind = rt.define("k", **payer(paid) | {"llm": model})
        if not asked or rt.pending():
            asked.extend(kind("1").chat("go", key="go").pending)
            kind("1").approve(asked[0].id)
        wait_until(lambda: heard)

    for crash in crash_everywhere(scenario):
        assert len(paid) <= 1, crash
        paid.clear(), asked.clear(), heard.clear()


def test_defining_a_kind_acts_on_an_answer_that_was_given_while_it_was_down(path):
    paid = []
    question = pause(path, "k/1", **payer(paid))
    with greenroom.Runtime(path) as rt:
        assert rt.get("k/1").approve(question.id).status == "paused"
    with greenroom.Runtime(path) as rt:
        rt.define("k", **payer(paid))
        wait_until(lambda: paid and not rows(path, "due", "open"))


def test_a_resumed_call_has_its_own_context_and_can_end_the_turn(path):
    who = contextvars.ContextVar("who", default="nobody")

    @greenroom.tool(approval=True, ends_turn=True)
    def close(context: greenroom.ToolContext) -> list:
        return [context.context, who.get()]

    with greenroom.Runtime(path) as rt:
        (question,) = rt.spawn("a", llm=calling(call("close")), tools=[close]).chat("go", context="U").pending
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", llm=ScriptedModel(), tools=[close])
        answering = contextvars.Context()
        answering.run(who.set, "operator")
        assert answering.run(agent.approve, question.id).output == ["U", "nobody"]


@pytest.mark.parametrize(("on_expiry", "status"), [("continue", "done"), ("halt", "cancelled")])
def test_a_question_expires_at_its_deadline(store, on_expiry, status):
    clock, paid, events = FakeClock(), [], []
    with greenroom.Runtime(store, clock=clock) as rt:
        agent = rt.spawn("a", **payer(paid, expires=60, on_expiry=on_expiry), subscribers=[events.append])
        (question,) = agent.chat("go").pending
        clock.advance(59)
        assert rt.pending() == [question]
        clock.advance(2)
        wait_until(lambda: [event.reply.status for event in events if event.type == "done"] == ["paused", status])
        with pytest.raises(greenroom.AlreadyDecided, match="expired"):
            agent.approve(question.id)
        assert (verdicts(agent), paid) == (["expired"], [])


@pytest.mark.parametrize("while_down", [True, False])
def test_a_question_expires_after_a_restart(path, while_down):
    clock, events = FakeClock(1_800_000_000.0004), []
    pause(path, "k/1", clock, **payer([], expires=60))
    clock.advance(61 * while_down)
    with greenroom.Runtime(path, clock=clock) as rt:
        kind = rt.define("k", **payer([], expires=60), subscribers=[events.append])
        clock.advance(61)
        done = wait_until(lambda: [event for event in events if event.type == "done"])
        assert "expired" in done[0].reply.content
        assert verdicts(kind("1")) == ["expired"]
        wait_until(lambda: not rows(path, "due"))


def test_a_deadline_may_be_as_far_off_as_one_likes(path):
    assert pause(path, **payer([], expires=float("inf"))).kind == "approval"


@pytest.mark.parametrize(
    "change",
    [
        lambda agent: agent.chat("something else"),
        lambda agent: agent.cancel(),
        lambda agent: agent.clear_history(),
        lambda agent: agent.rewind(agent.history()[0]["id"]),
    ],
    ids=["chat", "cancel", "clear_history", "rewind"],
)
def test_changing_the_subject_withdraws_the_questions(path, change):
    paid = []
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", **payer(paid))
        (question,) = agent.chat("go", key="go").pending
        change(agent)
        assert (verdicts(agent), rt.pending(), agent.status().state) == (["withdrawn"], [], "idle")
        assert agent.chat("go", key="go").status == "cancelled"
        with pytest.raises(greenroom.AlreadyDecided, match="withdrawn"):
            agent.approve(question.id)
    assert paid == []


def test_steering_and_follow_ups_wait_behind_a_paused_turn(path):
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", **payer([]))
        (question,) = agent.chat("go").pending
        later, sooner = agent.follow_up("then this"), agent.steer("and this")
        assert (agent.pending(), agent.status().state, sooner.done()) == ([question], "paused", False)
        assert agent.approve(question.id) == later.result() == sooner.result()
        assert [text for _, text in said(agent)] == ["go", "", "paid 5", "and this", "seen 4", "then this", "seen 6"]


def test_a_function_that_returns_a_models_reply_has_it_as_its_output(rt):
    agent = rt.spawn("a", llm=ScriptedModel("hello"), script='function ask() { host.append("hi"); return host.llm(); }')
    assert agent.call("ask").output["content"] == "hello"


def test_a_call_waits_behind_a_paused_turn(rt):
    agent = rt.spawn("a", **payer([]), script="function count() { return host.history().length; }")
    (question,) = agent.chat("go").pending
    with ThreadPoolExecutor() as pool:
        counting = pool.submit(agent.call, "count")
        wait_until(lambda: agent.status().queued)
        assert agent.approve(question.id).content == "paid 5"
        assert counting.result().output == 4


def test_a_stream_ends_at_a_pause_and_one_with_the_same_key_gets_the_turns_last_word(path):
    def endings(stream):
        return [event.reply.status for event in stream if event.type == "done"]

    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a", **payer([]))
        assert endings(agent.chat_stream("go", key="go")) == ["paused"]
        assert endings(agent.chat_stream("go", key="go")) == ["paused"]
        agent.approve(agent.pending()[0].id)
        assert endings(agent.chat_stream("go", key="go")) == ["done"]


def test_a_turn_that_asks_twice_stops_twice(rt):
    options = payer(paid := [])
    options["llm"] = ScriptedModel(call("pay", amount=1), call("pay", amount=2), then=answer_with_results)
    agent = rt.spawn("a", **options)
    (second,) = agent.approve(agent.chat("go").pending[0].id).pending
    assert (second.payload["arguments"], paid) == ({"amount": 2}, [1])


class Watched(MemoryStore):
    """Counts its look-ups, and can hold them until it is closed."""

    durable = True

    def __init__(self):
        super().__init__()
        self.look_ups, self.holding, self.closed = 0, False, asyncio.Event()

    async def get(self, table, key):
        if table == "pending":
            self.look_ups += 1
            if self.holding:
                await self.closed.wait()
                raise greenroom.StoreError("the store is closed")
        return await super().get(table, key)

    async def close(self):
        self.closed.set()


def test_an_answer_does_not_look_up_every_other_open_question():
    store, paid = Watched(), []
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", **payer(paid) | {"llm": calling(*(call("pay", amount=n) for n in range(40)))})
        asked = agent.chat("go").pending
        store.look_ups = 0
        assert {q.id for q in agent.approve(asked[7].id).pending} == {q.id for q in asked} - {asked[7].id}
        assert paid == [asked[7].payload["arguments"]["amount"]]
        assert store.look_ups < 10


def test_an_answer_that_a_closing_runtime_cuts_off_raises_agent_stopped():
    store = Watched()
    with greenroom.Runtime(store) as rt, ThreadPoolExecutor() as pool:
        agent = rt.spawn("a", **payer([]))
        (question,) = agent.chat("go").pending
        agent.status()
        store.look_ups, store.holding = 0, True
        approving = pool.submit(agent.approve, question.id)
        wait_until(lambda: store.look_ups)
        rt.close()
        assert isinstance(approving.exception(PATIENCE), greenroom.AgentStopped)
