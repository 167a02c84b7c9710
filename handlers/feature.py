"""The seam for features. A feature is a function that takes the options so far and returns a `Feature`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.effect import Handler, TurnView
from greenroom.handlers.hooks import Hooks
from greenroom.handlers.models.fitting import FitPrompt
from greenroom.handlers.options import NOTHING, Conclude, Options, Prepare, Route, ToolSource
from greenroom.protocol.conversation.state import State


class Feature(msgspec.Struct, frozen=True, kw_only=True):
    """What one feature adds to an agent."""

    scripts: tuple[str, ...] = ()
    """The names of files in `agent_scripts/`, to load after those that the agent has."""
    source: tuple[str, str] | None = None
    """The text and the file name of a user's script, which then runs on top of them."""
    effects: Mapping[str, Handler] = NOTHING
    """Handlers, by the kind of effect that a script asks for."""
    tools: ToolSource | None = None
    middleware: Sequence[object] = ()
    """It runs inside the agent's own."""
    settings: Mapping[str, Any] = NOTHING
    """Plain fields of `Options` to replace, such as `system`."""
    given: Mapping[str, Any] = NOTHING
    """Its own options as it has read them, so that changing another option reads no file again."""
    route: Route | None = None
    preparations: tuple[Prepare, ...] = ()
    options_for: Callable[[TurnView], Options] | None = None
    """Gives the options that a new effect runs with, if they vary within a turn."""
    fit_prompt: FitPrompt | None = None
    prompt_start: Callable[[State], int] | None = None
    """Gives the position before which no later prompt without a window holds a message."""
    reads_history: bool = True
    """Whether it may look, in a chat, at messages that are not in the prompt. If so, waking loads them all."""
    conclude: Conclude | None = None
    children: tuple[Options, ...] = ()
    """The options of the agents and roles that it runs."""
    exports: Mapping[str, Any] = NOTHING
    """What its own public calls need later, such as the plan of a graph."""

    def added_to(self, options: Options) -> Options:
        hooks = options.middleware
        return options.replace(
            given={**options.given, **self.given},
            program=_extended(options.program, self.scripts, self.source),
            effects={**options.effects, **self.effects},
            tools=options.tools if self.tools is None else options.tools.plus(self.tools),
            middleware=Hooks([*hooks.items, *self.middleware]) if self.middleware else hooks,
            routes=(*options.routes, self.route) if self.route else options.routes,
            preparations=options.preparations + self.preparations,
            conclusions=(self.conclude, *options.conclusions) if self.conclude else options.conclusions,
            options_for=self.options_for or options.options_for,
            fit_prompt=self.fit_prompt or options.fit_prompt,
            prompt_start=self.prompt_start or options.prompt_start,
            reads_history=self.reads_history or options.reads_history,
            children=options.children + self.children,
            exports={**options.exports, **self.exports},
            **self.settings,
        )


@lru_cache(256)
def _extended(program: Script, names: tuple[str, ...], source: tuple[str, str] | None) -> Script:
    return Script(program.loops + builtin(*names).loops, *source or (program.source, program.filename))
