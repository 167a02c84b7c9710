"""What an agent takes from folders: the options `skills`, `prompts` and `extensions`."""

from __future__ import annotations

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.features.skills.commands import CommandTable
from greenroom.handlers.features.skills.extensions import Extension
from greenroom.handlers.features.skills.skills import Skills
from greenroom.handlers.features.skills.templates import Templates
from greenroom.handlers.hooks import Hooks
from greenroom.handlers.options import Options
from greenroom.handlers.tools.toolbox import to_toolbox

_LOADERS = {"skills": Skills, "prompts": Templates, "extensions": Extension}


def apply(options: Options) -> None:
    # What was loaded takes the place of the paths, so that changing another option reads no file again.
    given = options.given = dict(options.given)
    loaded = [name for name in _LOADERS if name in given]
    for name in loaded:
        if not isinstance(given[name], _LOADERS[name]):
            given[name] = _LOADERS[name](given[name])
    table = CommandTable(command for name in loaded for command in given[name].commands)
    options.commands = table
    if "skills" in given:
        options.tools = options.tools.plus(to_toolbox([given["skills"]]))
    if extension := given.get("extensions"):
        options.tools = options.tools.plus(extension.tools)
        options.middleware = Hooks([*options.middleware.items, *extension.hooks])
        if extension.commands:
            options.program = Script(options.program.loops + builtin("commands").loops)
            options.effects = {**options.effects, "command": table.run}
