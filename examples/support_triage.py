"""Support triage with a swarm: a ticket goes to a specialist, who still has it after a restart.

The models are plain functions, so this runs offline. For real ones, give `llm="anthropic:claude-sonnet-5-6"` once, to
`define`, and leave it out of the members.
"""

import tempfile
from pathlib import Path

import greenroom
from greenroom.testing import call


@greenroom.tool(approval=True)
def refund(order: str) -> str:
    """Refund an order in full."""
    return f"Order {order} is refunded."


def service_status() -> str:
    """Whether the site is working."""
    return "Logins are slow, and a fix is on its way."


def topic(prompt):
    asked = next(message["content"] for message in reversed(prompt["messages"]) if message["role"] == "user")
    return "billing" if "charged" in asked else "tech"


def triage(prompt):
    return call(f"transfer_to_{topic(prompt)}")


def specialist(name, work):
    def model(prompt):
        last = prompt["messages"][-1]
        if topic(prompt) != name:
            return triage(prompt)
        return last["content"] if last["role"] == "tool" and not last["content"].startswith("Transferred") else work

    return model


SUPPORT = greenroom.Swarm(
    {
        "triage": {"llm": triage, "system": "Send the customer to the right specialist."},
        "billing": {
            "llm": specialist("billing", call("refund", order="A-1042")),
            "description": "Charges and refunds.",
            "tools": [refund],
            "handoffs": ["tech"],
        },
        "tech": {
            "llm": specialist("tech", call("service_status")),
            "description": "Faults and outages.",
            "tools": [service_status],
            "handoffs": ["billing"],
        },
    }
)


def show(event):
    if event.type == "handoff":
        print(f"  [{event.source} -> {event.target}]")


def open_ticket(runtime):
    return runtime.define("support", team=SUPPORT, subscribers=[show])("ticket-17")


with tempfile.TemporaryDirectory() as folder:
    store = Path(folder) / "support.db"

    with greenroom.Runtime(store) as runtime:
        print("Customer: I was charged twice.")
        (question,) = open_ticket(runtime).chat("I was charged twice.").pending
        print("Waiting for approval of", question.payload)

    with greenroom.Runtime(store) as runtime:
        ticket = open_ticket(runtime)
        print("Billing:", ticket.approve(question.id, by="the duty manager").content)
        print("Customer: Also, I cannot log in.")
        print("Tech:", ticket.chat("Also, I cannot log in.").content)

        speakers = [message["member"] for message in ticket.history() if message["role"] == "assistant"]
        assert speakers == ["triage", "billing", "billing", "billing", "tech", "tech"]
