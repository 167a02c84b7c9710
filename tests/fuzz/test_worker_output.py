"""Whatever a worker sends, the turn gives a result or an error, and the agent does not crash."""

import json
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.jsruntime.workers import wire
from greenroom.jsruntime.workers.process import Worker
from support import PATIENCE
from support.fuzz import briefly, damaged, mangled, result_or_error

SCRIPT = """
async function run() {
  state.seen = [1];
  console.log("begun");
  host.emit("progress", {done: 1});
  host.append({role: "user", content: [{type: "text", text: "Hello"}]});
  const asked = [host.llm({system: "s", messages: [{role: "user", content: "Hi"}]}), host.tool("add", {a: 1})];
  const [reply] = await Promise.all([...asked, host.call("note", 1, "two")]);
  host.append(reply);
  return {ok: true};
}
"""


@pytest.fixture(scope="module")
def rt():
    """One for all examples, since starting a worker takes longer than any of them."""
    with greenroom.Runtime() as runtime:
        yield runtime


def run_with(rt, method, replacement):
    agent = rt.spawn("a", script=SCRIPT, tools={"add": lambda a: a + 1}, handlers={"note": lambda *given: None})
    try:
        with pytest.MonkeyPatch.context() as patch, result_or_error():
            patch.setattr(Worker, method, replacement)
            agent.call("run", timeout=PATIENCE)
        assert agent.call("run", timeout=PATIENCE).output == {"ok": True}
        assert agent.export_history()
    finally:
        agent.delete()


@briefly
@given(st.data())
def test_damaged_effects(rt, data):
    answer, steps = Worker._answer, []

    def listen(worker, outcome, text, seconds):
        steps.append(json.loads(text))
        answer(worker, outcome, text, seconds)

    run_with(rt, "_answer", listen)
    step, numbers = data.draw(st.sampled_from([0, -1])), count()
    wrong = data.draw(damaged(steps[step])).decode(errors="replace")

    def replace(worker, outcome, text, seconds):
        is_chosen = '"done",' in text if step else not next(numbers)
        answer(worker, outcome, wrong if is_chosen else text, seconds)

    run_with(rt, "_answer", replace)


@briefly
@given(mangled(wire.frame(wire.EFFECTS, '[[1, "done", 1]]', 0.1)[wire.HEADER.size :]))
def test_a_damaged_frame(rt, body):
    receive, numbers = Worker.pipe_data_received, count()

    def replace(worker, descriptor, data):
        is_chosen = descriptor == 1 and worker.backlog and not next(numbers)
        receive(worker, descriptor, wire.HEADER.pack(len(body)) + body if is_chosen else data)

    run_with(rt, "pipe_data_received", replace)
