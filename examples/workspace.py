"""An agent fixes a file. A person sees the diff first, and takes the turn back afterwards."""

import tempfile
from pathlib import Path

import greenroom
from greenroom.testing import ScriptedModel, call

llm = ScriptedModel(
    call("search_files", pattern="TAX"),
    call("edit_file", path="prices.py", old="0.19", new="0.20"),
    "The tax is 20%.",
)

with tempfile.TemporaryDirectory() as folder, greenroom.Runtime() as rt:
    Path(folder, "prices.py").write_text("TAX = 0.19\n")
    workspace = greenroom.Workspace(folder)
    agent = rt.spawn("coder", llm=llm, tools=[workspace])

    (question,) = agent.chat("Raise the tax to 20%.").pending
    print(workspace.diff(question))
    print(agent.approve(question.id).content)
    print("Restored:", workspace.undo(agent))
