"""Documents, hosted tools and citations."""

import base64
import json

import httpx
import pytest

import greenroom
from support.wire import FORMATS, Mock, check_types, claude_says, frame

PDF = b"%PDF-1.7\nsome pages"
ENCODED = base64.b64encode(PDF).decode()
URL = "https://tides.test/today"


def note(text: str) -> str:
    """Keep a note."""
    return "kept"


@pytest.mark.parametrize("form", FORMATS)
def test_documents_are_sent_in_the_vendors_types_from_messages_and_results(form, tmp_path):
    (path := tmp_path / "notes.md").write_text("\ufeffÆrø", "utf-8")
    documents = [greenroom.Document(path), greenroom.Document(PDF)]
    messages = [
        {"role": "user", "content": ["Read.", *documents]},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "name": "note", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "c", "content": documents},
    ]
    mock = Mock(form, stream=True)
    mock.model.complete({"system": "Be brief.", "messages": messages})
    check_types(form, mock.bodies[0])
    sent = mock.requests[0].content.decode()
    assert (sent.count("Ærø"), sent.count("notes.md"), sent.count(ENCODED)) == (2, 2, 0 if form == "ollama" else 2)
    assert "image" not in sent and "\ufeff" not in sent


@pytest.mark.parametrize(
    ("form", "name", "source", "cause"),
    [
        ("ollama", None, PDF, "cannot read a PDF"),
        ("openai", "deepseek:deepseek-flash", PDF, "cannot read a PDF"),
        ("openai", None, f"{URL}.pdf", "cannot fetch"),
        ("anthropic", None, f"{URL}.txt", "only if it is a PDF"),
    ],
)
def test_a_document_that_a_model_cannot_have_is_an_error_and_the_conversation_goes_on(rt, form, name, source, cause):
    mock = Mock(form, name=name)
    agent = rt.spawn("a", llm=mock.model)
    with pytest.raises(greenroom.InvalidRequest, match=cause):
        agent.chat(["Read.", greenroom.Document(source)])
    assert agent.chat("Never mind.").content == "ok"


@pytest.mark.parametrize("form", ["openai-responses", "anthropic", "gemini"])
def test_a_documents_url_is_passed_on(form):
    mock = Mock(form, stream=True)
    mock.model.complete({"system": "So.", "messages": [{"role": "user", "content": [greenroom.Document(URL)]}]})
    check_types(form, mock.bodies[0])
    assert URL in mock.requests[0].content.decode()


def test_a_pdf_is_a_document_however_it_is_given_and_survives_an_export(rt):
    agent = rt.spawn("a")
    agent.chat([PDF, greenroom.Image(PDF, "application/pdf"), greenroom.Document(b"a,b", "text/csv")])
    pdf = {"type": "document", "media_type": "application/pdf", "data": ENCODED}
    content = [pdf, pdf, {"type": "document", "media_type": "text/csv", "text": "a,b"}]
    assert rt.spawn("b", history=agent.history()).history()[0]["content"] == content


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: greenroom.Document(b"PK\3\4\0\0"), "neither a PDF nor text"),
        (lambda: greenroom.Document("é".encode("latin-1")), "UTF-8"),
        (lambda: greenroom.Document(b""), "empty"),
        (lambda: greenroom.Document("report.pdf"), "Path"),
        (lambda: greenroom.Document(b"x", "video/mp4"), "PDF or text"),
        (lambda: greenroom.Image(PDF), "Document"),
        (lambda: greenroom.HostedTool("web_search"), "dict"),
        (lambda: greenroom.WebSearch(allowed_domains="a.test"), "list of domains"),
        (lambda: greenroom.WebSearch(allowed_domains=[]), "at least one"),
        (lambda: greenroom.WebSearch(blocked_domains="a.test"), "list of domains"),
        (lambda: greenroom.WebSearch(allowed_domains=["a.test"], blocked_domains=["b.test"]), "cannot go with"),
        (lambda: greenroom.WebSearch(location={"street": "x"}), "city"),
        (lambda: greenroom.model("claude-x", extra_body={"tools": None}), "added to the agent's own"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(make, cause):
    with pytest.raises(greenroom.UsageError, match=cause):
        make()


OPTIONS = {"allowed_domains": ["tides.test"], "max_uses": 2, "location": {"city": "Oslo"}}
BLOCKED = {"blocked_domains": ["ads.test"]}


@pytest.mark.parametrize(
    ("form", "options", "words"),
    [
        ("anthropic", OPTIONS, ['"web_search_20250305"', '"max_uses":2', "tides.test", "Oslo"]),
        ("openai-responses", OPTIONS, ['"type":"web_search"', '"max_tool_calls":2', "tides.test", "Oslo"]),
        ("anthropic", BLOCKED, ['"blocked_domains":["ads.test"]']),
        ("gemini", {}, ['{"googleSearch":{}}', '"includeServerSideToolInvocations":true']),
    ],
)
def test_a_web_search_goes_beside_the_agents_tools(rt, form, options, words):
    mock = Mock(form, stream=True)
    rt.spawn("a", llm=mock.model, system="So.", tools=[note, greenroom.WebSearch(**options)]).chat("hi")
    check_types(form, mock.bodies[0])
    assert all(word in mock.requests[0].content.decode() for word in [*words, '"note"'])


@pytest.mark.parametrize(
    ("form", "options", "cause"),
    [
        ("ollama", {}, "hosted tools"),
        ("openai", {}, "no WebSearch"),
        ("gemini", OPTIONS, "allowed_domains"),
        ("gemini", BLOCKED, "blocked_domains"),
        ("openai-responses", BLOCKED, "blocked_domains"),
    ],
)
def test_a_search_that_cannot_be_made_as_asked_is_not_made(rt, form, options, cause):
    mock = Mock(form)
    with pytest.raises(greenroom.ModelError, match=cause):
        rt.spawn("a", llm=mock.model, tools=[greenroom.WebSearch(**options)]).chat("hi")
    assert not mock.requests


def test_openrouter_gets_blocked_domains_under_its_own_name(rt):
    mock = Mock("openai", name="openrouter:a/b", api_key="test")
    rt.run("hi", llm=mock.model, tools=[greenroom.WebSearch(**BLOCKED)])
    assert mock.bodies[0]["tools"] == [
        {"type": "openrouter:web_search", "parameters": {"excluded_domains": ["ads.test"]}}
    ]


@pytest.mark.parametrize("form", FORMATS[:4])
def test_hosted_tools_and_those_of_extra_body_join_the_agents(rt, form):
    mock = Mock(form, extra_body={"tools": [{"type": "extra"}]})
    agent = rt.spawn("a", llm=mock.model, tools=[note, greenroom.HostedTool({"type": "hosted"})])
    agent.chat("hi")
    agent.chat("again")
    *own, hosted, extra = mock.bodies[1]["tools"]
    assert '"note"' in json.dumps(own) and "hosted" not in json.dumps(own)
    assert (hosted, extra) == ({"type": "hosted"}, {"type": "extra"})


SOURCE = {"url": URL, "title": "Tides"}


def searched(form, stream):
    """An answer that cites one source twice, and the hosted work in it that must go back."""
    if form == "anthropic":
        cited = {"type": "web_search_result_location", "encrypted_index": "WORK", **SOURCE}
        return claude_says(stream, [{"type": "text", "text": "Noon.", "citations": [cited] * 2}])
    if form == "openai":
        said = {"content": "Noon.", "annotations": [{"type": "url_citation", "url_citation": SOURCE}] * 2}
        body = event = {"choices": [{"delta" if stream else "message": said, "finish_reason": "stop"}]}
    elif form == "gemini":
        parts = [{"toolCall": {"id": "WORK"}, "thoughtSignature": "c2ln"}, {"text": "Noon."}]
        grounding = {"groundingChunks": [{"web": {"uri": URL, "title": "Tides"}}] * 2}
        body = event = {
            "candidates": [{"content": {"parts": parts}, "groundingMetadata": grounding, "finishReason": "STOP"}]
        }
    else:
        content = [{"type": "output_text", "text": "Noon.", "annotations": [{"type": "url_citation", **SOURCE}] * 2}]
        body = {"output": [{"type": "web_search_call", "id": "WORK"}, {"type": "message", "content": content}]}
        event = {"type": "response.completed", "response": body}
    return [frame(form, event) if stream else json.dumps(body).encode()]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("form", FORMATS[:4])
def test_a_reply_has_its_sources_and_the_search_goes_back(rt, form, stream):
    mock = Mock(form, searched(form, stream), stream=stream)
    agent = rt.spawn("a", llm=mock.model)
    got = agent.chat("High tide?")
    assert (got.content, [(source.url, source.title) for source in got.citations]) == ("Noon.", [(URL, "Tides")])
    assert agent.chat("Thanks").citations == ()
    assert (b"WORK" in mock.requests[1].content) == (form != "openai")


def test_citations_and_thinking_pass_through_middleware_and_a_wrapped_model(rt):
    cited = {"type": "page_location", "document_index": 0, "document_title": "a.pdf"}
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "So.", "citations": [cited]},
    ]
    model = Mock("anthropic", claude_says(True, blocks)).model
    got = rt.spawn("a", llm=lambda prompt: model(prompt), middleware=[greenroom.Retry()]).chat("hi")
    assert (got.thinking, got.to_dict()["citations"]) == ("hm", [{"url": None, "title": "a.pdf"}])


def test_a_hosted_tool_that_needs_the_application_to_act_is_an_error():
    body = {"output": [{"type": "computer_call", "call_id": "c"}]}
    with pytest.raises(greenroom.ModelError, match="computer_call"):
        Mock("openai-responses", httpx.Response(200, json=body)).model.complete("hi")
