"""The kinds of node: a function, a model, an agent, a script's function and a subgraph."""
