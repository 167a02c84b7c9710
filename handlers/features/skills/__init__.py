"""What an agent takes from folders: the options `skills`, `prompts` and `extensions`."""

from __future__ import annotations

from typing import Any

from greenroom.handlers.feature import Feature
from greenroom.handlers.features.skills.commands import CommandTable
from greenroom.handlers.features.skills.extensions import Extension
from greenroom.handlers.features.skills.skills import Skills
from greenroom.handlers.features.skills.templates import Templates
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import to_toolbox

_LOADERS = {"skills": Skills, "prompts": Templates, "extensions": Extension}


def feature(options: Options) -> Feature:
    loaded: dict[str, Any] = {
        name: given if isinstance(given, load) else load(given)
        for name, load in _LOADERS.items()
        if (given := options.given.get(name)) is not None
    }
    table = CommandTable(command for each in loaded.values() for command in each.commands)
    tools = to_toolbox([loaded["skills"]] if "skills" in loaded else [])
    extension = loaded.get("extensions")
    runs_commands = bool(extension and extension.commands)
    return Feature(
        given=loaded,
        tools=tools.plus(extension.tools) if extension else tools,
        middleware=extension.hooks if extension else (),
        scripts=("commands",) if runs_commands else (),
        effects={"command": table.run} if runs_commands else {},
        route=table.route,
        reads_history=False,
        exports={"commands": table, "status": extension.status_parts if extension else []},
    )
