"""What a user says in one conversation is recalled in their next, and not in another user's."""

import greenroom
from greenroom.testing import call


def model(prompt):
    last = prompt["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    return call("recall", query=last["content"]) if "?" in last["content"] else call("remember", text=last["content"])


with greenroom.Runtime() as rt:
    support = rt.define("support", llm=model, tools=[greenroom.Memory(lambda call: call.context["user"])])
    support("ticket-1").chat("My printer is a laser model.", context={"user": "user-1"})
    for ticket, user in [("ticket-2", "user-1"), ("ticket-3", "user-2")]:
        print(user, support(ticket).chat("Which printer?", context={"user": user}).content)
