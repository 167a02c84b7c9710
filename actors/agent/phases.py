"""What an agent can be doing. Each phase holds just the data that exists in it. `docs/architecture.md` draws them."""

from __future__ import annotations

from typing import ClassVar

from msgspec import Struct

from greenroom.actors.journal.journal import Journal
from greenroom.actors.turn.turn import Launch, RunningTurn
from greenroom.handlers.concurrency.clock import Timer


class Phase(Struct, frozen=True, eq=False):
    is_busy: ClassVar[bool] = True
    """False if it lasts until a message comes from outside, and nobody waits for that."""


class Unloaded(Phase, frozen=True):
    journal: ClassVar[None] = None


class Loaded(Phase, frozen=True):
    """The phases in which the conversation is in memory."""

    journal: Journal


class Writing(Loaded, frozen=True):
    """The phases that end when a write does."""

    mark: int


class Asleep(Unloaded, frozen=True):
    """The conversation is only in the store."""

    is_busy: ClassVar[bool] = False


class Loading(Unloaded, frozen=True):
    """A task reads the conversation, or what is new of it."""


class Resting(Loaded, frozen=True):
    is_busy: ClassVar[bool] = False


class Idle(Resting, frozen=True):
    """There is nothing to do."""


class Paused(Resting, frozen=True):
    """The open turn cannot go on here for now, most often because it waits for a person."""


class Following(Resting, frozen=True):
    """Another runtime owns the conversation."""

    timer: Timer | None
    """Brings the next look at the store, if callers wait."""

    @property
    def is_busy(self) -> bool:  # type: ignore[override]
        return self.timer is not None


class Flushing(Writing, frozen=True):
    """What is unwritten is being stored, so that the store can be read again."""


class Reviewing(Loaded, frozen=True):
    """A task finds out whether the open turn can go on."""

    answers: tuple[str, ...]
    """The settled questions that it will see."""


class Claiming(Writing, frozen=True):
    """Nothing of a turn runs until the record that makes it this runtime's is stored."""

    launch: Launch


class Running(Loaded, frozen=True):
    turn: RunningTurn


class Closing(Loaded, frozen=True):
    """The turn has stopped running, and a task stops its children and withdraws its questions."""

    turn: RunningTurn


class Finishing(Writing, frozen=True):
    """Nobody is told of a turn's end or pause until it is stored."""

    turn: RunningTurn


class Editing(Writing, frozen=True):
    result: object


class Releasing(Writing, frozen=True):
    """The agent is stopping, and leaves its unfinished work to whoever comes next."""


class Erasing(Unloaded, frozen=True):
    """The agent has stopped, and keeps its name while a task erases it."""


class Stopped(Unloaded, frozen=True):
    is_busy: ClassVar[bool] = False


ASLEEP = Asleep()
WITH_TURN = (Running, Closing, Finishing)
KEEP_WARM = (Closing, Finishing, Reviewing, Paused, Flushing, Loading, Claiming)
"""Those between a pause and the answer that ends it."""
ENDED = (Erasing, Stopped)
