import greenroom
from greenroom import Schedule, Signal
from greenroom.testing import FakeClock, call, crash_everywhere
from support import PATIENCE, said, wait_until


def test_a_run_happens_once_wherever_the_process_dies():
    def scenario(rt):
        agent = rt.spawn("a", llm=lambda _: "Done", schedules=[Schedule("once", at=100, prompt="Go")])
        wait_until(lambda: [due for _, due in agent.schedules()] == [None])
        return said(agent)

    results = [crash.result for crash in crash_everywhere(scenario, clock=FakeClock(200))]
    assert len(results) > 6
    assert all(result == [("user", "Go"), ("assistant", "Done")] for result in results)


def test_a_scripts_signal_is_handled_once_wherever_the_process_dies():
    @greenroom.tool(idempotent=True)
    def count(step, call):
        call.state["count"] = call.state.get("count", 0) + step
        return call.state["count"]

    def scenario(rt):
        counter = rt.spawn("counter", signals=[Signal("count", count)])
        script = "function send() { return host.signal('counter', 'count', 1) }"
        rt.spawn("a", script=script, trusted=True, peers=["counter"], signals=[]).call("send", key="send")
        return counter.signal("count", 0).result(PATIENCE).output

    assert {crash.result for crash in crash_everywhere(scenario)} == {1}


def test_a_fact_is_remembered_once_wherever_the_process_dies():
    def model(prompt):
        return "Noted" if prompt["messages"][-1]["role"] == "tool" else call("remember", text="Has a dog")

    def scenario(rt):
        rt.spawn("a", llm=model, tools=[greenroom.Memory()]).chat("Go", key="go")
        return len(rt.memory("a").recent())

    assert {crash.result for crash in crash_everywhere(scenario)} == {1}
