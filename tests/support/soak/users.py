"""What users do in a conversation, and what they may expect to find in it afterwards."""

from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from pykka import ActorDeadError
from pykka.messages import ProxyCall

import greenroom
from support import PATIENCE
from support.wire import FORMATS

_numbers = count()


class Conversation:
    """Each name in `ACTIONS` is a method that takes the agent."""

    def __init__(self, service, chance, promise):
        self.service, self.chance = service, chance
        self.promise = promise
        """Takes each side effect that is known to have happened."""
        self.kind, self.key = self.choose_kind(), str(next(_numbers))
        self.acknowledged, self.answered, self.replies = [], [], []

    def choose_kind(self):
        return type(self).__name__.lower()

    def act(self):
        """Do one thing, and give its name. A restart may cut it short."""
        action = self.chance.choice(self.ACTIONS)
        with self.unless_restarted() as agent:
            getattr(self, action)(agent)
            return action
        if action == "approve":
            self.patiently(self.pass_question)
        return "cut short"

    @contextmanager
    def unless_restarted(self):
        """The agent. A call may find it stopped, or its store closed, but only if the runtime has been restarted."""
        runtime = self.service.runtime
        try:
            yield self.service.agent(self.kind, self.key)
        except (greenroom.AgentStopped, greenroom.StoreError, ActorDeadError) as error:
            self.service.agent(self.kind, self.key)  # This waits for the restart to end.
            if self.service.runtime is runtime or (type(error) is greenroom.StoreError and "closed" not in str(error)):
                raise

    def message(self, verb):
        return f"{verb}:{next(_numbers)}"

    def patiently(self, function):
        while True:
            with self.unless_restarted() as agent:
                return function(agent)

    def audit(self):
        self.patiently(self.settle)
        history = self.patiently(lambda agent: agent.history())
        said = Counter(message["content"] for message in history if message["role"] == "user")
        assert [message for message in [*self.acknowledged, *said] if said[message] != 1] == [], history
        answers = Counter(message["content"] for message in history if message["role"] == "assistant")
        assert [message for message in self.answered if answers[f"answer to {message}"] != 1] == [], history
        assert set(self.replies) <= {message["id"] for message in history}, history
        calls = [call["id"] for message in history for call in message.get("tool_calls", ())]
        assert sorted(calls) == sorted(message["tool_call_id"] for message in history if message["role"] == "tool")

    def settle(self, agent):
        """Wait for the turns that a restart left open."""

    def delete(self):
        self.patiently(lambda agent: agent.delete())

    def submit(self, send, verb):
        message = self.message(verb)
        turn = send(message)
        turn.accepted.result(PATIENCE)
        self.acknowledged.append(message)
        return message, turn

    def expect(self, message, reply):
        assert (reply.status, reply.content) == ("done", f"answer to {message}")
        self.replies.append(reply.id)


class Chat(Conversation):
    ACTIONS = (
        *("chat", "burst", "stream", "abandon", "steer", "cancel", "crash", "tools", "approve", "delegate") * 4,
        *("code", "code", "runaway"),
    )

    def settle(self, agent):
        self.chat(agent)

    def pass_question(self, agent):
        """A turn that a restart cut short may ask after the next message was sent. That message then waits."""
        while self.submit(agent.send, "chat")[1].result(PATIENCE).status == "paused":
            pass

    def converse(self, agent, verb):
        """Once it is accepted, it must be answered, whether or not anybody is left to hear."""
        message, turn = self.submit(agent.send, verb)
        self.answered.append(message)
        self.expect(message, turn.result(PATIENCE))
        return message

    def chat(self, agent):
        message = self.message("chat")
        for _ in range(2):
            self.expect(message, agent.chat(message, key=message, timeout=PATIENCE))
        self.acknowledged.append(message)

    def burst(self, agent):
        for message, turn in [self.submit(agent.send, "chat") for _ in range(4)]:
            self.expect(message, turn.result(PATIENCE))

    def stream(self, agent):
        message, stream = self.submit(agent.chat_stream, "chat")
        assert "".join(event.delta for event in stream if event.type == "chunk") == f"answer to {message}"
        self.expect(message, stream.result(PATIENCE))

    def begin(self, agent):
        """A turn whose model is in the middle of its answer."""
        message, stream = self.submit(agent.chat_stream, "slow")
        next(event for event in stream if event.type == "chunk")
        return message, stream

    def abandon(self, agent):
        self.answered.append(self.begin(agent)[0])
        self.answered.append(self.submit(agent.chat_stream, "chat")[0])
        self.chat(agent)

    def steer(self, agent):
        self.begin(agent)
        message, turn = self.submit(self.chance.choice([agent.steer, agent.follow_up]), "chat")
        self.answered.append(message)
        self.expect(message, turn.result(PATIENCE))

    def cancel(self, agent):
        _, stream = self.submit(agent.chat_stream, self.chance.choice(["slow", "tools", "delegate", "code"]))
        next(event for event in stream if event.type in ("chunk", "tool_start"))
        stream.cancel()
        assert stream.result(PATIENCE).status in ("cancelled", "done")

    def crash(self, agent):
        self.chat(agent)
        _, stream = self.submit(agent.chat_stream, self.chance.choice(["slow", "tools", "delegate", "code"]))
        next(event for event in stream if event.type in ("chunk", "tool_start"))
        agent.ref.tell(ProxyCall(("no_such_method",), (), {}))
        with suppress(greenroom.AgentCrashed):
            stream.result(PATIENCE)
        agent.status()  # The crash comes before this, so it cannot hit the next turn.

    def tools(self, agent):
        message = self.converse(agent, "tools")
        self.promise(f"{message}/1", f"{message}/2")

    def delegate(self, agent):
        message = self.converse(agent, "delegate")
        self.promise(*(f"tools:{message}/{task}/{call}" for task in (0, 1) for call in (1, 2)))

    def code(self, agent):
        self.converse(agent, "code")

    def runaway(self, agent):
        self.converse(agent, "runaway")

    def approve(self, agent):
        message, turn = self.submit(agent.send, self.chance.choice(["guarded", "escalate"]))
        (question,) = turn.result(PATIENCE).pending
        answer = self.chance.choice([agent.approve, agent.approve, agent.deny, None])
        if answer is not None:
            self.expect(message, answer(question.id))
        if answer == agent.approve:
            self.promise(question.payload["arguments"]["mark"])


class Remote(Conversation):
    ACTIONS = ("provider",)

    def choose_kind(self):
        return self.chance.choice(FORMATS)

    def settle(self, agent):
        self.provider(agent)

    def provider(self, agent):
        message, turn = self.submit(self.chance.choice([agent.send, agent.chat_stream]), "remote")
        with suppress(greenroom.ModelError):
            self.expect(message, turn.result(PATIENCE))


class Script(Conversation):
    ACTIONS = (*("script",) * 8, "runaway")
    counted = 0

    def settle(self, agent):
        assert agent.state().get("count", 0) >= self.counted

    def script(self, agent):
        mark = self.message("script")
        with suppress(greenroom.LimitExceeded):  # On a busy machine, even this may pass the tight limit on time.
            counted = agent.call("count", mark, timeout=PATIENCE).output
            assert counted > self.counted
            self.counted = counted
            self.promise(mark)

    def runaway(self, agent):
        with pytest.raises(greenroom.LimitExceeded):
            agent.call(self.chance.choice(["spin", "backtrack", "hoard"]), timeout=PATIENCE)


class Graph(Conversation):
    ACTIONS = ("graph",)

    def graph(self, agent):
        marks = [self.message("graph") for _ in range(3)]
        assert agent.invoke({"marks": marks}, timeout=PATIENCE).output["done"][-3:] == marks
        self.promise(*marks)


CONVERSATIONS = (Chat, Chat, Chat, Chat, Remote, Script, Graph)
