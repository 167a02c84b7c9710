"""A turn's log, read as the calls that it made to the world: what each was given, and what it gave back.

Prompts, recordings, replays and regenerated turns all rest on this one reading.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from greenroom.actors.features.children import ANSWER, ASKED, JOURNAL
from greenroom.actors.journal.reading import PastTurn, turns_in
from greenroom.actors.journal.records import unpack
from greenroom.actors.journal.turn_log import Attempt, Failure, TurnLog
from greenroom.handlers import playback as notes
from greenroom.handlers.effect import Held
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.playback import CallKind
from greenroom.handlers.tools.call import CALL
from greenroom.handlers.tools.clipping import whole_text
from greenroom.handlers.tools.result import render
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.data import Json, JsonObject, decode
from greenroom.protocol.errors import ModelError, rebuild
from greenroom.protocol.replies import Decision, Question
from greenroom.protocol.usage import ModelCall

Settled = Mapping[str, tuple[Question, Decision]]
"""By the question's id."""
ReadPrompt = Callable[[Attempt, History], JsonObject | None]


class Asked(msgspec.Struct):
    kind: str
    payload: Json
    decision: Decision


class RecordedCall(msgspec.Struct, omit_defaults=True):
    """One effect may make several, such as a model's call that is tried twice, or a tool's that asks an agent."""

    key: str
    kind: CallKind
    name: str
    arguments: Json = None
    prompt: JsonObject | None = None
    result: Json = None
    error: list[Any] | None = None
    """Its kind, its message, and perhaps an HTTP status."""
    order: int | None = None
    """Its place among the turn's results, or `None` if it never finished."""
    ran: bool = True
    """False for a tool's call that was refused or denied."""
    state: dict[str, list[Json]] = {}
    """For each key of `state` that it changed: the change's place in the turn, then the value unless it is gone."""
    questions: list[Asked] = []
    usage: list[ModelCall] = []
    notes: JsonObject = {}
    """What `handlers/playback.py` says of its rewriting and its window."""


_KEPT_NOTES = (notes.CHANGED_ARGUMENTS, notes.REWRITTEN, notes.REWRITTEN_BY_SCRIPT, notes.WINDOW, notes.PLAYED)


def is_effect(key: str) -> bool:
    """Staged messages and notes on the whole turn have keys too."""
    return key.replace(".", "").isdecimal()


def by_number(key: str) -> list[int]:
    return [int(part) for part in key.split(".")]


def shown_input(turn: PastTurn) -> Json:
    """The input as turn middleware let it through, or `None` if it never did. As it arrived, it may hold a secret."""
    log = turn.log
    has_passed = log.request.admitted is not None or "" in log.steps or turn.length > log.start_length
    return log.request.final_input if has_passed else None


def node_names(log: TurnLog) -> dict[str, str]:
    """By key. A graph's checkpoint names the nodes of its next step, which take the next numbers."""
    names: dict[str, str] = {}
    for scope, checkpoints in log.checkpoints.items():
        outer = f"{names.get(scope.removesuffix('.'), '')}/" if scope else ""
        for checkpoint in checkpoints:
            tasks = checkpoint.value.get("tasks", ()) if isinstance(checkpoint.value, dict) else ()
            for offset, (name, *_) in enumerate(tasks, 1):
                names[f"{scope}{checkpoint.number + offset}"] = outer + name
    return names


def attempts_of(log: TurnLog, drafts: Iterable[str] = ()) -> dict[str, list[Attempt]]:
    """By key, what each model call was sent. `drafts` are the keys of those that have yet to leave a record."""
    fed = {f"{scope}{given}" for scope, steps in log.steps.items() for step in steps for given in step[1]}
    keys = [*drafts]
    for key, result in log.results.items():
        if isinstance(result, Failure):
            is_reply = isinstance(rebuild(result.kind, ""), ModelError) and key not in log.notes
        else:  # A message that a script writes is never fed to it.
            is_reply = isinstance(result, Message) and result.body["role"] == "assistant"
            is_reply = is_reply and (key in fed or result.mark("cancelled"))  # type: ignore[union-attr]
        keys += [key] * bool(is_reply and is_effect(key))
    return {key: [log.usual_attempt()] for key in keys} | log.attempts


def questions_of(log: TurnLog) -> Iterator[tuple[str, str]]:
    """The key of each effect that asked a question, and the question's id."""
    for key, noted in log.notes.items():
        for name, value in noted.items():
            if type(value) is str and (name == "approval" or "question" in name):
                yield key, value


def children_of(log: TurnLog) -> dict[str, PastTurn]:
    """By the key of the effect that started each."""
    journals = {key: noted[JOURNAL] for key, noted in log.notes.items() if JOURNAL in noted}
    return {key: turn for key, packed in journals.items() for turn in turns_in(unpack(packed))}


def family(turn: PastTurn) -> Iterator[PastTurn]:
    """A turn, then those of its children and theirs."""
    yield turn
    for child in children_of(turn.log).values():
        yield from family(child)


def calls_of(turn: PastTurn, settled: Settled, read_prompt: ReadPrompt | None) -> list[RecordedCall]:
    """In the order that they were asked for. Without `read_prompt`, the prompts are left out."""
    log, nodes, attempts = turn.log, node_names(turn.log), attempts_of(turn.log)
    order = {key: place for place, key in enumerate(log.results)}
    questions: dict[str, list[Asked]] = {}
    for key, question_id in questions_of(log):
        if question_id in settled:
            question, decision = settled[question_id]
            questions.setdefault(key, []).append(Asked(question.kind, question.payload, decision))
    changes: dict[str, dict[str, list[Json]]] = {}
    for place, (key, patch) in enumerate(log.patches):
        changed = {name: [place] if text is None else [place, decode(text)] for name, text in patch.items()}
        changes.setdefault(key, {}).update(changed)
    usage: dict[str | None, list[ModelCall]] = {}
    for spender, spent in zip(log.spenders, log.usage, strict=True):
        usage.setdefault(spender, []).append(spent)

    found: list[RecordedCall] = []
    for key in sorted(filter(is_effect, {*log.notes, *nodes, *attempts}), key=by_number):
        noted, result = log.notes.get(key, {}), log.results.get(key)
        calls = [*_functions(log, key, nodes.get(key))]
        if not calls and key in questions:
            calls = [RecordedCall(key, "question", "interrupt", questions[key][0].payload)]
        for attempt in attempts.get(key, ()):
            calls.append(call := model_call(key, attempt, result))
            call.prompt = None if read_prompt is None else read_prompt(attempt, turn.history)
        for call in calls:
            call.order, call.notes = order.get(key), {name: noted[name] for name in _KEPT_NOTES if name in noted}
        if calls:
            calls[0].questions = questions.get(key, [])
            next((each for each in calls if each.kind == "handler"), calls[0]).state = changes.get(key, {})
            calls[-1].usage = usage.get(key, [])
        found += calls
    return found


def _functions(log: TurnLog, key: str, node: str | None) -> Iterator[RecordedCall]:
    noted, result = log.notes.get(key, {}), log.results.get(key)
    error = [result.kind, result.message] if isinstance(result, Failure) else None
    if CALL in noted:
        name, call_id, _ = noted[CALL]
        arguments = noted.get(notes.ARGUMENTS, _as_called(log, call_id))
        ran = RUNNING in noted or notes.PLAYED in noted
        yield RecordedCall(key, "tool", name, arguments, result=_tool_result(result), error=error, ran=ran)
    if node is not None and node != "__start__" and not node.endswith("/__start__"):
        yield RecordedCall(key, "node", node, result=_node_result(result, noted), error=error)
    if ASKED in noted or ANSWER in noted:
        _, name, arguments = noted.get(notes.OUTSIDE) or (None, noted[ASKED][0], None)
        answer = noted.get(ANSWER)
        is_failure = isinstance(answer, list)
        yield RecordedCall(
            key, "agent", name, arguments, None, None if is_failure else answer, answer if is_failure else None
        )
    elif notes.OUTSIDE in noted:
        kind, name, arguments = noted[notes.OUTSIDE]
        if kind == "timer":  # One that its script cleared has a result too.
            value = key in log.results and log.request.time + log.result_times[key] + 1 >= noted["until"] * 1000
            value = value or notes.PLAYED in noted
        else:
            value = result.value if isinstance(result, Held) else result
            if isinstance(result, Message):
                value = result.body["content"]
                error = ["ToolError", value] if result.body.get("is_error") else None
        yield RecordedCall(key, kind, name, arguments, result=None if error else value, error=error)


def _as_called(log: TurnLog, call_id: str | None) -> Json:
    """A call's arguments before any person edited them."""
    if call_id not in log.calls:
        return None
    if not any("revised" in noted for noted in log.notes.values()):
        return log.calls[call_id]["arguments"]
    replies = (result.body for result in log.results.values() if isinstance(result, Message))
    return next(call["arguments"] for body in replies for call in body.get("tool_calls", ()) if call["id"] == call_id)


def tool_result(message: Message) -> JsonObject:
    content, text = message.body["content"], whole_text(message)
    if message.mark("rest"):
        content = text if isinstance(content, str) else [{"type": "text", "text": text}, *content[1:]]
    result = {"content": content, "is_error": bool(message.body.get("is_error"))}
    return result | {"ends_turn": True, "is_json": message.mark("is_json")} if message.mark("ends_turn") else result


def _tool_result(result: object) -> JsonObject | None:
    """The result has the form that whatever made the call wanted: the loop, a script, `host.ask` or a schedule."""
    match result:
        case Message():
            return tool_result(result)
        case [bool(is_json), content]:
            return {"content": content, "is_error": False, "is_json": is_json}
        case {"content": content, "output": output}:
            return {"content": content, "is_error": False, "is_json": output is not None}
        case Held():
            content, is_json = render(result.value)
            return {"content": content, "is_error": False, "is_json": is_json}
    return None


def _node_result(result: object, noted: JsonObject) -> JsonObject | None:
    if not isinstance(result, Held):
        return None
    sends = [list(send) for send in zip(result.shown.get("sends", ()), result.value[3], strict=True)]
    return {"patches": result.value[2], "goto": noted.get(notes.GOTO, []), "sends": sends}


def model_call(key: str, attempt: Attempt, result: object) -> RecordedCall:
    call = RecordedCall(
        key, "model", str(attempt.frame[0]) if attempt.frame else "", result=attempt.reply, error=attempt.error
    )
    if attempt.reply is None and attempt.error is None:
        if isinstance(result, Failure):
            call.error = [result.kind, result.message]
        elif isinstance(result, Message):
            call.result = reply_in(result)
    return call


def reply_in(message: Message) -> JsonObject:
    """A model's reply, as far as the message that it became shows it."""
    reply = {name: value for name, value in message.body.items() if name != "role"}
    reply["stop"] = message.mark("stop") or ("tool_calls" if "tool_calls" in reply else "end")
    return reply | {name: value for name in ("citations", "faults", "cancelled") if (value := message.mark(name))}
