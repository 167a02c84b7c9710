"""What agents can be given beyond a model and tools. The engine names none of these: they register themselves here.

Each package has a function `feature(options)`, and is imported when an option first calls for it.
"""

from __future__ import annotations

from importlib import import_module
from typing import cast

from greenroom.handlers.configuring import register_feature
from greenroom.handlers.effect import Effect
from greenroom.handlers.feature import Feature
from greenroom.handlers.features.default_compaction import fit_when_needed, summarised
from greenroom.handlers.options import Options
from greenroom.handlers.services import Tasks
from greenroom.handlers.tools.toolbox import Toolbox
from greenroom.protocol.data import Json
from greenroom.protocol.names import is_run


def _register(package: str, *names: str, slow: bool = False) -> None:
    register_feature(lambda options: import_module(f"{__name__}.{package}").feature(options), *names, slow=slow)


def _tasks(options: Options) -> Feature | None:
    is_wanted = any(tool.policy.background for tool in cast(Toolbox, options.tools).fixed_tools())
    return import_module(f"{__name__}.tasks").feature(options) if is_wanted else None


async def _wait_for_tasks(effect: Effect, _payload: Json) -> None:
    """Every agent has this, since a turn that began with a background tool asks for it even once that is gone."""
    if is_run(effect.turn.agent):
        await effect.turn.service(Tasks).wait(effect)


_ALWAYS = Feature(
    effects={"tasks": _wait_for_tasks}, fit_prompt=fit_when_needed, prompt_start=summarised, reads_history=False
)

# They are folded in this order.
register_feature(lambda _: _ALWAYS)
_register("dependencies", "deps")
_register("validation", "validate")
_register("compaction", "compaction")
_register("skills", "skills", "prompts", "extensions", slow=True)
_register("teams", "team", "peers")
_register("graphs", "graph")
_register("triggers", "signals", "schedules")
_register("scripts", "script", "handlers", "trusted", slow=True)
register_feature(_tasks, "tools", "team")
