"""Making a prompt's tools fit a model's rules on the way out, and undoing that in the calls that come back."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from greenroom.handlers.providers.formats.parts import digest
from greenroom.handlers.providers.formats.tool_schemas import portable
from greenroom.handlers.providers.provider import Provider
from greenroom.handlers.tools.hosted import WEB_SEARCH
from greenroom.protocol.conversation.messages import to_arguments
from greenroom.protocol.data import JsonObject, decode, encode
from greenroom.protocol.errors import ModelError


class Alias(NamedTuple):
    """What a tool, and those of its parameters that differ, are called on the other side."""

    name: str
    parameters: dict[str, str]


Aliases = dict[str, Alias]


def fit(provider: Provider, given: JsonObject) -> tuple[JsonObject, Aliases]:
    """The prompt to send, and what `renamed` needs to give the reply's calls their real names."""
    prompt = {"system": "", "tools": [], **given}
    if hosted := prompt.pop("hosted_tools", None):
        prompt["hosted_tools"] = [_hosted(provider, spec) for spec in hosted]
    if not prompt["tools"]:
        return prompt, {}
    profile = provider.profile
    prompt["tools"], outward, inward = _fit_tools(encode(prompt["tools"]), profile.tool_name, profile.parameter_name)
    if outward:
        prompt["messages"] = [
            message | {"tool_calls": [renamed(call, outward) for call in message["tool_calls"]]}
            if "tool_calls" in message
            else message
            for message in prompt["messages"]
        ]
    if choice := provider.settings.tool_choice:
        choice = outward[choice].name if choice in outward else choice
        if choice in ("auto", "none") or provider.can_force_calls:
            prompt["tool_choice"] = choice
        else:  # It is the same in every request, so the cached prefix holds.
            wanted = "one of your tools" if choice == "required" else f"the tool {choice}"
            prompt["system"] = f"{prompt['system']}\n\nCall {wanted} before you answer each message.".lstrip()
    return prompt, inward


def renamed(call: Mapping[str, Any], aliases: Aliases) -> Mapping[str, Any]:
    if not isinstance(call.get("name"), str) or (alias := aliases.get(call["name"])) is None:
        return call
    changed = {**call, "name": alias.name}
    with suppress(ValueError):  # Broken arguments are reported when the call is read.
        if alias.parameters and call.get("arguments"):
            arguments = to_arguments(call["arguments"])
            changed["arguments"] = {alias.parameters.get(name, name): value for name, value in arguments.items()}
    return changed


def _hosted(provider: Provider, spec: JsonObject) -> JsonObject:
    if not provider.takes_hosted_tools:
        raise ModelError(f"{provider.model} cannot have hosted tools, such as WebSearch: its API has none")
    if spec.get("type") != WEB_SEARCH:
        return spec
    options = {name: value for name, value in spec.items() if name != "type"}
    tool = provider.web_search(options)
    if options:  # A search that ignored its limits would be worse than none.
        raise ModelError(f"the WebSearch of {provider.model} has no {' or '.join(options)}; leave that out")
    return tool


@lru_cache(maxsize=32)
def _fit_tools(encoded: bytes, tool_rule: str, parameter_rule: str) -> tuple[list[JsonObject], Aliases, Aliases]:
    """The tools to send, with aliases for each direction. Most requests have the tools of the one before."""
    tools: list[JsonObject] = decode(encoded)
    outward: Aliases = {}
    inward: Aliases = {}
    for tool in tools:
        name, schema = tool["name"], portable(tool.get("parameters", {}))
        sent = {key: _legal(key) for key in schema["properties"] if not re.fullmatch(parameter_rule, key)}
        if sent:
            schema["properties"] = {sent.get(key, key): value for key, value in schema["properties"].items()}
            schema["required"] = [sent.get(key, key) for key in schema.get("required", ())]
        tool.update(name=name if re.fullmatch(tool_rule, name) else _legal(name), parameters=schema)
        if sent or tool["name"] != name:
            outward[name] = Alias(tool["name"], sent)
            inward[tool["name"]] = Alias(name, {alias: key for key, alias in sent.items()})
    return tools, outward, inward


def _legal(name: str) -> str:
    """A name that every model takes. The digest keeps it apart from the others."""
    readable = re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")
    return f"_{readable[:53]}_{digest(name)}"
