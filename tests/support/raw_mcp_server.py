"""A server with no SDK, which can break the protocol: `raw_mcp_server.py PAGES`.

PAGES is a JSON object of cursor to page, with the first page under "first". A call of `flood` never ends its line.
"""

import itertools
import json
import sys


def answer(request, pages):
    """The pieces of the response's text."""
    params, response = request.get("params") or {}, {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "initialize":
        about = {"name": "raw", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif request["method"] == "tools/list":
        result = pages.get(params.get("cursor", "first"))
    elif request["method"] == "tools/call" and params["name"] == "flood":
        return itertools.repeat("x" * 2**20)
    elif request["method"] == "tools/call" and params["name"] == "echo":
        result = {"content": [], "structuredContent": params["arguments"]}
    else:
        result = {"content": [{"type": "text", "text": "ran"}]} if request["method"] == "tools/call" else None
    response |= {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    return [json.dumps(response), "\n"]


if __name__ == "__main__":
    print("A banner, which is not JSON.")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            sys.stdout.writelines(answer(request, json.loads(sys.argv[1])))
            sys.stdout.flush()
