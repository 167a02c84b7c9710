"""Incident response: gather evidence in parallel, ask before a rollback, and get the approval in another process."""

import operator
import subprocess
import sys
import tempfile

import greenroom
from greenroom import END, START, Command, Graph


def read_logs(state):
    print("reading the logs")
    return {"evidence": [f"{state['service']} has logged timeouts since version 42"]}


async def read_metrics(state):
    print("reading the metrics")
    return {"evidence": ["the error rate is 14%"]}


def diagnose(prompt):
    """Stands in for a model such as "anthropic:claude-sonnet-5-6"."""
    return "Version 42 is the likely cause." if "version 42" in prompt["messages"][0]["content"] else "Unknown."


def decide(state):
    if greenroom.interrupt(f"{state['diagnosis']} Roll {state['service']} back?"):
        return Command(goto="roll_back")
    return Command(update={"outcome": "left to the person on call"}, goto=END)


def roll_back(state):
    print("rolling back")
    return {"outcome": "rolled back to version 41"}


graph = Graph(reducers={"evidence": operator.add})
graph.add_node("logs", read_logs, retries=2, timeout=30)
graph.add_node("metrics", read_metrics, retries=2, timeout=30)
graph.add_node("diagnose", llm=diagnose, system="Name the likely cause.", reads="evidence", writes="diagnosis")
graph.add_node("decide", decide, goto=["roll_back", END])
graph.add_node("roll_back", roll_back)
graph.add_edge(START, "logs")
graph.add_edge(START, "metrics")
graph.add_edge(["logs", "metrics"], "diagnose")
graph.add_edge("diagnose", "decide")
graph.add_edge("roll_back", END)


def open_incident(store):
    with greenroom.Runtime(store) as rt:
        reply = rt.spawn("incident-7", graph=graph).invoke({"service": "checkout"})
        print(f"{reply.status}: {reply.pending[0].payload}", flush=True)


def approve(store):
    with greenroom.Runtime(store) as rt:
        incident = rt.spawn("incident-7", graph=graph)
        (question,) = incident.pending()
        state = incident.approve(question.id, by="on-call").output
        assert len(state["evidence"]) == 2
        print(f"outcome: {state['outcome']}")


if len(sys.argv) > 1:
    approve(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as folder:
        open_incident(f"{folder}/incidents.db")
        subprocess.run([sys.executable, __file__, f"{folder}/incidents.db"], check=True)
