"""What an agent's records add up to. Loading, recovery and live turns all change it through `FOLD`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

import msgspec

from greenroom.actors.journal import records
from greenroom.actors.journal.records import Record
from greenroom.actors.journal.turn_log import Ended, Failure, Request, TurnLog
from greenroom.handlers.effect import Held
from greenroom.protocol.conversation.history import History
from greenroom.protocol.conversation.messages import Message
from greenroom.protocol.conversation.state import State, Version
from greenroom.protocol.usage import ModelCall

_SEQ_JUMP = 10**9
"""Chunks are not journaled, so after a crash `seq` skips more numbers than the lost process could have used."""


class Node(msgspec.Struct, gc=False):
    """A message's place in the tree of branches."""

    message: Message
    parent: str | None
    state: Version


class Conversation:
    __slots__ = (
        "_open",
        "accepted",
        "discreet",
        "ended",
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
        "turn",
        "usage",
    )

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.history = History()
        self.state = State()
        self.queue: OrderedDict[str, Request] = OrderedDict()
        self.joining: dict[str, Request] = {}
        """The queued requests that may join a turn."""
        self.accepted = 0
        self.turn: TurnLog | None = None
        self._open: TurnLog
        """The same as `turn`, for the records that only occur within one."""
        self.ended: dict[str, Ended] = {}
        """By request id."""
        self.last: Ended | None = None
        self.keys: dict[str, str] = {}
        self.usage: list[ModelCall] = []
        self.owner: bytes | None = None
        """The runtime that is working on it. An idle or paused conversation has none."""
        self.discreet = False
        """Whether any request has been. Its caller can read what later turns add, or have a model repeat it."""
        self.script = b""
        self.seq = 0

    @property
    def has_work(self) -> bool:
        """Whether something can run without an answer from a person."""
        return bool(self.queue) if self.turn is None else self.turn.questions is None or self.has_new_message

    @property
    def has_new_message(self) -> bool:
        """Whether a request waits that ends a paused turn, rather than stand behind it. Only a chat gives way."""
        if self.turn is not None and self.turn.request.mode == "wait":
            return False
        return any(request.mode is None for request in self.queue.values())

    def knows(self, request_id: str) -> bool:
        if request_id in self.queue or request_id in self.ended:
            return True
        return self.turn is not None and (request_id == self.turn.request.id or request_id in self.turn.staged)

    def is_new(self, request: Request) -> bool:
        """Whether the journal has neither the request nor its key."""
        return request.key not in self.keys and not self.knows(request.id)

    def path_to(self, message_id: str | None) -> list[Node]:
        path = []
        while message_id is not None:
            path.append(node := self.nodes[message_id])
            message_id = node.parent
        return path[::-1]

    def _accept(self, record: Record) -> None:
        _, request_id, time, given, settings = record
        request = Request(request_id, time, given, **settings) if settings else Request(request_id, time, given)
        request.number = self.accepted = self.accepted + 1
        self.queue[request_id] = request
        if not settings:
            return
        self.discreet |= request.discreet
        if request.key is not None:
            self.keys[request.key] = request_id
        if request.mode in ("steer", "follow_up"):
            self.joining[request_id] = request
        if request.sender is not None and len(self.queue) == 1:
            self._pass_on()

    def _pass_on(self) -> None:
        """Between turns, a conversation belongs to the runtime whose request is next."""
        if self.turn is None:
            self.owner = (next(iter(self.queue.values())).sender or self.owner) if self.queue else None

    def _dequeue(self, request_id: str) -> Request:
        self.joining.pop(request_id, None)
        return self.queue.pop(request_id)

    def _begin(self, record: Record) -> None:
        _, owner, script, window = record
        request = self._dequeue(next(iter(self.queue)))
        self.owner, self.script = owner, script or self.script
        self.turn = self._open = TurnLog(request, self.script, window, len(self.history.messages), self.state.version)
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
        self._open.steps.setdefault(record[1], []).append(record[2:4])
        if self.joining:
            for given in record[3]:
                if type(given) is str and given in self.joining:
                    self._open.staged[given] = self.joining[given].message()

    def _result(self, record: Record) -> None:
        _, key, _at, value = record
        self._open.results[key] = value

    def _stage(self, record: Record) -> None:
        _, key, at, body, marks = record
        turn = self._open
        message = Message(f"{turn.request.id}.{key}", (turn.request.time + at) / 1000, body, marks)
        turn.results[key] = turn.staged[message.id] = message
        for call in body.get("tool_calls", ()):
            fault = marks and marks.get("faults", {}).get(call["id"])
            turn.calls[call["id"]] = call | {"fault": fault} if fault else call

    def _hold(self, record: Record) -> None:
        _, key, _at, value, shown = record
        self._open.results[key] = Held(value, shown)

    def _checkpoint(self, record: Record) -> None:
        _, scope, number, value = record
        turn = self._open
        turn.steps[scope] = [(turn.steps[scope][-1][0], [])]
        turn.checkpoints[scope] = {"resumed": value, "number": number, "length": len(self.history.messages)}
        turn.recoveries = 0

    def _error(self, record: Record) -> None:
        _, key, _at, error = record
        self._open.results[key] = Failure(*error)

    def _note(self, record: Record) -> None:
        _, key, name, value = record
        self._open.notes.setdefault(key, {})[name] = value

    def _append(self, record: Record) -> None:
        _, key = record
        turn = self._open
        if key in self.joining:
            turn.joined.append(request := self._dequeue(key))
            turn.staged.setdefault(key, request.message())
        self._add(turn.message(key))

    def _add(self, message: Message) -> None:
        messages = self.history.messages
        self.nodes[message.id] = Node(message, messages[-1].id if messages else None, self.state.version)
        self.history.append(message)

    def _patch(self, record: Record) -> None:
        _, private, patch = record
        self.state.apply(private, patch)

    def _usage(self, record: Record) -> None:
        self.usage.append(call := ModelCall(*record[1:7]))
        self._open.usage.append(call)

    def _pause(self, record: Record) -> None:
        _, seq, questions = record
        self._open.questions = questions
        self.owner, self.seq = None, max(self.seq, seq)

    def _end(self, record: Record) -> None:
        _, seq, at, status, key, output, exclude = record
        turn, messages = self._open, self.history.messages
        message = None if key is None else turn.message(key)
        ended = Ended(turn.request.id, status, (turn.request.time + at) / 1000, message, output, tuple(turn.usage))
        self.last = self.ended[ended.turn] = ended
        for request in turn.joined:
            self.ended[request.id] = ended
        if messages:  # Going back to this message brings back the state that the turn left.
            self.nodes[messages[-1].id].state = self.state.version
        if exclude:
            for added in messages[turn.start_length :]:
                added.marks = {"excluded": True}
            self.history = History(messages)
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
    records.FORK: lambda _conversation, _record: None,
}
