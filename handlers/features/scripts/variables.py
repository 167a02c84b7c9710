"""Code mode's variables. They live in the conversation's private state, so they follow branches and restarts."""

from __future__ import annotations

from greenroom.handlers.effect import Effect, TurnView
from greenroom.protocol.conversation.state import Patch, State

_PREFIX = "code."
_REVISION = "code"


def load(effect: Effect) -> dict[str, str]:
    """Each variable's source, as it was when this call first began: a replay must not see a sibling's changes."""
    state = effect.turn.state
    revision = state.private.get(_REVISION, 0)
    if "revision" not in effect.notes:
        effect.note("revision", revision)
    elif effect.notes["revision"] != revision:
        version = state.version
        while version is not None:
            version, private, patch = version
            if private and patch.get(_REVISION) == effect.notes["revision"] + 1:
                break
        state = State(version)
    return _read(state)


def save(turn: TurnView, changes: dict[str, str | None], budget: int) -> list[str]:
    """Store what a call has changed, smallest first. Returns the names that there was no room for."""
    kept = _read(turn.state)
    used = sum(len(name) + len(source) for name, source in kept.items() if name not in changes)
    patch: Patch = {}
    crowded_out = []
    for name, source in sorted(changes.items(), key=lambda change: len(change[1] or "")):
        if source is not None and used + len(name) + len(source) > budget:
            crowded_out.append(name)
            source = None
        used += 0 if source is None else len(name) + len(source)
        if source != kept.get(name):
            patch[_PREFIX + name] = source
    if patch:
        turn.patch(True, patch | {_REVISION: turn.state.private.get(_REVISION, 0) + 1})
    return crowded_out


def _read(state: State) -> dict[str, str]:
    return {key.removeprefix(_PREFIX): text for key, text in sorted(state.private.items()) if key.startswith(_PREFIX)}
