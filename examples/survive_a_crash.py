"""A process dies in the middle of a tool call. The next one finishes the turn, and does not charge twice."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import greenroom
from greenroom.testing import ScriptedModel, call


def charge(euros: int) -> str:
    """Charge the customer's card."""
    print(f"Charging {euros} euros, and dying", flush=True)
    os._exit(1)


def serve(store: str) -> None:
    model = ScriptedModel(call("charge", euros=20), lambda prompt: prompt["messages"][-1]["content"], by_prompt=True)
    with greenroom.Runtime(store) as rt:
        reply = rt.spawn("till", llm=model, tools=[charge]).chat("Pay for my order.", key="order-1")
        print("The model was told:", reply.content)


if len(sys.argv) > 1:
    serve(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        store = str(Path(folder, "till.db"))
        subprocess.run([sys.executable, __file__, store], check=False)
        serve(store)
