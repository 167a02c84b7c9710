"""Before a deploy: which stored tasks could the new code not continue?"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import cast

from greenroom.actors.features.tasks.accounts import TaskCall
from greenroom.actors.features.tasks.rows import DATA, ENTRY, TaskEntry
from greenroom.actors.journal.records import SEPARATOR, TASKS, unpack
from greenroom.actors.stores.base import Store
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import Toolbox


async def stranded_tasks(
    store: Store,
    options_of: Callable[[str], Options | None],
    obstacles_in: Callable[[str, Options | None], Awaitable[list[str]]],
) -> list[tuple[str, str]]:
    """The agent and the reason, for each. `obstacles_in` checks an open turn, such as the one that runs a task."""
    rows, found = dict(await store.scan(TASKS)), []
    for entry in (TaskEntry(*unpack(value)) for key, value in rows.items() if SEPARATOR + ENTRY in key):
        options = options_of(entry.agent)
        if reason := _obstacle(entry, rows[entry.row(DATA)[1]], options):
            reasons = [reason]
        else:
            reasons = await obstacles_in(entry.name, options) if entry.status == "running" else []
        found += [
            (entry.agent, f"its background task {entry.id} ({entry.tool}) cannot go on: {why}") for why in reasons
        ]
    return found


def _obstacle(entry: TaskEntry, data: bytes, options: Options | None) -> str | None:
    if options is None:
        return "no agent or kind of that name is defined"
    if entry.status != "running":
        return None
    tool = next((each for each in cast(Toolbox, options.tools).fixed_tools() if each.name == entry.tool), None)
    if tool is None:
        return "the tool is gone"
    if tool.fingerprint != entry.fingerprint:
        return "the tool has changed its parameters"
    if TaskCall(*unpack(data)).has_deps_object and "deps" not in options.given:
        return "it was given a deps object, and the agent has no deps function"
    return None
