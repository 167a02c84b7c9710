"""What one tenant can take of a server."""

import json

import pytest

from greenroom.server import Access
from support import wait_until
from support.serving import post, serving


def by_tenant(request):
    return Access(tenant=request.headers["x-tenant"], kinds="all")


def test_one_tenant_cannot_take_all_the_turns(rt, model):
    with serving(rt, by_tenant, max_turns=8) as client:
        client.headers["x-tenant"] = "a"
        one_off = {"model": "support", "stream": True, "messages": [{"role": "user", "content": "hold"}]}
        with client.stream("POST", "/v1/chat/completions", json=one_off):
            sent = [post(client, "send", f"support/a:{n}", message="hold").status_code for n in range(7)]
            assert sent == [202] * 5 + [429] * 2
            assert client.post("/v1/chat/completions", json=one_off).status_code == 429
            client.headers["x-tenant"] = "b"
            assert post(client, "chat", "support/b:1", message="hi").status_code == 200
            model.go.set()
        client.headers["x-tenant"] = "a"
        wait_until(lambda: post(client, "send", "support/a:9", message="hi").status_code == 202)


@pytest.mark.parametrize("text", ["a", ',[{"\\' * 20_000, "\\"], ids=["plain", "large", "backslash"])
def test_a_body_is_bounded_by_its_parts_whatever_its_text_holds(rt, model, text):
    def complete(count):
        body = {"model": "support", "messages": [{"role": "user", "content": text}] * count}
        return client.post(
            "/v1/chat/completions", content=json.dumps(body), headers={"content-type": "application/json"}
        )

    with serving(rt, max_body_parts=11) as client:
        assert complete(3).json()["choices"][0]["message"]["content"] == f"[{text}]" * 3
        refused = complete(4)
        assert (refused.status_code, len(model.prompts)) == (413, 1)
        assert "max_body_parts" in refused.json()["error"]["message"]
