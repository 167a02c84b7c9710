"""The host's CPU time for MCP calls and the code tools, at a usual size and at ten times that."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from timing import Timer, calling

import greenroom
from greenroom.testing import call

SERVER = """
import sys
from mcp.server.mcpserver import MCPServer
server = MCPServer("bench", log_level="ERROR")
for number in range(int(sys.argv[1])):
    server.add_tool(lambda text: text, name=f"echo{number}")
server.run()
"""
FUNCTION = "def f{0}(a, b):\n    total = old(a, b) + {0}\n    return [total * n for n in range(b)]\n\n\n"


@contextmanager
def timed(what, count=1):
    with Timer() as timer:
        yield
    print(f"{what:48}{timer.cpu * 1000 / count:10.2f} ms", flush=True)


def caller(rt, tools, name, **arguments):
    """A function that runs a turn of one tool call."""
    agent = rt.spawn(f"agent-{len(rt.agents())}", llm=calling(call(name, **arguments)), tools=[tools])
    return lambda: agent.chat("go")


def repeat(what, turn):
    with timed(f"{what}: first turn"):
        turn()
    with timed(f"{what}: later turns", 100):
        for _ in range(100):
            turn()


def project(rt, files, functions):
    with tempfile.TemporaryDirectory() as root:
        for number in range(files):
            Path(root, f"m{number}.py").write_text("".join(map(FUNCTION.format, range(functions))))
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "first"]):
            subprocess.run(["git", *words], cwd=root, check=True, capture_output=True)
        code = greenroom.CodeTools(root, approval=False)
        size = f"{files} files of {functions * 5} lines"
        with timed(f"search for a rare name, {size}"):
            caller(rt, code, "ast_search", pattern="rare($A)")()
        with timed(f"rewrite each function, {size}"):
            caller(rt, code, "ast_replace", pattern="old($$$A)", replacement="new($$$A)", dry_run=False)()
        with timed(f"changes, {size}"):
            assert len(code.changes()) == files * functions


with greenroom.Runtime() as runtime:
    for count in (20, 200):
        server = greenroom.MCP([sys.executable, "-c", SERVER, str(count)])
        repeat(f"MCP with {count} tools", caller(runtime, server, "echo0", text="hi"))
    repeat("python_eval", caller(runtime, greenroom.CodeTools(".", approval=False), "python_eval", code="1 + 1"))
    for shape in ((20, 40), (200, 40), (1, 400), (1, 4000)):
        project(runtime, *shape)
