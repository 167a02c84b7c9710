import greenroom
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
