import json
import sys
import threading
import zlib
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from greenroom import MCP
from support import PATIENCE, raw_mcp_server
from support.tool_sets import obedient, offered, use


def page(*tools, **more):
    return {"tools": [{"name": t, "inputSchema": {"type": "object"}} if type(t) is str else t for t in tools], **more}


def spawn(rt, pages, **options):
    server = MCP(
        [sys.executable, "-S", raw_mcp_server.__file__, json.dumps(pages)], connect_timeout=PATIENCE, **options
    )
    return rt.spawn("a", llm=obedient, tools=[server])


@pytest.mark.parametrize(
    "pages",
    [
        {"first": page("a", nextCursor=""), "": page("b")},
        {"first": page(nextCursor="2"), "2": page("a", "b")},
        {"first": page("a", "b", nextCursor="")},
        {"first": page("a", "b", nextCursor=""), "": page("a", "b", nextCursor="")},
    ],
    ids=["empty cursor", "empty page", "empty cursor refused", "first page again"],
)
def test_every_page_is_listed_once(rt, pages):
    assert offered(spawn(rt, pages)) == ["a", "b"]


def test_a_faulty_tool_costs_only_itself(rt, caplog):
    usable = [
        {"name": "untyped", "inputSchema": {"properties": {"x": {"type": "string"}}}},
        {"name": "bare", "description": None},
        {"name": "decorated", "inputSchema": {}, "annotations": 5, "outputSchema": {"type": "arry"}},
    ]
    faulty = [
        {"name": "array", "inputSchema": {"type": "array"}},
        {"name": "misspelt", "inputSchema": {"properties": {"x": {"type": "strng"}}}},
        {"inputSchema": {}},
        None,
    ]
    agent = spawn(rt, {"first": page(*faulty, *usable)}, approval=["array", "misspelt"])
    assert [use(agent, name) for name in offered(agent)] == ["ran"] * 3
    assert "tool='array'" in caplog.text and "tool='misspelt'" in caplog.text


def test_a_result_is_checked_against_its_output_schema_and_kept(rt):
    def tool(name, **fields):
        return {"name": name, "inputSchema": {}, "outputSchema": {"type": "object", "properties": fields}}

    number = {"type": "number"}
    agent = spawn(rt, {"first": page(tool("echo", n=number), tool("plain", n=number))})
    assert use(agent, "echo", n=1) == '{"n":1}' and not agent.history()[-2].get("is_error")
    result = use(agent, "echo", n="one")
    assert result.startswith("The tool ran, but its result does not match") and result.endswith('{"n":"one"}')
    assert agent.history()[-2]["is_error"]
    assert use(agent, "plain").endswith("it has no structured content\nran")


def test_too_many_tools_are_refused_by_name(rt, caplog):
    assert offered(spawn(rt, {"first": page(*[{}] * 2001)})) == []
    assert "more than 2000 tools" in caplog.text


@contextmanager
def serving(pages, media_type, compress):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if "id" in request else 202)
            self.send_header("content-type", media_type)
            if compress:
                self.send_header("content-encoding", "gzip")
            self.end_headers()
            if "id" not in request:
                return
            gzip, is_event = zlib.compressobj(1, wbits=31), "event" in media_type
            with suppress(OSError):
                self.wfile.write(b"data: " * is_event)
                for piece in raw_mcp_server.answer(request, pages):
                    self.wfile.write(gzip.compress(piece.encode()) if compress else piece.encode())
                self.wfile.write(gzip.flush() if compress else b"\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}/mcp"
        finally:
            http.shutdown()


def check_flood(agent, limit="over the limit of 64 MB"):
    result = use(agent, "flood")
    assert limit in result and "outcome is unknown" in result
    assert use(agent, "a") == "ran"


@pytest.mark.slow
def test_an_endless_line_is_cut_off_and_the_next_call_works(rt):
    check_flood(spawn(rt, {"first": page("a", "flood")}))


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
def test_an_endless_body_is_cut_off(rt, compress):
    with serving({"first": page("a", "flood")}, "application/json", compress) as url:
        check_flood(rt.spawn("a", llm=obedient, tools=[MCP(url=url)]))


@pytest.mark.slow
def test_an_endless_event_is_cut_off(rt):
    with serving({"first": page("a", "flood")}, "text/event-stream", False) as url:
        check_flood(rt.spawn("a", llm=obedient, tools=[MCP(url=url)]), str(64 * 2**20))


@pytest.mark.slow
def test_a_long_listing_is_refused_by_name(rt, caplog):
    long = {"name": "a", "description": "x" * 2**20}
    pages = {str(n or "first"): page(long, nextCursor=str(n + 1)) for n in range(100)}
    with serving(pages, "application/json", False) as url:
        assert offered(rt.spawn("a", llm=obedient, tools=[MCP(url=url)])) == []
    assert "over the limit of 16 MB" in caplog.text
