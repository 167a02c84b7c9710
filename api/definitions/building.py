"""Turning a definition's names and data into an agent's options, within what the application allows."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from typing import Any

from greenroom.definitions.errors import blame
from greenroom.definitions.inheritance import Definition
from greenroom.handlers.configuring import changed
from greenroom.handlers.options import Options, expect
from greenroom.handlers.schema import Untrusted
from greenroom.handlers.tools.toolbox import to_toolbox
from greenroom.protocol.data import JsonObject
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import Limits, over

_MAX_NAMES_SHOWN = 20


class Builder:
    def __init__(
        self, tools: object, handlers: object, models: object, graphs: object, shared: Mapping[str, Any]
    ) -> None:
        if "trusted" in shared:
            raise UsageError("load has no option trusted: a definition's script always runs in the sandbox")
        toolbox = to_toolbox(() if tools is None else tools)
        if any(name is None and item in toolbox.sets for name, item in toolbox.entries):
            raise UsageError("a tool set needs a name for definitions to use: give tools={'name': tool_set}")
        sets = {name: item for name, item in toolbox.entries if name and item in toolbox.sets}
        self._tools = sets | toolbox.own.by_name
        self._handlers = changed(None, {"handlers": handlers}).given.get("handlers", {})
        self._models = expect("models", models, Mapping | None, "a dict of name to model")
        self._graphs = expect("graphs", graphs, Mapping | None, "a dict of name to graph") or {}
        self._shared = changed(None, shared)
        self._default_model = shared.get("llm")

    def build(self, definition: Definition) -> Options:
        """Each field is applied by itself, so that an error can name it."""
        options, fields = self._shared, definition.fields
        steps: dict[str, Callable[[JsonObject], Mapping[str, Any]]] = {
            "goal": self._system,
            "model" if "model" in fields else "settings": self._model,
            "limits": self._limits,
            "output": lambda fields: {"output": Untrusted(fields["output"])},
            "tools" if "tools" in fields else "memory": self._toolbox,
            "handlers": lambda fields: {
                "handlers": {name: _look_up("handler", name, self._handlers) for name in fields["handlers"]}
            },
            "script": lambda fields: {"script": fields["script"]},
            "graph": lambda fields: {"graph": _look_up("graph", fields["graph"], self._graphs)},
            "signals": self._signals,
            "schedules": _schedules,
        }
        for field, step in steps.items():
            if field in fields:
                with blame(definition.origin(field), field):
                    options = changed(options, step(fields))
        if self._models and "model" not in fields and not options.given.keys() & {"llm", "team", "graph"}:
            names = ", ".join(sorted(map(str, self._models))[:_MAX_NAMES_SHOWN])
            with blame(definition.origin("id"), "model"):
                raise UsageError(f"it is missing; name one of {names}, or give load a default with llm=")
        return options

    def _system(self, fields: JsonObject) -> JsonObject:
        about = f"You are {fields['name']}. {fields['description']}\n\nYour goal: {fields['goal']}"
        return {"system": "\n\n".join(filter(None, (self._shared.system, about, fields.get("system", "").strip())))}

    def _model(self, fields: JsonObject) -> JsonObject:
        llm = fields.get("model", self._default_model)
        if "model" in fields and self._models is not None:
            llm = _look_up("model", fields["model"], self._models)
        if not (settings := _without_nulls(fields.get("settings", {}))):
            return {"llm": llm}
        if not isinstance(llm, str):
            raise UsageError("settings apply only to a model string; this agent's model is the application's own")
        from greenroom.handlers.providers.model import model

        return {"llm": model(llm, **settings)}

    def _limits(self, fields: JsonObject) -> JsonObject:
        limits = self._shared.limits
        for name, value in fields["limits"].items():
            if over(value, getattr(limits, name)):
                raise UsageError(f"{name} is {value}, which is over the application's {getattr(limits, name)}")
        return {"limits": Limits(**fields["limits"]).laid_over(limits)}

    def _toolbox(self, fields: JsonObject) -> JsonObject:
        tools = to_toolbox({name: _look_up("tool", name, self._tools) for name in fields.get("tools", ())})
        if fields.get("memory"):
            from greenroom.memory import Memory

            tools = tools.plus(to_toolbox([Memory()]))
        return {"tools": tools}

    def _signals(self, fields: JsonObject) -> JsonObject:
        from greenroom.handlers.features.triggers import Signal

        signals = []
        for name, given in fields["signals"].items():
            handler, function = given.get("handler"), given.get("function")
            if (handler is None) == (function is None):
                raise UsageError(f"{name!r:.80} needs either a handler or a function")
            if function and "script" not in fields:
                raise UsageError(f"{name!r:.80} names the function {function!r:.80}, but there is no script")
            target = function or _look_up("handler", handler, self._handlers)
            schema = given.get("schema")
            signals.append(Signal(name, target, schema=None if schema is None else Untrusted(schema)))
        return {"signals": signals}


def _schedules(fields: JsonObject) -> JsonObject:
    from greenroom.handlers.features.triggers import Schedule

    return {"schedules": [Schedule(**_without_nulls(given)) for given in fields["schedules"]]}


def _without_nulls(fields: JsonObject) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}


def _look_up(kind: str, name: str, registered: Mapping[Any, Any]) -> Any:
    if name not in registered:
        names = sorted(map(str, registered))
        close = difflib.get_close_matches(name[:80], names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(names[:_MAX_NAMES_SHOWN]) or 'none'}"
        raise UsageError(f"the application has registered no {kind} named {name!r:.80}; {hint}")
    return registered[name]
