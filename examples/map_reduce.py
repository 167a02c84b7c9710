"""Map-reduce: `Send` runs one node for each document, all at once, and a reducer gathers the results."""

from collections import Counter

import greenroom
from greenroom import END, START, Graph, Send

DOCUMENTS = {
    "monday": "the deploy failed and the rollback worked",
    "tuesday": "the deploy worked",
    "wednesday": "the cache failed after the deploy",
}


def split(state):
    return [Send("count", text) for text in state["documents"].values()]


def count(text):
    return {"counts": Counter(word for word in text.split() if len(word) > 3)}


def add_counts(total, more):
    return Counter(total) + Counter(more)


def report(state):
    return {"top": Counter(state["counts"]).most_common(3)}


graph = Graph(reducers={"counts": add_counts})
graph.add_node("count", count)
graph.add_node("report", report)
graph.add_conditional_edges(START, split, ["count"])
graph.add_edge("count", "report")
graph.add_edge("report", END)

top = greenroom.spawn("words", graph=graph).invoke({"documents": DOCUMENTS}).output["top"]
assert top[0] == ["deploy", 3]
for word, times in top:
    print(f"{word}: {times}")
