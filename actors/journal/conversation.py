"""What an agent's records add up to. Loading, recovery and live turns all change it through `FOLD`."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

import msgspec

from greenroom.actors.journal import records
from greenroom.actors.journal.records import Record
from greenroom.actors.journal.turn_log import Attempt, Checkpoint, Ended, Failure, JsonOrDigest, Request, TurnLog
from greenroom.handlers.effect import Held
from greenroom.protocol.conversation.empty import EMPTY, with_item
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.partial import has_digest
from greenroom.protocol.conversation.state import State, Version
from greenroom.protocol.replies import Question
from greenroom.protocol.usage import ModelCall

_SEQ_JUMP = 10**9
"""Chunks are not journaled, so after a crash `seq` skips more numbers than the lost process could have used."""
_NO_TEXTS = frozenset[bytes]()


class TreeEntry(msgspec.Struct, gc=False):
    """A message's place in the tree of branches."""

    message: Message
    parent: str | None
    state: Version


class Earlier(msgspec.Struct, gc=False):
    """The digests of the request ids and keys that a snapshot leaves out."""

    ids: bytes = b""
    keys: bytes = b""


class Conversation:
    __slots__ = (
        "_open",
        "accepted",
        "earlier",
        "ended",
        "frame",
        "history",
        "joining",
        "keys",
        "last",
        "nodes",
        "owner",
        "queue",
        "script",
        "seq",
        "state",
        "texts",
        "turn",
        "usage",
    )

    def __init__(self) -> None:
        self.nodes: dict[str, TreeEntry] = {}
        self.history = History()
        self.state = State()
        self.queue: OrderedDict[str, Request] = OrderedDict()
        self.joining: dict[str, Request] = EMPTY
        """The queued requests that may join a turn."""
        self.accepted = 0
        self.turn: TurnLog | None = None
        self._open: TurnLog
        """The same as `turn`, for the records that only occur within one."""
        self.ended: dict[str, Ended] = {}
        """By request id."""
        self.last: Ended | None = None
        self.keys: dict[str, Request] = EMPTY
        """The request that first used each key."""
        self.usage: list[ModelCall] = []
        self.owner: bytes | None = None
        """The runtime that is working on it. An idle or paused conversation has none."""
        self.script = b""
        self.seq = 0
        self.earlier: Earlier | None = None
        """Set if it was woken from a snapshot. `snapshots.py` says what it then has."""
        self.frame: list[JsonOrDigest] | None = None
        """That of the last prompt. Forgetting this, or `texts`, only makes the next prompt store them again."""
        self.texts: set[bytes] | frozenset[bytes] = _NO_TEXTS

    @property
    def has_work(self) -> bool:
        """Whether something can run without an answer from a person."""
        return bool(self.queue) if self.turn is None else self.turn.questions is None or self.is_superseded(())

    @property
    def current(self) -> str | None:
        """The id of the open turn, or else of the next."""
        return self.turn.request.id if self.turn else next(iter(self.queue), None)

    def is_superseded(self, asked: Sequence[Question]) -> bool:
        """Whether a paused chat gives way to a message that was sent after its questions were put."""
        turn = self.turn
        if turn is None or turn.request.mode == "wait":
            return False
        newest = max((question.timestamp * 1000 for question in asked), default=math.inf)
        return any(
            request.mode is None
            and (request.time > newest or (request.number > turn.accepted_before_pause and not request.is_late))
            for request in reversed(self.queue.values())
        )

    def find(self, request: Request) -> str | None:
        """The id of the earlier request that this one repeats, by its key."""
        earlier = None if request.key is None else self.keys.get(request.key)
        return earlier.id if earlier is not None and earlier.input == request.input else None

    def misuses_key(self, request: Request) -> bool:
        return request.key in self.keys and self.find(request) is None

    def take_back(self, added: list[Record]) -> bool:
        """Undo some records, if all that they did was to queue requests in an idle conversation and begin one."""
        requests = [*self.queue.values(), *([self.turn.request] if self.turn else ())]
        if {request.id for request in requests} != {record[1] for record in added if record[0] == records.ACCEPT}:
            return False
        if not all(record[0] == records.ACCEPT or (record[0] == records.BEGIN and not record[2]) for record in added):
            return False
        for request in requests:
            self.keys.pop(request.key or "", None)
        self.accepted -= len(requests)
        self.queue, self.joining, self.turn, self.owner = OrderedDict(), {}, None, None
        return True

    def knows(self, request_id: str) -> bool:
        if request_id in self.queue or request_id in self.ended:
            return True
        return self.turn is not None and (request_id == self.turn.request.id or request_id in self.turn.staged)

    def is_new(self, request: Request) -> bool:
        """Whether the journal has neither the request nor its key."""
        return request.key not in self.keys and not self.knows(request.id)

    def has_left_out(self, request_id: str, key: str | None) -> bool:
        """Whether a request or its key may be among those that a snapshot has left out."""
        earlier = self.earlier
        return earlier is not None and (
            (not self.knows(request_id) and has_digest(earlier.ids, request_id))
            or (key is not None and key not in self.keys and has_digest(earlier.keys, key))
        )

    def recall(self, whole: Conversation) -> None:
        """Take the turns and messages that a snapshot left out from a whole conversation that is not ahead of this."""
        if self.earlier is not None:
            self.ended, self.keys, self.earlier = whole.ended | self.ended, whole.keys | self.keys, Earlier()
            self.history.complete(whole.history)

    def path_to(self, message_id: str | None) -> list[TreeEntry]:
        path = []
        while message_id is not None:
            path.append(node := self.nodes[message_id])
            message_id = node.parent
        return path[::-1]

    def _accept(self, record: Record) -> None:
        _, request_id, time, given, settings = record
        request = Request.of(request_id, time, given, settings)
        request.number = self.accepted = self.accepted + 1
        self.queue[request_id] = request
        if not settings:
            return
        if request.key is not None:
            self.keys = with_item(self.keys, request.key, request)
        if request.mode in ("steer", "follow_up"):
            self.joining = with_item(self.joining, request_id, request)
        if request.sender is not None and len(self.queue) == 1:
            self._pass_on()

    def _pass_on(self) -> None:
        """Between turns, a conversation belongs to the runtime whose request is next."""
        if self.turn is None:
            self.owner = (next(iter(self.queue.values())).sender or self.owner) if self.queue else None

    def _dequeue(self, request_id: str) -> Request:
        self.joining.pop(request_id, None)
        request = self.queue.pop(request_id)
        if not self.queue:
            self.queue.clear()  # An emptied dict keeps its table, which every idle agent would hold.
        return request

    def _begin(self, record: Record) -> None:
        _, owner, script, window = record
        request = self._dequeue(next(iter(self.queue)))
        self.owner, self.script = owner, script or self.script
        length = len(self.history.messages)
        self.turn = self._open = TurnLog(request, self.script, window, length, self.state.version, self.frame)
        if request.function == "chat":
            self.turn.staged[request.id] = request.message()

    def _resume(self, record: Record) -> None:
        _, owner = record
        if self.owner is not None:
            self._open.recoveries += 1
            self.seq += _SEQ_JUMP
        self.owner, self._open.questions = owner, None

    def _release(self, record: Record) -> None:
        _, seq = record
        self.owner, self.seq = None, max(self.seq, seq)

    def _step(self, record: Record) -> None:
        turn, scope = self._open, record[1]
        turn.steps.setdefault(scope, []).append(record[2:])
        if len(record) > 4 and (added := record[4] - turn.last_effects.get(scope, 0)) > 0:
            turn.last_effects[scope] = record[4]
            turn.effect_count += added
        if self.joining:
            for given in record[3]:
                if type(given) is str and given in self.joining:
                    self._open.staged[given] = self.joining[given].message()

    def _result(self, record: Record) -> None:
        _, key, at, value = record
        self._open.results[key], self._open.result_times[key] = value, at

    def _stage(self, record: Record) -> None:
        _, key, at, body, marks = record
        turn = self._open
        message = Message(f"{turn.request.id}.{key}", (turn.request.time + at) / 1000, body, marks)
        turn.results[key] = turn.staged[message.id] = message
        turn.result_times[key] = at
        if "tool_calls" in body:
            for call in body["tool_calls"]:
                fault = marks and marks.get("faults", {}).get(call["id"])
                turn.calls[call["id"]] = call | {"fault": fault} if fault else call

    def _hold(self, record: Record) -> None:
        _, key, at, value, shown = record
        self._open.results[key], self._open.result_times[key] = Held(value, shown), at

    def _checkpoint(self, record: Record) -> None:
        _, scope, number, value = record
        turn = self._open
        checkpoint = Checkpoint(len(turn.steps[scope]) - 1, number, value, len(self.history.messages))
        turn.checkpoints.setdefault(scope, []).append(checkpoint)
        turn.recoveries = 0

    def _error(self, record: Record) -> None:
        _, key, at, error = record
        self._open.results[key], self._open.result_times[key] = Failure(*error), at

    def _note(self, record: Record) -> None:
        _, key, name, value = record
        self._open.notes.setdefault(key, {})[name] = value
        self._open.note_names.add(name)

    def _append(self, record: Record) -> None:
        _, key = record
        if key in self.joining:
            self._open.joined.append(request := self._dequeue(key))
            self._open.staged.setdefault(key, request.message())
        self._add(self._open.message(key))

    def _add(self, message: Message) -> None:
        messages = self.history.messages
        self.nodes[message.id] = TreeEntry(message, messages[-1].id if messages else None, self.state.version)
        self.history.append(message)

    def _revise(self, record: Record) -> None:
        """`results` keeps the reply as it came, since a script that is replayed must see what it saw before."""
        _, call_id, arguments = record
        turn, messages = self._open, self.history.messages
        turn.calls[call_id] = turn.calls[call_id] | {"arguments": arguments}
        for old in list(turn.staged.values()):
            if any(call["id"] == call_id for call in old.body.get("tool_calls", ())):
                calls = [
                    call | {"arguments": arguments} if call["id"] == call_id else call
                    for call in old.body["tool_calls"]
                ]
                new = turn.staged[old.id] = Message(old.id, old.timestamp, old.body | {"tool_calls": calls}, old.marks)
                if old.id in self.nodes:
                    self.nodes[old.id].message = new
                    self.history.replace(next(at for at in reversed(range(len(messages))) if messages[at] is old), new)

    def _admit(self, record: Record) -> None:
        _, message_id, given = record
        turn, messages = self._open, self.history.messages
        if (request := turn.request if message_id == turn.request.id else self.queue.get(message_id)) is not None:
            request.admitted = request.input if given is None else given
            if message_id in turn.staged:
                turn.staged[message_id] = request.message()
            return
        old = self.nodes[message_id].message
        new = self.nodes[message_id].message = Message(old.id, old.timestamp, old.body | {"content": given}, old.marks)
        self.history.replace(next(at for at in reversed(range(len(messages))) if messages[at] is old), new)

    def _patch(self, record: Record) -> None:
        self.state.apply(record[1], record[2])
        if len(record) > 3:
            self._open.patches.append((record[3], record[2]))

    def _prompt(self, record: Record) -> None:
        if len(record) > 3:
            self.frame = record[3]
        attempts = self._open.attempts.setdefault(record[1], [])
        if attempts and attempts[-1].reply is None and attempts[-1].error is None:
            attempts.pop()  # A crash cut it off, or middleware did not want its reply.
        attempts.append(Attempt(self.frame, record[2]))

    def _reply(self, record: Record) -> None:
        _, key, outcome = record
        attempts = self._open.attempts.setdefault(key, [self._open.usual_attempt()])
        if attempts[-1].reply is not None or attempts[-1].error is not None:
            attempts.append(Attempt(None, None))  # Middleware answered after the model had failed.
        if isinstance(outcome, dict):
            attempts[-1].reply = outcome
        else:
            attempts[-1].error = outcome

    def _text(self, record: Record) -> None:
        _, digest, text = record
        self.texts = self.texts or set()
        self.texts |= {digest}
        self._open.texts[digest] = text

    def _usage(self, record: Record) -> None:
        self.usage.append(call := ModelCall.from_fields(record[1:]))
        self._open.usage.append(call)
        self._open.spenders.append(record[7] if len(record) > 7 else None)

    def _pause(self, record: Record) -> None:
        _, seq, added, *difference = record
        turn = self._open
        questions = turn.last_questions if difference and turn.last_questions else {}
        for question_id in difference[0] if difference else ():
            del questions[question_id]
        questions.update(dict.fromkeys(added))
        turn.questions = turn.last_questions = questions
        turn.accepted_before_pause = self.accepted
        self.owner, self.seq = None, max(self.seq, seq)

    def _end(self, record: Record) -> None:
        _, seq, at, status, key, output, exclude = record
        turn, messages = self._open, self.history.messages
        message = None if key is None else turn.message(key)
        request = turn.request
        self.last = self.ended[request.id] = Ended(
            request.id, status, (request.time + at) / 1000, message, output, tuple(turn.usage), request.overrides
        )
        for request in turn.joined:
            self.ended[request.id] = self.last
        if messages:  # Going back to this message brings back the state that the turn left.
            self.nodes[messages[-1].id].state = self.state.version
        if exclude:
            for added in messages[turn.start_length :]:
                added.marks = {"excluded": True}
            self.history = self.history.emptied()
            for each in messages[self.history.first :]:
                self.history.append(each)
        del self._open
        self.turn, self.seq = None, max(self.seq, seq)
        self._pass_on()

    def _drop(self, record: Record) -> None:
        _, seq, request_id, status, error = record
        self.ended[request_id] = Ended(request_id, status, self._dequeue(request_id).time / 1000, None, error)
        self.seq = max(self.seq, seq)
        self._pass_on()

    def _seed(self, record: Record) -> None:
        _, messages = record
        for fields in messages:
            self._add(Message(*fields))

    def _head(self, record: Record) -> None:
        _, message_id = record
        path = self.path_to(message_id)
        self.history = History(node.message for node in path)
        self.state = State(path[-1].state if path else None)
        self.last = None


FOLD: dict[int, Callable[[Conversation, Record], None]] = {
    records.ACCEPT: Conversation._accept,
    records.BEGIN: Conversation._begin,
    records.RESUME: Conversation._resume,
    records.RELEASE: Conversation._release,
    records.STEP: Conversation._step,
    records.RESULT: Conversation._result,
    records.STAGE: Conversation._stage,
    records.ERROR: Conversation._error,
    records.NOTE: Conversation._note,
    records.APPEND: Conversation._append,
    records.PATCH: Conversation._patch,
    records.USAGE: Conversation._usage,
    records.PAUSE: Conversation._pause,
    records.END: Conversation._end,
    records.DROP: Conversation._drop,
    records.SEED: Conversation._seed,
    records.HEAD: Conversation._head,
    records.HOLD: Conversation._hold,
    records.CHECKPOINT: Conversation._checkpoint,
    records.REVISE: Conversation._revise,
    records.PROMPT: Conversation._prompt,
    records.REPLY: Conversation._reply,
    records.TEXT: Conversation._text,
    records.ADMIT: Conversation._admit,
    records.FORK: lambda _conversation, _record: None,
    records.SNAPSHOT: lambda _conversation, _record: None,
}
