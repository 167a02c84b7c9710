"""A recorded prompt holds only how it differs from the last: its agent's, or that of a child of the same name."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from greenroom.actors.features.replay.turns import RecordedTurn, shared_length
from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.actors.journal import prompts
from greenroom.actors.journal.turn_log import Attempt
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import Json, JsonObject


class _Unread(NamedTuple):
    """A prompt's messages, as the pieces that the journal has of them."""

    frame: list[Any]
    pieces: list[Any]
    history: History
    texts: Mapping[bytes, Any]

    def read(self, pieces: list[Any]) -> list[Json]:
        prompt = prompts.rebuild(Attempt(self.frame, pieces), self.history, self.texts)
        assert prompt is not None
        messages: list[Json] = prompt["messages"]
        return messages


def unread_prompt(attempt: Attempt, history: History, texts: Mapping[bytes, Any]) -> JsonObject | None:
    """A prompt for `Shortener`. To list all the messages of every prompt would take quadratic time."""
    if attempt.pieces is None or attempt.frame is None:
        return None
    prompt = prompts.rebuild(Attempt(attempt.frame, []), history, texts)
    return prompt and prompt | {"messages": _Unread(attempt.frame, attempt.pieces, history, texts)}


class Shortener:
    """Give it turns in order, with prompts from `unread_prompt`."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[JsonObject, int]] = {}
        """Each role's last prompt, and how many messages that has."""

    def shorten(self, turn: RecordedTurn) -> None:
        for role, each, prompt in _prompts(turn, ""):
            last, length = self._last.get(role, ({}, 0))
            gone, added = _endings(last.get("messages"), prompt["messages"])
            alike = shared_length(zip(gone, added, strict=False))
            self._last[role] = prompt, length - len(gone) + len(added)
            same = [name for name in prompt if name != "messages" and name in last and last[name] == prompt[name]]
            changed = {name: value for name, value in prompt.items() if name not in same}
            kept = length - len(gone) + alike
            each.prompt = {"same": same, "kept": kept, "new": changed | {"messages": added[alike:]}}


def _endings(old: _Unread | None, new: _Unread) -> tuple[list[Json], list[Json]]:
    """The messages of each, after those that their pieces show to be the same."""
    if old is None:
        return [], new.read(new.pieces)
    if old.history is not new.history:
        return old.read(old.pieces), new.read(new.pieces)
    count = shared_length(zip(old.pieces, new.pieces, strict=False))
    was, now = [*old.pieces[count:]], [*new.pieces[count:]]
    match was, now:
        case [[start, stop], *_], [[new_start, new_stop], *_] if start == new_start:
            was[0], now[0] = [min(stop, new_stop), stop], [min(stop, new_stop), new_stop]
    return old.read(was), new.read(now)


class Restorer:
    """Give it a recording's turns in order."""

    def __init__(self) -> None:
        self._last: dict[str, JsonObject] = {}

    def restore(self, turn: RecordedTurn) -> None:
        for role, each, change in _prompts(turn, ""):
            last = self._last.get(role, {"messages": []})
            messages = last["messages"][: change["kept"]] + change["new"]["messages"]
            whole = {name: last[name] for name in change["same"]} | change["new"] | {"messages": messages}
            each.prompt = self._last[role] = whole


def _prompts(turn: RecordedTurn, role: str) -> Iterator[tuple[str, RecordedCall, Any]]:
    for each in turn.calls:
        if each.prompt is not None:
            yield role, each, each.prompt
        if each.kind == "agent" and each.key in turn.children:
            yield from _prompts(turn.children[each.key], f"{role}/{each.name}")
