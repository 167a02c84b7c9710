"""Model strings, keys, connections, calls without an agent, and cost."""

import asyncio
import json
import shutil
import ssl
import subprocess

import httpx
import pytest

import greenroom
from support import missing, run_python
from support.wire import Mock, reply, serving


def answer_ok(handler):
    return reply("openai", False, ["ok"])


@pytest.mark.parametrize(
    ("form", "name", "variable", "url", "header"),
    [
        ("openai", None, "OPENAI_API_KEY", "https://api.openai.com/v1/chat/completions", "authorization"),
        ("openai-responses", "gpt-6.1-sol", "OPENAI_API_KEY", "https://api.openai.com/v1/responses", "authorization"),
        ("anthropic", "claude-x", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages", "x-api-key"),
        ("anthropic", None, "ANTHROPIC_AUTH_TOKEN", "https://api.anthropic.com/v1/messages", "authorization"),
        (
            "gemini",
            "gemini-x",
            "GEMINI_API_KEY",
            "https://generativelanguage.googleapis.com/v1beta/models/gemini-x:generateContent",
            "x-goog-api-key",
        ),
    ],
)
def test_a_key_comes_from_the_argument_and_then_the_vendors_variable(monkeypatch, form, name, variable, url, header):
    with serving(answer_ok) as proxy, pytest.raises(greenroom.AuthenticationError, match=variable):
        monkeypatch.setenv("https_proxy", proxy)  # Even if the check broke, nothing would leave this machine.
        greenroom.model(name or f"{form}:x").complete("hi")
    monkeypatch.setenv(variable, "from-variable\n")
    mock, given = Mock(form, name=name), Mock(form, name=name, api_key="given")
    mock.model.complete("hi")
    given.model.complete("hi")
    assert mock.requests[0].url == url
    assert mock.requests[0].headers[header].removeprefix("Bearer ") == "from-variable"
    assert "from-variable" not in str(given.requests[0].headers.raw)


@pytest.mark.parametrize(
    ("form", "variable", "value", "url"),
    [
        ("openai", "OPENAI_BASE_URL", "https://a.test/v1/?v=2", "https://a.test/v1/chat/completions?v=2"),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://a.test/v1", "https://a.test/v1/messages"),
        ("ollama", "OLLAMA_HOST", "a.test", "http://a.test:11434/api/chat"),
        ("ollama", "OLLAMA_HOST", "https://a.test", "https://a.test/api/chat"),
    ],
)
def test_a_base_url_comes_from_the_vendors_variable(monkeypatch, form, variable, value, url):
    monkeypatch.setenv(variable, value)
    mock = Mock(form)
    mock.model.complete("hi")
    assert mock.requests[0].url == url


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("llama", {}, "provider:model"),
        ("openai:", {}, "provider:model"),
        ("gpt-5.4", {"top_p": 1}, "extra_body"),
        ("gpt-5.4", {"thinking": "lots"}, "thinking"),
        ("gpt-5.4", {"max_retries": -1}, "max_retries"),
        ("gpt-5.4", {"base_url": "a.test"}, "http://"),
        ("gpt-5.4", {"base_url": "http://me:word@a.test"}, "password"),
        ("gpt-5.4", {"api_key": "a\r\nx: y"}, "api_key"),
        ("gpt-5.4", {"client": object()}, "AsyncClient"),
        ("claude-haiku-4-5", {"thinking": True, "max_tokens": 100}, "max_tokens"),
        ("ollama:x", {"tool_choice": "required"}, "cannot force"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(name, settings, cause):
    with pytest.raises(greenroom.UsageError, match=cause):
        greenroom.model(name, **settings)


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        3,
        {"messages": [1]},
        *({"messages": [], "tools": tools} for tools in (1, [1], [{"name": "a", "parameters": None}])),
    ],
)
def test_a_wrong_prompt_is_refused(prompt):
    with pytest.raises(greenroom.UsageError):
        Mock("openai").model.complete(prompt)


def test_a_model_streams_only_when_someone_listens(rt):
    mock = Mock("openai")
    agent = rt.spawn("a", llm=mock.model)
    agent.chat("hi")
    list(agent.chat_stream("hi"))
    assert [body.get("stream") for body in mock.bodies] == [None, True]


def test_both_faces_work_inside_a_running_loop():
    model = Mock("anthropic", *[{"texts": ["a", "b"], "thinking": "hm"}] * 4).model

    async def main():
        assert await model.aio.complete("hi") == model.complete("hi")
        pieces = [piece async for piece in model.stream("hi")]
        assert pieces == list(model.stream("hi"))
        assert pieces[:3] == [{"thinking": "hm"}, "a", "b"]

    asyncio.run(main())


@pytest.mark.parametrize("style", ["returned", "generator", "complete", "awaited", "async generator"])
def test_a_wrapped_model_keeps_its_calls_signatures_and_cost(rt, style):
    mock = Mock("anthropic", {"thinking": "hm", "calls": [("note", {})]})
    model = mock.model

    def generator(prompt):
        yield from model(prompt)

    async def awaited(prompt):
        return await model(prompt)

    async def async_generator(prompt):
        async for piece in model(prompt):
            yield piece

    styles = {"returned": lambda prompt: model(prompt), "complete": model.complete, "async generator": async_generator}
    llm = (styles | {"generator": generator, "awaited": awaited})[style]
    got = rt.spawn("a", llm=llm, tools={"note": lambda: "noted"}).chat("hi")
    assert got.content == "ok"
    assert mock.bodies[1]["messages"][1]["content"][0]["signature"]
    assert got.usage.cost == pytest.approx(2 * HAIKU)


HAIKU = (60 * 1 + 40 * 0.1 + 20 * 5) / 1e6


def test_cost_counts_cached_tokens_and_lasts_across_a_restart(tmp_path):
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a", llm=Mock("anthropic").model)
        assert agent.chat("hi").usage.cost == pytest.approx(HAIKU)
        agent.chat("again")
    with greenroom.Runtime(tmp_path / "db") as rt:
        usage = rt.spawn("a").usage()
    assert (usage.cache_read_tokens, usage.cost) == (80, pytest.approx(2 * HAIKU))


def test_one_hour_cache_writes_and_searches_have_their_own_prices(tmp_path):
    usage = {"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 2000}}
    usage["server_tool_use"] = {"web_search_requests": 2}
    said = httpx.Response(200, json={"content": [{"type": "text", "text": "ok"}], "usage": usage})
    cost = pytest.approx((1000 * 1.25 + 2000 * 2) / 1e6 + 2 * 0.01)
    with greenroom.Runtime(tmp_path / "db") as rt:
        assert rt.spawn("a", llm=Mock("anthropic", said).model).chat("hi").usage.cost == cost
    with greenroom.Runtime(tmp_path / "db") as rt:
        agent = rt.spawn("a")
        assert agent.usage().cost == cost
        assert agent.timeline()


def test_an_unknown_price_is_none_and_makes_the_sum_none(rt):
    agent = rt.spawn("a", llm=Mock("openai").model)
    assert agent.usage().cost is None
    assert agent.chat("hi").usage.cost > 0
    for llm in (Mock("openai", name="openai:nobodys").model, Mock("ollama").model):
        agent.configure(llm=llm)
        assert agent.chat("hi").usage.cost is None
    assert agent.usage().cost is None


def test_the_host_decides_whose_price_applies():
    mock = Mock("openai", name="openai:deepseek-chat", base_url="https://api.deepseek.com")
    assert mock.model.complete("hi")["usage"].cost > 0


def test_the_context_window_comes_from_the_table_or_the_override():
    models = [("claude-haiku-4-5", None), ("claude-haiku-4-5", 5000), ("openai:nobodys", None)]
    windows = [asyncio.run(greenroom.model(name, context_window=given).context_window()) for name, given in models]
    assert windows == [200_000, 5000, None]


def test_a_short_program_loads_no_price_table_and_exits_quietly():
    program = """
        import sys, greenroom
        sys.stderr = sys.stdout
        model = greenroom.model("gpt-5.4", base_url=sys.argv[1])
        print(model.complete("hi")["content"], greenroom.spawn("a", llm=model).chat("hi").content)
        print("genai_prices" in sys.modules)
    """
    with serving(answer_ok) as url:
        assert run_python(program, url) == "ok ok\nFalse\n"


def test_a_call_to_a_tool_that_was_not_offered_does_not_import_pydantic_on_the_loop():
    program = """
        import sys, threading, greenroom
        agent = greenroom.spawn("a", llm=greenroom.model("gemini-x", base_url=sys.argv[1]))
        on_loop = lambda: threading.current_thread().name == "greenroom-loop"
        sys.addaudithook(lambda event, args: event == "import" and "pydantic" in args[0] and on_loop() and print(1))
        print(agent.chat("hi").content)
    """
    answers = [reply("gemini", False, ["ok"]), reply("gemini", False, thinking="hm", calls=[("look", {"at": 1})])]
    with serving(lambda handler: answers.pop()) as url:
        assert run_python(program, url) == "ok\n"


def test_a_registered_server_gets_its_own_key_and_never_the_vendors(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("ACME_KEY", "for-acme")
    for variable, sent in ((None, None), ("ACME_KEY", "Bearer for-acme")):
        greenroom.register_provider("acme", "openai", base_url="https://acme.test/v1", key_variable=variable)
        mock = Mock("openai", name="acme:big")
        mock.model.complete("hi")
        assert (mock.requests[0].url.host, mock.requests[0].headers.get("authorization")) == ("acme.test", sent)


def test_a_format_of_ones_own_gets_the_shared_retries(rt):
    class Reader(greenroom.Provider.Reader):
        def read_event(self, data):
            self.draft.add_text(json.loads(data)["said"])
            self.complete = True
            return True

    class Plain(greenroom.Provider):
        base_url, needs_key = "https://plain.test", False

        def path(self, stream):
            return "/say"

        def body(self, prompt, stream):
            return {"heard": prompt["messages"][-1]["content"]}

        def reader(self, draft):
            return Reader(self, draft)

    greenroom.register_provider("plain", Plain)
    busy = httpx.Response(503, headers={"retry-after": "0"})
    mock = Mock("plain", busy, [b'{"said": "ho"}'], name="plain:one", max_retries=1)
    assert rt.spawn("a", llm=mock.model).chat("hi").content == "ho"
    assert mock.bodies == [{"heard": "hi"}] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_requests_share_a_connection(stream):
    ports = set()

    def answer(handler):
        ports.add(handler.client_address[1])
        return reply("gemini", stream, ["ok"])

    with serving(answer) as url:
        for _ in range(3):
            greenroom.model("gemini-x", base_url=url, stream=stream).complete("hi")
    assert len(ports) == 1


def test_a_large_request_arrives_whole_and_without_a_warning(recwarn):
    text = " ".join(map(str, range(300_000)))
    with serving(lambda handler: reply("openai", False, [handler.body["messages"][0]["content"]])) as url:
        assert greenroom.model("gpt-5.4", base_url=url).complete(text)["content"] == text
    assert not [warning for warning in recwarn if "large body" in str(warning.message)]


def test_a_proxy_variable_that_is_no_url_is_named(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:word@127.0.0.1:port")
    with serving(answer_ok) as url, pytest.raises(greenroom.UsageError, match="proxy variable"):
        greenroom.model("gpt-5.4", base_url=url).complete("hi")


def test_proxy_variables_are_honoured(monkeypatch):
    asked = []

    def proxy(handler):
        asked.append(handler.path)
        return answer_ok(handler)

    with serving(proxy) as proxy_url, serving(answer_ok) as url:
        monkeypatch.setenv("http_proxy", proxy_url)
        greenroom.model("gpt-5.4", base_url=url).complete("hi")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        greenroom.model("gpt-5.4", base_url=url).complete("hi")
    assert asked == [f"{url}/chat/completions"]


def test_a_certificate_is_refused_until_it_is_trusted(tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(answer_ok, tls) as url:
        model = greenroom.model("gpt-5.4", base_url=url, max_retries=0)
        with pytest.raises(greenroom.NetworkError, match="CERTIFICATE_VERIFY_FAILED"):
            asyncio.run(model.aio.complete("hi"))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert asyncio.run(model.aio.complete("hi"))["content"] == "ok"
