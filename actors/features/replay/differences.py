"""Comparing a turn with its replay. Both have been through the same reading, so like is compared with like."""

from __future__ import annotations

import difflib
import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Literal

from greenroom.actors.features.replay.player import Take
from greenroom.actors.features.replay.stand_ins import signature
from greenroom.actors.features.replay.turns import RecordedTurn, shared_length
from greenroom.actors.features.timeline.calls import RecordedCall
from greenroom.handlers.playback import CHANGED_ARGUMENTS, PLAYED, REWRITTEN
from greenroom.protocol.data import Json, Record

Compare = Callable[[str, str], object]
Kind = Literal["system", "tools", "messages", "call", "result", "output", "state", "cost"]

_MOST_LINES = 2000
"""Lining up two texts takes quadratic time, so a diff is made of this many lines after those that are the same."""
_SHOWN_LINES = 60
_SHOWN_CHARS = 400
_NOT_COMPARED = ("native", "thinking")


class Difference(Record, frozen=True):
    """One way in which a replay differs from its recording."""

    turn: int
    """Counted from 1. It is 0 for the cost, which is of all the turns."""
    kind: Kind
    summary: str
    recorded: Json = None
    replayed: Json = None

    def __str__(self) -> str:
        heading = f"Turn {self.turn}: {self.summary}" if self.turn else self.summary.capitalize()
        return "\n".join([heading, *(f"    {line}" for line in _diff(self.recorded, self.replayed))])


class Comparison:
    def __init__(self, number: int, take: Take, compare: Compare | None) -> None:
        self._number, self._take, self._compare = number, take, compare
        self.found: list[Difference] = []
        self._agent = ""

    def turns(self, old: RecordedTurn, new: RecordedTurn) -> None:
        take, known = self._take, len(self.found)
        player = take.players.get(new.input.id)
        skipped = player.skipped if player else {}
        functions = [[call for call in turn.calls if call.kind != "model"] for turn in (old, new)]
        functions[0] = [call for call in functions[0] if not _is_inside(call, skipped)]
        is_whole = not take.is_cut_short and not old.was_interrupted
        if not take.is_live:
            self._prompts(old, new, is_whole)
        pairs = [*_paired(*functions)]
        for before, after in pairs:
            if before and after:
                self._calls(before, after)
                if before.kind == "agent" and before.key in old.children and after.key in new.children:
                    self._children(before.name, old.children[before.key], new.children[after.key])
            elif after:
                self._add("call", f"a new call of {_title(after)}", None, after.arguments)
            elif before and is_whole:
                self._add("call", f"{_title(before)} is not called", before.arguments, None)
        if player and player.has_extra_model_call:
            self._add("call", "the model is called more often")
        orders = [[_title(call) for call in calls] for calls in functions]
        if not take.is_live and orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]):
            self._add("call", "the calls come in another order", *orders)
        if is_whole:
            self._outcomes(old, new)
        if is_whole and not take.is_live and len(self.found) == known:
            self._messages(
                "the turn adds other messages", *([each.body for each in t.added.messages] for t in (old, new))
            )
        if take.is_cut_short and not old.was_interrupted and not self.found:
            self._add("call", "the turn waits for something that the recording cannot give")

    def _children(self, name: str, old: RecordedTurn, new: RecordedTurn) -> None:
        outer, self._agent = self._agent, f"{self._agent}in {name}, "
        self.turns(old, new)
        self._agent = outer

    def _prompts(self, old: RecordedTurn, new: RecordedTurn, is_whole: bool) -> None:
        before, after = (
            [call for call in turn.calls if call.kind == "model" and (call.result or call.error)] for turn in (old, new)
        )
        has_other_messages = False
        for one, other in zip(before, after, strict=False):
            self._rewriting(one, other)
            if one.prompt is None or other.prompt is None:
                continue
            for name in {**one.prompt, **other.prompt}:
                was, now = one.prompt.get(name), other.prompt.get(name)
                if was == now:
                    # The next recorded prompts are made from this one. Once they hold the very objects that the
                    # replay's do, comparing them reads only the new messages.
                    one.prompt[name] = now
                    continue
                if was is None and name in one.prompt:
                    continue
                if name == "messages":  # Later prompts hold the same difference.
                    has_other_messages = has_other_messages or self._messages(
                        "the model is sent other messages", was, now
                    )
                elif name == "tools":
                    self._tools(was, now)
                elif name != "system":
                    self._add("tools", f"the prompt's {name} has changed", was, now)
                elif not self._is_same(was, now):
                    self._add("system", "the system prompt has changed", was, now)
        if is_whole and len(after) < len(before):
            self._add("call", "the model is called less often", len(before), len(after))

    def _tools(self, was: Json, now: Json) -> None:
        before, after = ({spec["name"]: spec for spec in specs} for specs in (was or (), now or ()))
        for name in before | after:
            if before.get(name) != after.get(name):
                change = "is new" if name not in before else "is gone" if name not in after else "has changed"
                self._add("tools", f"the tool {name} {change}", before.get(name), after.get(name))
        if before == after:
            self._add("tools", "the tools are offered in another order", [*before], [*after])

    def _messages(self, summary: str, was: Json, now: Json) -> bool:
        start = shared_length(zip(was, now, strict=False))
        before, after = ([_comparable(body) for body in bodies[start:]] for bodies in (was, now))
        if differs := not self._is_same(before, after):
            self._add("messages", summary, before, after)
        return differs

    def _calls(self, old: RecordedCall, new: RecordedCall) -> None:
        title = _title(old)
        if (old.kind, old.name) != (new.kind, new.name):
            summary = f"{_title(new)} is called in place of {title}"
            return self._add("call", summary, {old.name: old.arguments}, {new.name: new.arguments})
        if old.arguments is not None and _signature(old) != _signature(new):
            return self._add("call", f"{title} gets other arguments", old.arguments, new.arguments)
        was_gated, is_gated = (any(each.kind == "approval" for each in call.questions) for call in (old, new))
        if was_gated != is_gated and old.kind == "tool" and PLAYED not in old.notes:
            self._add("call", f"{title} needs {'' if is_gated else 'no '}approval")
        if old.order is not None and not old.ran and new.ran:
            return self._add("call", f"{title} would run, and did not when it was recorded", old.result or old.error)
        if old.kind in ("timer", "agent") or PLAYED in old.notes or old.order is None or new.order is None:
            return None
        if not self._take.root.is_old and old.notes.get(CHANGED_ARGUMENTS) != new.notes.get(CHANGED_ARGUMENTS):
            self._add("call", f"middleware gives {title} other arguments")
        self._rewriting(old, new)
        if not (self._take.is_live and old.kind == "node") and not self._is_same(
            was := _outcome(old), now := _outcome(new)
        ):
            self._add("result", f"{title} gives another result", was, now)
        return None

    def _rewriting(self, old: RecordedCall, new: RecordedCall) -> None:
        if REWRITTEN in old.notes and REWRITTEN not in new.notes:
            self._add("result", f"middleware changed the result of {_title(old)}, and there is none to do so")

    def _outcomes(self, old: RecordedTurn, new: RecordedTurn) -> None:
        if (old.status, old.error and old.error[0]) != (new.status, new.error and new.error[0]):
            was, now = (": ".join(turn.error) if turn.error else turn.reply or turn.output for turn in (old, new))
            return self._add("output", f"the turn ends as {new.status}, and was {old.status}", was, now)
        if not self._is_same(old.reply, new.reply):
            self._add("output", "the reply differs", old.reply, new.reply)
        if not self._is_same(old.output, new.output):
            self._add("output", "the output differs", old.output, new.output)
        if not old.is_old and not self._is_same(old.added.state, new.added.state):
            was, now = ({key: next(iter(value), None) for key, value in t.added.state.items()} for t in (old, new))
            self._add("state", "state is changed differently", was, now)
        return None

    def _is_same(self, was: Json, now: Json) -> bool:
        if was == now or self._compare is None or type(was) is not type(now):
            return bool(was == now)
        if isinstance(was, dict):
            return was.keys() == now.keys() and all(self._is_same(was[key], now[key]) for key in was)
        if isinstance(was, list):
            return len(was) == len(now) and all(map(self._is_same, was, now))
        return isinstance(was, str) and bool(self._compare(was, now))

    def _add(self, kind: Kind, summary: str, recorded: Json = None, replayed: Json = None) -> None:
        self.found.append(Difference(self._number, kind, self._agent + summary, recorded, replayed))


def _is_inside(call: RecordedCall, played: dict[str, str]) -> bool:
    if call.kind == "agent" and played.get(call.key) == "tool":  # A tool asks an agent under its own key.
        return True
    parts = call.key.split(".")
    return any(".".join(parts[:length]) in played for length in range(1, len(parts)))


def _signature(call: RecordedCall) -> bytes:
    return signature(call.kind, call.name, call.arguments)


def _paired(
    old: list[RecordedCall], new: list[RecordedCall]
) -> Iterator[tuple[RecordedCall | None, RecordedCall | None]]:
    """Each new call with the old one that is the same, or else has its name, or else is next of its kind."""
    partners: dict[int, int] = {}
    for hallmark in (_signature, _title, lambda call: call.kind):
        free: defaultdict[object, deque[int]] = defaultdict(deque)
        for place in sorted({*range(len(old))} - {*partners.values()}):
            free[hallmark(old[place])].append(place)
        for place, call in enumerate(new):
            if place not in partners and (alike := free[hallmark(call)]):
                partners[place] = alike.popleft()
    yield from ((old[partners[place]] if place in partners else None, call) for place, call in enumerate(new))
    yield from ((old[place], None) for place in sorted({*range(len(old))} - {*partners.values()}))


def _title(call: RecordedCall) -> str:
    return "the model" if call.kind == "model" else f"the {call.kind} {call.name}"


def _outcome(call: RecordedCall) -> Json:
    if call.error is not None:
        return f"{call.error[0]}: {call.error[1]}"
    if call.kind != "tool" or call.result is None:
        return call.result
    return {"error": call.result["content"]} if call.result["is_error"] else call.result["content"]


def _comparable(body: Json) -> Json:
    return (
        {name: value for name, value in body.items() if name not in _NOT_COMPARED} if isinstance(body, dict) else body
    )


def _diff(was: Json, now: Json) -> list[str]:
    before, after = _lines(was), _lines(now)
    start = max(0, shared_length(zip(before, after, strict=False)) - 2)
    before, after = before[start : start + _MOST_LINES], after[start : start + _MOST_LINES]
    lines = [*difflib.unified_diff(before, after, lineterm="", n=2)][3:]
    pairs = zip("".join(before), "".join(after), strict=False)
    column = max(0, shared_length(pairs) - _SHOWN_CHARS // 4) if len(before) == len(after) == 1 else 0
    shown = ["..." if line.startswith("@@") else f"{line[0]} {_cut(line[1:], column)}" for line in lines[:_SHOWN_LINES]]
    return shown + [f"... and {len(lines) - _SHOWN_LINES} more lines"] * (len(lines) > _SHOWN_LINES)


def _lines(value: Json) -> list[str]:
    if value is None:
        return []
    return (value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)).split("\n")


def _cut(line: str, start: int) -> str:
    """A long line is shown from just before it differs."""
    start = start if len(line) > _SHOWN_CHARS else 0
    return "..." * bool(start) + line[start : start + _SHOWN_CHARS] + "..." * (len(line) > start + _SHOWN_CHARS)
