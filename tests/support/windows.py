"""A model with a real context window, whose summaries can be checked."""

import re

import greenroom
from greenroom.handlers.models.backend import CallableBackend
from greenroom.testing.scripted import check_prompt


def facts_in(prompt):
    """The words such as `fact12` in a prompt, in order, once each."""
    return list(dict.fromkeys(re.findall(r"fact\d+;", str(prompt["messages"]))))


def tokens_in(prompt):
    parts = [prompt["system"], *(f"{m['content']}{m.get('tool_calls', '')}" for m in prompt["messages"])]
    return len("".join(parts).encode()) // 4


def is_summarising(prompt):
    return prompt["system"].startswith("Summarise")


class SmallModel(CallableBackend):
    """Refuses a prompt over `tokens`. It summarises by listing facts, and otherwise gives `answer(prompt)`."""

    def __init__(self, tokens, answer=lambda prompt: "ok", *, tells=True):
        super().__init__(self._reply)
        self.tokens, self.answer, self.tells = tokens, answer, tells
        self.prompts, self.summaries, self.refused, self.asked_for_window = [], [], [], 0

    async def context_window(self):
        self.asked_for_window += 1
        return self.tokens if self.tells else None

    async def _reply(self, prompt):
        check_prompt(prompt)
        if tokens_in(prompt) > self.tokens:
            self.refused.append(prompt)
            raise greenroom.ContextOverflow("the prompt is too long")
        if is_summarising(prompt):
            self.summaries.append(prompt)
            return {"content": " ".join(["SUMMARY", *facts_in(prompt)]), "usage": {"input_tokens": 100}}
        self.prompts.append(prompt)
        return self.answer(prompt)


def exchanges(count, padding=400):
    """A history in which each question holds one fact."""
    return [
        message
        for number in range(count)
        for message in (
            {"role": "user", "content": f"fact{number}; {'x' * padding}"},
            {"role": "assistant", "content": "ok"},
        )
    ]


def facts(count):
    return [f"fact{number};" for number in range(count)]
