"""A script that pauses for approval, and finishes in another runtime."""

import tempfile
from pathlib import Path

import greenroom

SCRIPT = """
async function payAll(invoices) {
  const batch = crypto.randomUUID();
  const results = await Promise.allSettled(invoices.map((amount) => host.tool("pay", { amount })));
  return { batch, results: results.map((result) => result.value ?? result.reason.message) };
}
"""


@greenroom.tool(approval=lambda arguments: arguments["amount"] > 100)
def pay(amount: int) -> str:
    """Pay an invoice."""
    print("paying", amount)
    return f"paid {amount}"


with tempfile.TemporaryDirectory() as folder:
    store = Path(folder) / "agents.db"
    with greenroom.Runtime(store) as rt:
        (question,) = rt.spawn("payer", script=SCRIPT, tools=[pay]).call("payAll", [20, 500]).pending
        print("waiting for", question.payload)
    with greenroom.Runtime(store) as rt:
        print(rt.spawn("payer", script=SCRIPT, tools=[pay]).approve(question.id).output)
