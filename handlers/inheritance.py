"""What a child takes from its parent, whether it is a graph's node, a swarm's member or a sub-agent."""

from __future__ import annotations

from greenroom.handlers.hooks import Hooks
from greenroom.handlers.options import ECHO, Options


def with_defaults_from(parent: Options, child: Options) -> Options:
    """A child that is given as options has its parent's model unless it sets one, and likewise each limit."""
    taken = {"llm": parent.llm if child.llm is ECHO else child.llm, "limits": child.limits.laid_over(parent.limits)}
    return child.replace(given={**child.given, **taken}, **taken)


def with_inherited_middleware(parent: Options, child: Options) -> Options:
    """Every child runs within the runtime's middleware, and within its parent's that has `inherited`.

    An item may pass on only a part of itself, as `for_children`, unless the child has the whole of it anyway.
    """
    whole = {id(item) for item in (*parent.runtime_middleware.items, *child.middleware.items)}
    inherited = [
        item if id(item) in whole else getattr(item, "for_children", item)
        for item in parent.middleware.items
        if getattr(item, "inherited", False)
    ]
    if not (inherited := [*parent.runtime_middleware.items, *inherited]):
        return child
    hooks = Hooks([*inherited, *child.middleware.items])
    return child.replace(runtime_middleware=parent.runtime_middleware, middleware=hooks)
