"""Options that are laid over an agent's own: those of a swarm's member, or of a supervisor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from greenroom.handlers.configuring import changed
from greenroom.handlers.feature import Feature
from greenroom.handlers.options import Options, expect
from greenroom.handlers.tools.tool import Tool
from greenroom.handlers.tools.toolbox import Toolbox
from greenroom.protocol.conversation.messages import is_identifier
from greenroom.protocol.errors import UsageError


def check_team(what: str, team: object, prefix: str) -> Mapping[str, Any]:
    """A dict whose names can each end a tool's name."""
    if not isinstance(team, Mapping) or not team:
        raise UsageError(f"{what} is a dict of name to options, with at least one entry; got {team!r:.80}")
    for name in team:
        if not (isinstance(name, str) and name and is_identifier(prefix + name)):
            raise UsageError(f"a name in {what} is 1 to {64 - len(prefix)} letters, digits, _ or -; got {name!r:.80}")
    return team


def read_options(whose: str, given: object, own: Sequence[str] = ()) -> Options:
    """Check a dict of options, less the keys in `own`, which are the caller's to read."""
    plain = expect(whose, given, Mapping, "a dict of options")
    try:
        return changed(None, {name: value for name, value in plain.items() if name not in own})
    except UsageError as error:
        raise UsageError(f"{whose}: {error}") from None


def read_role(whose: str, given: object, allowed: Sequence[str], own: Sequence[str] = ()) -> Options:
    role = read_options(whose, given, own)
    if others := role.given.keys() - allowed:
        raise UsageError(
            f"{whose} cannot have its own {min(others)!r}, which belongs to the whole agent, so give it to spawn. "
            f"It can have {', '.join([*allowed, *own])}"
        )
    return role


def as_feature(role: Options, tools: Sequence[Tool], options: Options, name: str = "") -> Feature:
    """The role's system prompt, tools and middleware follow the agent's. What else it sets replaces the agent's."""
    settings = {each: getattr(role, each) for each in role.given.keys() - {"tools", "middleware"}} | {
        "limits": role.limits.laid_over(options.limits),
        "system": "\n\n".join(filter(None, (options.system, role.system))),
        "role": name,
    }
    toolbox = Toolbox([*role.tools.entries, *((None, tool) for tool in tools)])
    return Feature(settings=settings, tools=toolbox, middleware=role.middleware.items, preparations=role.preparations)
