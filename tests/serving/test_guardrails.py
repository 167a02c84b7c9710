import threading

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support import wait_until
from support.serving import serving


def redact(text, turn):
    if "forbidden" in text:
        raise greenroom.Refused("Not that.")
    return text.replace("secret", "***")


def test_a_guard_sees_all_that_a_stateless_client_sends_and_its_refusal_reaches_the_client(rt):
    def complete(*texts):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        return client.post("/v1/chat/completions", json={"model": "desk", "messages": messages})

    rt.define(
        "desk",
        llm=lambda prompt: " ".join(message["content"] for message in prompt["messages"]),
        middleware=[greenroom.Guard(input=redact)],
    )
    with serving(rt) as client:
        assert complete("secret", "ok", "secret").json()["choices"][0]["message"]["content"] == "*** ok ***"
        refused = complete("forbidden")
    assert (refused.status_code, refused.json()["error"]["message"]) == (422, "Not that.")


def test_no_route_shows_what_a_guard_replaced_or_refused(rt):
    release = threading.Event()
    model = ScriptedModel("a secret", "forbidden", call("wait"), then="secret")
    guard = greenroom.Guard(input=redact, output=redact)
    agent = rt.spawn("a", llm=model, tools={"wait": lambda: release.wait()}, middleware=[guard])

    def everything_shown():
        spans = [span.id for turn in agent.timeline() for span in turn.spans if span.kind == "model"]
        routes = [(name, {}) for name in ("history", "timeline", "record", "branches", "status")]
        routes += [("prompt", {"span": span}) for span in spans]
        return " ".join(
            client.get(f"/api/{name}", params={"agent": "a", **more}).raise_for_status().text for name, more in routes
        )

    with serving(rt) as client:
        agent.chat("secret 1")
        for message in ("forbidden", "hi"):
            with pytest.raises(greenroom.Refused):
                agent.chat(message)
        agent.send("secret 2")
        wait_until(lambda: len(model.prompts) == 3)
        agent.steer("secret 3")
        last = agent.send("secret 4")
        last.accepted.result()
        during = everything_shown()
        release.set()
        last.result()
        shown = during + everything_shown()
    assert "secret" not in shown and "forbidden" not in shown and last.id in during
    assert [turn.input for turn in agent.timeline()] == ["*** 1", "", "hi", "*** 2", "*** 4"]
