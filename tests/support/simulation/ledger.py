"""What the store holds, folded as it is written, and the invariants that hold at every step."""

from collections import Counter, defaultdict

from greenroom.actors.features.tasks.rows import ENTRY, TaskEntry
from greenroom.actors.journal import records, snapshots
from greenroom.actors.journal.conversation import FOLD, Conversation
from greenroom.actors.journal.erasure import is_tombstone
from greenroom.actors.stores.base import position_in
from greenroom.protocol.conversation.history import History
from greenroom.protocol.replies import Decision, Question


def _kept(conversation, first):
    messages = [message.to_dict() for message in conversation.history.messages[first:]]
    return messages, conversation.state.values, conversation.state.private, conversation.accepted, conversation.seq


class Ledger:
    def __init__(self):
        self.conversations = {}
        self.faults = []
        self.trace = []
        self.runs = Counter()
        self.approved = set()
        self.struck = Counter()
        """How often each kind of fault or rare event has happened."""
        self.lost_calls = 0
        self._tasks = {}
        """By the id of its result: each task's latest entry, and the conversation that started it."""
        self.edits = Counter()
        """How many users are changing each agent's history, which withdraws questions as a message does."""
        self._overtaken = set()
        """The turns behind which a user's message has stood."""
        self._labels = set()
        self._arrivals = defaultdict(list)
        self._streams = {}
        self._roots = {}
        self.deletions = Counter()
        """How many deletions of each agent are under way."""
        self.in_order = []
        """Pairs of requests that one caller sent, the earlier first."""
        self._accepted = {}
        self._last_seq = {}
        self._before = {}

    def check(self, holds, fault):
        """A failure is kept and not raised, since the engine would take it for a failure of its own."""
        if not holds:
            self.faults.append(fault)

    def written(self, change):
        for (table, key), value in (change.rows or {}).items():
            if table == records.AGENTS and value is not None and not is_tombstone(value):
                self._streams[records.unpack(value)[0]] = self.conversations[key.decode()] = Conversation()
                self._roots[self.conversations[key.decode()]] = key.decode().partition("/~")[0]
                parent = key.decode().rpartition("/~")[0]
                self.check(not parent or parent in self.conversations, f"{key} began without a parent")
            elif table == records.AGENTS:
                self.conversations.pop(key.decode(), None)
        if change.append:
            stream, position, entry = change.append
            for record in records.unseal(entry, position, "a simulated agent"):
                self._fold(self._streams[stream], record)

        for (table, key), value in (change.rows or {}).items():
            if table == records.SNAPSHOTS and value is not None and position_in(key):
                woken = snapshots.restore(value, position_in(key), "a simulated agent")
                whole, first = self._streams[int.from_bytes(key[:8])], woken.history.first
                self.check(_kept(woken, first) == _kept(whole, first), "a snapshot differs from its stream")
                self.check(all(woken.has_left_out(each, None) for each in whole.ended), "a snapshot lacks a request")
            elif table == records.TASKS and value is not None and records.SEPARATOR + ENTRY in key:
                self._task_changed(TaskEntry(*records.unpack(value)), change)
            elif table == records.DECISIONS and value is not None:
                question, decision = records.unpack(value)
                self._decided(Question(*question), Decision(*decision))

    def _task_changed(self, entry, change):
        if entry.status == "running":
            calls = [(each.turn, each.call_id) for each, _ in self._tasks.values()]
            self.check((entry.turn, entry.call_id) not in calls, f"the call {entry.call_id} started two tasks")
            self._tasks[entry.message_id] = entry, self._streams[change.append[0]]
        elif entry.status == "cancelling":
            self.struck["task cancelled"] += 1
            self._tasks[entry.message_id] = entry, self._tasks[entry.message_id][1]

    def _decided(self, question, decision):
        conversation = self.conversations.get(question.agent)
        if conversation and decision.verdict == "withdrawn" and "message" in decision.reason:
            has_cause = conversation.current in self._overtaken or self.edits[question.agent]
            self.check(has_cause, "a question was withdrawn, though no user had sent a message")
            is_of_task = any(question.asker.startswith(entry.name) for entry, _ in self._tasks.values())
            self.check(not is_of_task, "a message withdrew a task's question")

    def edit_failed(self, name):
        """It withdraws the turn's questions at once, so some writes may land after its caller has had the error."""
        if name in self.conversations:
            self._overtaken.add(self.conversations[name].current)

    def _result_came(self, conversation, entry, home):
        self.struck[f"result of {entry.tool}"] += 1
        self.struck["result behind a question"] += bool(conversation.turn and conversation.turn.questions)
        self.check(conversation is home, "a task's result reached a namesake of its deleted agent")
        self.check(entry.status == "running", "a cancelled task gave a result")

    def check_results(self):
        """A result that was accepted is in the conversation, unless a user cancelled the turn that it began."""
        for result, (entry, home) in self._tasks.items():
            if entry.status == "running" and self.conversations.get(entry.agent) is home:
                is_cancelled = result in home.ended and home.ended[result].status == "cancelled"
                self.check(result in home.nodes or is_cancelled, f"the result of {entry.name} never arrived")

    def check_order(self):
        for conversation in self._streams.values():
            places = {request: place for place, request in enumerate(self._arrivals[conversation])}
            for first, second in self.in_order:
                self.check(places.get(first, 0) <= places.get(second, len(places)), f"{second} overtook {first}")

    def _fold(self, conversation, record):
        self.trace.append(record[0])
        ended, keys = dict(conversation.ended), set(conversation.keys)
        if record[0] == records.ACCEPT:
            self._arrivals[conversation].append(record[1])
            self.check(not conversation.knows(record[1]), f"the request {record[2:4]} was accepted twice")
            if record[1] in self._tasks:
                self._result_came(conversation, *self._tasks[record[1]])
        if record[0] == records.APPEND and record[1] in self._tasks:
            self.check(record[1] not in conversation.nodes, "a task's result arrived twice")
        if "was cut off. Its outcome" in str(record):  # A deletion cuts off the calls of its own agent's tasks.
            self.lost_calls += not self.deletions[self._roots[conversation]]
        FOLD[record[0]](conversation, record)
        self.check(all(conversation.ended[each] is ended[each] for each in ended), "a request ended twice")
        if conversation.turn and conversation.queue.keys() - self._tasks.keys():
            self._overtaken.add(conversation.current)
        if record[0] == records.BEGIN:
            self._before[conversation.turn.request.id] = (
                History(conversation.history.messages),
                conversation.turn.continues,
            )
        if record[0] == records.ACCEPT and (key := (record[4] or {}).get("key")):
            self.check(key not in keys, f"the key {key} was accepted twice")
        if record[0] == records.END:
            self.check(not conversation.history.unanswered, "a turn ended with a call that has no result")

    def acknowledged(self, name, turn_id):
        self.check(self._has(lambda each: each.knows(turn_id)), "acceptance came before its write")
        self._accepted.setdefault((name, turn_id), self._homes_of(turn_id))

    def replied(self, name, turn_id, status):
        def is_stored(conversation):
            return turn_id in conversation.ended and conversation.ended[turn_id].status == status

        self.trace.append((name, turn_id, status))
        self.check(self._has(is_stored), f"a {status} reply came before its end was stored")

    def _has(self, holds):
        return any(holds(conversation) for conversation in self._streams.values())

    def prompted(self, turn_id, window, messages):
        before, continues = self._before[turn_id]
        length = len(before.messages)
        expected = before.bodies(0 if window is None else max(0, length - continues - window), length)
        self.check(messages[: len(expected)] == expected, f"the prompt of {turn_id} differs from the store")

    def ran(self, call_id, label, needs_approval):
        self.runs[call_id] += 1
        self.trace.append(call_id)
        self.check(self.runs[call_id] == 1, f"the call {call_id} of {label} ran twice")
        self.check(not needs_approval or label in self.approved, f"{label} ran without approval")

    def repeated(self, agent, label, is_regenerated):
        """A regenerated turn makes the same calls as the old one, under new ids."""
        done = self.conversations.get(agent), label
        is_repeat = is_regenerated and done in self._labels
        self.check(not is_repeat or label in self.approved, f"regenerate ran {label} again without approval")
        self._labels.add(done)

    def heard(self, listener, event):
        """The numbers start again when the agent is deleted, which may be before the listener's last event."""
        stream = next((each for each, known in reversed(self._streams.items()) if known.knows(event.turn)), None)
        key = listener, event.agent, stream
        self.check(stream is None or event.seq > self._last_seq.get(key, 0), f"seq fell at {event}")
        self._last_seq[key] = event.seq

    def unended(self):
        """The accepted requests that have not ended, though their conversations have not been deleted."""
        return [
            (name, turn_id)
            for name, turn_id in self._accepted
            if name in self.conversations
            and self.conversations[name].knows(turn_id)
            and turn_id not in self.conversations[name].ended
        ]

    def resurrected(self):
        """The accepted requests that have entered a new conversation since theirs was deleted."""
        return [request for request, homes in self._accepted.items() if self._homes_of(request[1]) > homes]

    def _homes_of(self, turn_id):
        return sum(conversation.knows(turn_id) for conversation in self._streams.values())
