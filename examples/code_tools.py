"""An agent that previews a rewrite, makes it, and tries the result, in a small project of its own."""

import tempfile
from pathlib import Path

import greenroom
from greenroom.testing import ScriptedModel, call

change = {"pattern": "round($X)", "replacement": "round($X, 2)"}
llm = ScriptedModel(
    call("ast_replace", **change),
    call("ast_replace", **change, dry_run=False),
    call("python_eval", code="from prices import gross\ngross(9.99)"),
    "Prices now keep their cents.",
)

with tempfile.TemporaryDirectory() as project, greenroom.Runtime() as rt:
    Path(project, "prices.py").write_text("def gross(net):\n    return round(net * 1.2)\n")
    agent = rt.spawn("coder", llm=llm, tools=[greenroom.CodeTools(project)])
    reply = agent.chat("Stop rounding prices to whole numbers.")
    while reply.pending:
        print("Approving", reply.pending[0].payload)
        reply = agent.approve(reply.pending[0].id)
    for message in agent.history():
        if message["role"] == "tool":
            print(message["content"])
    print(reply.content)
