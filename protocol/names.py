"""Agents' names. One of a kind is `kind/key`, escaped so that no two kinds and keys give the same name."""

from __future__ import annotations

from urllib.parse import unquote

from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import UsageError

_MAX_BYTES = 1024
_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "~": "%7E"})
_CHILD = "/~"
RUN_PREFIX = "~once/"
"""No key gives such a name, so a run belongs to no tenant."""
TASK = "/~~"
"""Marks a background task: a child that outlives the turn which started it. A role's own `~` is escaped."""


def check_name(name: object, what: str = "a name") -> str:
    if not isinstance(name, str) or not name or name != clean_text(name) or len(name.encode()) > _MAX_BYTES:
        raise UsageError(f"{what} is text of 1 to {_MAX_BYTES} bytes; got {name!r:.80}")
    return name


def name_in_kind(kind: str, key: object) -> str:
    return check_name(f"{kind.translate(_ESCAPES)}/{check_name(key, 'a key').translate(_ESCAPES)}")


def run_name(time: float, unique: str, kind: str) -> str:
    """Runs sort by when they began, so that old ones can be found."""
    return f"{RUN_PREFIX}{round(time):012}.{unique}" + (f"/{kind.translate(_ESCAPES)}" if kind else "")


def is_run(name: str) -> bool:
    """Whether the conversation lasts for only one turn."""
    return name.startswith(RUN_PREFIX) and _CHILD not in name


def kind_of(name: str) -> str:
    """The kind that a name would belong to, or an empty string."""
    if is_run(name):
        return unquote(name.removeprefix(RUN_PREFIX).partition("/")[2])
    kind, _, key = name.partition("/")
    if "%" not in name:  # Nothing is escaped, as is usual.
        return kind if key and "/" not in key and "~" not in name else ""
    return unquote(kind) if key and name == "/".join(unquote(part).translate(_ESCAPES) for part in (kind, key)) else ""


def children_prefix(parent: str) -> str:
    """What the names of all an agent's descendants start with."""
    return parent + _CHILD


def child_name(parent: str, role: str, request_id: str) -> str:
    return f"{children_prefix(parent)}{role.translate(_ESCAPES)}.{request_id}"


def task_name(agent: str, tool: str, task_id: str) -> str:
    return f"{agent}{TASK}{tool}.{task_id}"


def caller_of(name: str) -> str:
    """The agent whose call is being run under this name. A task runs its parent's."""
    return lasting_name(name) if TASK in name and depth_of(name) == 1 else name


def depth_of(name: str) -> int:
    """How many ancestors an agent has."""
    return name.count(_CHILD)


def lasting_name(agent: str) -> str:
    """A child's name is new for each task, so what must outlast the task goes by its topmost ancestor's."""
    return agent.partition(_CHILD)[0]


def definition_of(agent: str) -> str:
    """The part of a name that many conversations share: the kind of `kind/key`, or the role of `parent/~role.id`."""
    if is_run(agent):
        return kind_of(agent).translate(_ESCAPES) or RUN_PREFIX.rstrip("/")
    _, is_child, role = agent.rpartition(_CHILD)
    return role.rpartition(".")[0] if is_child else agent.partition("/")[0] or agent


def check_own_name(name: object) -> None:
    """Check a name that a user gives to an agent."""
    if depth_of(check_name(name)):
        raise UsageError(f"a name cannot hold {_CHILD!r}, which marks a sub-agent's; got {name!r:.80}")
