"""Tools that the provider runs itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from greenroom.handlers.checks import check_count
from greenroom.protocol.data import JsonObject, to_plain
from greenroom.protocol.errors import UsageError

WEB_SEARCH = "greenroom_web_search"
"""The type in the spec of a `WebSearch`, which each format turns into its own tool."""
_PLACES = ("city", "region", "country", "timezone")


class HostedTool:
    """A tool that the provider runs, as its API describes it: `HostedTool({"codeExecution": {}})` for Gemini."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        if not isinstance(spec, Mapping) or not spec:
            raise UsageError(f"a hosted tool is a dict, as in the provider's list of tools; got {spec!r:.80}")
        self.spec: JsonObject = to_plain(dict(spec), "the hosted tool")


class WebSearch(HostedTool):
    """The provider's own web search. A provider that lacks one of the given options refuses it.

    Anthropic and OpenRouter take every option, Responses all but `blocked_domains`, and Gemini and Groq none.

    Args:
        allowed_domains: Search only these.
        blocked_domains: Never search these.
        max_uses: The most searches in one request. Responses counts the calls of all hosted tools.
        location: Where the user is: any of `city`, `region`, `country` and `timezone`.
    """

    def __init__(
        self,
        *,
        allowed_domains: Sequence[str] | None = None,
        blocked_domains: Sequence[str] | None = None,
        max_uses: int | None = None,
        location: Mapping[str, str] | None = None,
    ) -> None:
        check_count("max_uses", max_uses, 1, optional=True)
        domains = {"allowed_domains": allowed_domains, "blocked_domains": blocked_domains}
        for name, given in domains.items():
            if given is not None and not (isinstance(given, list | tuple) and all(type(d) is str for d in given)):
                raise UsageError(f"{name} is a list of domains; got {given!r:.80}")
        if allowed_domains is not None and (blocked_domains or not allowed_domains):
            raise UsageError("allowed_domains needs at least one domain, and cannot go with blocked_domains")
        if location is not None and not (isinstance(location, Mapping) and set(location) <= set(_PLACES)):
            raise UsageError(f"location is a dict with any of {', '.join(_PLACES)}; got {location!r:.80}")
        options = {**domains, "max_uses": max_uses, "location": location and {"type": "approximate", **location}}
        super().__init__({"type": WEB_SEARCH} | {name: value for name, value in options.items() if value})
