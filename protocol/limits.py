"""The bounds on what one agent may use."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self

from greenroom.protocol.errors import UsageError

MB = 1024 * 1024


class _Chosen:
    """Remembers which fields were given, since giving the default value is a choice too."""

    _chosen: dict[str, Any]

    def __new__(cls, *_refused: object, **chosen: Any) -> Self:
        made = super().__new__(cls)
        object.__setattr__(made, "_chosen", chosen)
        return made


@dataclass(frozen=True, kw_only=True)
class Limits(_Chosen):
    """What one agent may use. `None` switches a limit off. In a team or a node, one left out is the parent's."""

    rounds: int | None = 25
    """Model calls in one turn. Each follow-up that joins the turn allows as many again."""
    turn_seconds: float | None = None
    """The time that a turn may run without ending or pausing."""
    tool_seconds: float | None = 60
    """The time of one call of a tool or a plain node that sets no `timeout` of its own."""
    model_seconds: float | None = 600
    """The time that a plain `llm` function may take over its reply or, if it streams, over each piece."""
    tool_result_chars: int | None = 32_000
    """A longer result reaches the model as a preview, with a way to read on."""
    message_mb: float | None = 32
    """The size of one message, model reply, function's result, `details` or tool update."""
    state_mb: float | None = 4
    """The size of `state`, as JSON."""
    mailbox: int | None = 10_000
    """Messages waiting for their turn."""
    effects: int | None = 100_000
    """Requests that a script makes of the host in one turn."""
    script_seconds: float | None = 5
    """The time that a user's script or model-written code may compute in one turn. Waiting is not charged."""
    script_memory_mb: float | None = 64
    """The memory of its context."""
    script_stack_kb: int = 512
    """Its stack."""
    script_output_mb: float | None = 16
    """All that it sends the host in one turn: effects, logs and its result."""
    graph_steps: int | None = 1_000
    """Steps of one run of a graph."""
    handoffs: int | None = 10
    """Transfers between the members of a swarm in one turn."""
    depth: int | None = 5
    """Levels of sub-agents below an agent."""
    tasks: int | None = 20
    """Background tasks that one agent has at a time."""
    output_retries: int | None = 2
    """Times that an answer which does not match `output` goes back to the model."""
    restarts: int | None = 5
    """Times in one minute that the supervisor rebuilds a crashed agent before it stops it."""
    recoveries: int | None = 5
    """Times that a turn is continued after its process died."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and (type(value) not in (int, float) or not value >= 0):
                raise UsageError(f"Limits.{field.name} must be a number that is not negative, or None; got {value!r}")

    def laid_over(self, base: Limits) -> Limits:
        """The limits that were given here, and for the rest, those of `base`."""
        return Limits(**base._chosen | self._chosen) if self._chosen else base


def over(amount: float, limit: float | None, unit: int = 1) -> bool:
    """Whether the amount passes a limit that may be switched off."""
    return limit is not None and amount > limit * unit
