"""Agents that work together: swarms, supervisors, sub-agents and peers."""

from __future__ import annotations

from greenroom.agent_scripts import Script, builtin
from greenroom.handlers.features.teams.asking import Directory
from greenroom.handlers.features.teams.sub_agent import SubAgent
from greenroom.handlers.features.teams.supervisor import Supervisor
from greenroom.handlers.features.teams.swarm import Handoff, Swarm
from greenroom.handlers.options import Options, expect

__all__ = ["Handoff", "SubAgent", "Supervisor", "Swarm", "apply"]


def apply(options: Options) -> None:
    """Act on the options `team` and `peers`."""
    team = expect("team", options.given.get("team"), Swarm | Supervisor | None, "a Swarm or a Supervisor")
    is_swarm = isinstance(team, Swarm)
    if team is not None:
        team.equip(options)
    directory = Directory(options.given.get("peers", ()), team.members if is_swarm else {})
    options.effects = {**options.effects, "ask": directory.ask}
    options.program = Script(
        options.program.loops + (builtin("teams", "swarm") if is_swarm else builtin("teams")).loops
    )
