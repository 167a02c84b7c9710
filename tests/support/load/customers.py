"""Clients of the service. Each request goes to any process, and what it was promised is kept for the audit."""

import time
from collections import Counter
from itertools import count

import httpx

from support import PATIENCE, wait_until
from support.load.server import MODEL_SECONDS, calls_for

_numbers = count()


class Conversation:
    ACTIONS = ("chat", "tools", "tools", "tools", "approve", "approve", "steer", "cancel")

    def __init__(self, tenant, workers, client, chance):
        self.tenant, self.workers, self.client, self.chance = tenant, workers, client, chance
        self.name = f"support/{tenant}:{next(_numbers)}"
        self.acknowledged, self.answered, self.denied, self.replies = [], [], [], []
        self.timings = []
        """The start and end of each turn that should have had nothing to wait for."""
        self.lost_requests = self.cancelled = 0
        self.is_in_doubt = False
        """A steer or a cancel has no key. One that got no response may yet reach a later turn, so none is begun."""

    def attempt(self, action, **body):
        """The response, or `None` if the process was killed."""
        url = wait_until(lambda: self.chance.choice(self.workers).url)
        try:
            return self.client.post(
                f"{url}/api/{action}", params={"agent": self.name}, json=body, headers={"tenant": self.tenant}
            )
        except (httpx.NetworkError, httpx.RemoteProtocolError):
            self.lost_requests += 1
            return None

    def insist(self, action, **body):
        while (response := self.attempt(action, **body)) is None:
            time.sleep(0.05)
        return response

    def checked(self, response):
        assert response.is_success, (self.name, response.request.url, response.request.content, response.text)
        return response.json()

    def submit(self, action, message):
        reply = self.checked(self.insist(action, message=message, key=message))
        self.acknowledged.append(message)
        return reply

    def expect(self, message, reply):
        assert (reply["status"], reply["content"]) == ("done", f"answer to {message}"), (self.name, message, reply)
        self.answered.append(message)
        self.replies.append(reply["id"])

    def converse(self, verb):
        message = f"{verb}:{next(_numbers)}"
        self.expect(message, self.submit("chat", message))

    def timed(self, verb):
        began = time.monotonic()
        self.converse(verb)
        self.timings.append((began, time.monotonic()))

    def chat(self):
        self.timed("chat")

    def tools(self):
        self.timed("tools")

    def approve(self):
        message, began = f"guarded:{next(_numbers)}", time.monotonic()
        (question,) = self.submit("chat", message)["pending"]
        answer, lost = self.chance.choice(["approve", "approve", "deny"]), self.lost_requests
        response = self.insist(answer, id=question["id"])
        if self.lost_requests > lost and "AlreadyDecided" in response.text:
            reply = self.submit("chat", message)
        else:
            reply = self.checked(response)
        self.expect(message, reply)
        self.timings.append((began, time.monotonic()))
        if answer == "deny":
            self.denied.append(message)

    def interrupt(self, verb, action, **body):
        """Start a turn, and send `action` in the middle of it. It gives the turn's reply."""
        message = f"{verb}:{next(_numbers)}"
        self.submit("send", message)
        time.sleep(self.chance.uniform(0, 2 * MODEL_SECONDS))
        if (response := self.attempt(action, **body)) is None:
            self.is_in_doubt = True
        else:
            self.checked(response)
        return self.submit("chat", message)

    def steer(self):
        message = f"chat:{next(_numbers)}"
        assert self.interrupt("tools", "steer", message=message)["status"] == "done"
        if not self.is_in_doubt:
            self.acknowledged.append(message)
            self.answered.append(message)
            self.converse("chat")  # A steer that came too late has a turn of its own, and this waits behind it.

    def cancel(self):
        # A tool that is cancelled is rightly of unknown outcome, so this turn calls none.
        self.cancelled += self.interrupt("ponder", "cancel")["status"] == "cancelled"

    def audit(self, history, effects):
        """Check the stored history against the promises, and give the marks of the calls of unknown outcome."""
        said = Counter(message["content"] for message in history if message["role"] == "user")
        assert [message for message in [*self.acknowledged, *said] if said[message] != 1] == [], history
        answers = Counter(message["content"] for message in history if message["role"] == "assistant")
        assert [message for message in self.answered if answers[f"answer to {message}"] != 1] == [], history
        assert set(self.replies) <= {message["id"] for message in history}, history
        calls = [call for message in history for call in message.get("tool_calls", ())]
        results = [message for message in history if message["role"] == "tool"]
        assert [call["id"] for call in calls] == [result["tool_call_id"] for result in results], history
        denied, unknown = {mark for message in self.denied for _, mark in calls_for(message)}, []
        for call, result in zip(calls, results, strict=True):
            if (mark := call["arguments"]["mark"]) in denied:
                assert effects[mark] == 0, history
            elif "outcome is unknown" in result["content"]:
                unknown.append(mark)
            else:
                assert (result["content"], effects[mark]) == (f"recorded {mark}", 1), history
        return unknown


def new_client():
    return httpx.Client(timeout=4 * PATIENCE, trust_env=False, limits=httpx.Limits(keepalive_expiry=None))


def be_a_customer(tenant, workers, chance, over):
    """Hold one conversation after another, and give them all."""
    held = []
    with new_client() as client:
        while not over.is_set():
            held.append(conversation := Conversation(tenant, workers, client, chance))
            for _ in range(chance.randint(1, 12)):
                if not conversation.is_in_doubt and not over.wait(chance.uniform(0, 0.6)):
                    getattr(conversation, chance.choice(conversation.ACTIONS))()
    return held


def be_greedy(worker, chance, over):
    """Keep one process's threads busy."""
    held = []
    with new_client() as client:
        while not over.is_set():
            held.append(conversation := Conversation("greedy", [worker], client, chance))
            conversation.timed("hog")
    return held
