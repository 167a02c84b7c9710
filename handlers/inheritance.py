"""What a child takes from its parent, whether it is a graph's node, a swarm's member or a sub-agent."""

from __future__ import annotations

import copy

from greenroom.handlers.hooks import Hooks
from greenroom.handlers.options import ECHO, Options


def with_defaults_from(parent: Options, child: Options) -> Options:
    """A child that is given as options has its parent's model unless it sets one, and likewise each limit."""
    taken = {
        "llm": parent.llm if child.llm is ECHO else child.llm,
        "limits": child.limits.laid_over(parent.limits),
    }
    child = copy.copy(child)
    child.given = {**child.given, **taken}
    vars(child).update(taken)
    return child


def with_inherited_middleware(parent: Options, child: Options) -> Options:
    """Every child runs within the runtime's middleware, and within its parent's that has `inherited`."""
    inherited = [item for item in parent.middleware.items if getattr(item, "inherited", False)]
    if inherited := [*parent.runtime_middleware.items, *inherited]:
        child = copy.copy(child)
        child.runtime_middleware = parent.runtime_middleware
        child.middleware = Hooks([*inherited, *child.middleware.items])
    return child
