"""Short ways to build graphs."""

from itertools import pairwise

from greenroom import END, START, Graph


def chain(reducers=None, **nodes):
    """Nodes in a row. A node is an action, or an (action, settings) pair."""
    graph = _with_nodes(reducers, nodes)
    for source, target in pairwise([START, *nodes, END]):
        graph.add_edge(source, target)
    return graph


def parallel(reducers=None, **nodes):
    """Nodes that all run in the first step."""
    graph = _with_nodes(reducers, nodes)
    for name in nodes:
        graph.add_edge(START, name).add_edge(name, END)
    return graph


def logs(name, ran=None):
    """A node that adds its name to the state's `log`, and to the list `ran`."""

    def node(state):
        if ran is not None:
            ran.append(name)
        return {"log": [name]}

    return node


def _with_nodes(reducers, nodes):
    graph = Graph(reducers)
    for name, node in nodes.items():
        action, settings = node if isinstance(node, tuple) else (node, {})
        graph.add_node(name, action, **settings)
    return graph
