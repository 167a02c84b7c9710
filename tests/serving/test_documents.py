import base64

import pytest

from support.serving import post

PDF = base64.b64encode(b"%PDF-1.7 the invoice").decode()
STORED = {"type": "document", "media_type": "application/pdf", "data": PDF}


def send(client, protocol, part):
    messages = [{"role": "user", "content": [part]}]
    if protocol == "openai":
        return client.post("/v1/chat/completions", json={"model": "alice", "messages": messages})
    if protocol == "ag-ui":
        return client.post("/ag-ui?agent=alice", json={"threadId": "t", "runId": "r", "messages": messages})
    return post(client, "chat", "alice", message=[part])


@pytest.mark.parametrize(
    ("protocol", "part", "expected"),
    [
        ("json", STORED, STORED),
        (
            "json",
            {"type": "document", "media_type": "text/csv", "data": base64.b64encode("é,1".encode()).decode()},
            {"type": "document", "media_type": "text/csv", "text": "é,1"},
        ),
        (
            "openai",
            {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}},
            STORED | {"name": "a.pdf"},
        ),
        (
            "ag-ui",
            {"type": "document", "source": {"type": "data", "mimeType": "application/pdf", "value": PDF}},
            STORED,
        ),
    ],
)
def test_a_document_reaches_the_model(client, model, protocol, part, expected):
    assert send(client, protocol, part).status_code == 200
    assert model.prompts[0]["messages"][0]["content"] == [expected]


@pytest.mark.parametrize(
    ("protocol", "part"),
    [
        ("json", {"type": "document", "url": "http://127.0.0.1/a.pdf"}),
        ("json", STORED | {"media_type": "application/zip"}),
        ("json", STORED | {"data": "a.pdf"}),
        ("openai", {"type": "file", "file": {"file_id": "file-1"}}),
        ("ag-ui", {"type": "document", "source": {"type": "url", "value": "http://127.0.0.1/a.pdf"}}),
    ],
)
def test_a_document_that_is_not_inline_or_not_readable_is_refused(client, model, protocol, part):
    assert send(client, protocol, part).status_code == 400 and not model.prompts
