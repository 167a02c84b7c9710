"""The starting and stopping of agents."""

import gc

import greenroom
from greenroom.testing import ScriptedModel, call
from support import wait_until


def live(seen):
    return sum(point.value for point in seen.points("greenroom.agents"))


def test_an_agent_starts_under_the_callers_span_and_its_stop_links_to_its_start(seen, traced):
    with seen.span("request") as request:
        agent = traced.define("support")("ticket-17")
    (start,) = seen.spans("create_agent support")
    assert start.parent.span_id == request.get_span_context().span_id
    assert (start.attributes["gen_ai.conversation.id"], live(seen)) == ("support/ticket-17", 1)
    agent.stop()
    (stop,) = seen.spans("stop_agent support")
    assert (stop.parent, stop.links[0].context.span_id, live(seen)) == (None, start.context.span_id, 0)


def test_sub_agents_and_the_runtimes_closing_are_reported_once_each(seen, traced):
    clerk = greenroom.SubAgent({"llm": ScriptedModel("Done.")})
    traced.spawn("boss", llm=ScriptedModel(call("clerk", task="Work."), "Good."), tools={"clerk": clerk}).chat("Go")
    traced.close()
    gc.collect()
    assert [span.name for span in seen.spans("create_agent")] == ["create_agent boss", "create_agent clerk"]
    assert sorted(span.name for span in seen.spans("stop_agent")) == ["stop_agent boss", "stop_agent clerk"]
    assert live(seen) == 0


def test_an_agent_that_leaves_memory_has_stopped(seen, tmp_path):
    with greenroom.Runtime(tmp_path / "store.db", middleware=[seen.telemetry()]) as runtime:
        runtime.define("support")("ticket-17")
        wait_until(lambda: gc.collect() >= 0 and live(seen) == 0)
        assert len(seen.spans("stop_agent")) == 1
