"""Agents that work together: swarms, supervisors, sub-agents and peers."""

from __future__ import annotations

from msgspec.structs import replace

from greenroom.handlers.feature import Feature
from greenroom.handlers.features.teams.asking import Roster
from greenroom.handlers.features.teams.sub_agent import SubAgent
from greenroom.handlers.features.teams.supervisor import Supervisor
from greenroom.handlers.features.teams.swarm import Swarm
from greenroom.handlers.options import Options, expect

__all__ = ["SubAgent", "Supervisor", "Swarm", "feature"]


def feature(options: Options) -> Feature:
    """For the options `team` and `peers`."""
    team = expect("team", options.given.get("team"), Swarm | Supervisor | None, "a Swarm or a Supervisor")
    added: Feature = Feature() if team is None else team.feature(options)
    directory = Roster(options.given.get("peers", ()), team.members if isinstance(team, Swarm) else {})
    return replace(added, scripts=("teams", *added.scripts), effects={**added.effects, "ask": directory.ask})
