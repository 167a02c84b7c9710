"""Running the command line, against a model that does what the user's message says."""

import io
import json
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import greenroom
from greenroom.cli import main
from support import PATIENCE

paid = []


@greenroom.tool(approval=True)
def pay(amount: int) -> str:
    """Send money."""
    paid.append(amount)
    return f"paid {amount}"


def ask_name() -> str:
    """Ask a person."""
    return f"they said {greenroom.interrupt('Your name?')}"


TOOLS = [pay, ask_name]


class Obedient(BaseHTTPRequestHandler):
    """`call NAME JSON` calls a tool, `stall` never ends, `fail` is refused, `cut` is cut, the rest is said back."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        text = messages[-1]["content"]
        self.send_response(400 if text == "fail" else 200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        if text == "fail":
            self.wfile.write(b'{"error": {"message": "no \\u001b[2J way"}}')
        elif text == "stall":
            self.emit({"content": "so far"})
            with suppress(OSError):
                self.rfile.read(1)
        elif text == "cut":
            self.emit({"content": "Transfer 10"}, "length")
        elif text.startswith("call "):
            _, name, arguments = text.split(" ", 2)
            call = {"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}
            self.emit({"tool_calls": [call]}, "tool_calls")
        else:
            self.emit({"content": f"{messages[0]['role']} {len(messages)}: "})
            self.emit({"content": text}, "stop")

    def emit(self, delta, finish=None, **more):
        event = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})
        self.wfile.write(f"data: {event}\n\n".encode() + (b"data: [DONE]\n\n" if finish else b""))

    def log_message(self, *arguments):
        pass


class Scripted(Obedient):
    """Takes the server's next step: a list of texts, calls as `(name, arguments)`, and events to wait for."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append(json.loads(body))
        step, calls, streams = self.server.steps.pop(0), 0, self.server.requests[-1].get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        if not streams:
            choice = {"index": 0, "message": {"role": "assistant", "content": "".join(step)}, "finish_reason": "stop"}
            self.wfile.write(json.dumps({"choices": [choice]}).encode())
            return
        with suppress(OSError):
            for piece in step:
                if isinstance(piece, str):
                    self.emit({"content": piece})
                elif isinstance(piece, tuple):
                    function = {"name": piece[0], "arguments": json.dumps(piece[1])}
                    self.emit({"tool_calls": [{"index": calls, "id": f"c{calls}", "function": function}]})
                    calls += 1
                else:
                    piece.wait(PATIENCE)
            self.emit({}, "tool_calls" if calls else "stop", usage={"prompt_tokens": 1000, "completion_tokens": 50})


@contextmanager
def model_server(monkeypatch, handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.steps, server.requests = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        yield server
        server.shutdown()


@contextmanager
def obedient_model(monkeypatch):
    """The options of `greenroom chat` that use it."""
    with model_server(monkeypatch, Obedient):
        yield ["--model", "openai:obedient", "--tools", "support.cli:TOOLS"]


def command_line(monkeypatch, capsys, folder):
    """A function that runs a command in this process, and gives its status, output and errors."""
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder / "data"))
    monkeypatch.setattr("sys.path", list(sys.path))
    for name in ("GREENROOM_STORE", "GREENROOM_KEY"):
        monkeypatch.delenv(name, raising=False)
    paid.clear()

    def run(*words, stdin=""):
        data = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data), "cp1252"))  # As a pipe is on Windows.
        return main(list(map(str, words))), *capsys.readouterr()

    return run
