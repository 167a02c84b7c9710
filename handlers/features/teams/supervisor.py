"""A supervisor: an agent with one tool for each of its workers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from greenroom.handlers.feature import Feature
from greenroom.handlers.features.teams.roles import as_feature, check_team, read_role
from greenroom.handlers.features.teams.sub_agent import SubAgent
from greenroom.handlers.options import Options

_PREFIX = "delegate_to_"
_OWN_OPTIONS = ("llm", "system", "tools", "middleware", "limits", "output", "window")


class Supervisor:
    """The option `team`: the supervisor talks to the user, gives tasks to workers, and takes their answers back.

    Args:
        options: The supervisor's `llm`, `system`, `tools`, `middleware`, `limits`, `output` and `window`.
        workers: By name, a dict of options, an agent, or a `SubAgent`. Each becomes the tool `delegate_to_<name>`.
    """

    def __init__(self, options: Mapping[str, Any], workers: Mapping[str, Any]) -> None:
        self._role = read_role("the supervisor", options, _OWN_OPTIONS)
        self._tools = [
            (worker if isinstance(worker, SubAgent) else SubAgent(worker, name=name)).renamed(name, _PREFIX)
            for name, worker in check_team("workers", workers, _PREFIX).items()
        ]

    def feature(self, options: Options) -> Feature:
        """What makes an agent the supervisor."""
        return as_feature(self._role, self._tools, options)
