"""A graph as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count

from greenroom.handlers.features.graphs.control import END, START
from greenroom.handlers.features.graphs.plan import Plan


class Diagram(str):
    """Mermaid text, which a notebook draws."""

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{self}\n```"


def draw(plan: Plan) -> Diagram:
    return Diagram("\n".join(["flowchart TD", *_lines(plan, count(), "    ")]))


def _lines(plan: Plan, numbers: Iterator[int], indent: str) -> Iterator[str]:
    # Names may hold anything, so they appear only as labels.
    ids = {name: f"n{next(numbers)}" for name in (START, *plan.nodes, END)}
    yield f"{indent}{ids[START]}([START])"
    for name, node in plan.nodes.items():
        if node.subgraph is None:
            yield f"{indent}{ids[name]}[{_label(name)}]"
        else:
            yield f"{indent}subgraph {ids[name]} [{_label(name)}]"
            yield from _lines(node.subgraph, numbers, f"{indent}    ")
            yield f"{indent}end"
    yield f"{indent}{ids[END]}([END])"
    for link in plan.links:
        arrow = {"edge": "-->", "join": "==>", "choice": "-.->"}[link.kind]
        label = "" if link.label is None else f"|{_label(link.label)}|"
        targets = [name for name in ids if name not in (START, link.source)] if link.target is None else [link.target]
        for target in targets:
            yield f"{indent}{ids[link.source]} {arrow}{label} {ids[target]}"


def _label(text: str) -> str:
    return '"' + re.sub(r"[^\w .,-]", lambda found: f"#{ord(found[0])};", text or " ") + '"'
