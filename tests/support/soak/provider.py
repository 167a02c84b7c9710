"""A provider on loopback that answers the last message, and fails in some way about one time in three."""

import json
import random
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.wire import is_streamed, reply

TIMEOUT = 1
_FAULTS = [400, 429, 500, "hang up", "cut", "garble", "stall"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    chance = random.Random(0)

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"])).decode()
        texts = ["answer ", "to ", re.findall(r"remote:\d+", request)[-1]]
        pieces = reply(self.path.split("/")[1], is_streamed(self.path, json.loads(request)), texts)
        fault = self.chance.choice(_FAULTS) if self.chance.random() < 1 / 3 else None
        self.close_connection = fault in ("hang up", "cut", "stall")
        if fault == "hang up":
            return
        if isinstance(fault, int):
            pieces = [b'{"error": {"message": "not now"}}']
        elif fault == "garble":
            pieces[len(pieces) // 2] = b'data: {"cho\xff\n\n'
        body = b"".join(pieces)
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("retry-after", "0")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.close_connection else body)
        if fault == "stall":
            time.sleep(TIMEOUT * 1.5)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def faulty_provider():
    """Its URL. The first part of a request's path names the wire format."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
