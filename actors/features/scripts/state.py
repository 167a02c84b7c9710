"""Keeps a script's `state` and its tools' in step, in a way that replays."""

from __future__ import annotations

from greenroom.actors.turn.view import OpenTurn
from greenroom.protocol.conversation.state import Patch, State, Version
from greenroom.protocol.data import Json, parse, to_json
from greenroom.protocol.errors import LimitExceeded, ScriptError
from greenroom.protocol.limits import MB, over

_DRAFT = "state"
"""The key of the notes that hold the draft. Each is `=key`: [text, how many patches the script had seen]."""

Texts = dict[str, str | None]


class ScriptState:
    """Tools patch `state` as they end. A script writes a draft, which becomes a patch only if it finishes."""

    def __init__(self, turn: OpenTurn) -> None:
        self._turn = turn
        self._patches: list[Patch] = []
        self._version = turn.log.start_state
        self._last_shown: Patch = {}
        self._sized: tuple[Version, int] | None = None
        self.shown = 0
        """How many of this turn's patches the script has seen."""
        if notes := turn.log.notes.get(_DRAFT):
            self._catch_up()
            patched_at = {key: count for count, patch in enumerate(self._patches, 1) for key in patch}
            for name, (text, shown) in notes.items():
                if patched_at.get(name[1:], 0) <= shown:
                    turn.working_state.write(name[1:], text)

    def begin(self) -> Texts:
        """The state that the turn began with, for a new context."""
        self.shown = 0
        self._catch_up()
        return _to_texts((State(self._turn.log.start_state) if self._patches else self._turn.state).values)

    def news(self, count: int | None) -> Texts:
        """What tools have changed since the last step: all of it, or in a replay, up to the recorded `count`."""
        self._catch_up()
        unseen = self._patches[self.shown : count]
        self.shown += len(unseen)
        self._last_shown = {key: text for patch in unseen for key, text in patch.items()}
        return _to_texts(self._last_shown)

    def yield_to_tools(self) -> None:
        """A tool's value has replaced the script's own in the context, so it does in the draft too."""
        turn = self._turn
        for key in self._last_shown.keys() & turn.working_state.draft.keys():
            turn.working_state.write(key, turn.state.values.get(key))
            self._sized = None

    def write(self, changes: Json, finishing: bool) -> None:
        """Take the keys that the script has changed, each as JSON text, or `None` if it is gone."""
        turn = self._turn
        if type(changes) is not dict or not all(text is None or type(text) is str for text in changes.values()):
            raise ScriptError("the script sent a malformed change of state")
        patch = {key: None if text is None else _normalise(key, text) for key, text in changes.items()}
        size = self._size_with(patch)
        if over(size, turn.limits.state_mb, MB):
            raise LimitExceeded(f"state would take {size} bytes, over Limits.state_mb={turn.limits.state_mb}")
        for key, text in patch.items():
            turn.working_state.write(key, text)
            if not finishing:
                turn.note(_DRAFT, f"={key}", [text, self.shown])
        if finishing:  # In the step's own write, since a replay does not repeat this.
            self.keep()

    def keep(self) -> None:
        """Store the draft."""
        turn = self._turn
        draft, turn.working_state.draft = turn.working_state.draft, {}
        if draft:
            turn.patch(False, draft)

    def _size_with(self, patch: Patch) -> int:
        """Counted afresh only after a tool's change, so that a small write costs little however large the state."""
        turn = self._turn
        if self._sized is None or self._sized[0] is not turn.state.version:
            self._sized = turn.state.version, _size(turn.working_state.texts(turn))
        replaced = {key: turn.working_state.draft.get(key, turn.state.values.get(key)) for key in patch}
        self._sized = turn.state.version, self._sized[1] + _size(patch) - _size(replaced)
        return self._sized[1]

    def _catch_up(self) -> None:
        version, newer = self._turn.state.version, []
        while version is not None and version is not self._version:
            version, private, patch = version
            if not private:
                newer.append(patch)
        self._patches += reversed(newer)
        self._version = self._turn.state.version


def _size(texts: Patch) -> int:
    return sum(len(key) + len(text) for key, text in texts.items() if text is not None)


def _to_texts(patch: Patch) -> Texts:
    return {key: None if text is None else text.decode() for key, text in patch.items()}


def _normalise(key: str, text: str) -> bytes:
    """The text as Python would write it, so that a tool which only reads a value is not seen to change it."""
    try:
        return to_json(parse(text), "state")
    except ValueError as error:
        raise ScriptError(f"state[{key!r:.80}] cannot be stored: {error}") from None
