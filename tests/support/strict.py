"""Mock providers that refuse what the real ones refuse, some of it in words that Greenroom has never seen."""

import asyncio
import base64
import hashlib
import json
import re
import threading
from itertools import pairwise
from typing import NamedTuple

import httpx

import greenroom
from support.wire import PNG, is_streamed, reply, signature

MODELS = {
    "openai": "openai:mistral-large-latest",
    "openai-responses": "openai-responses:gpt-5",
    "anthropic": "anthropic:claude-sonnet-5-6",
    "gemini": "gemini:gemini-3-flash-preview",
}
BAD_PNG = PNG + b"too tall"
FLAGGED = "xyzzy"
TOOLS = {
    "small": lambda: "found",
    "large": lambda: "r" * 40_000,
    "picture": lambda: greenroom.Image(PNG),
    "bad_picture": lambda: ["A page.", greenroom.Image(BAD_PNG)],
    "flagged": lambda: f"The page says {FLAGGED}.",
    "broken": lambda: 1 / 0,
}


class Part(NamedTuple):
    """A piece of a request, the same for every format."""

    role: str
    kind: str
    value: str
    call: str = ""


class Refusal(Exception):
    pass


class Strict:
    """Answers "ok". A user's "use a b" calls those tools, "hang" gets no answer, and "fail" gets a 500."""

    def __init__(self, form, window=None, **settings):
        self.form, self.window, self.key = form, window, "first"
        self.taken, self.summaries, self.refused, self.malformed = [], [], [], []
        self.hanging = threading.Event()
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._answer))
        settings = {"base_url": "http://127.0.0.1:9", "api_key": "none", "max_retries": 0} | settings
        self.model = greenroom.model(MODELS[form], client=client, **settings)

    async def _answer(self, request):
        body = json.loads(request.content)
        head, roles, parts = _READERS[self.form](body)
        try:
            if fault := self._malformed(roles, parts):
                self.malformed.append(fault)
                raise Refusal(fault)
            self._check(head, parts)
        except Refusal as refusal:
            self.refused.append(str(refusal))
            if str(refusal) == "flagged" and self.form in _DECLINED:
                return httpx.Response(200, json=_DECLINED[self.form])
            return httpx.Response(400, json={"error": {"message": _WORDS.get(str(refusal), str(refusal))}})
        said = parts[-1].value if parts[-1][:2] == ("user", "text") else ""
        if "Summarise" in json.dumps(head):
            self.summaries.append(parts)
            answer = {"texts": [" ".join(["SUMMARY", *dict.fromkeys(re.findall(r"fact\d+;", said))])]}
        else:
            self.taken.append((head, parts))
            if said.endswith("hang"):
                self.hanging.set()
                await asyncio.Event().wait()
            if said.endswith("fail"):
                return httpx.Response(500, json={"error": {"message": "Down."}})
            names = found[1].split() if (found := re.search(r"\buse ([a-z_ ]+)$", said)) else []
            answer = {"calls": [(name, {}) for name in names]} if names else {"texts": ["ok"]}
        thinking = "" if self.form == "openai" else "Hm."
        whole = b"".join(reply(self.form, is_streamed(request.url, body), thinking=thinking, **answer))
        whole = whole.replace(signature(self.form).encode(), self._sign(head, parts).encode())
        return httpx.Response(200, content=whole.replace(b"id_", b"id%d_" % len(self.taken)))

    def _sign(self, head, parts):
        """Claude's signature covers all that came before. The others' depend on a key that may change."""
        before = [head, [part for part in parts if part.kind != "signed"]] if self.form == "anthropic" else None
        return hashlib.sha256(json.dumps([self.form, self.key, before]).encode()).hexdigest()

    def _malformed(self, roles, parts):
        """What no repair should be needed for."""
        if not parts or parts[-1].role == "assistant":
            return "the last message must be the user's"
        if self.form != "openai-responses" and roles[0] != "user":
            return "the first message must be the user's"
        if self.form != "openai-responses" and any(one == other != "tool" for one, other in pairwise(roles)):
            return "roles must alternate"
        if self.form == "openai" and ("tool", "user") in pairwise(roles):
            return "a user's message cannot follow a result"
        waiting = []
        for part in parts:
            if part.kind == "call":
                waiting.append(part.call)
            elif part.kind == "result":
                if part.call not in waiting:
                    return "a result answers no call"
                waiting.remove(part.call)
            elif part.kind == "text" and not part.value.strip():
                return "text must not be empty"
            elif part.kind == "text" and part.role == "user" and waiting:
                return "a call has no result"
        return "a call has no result" if waiting else None

    def _check(self, head, parts):
        for index, part in enumerate(parts):
            if part.kind == "signed" and part.value not in (self._sign(head, parts[:index]), _UNSIGNED):
                raise Refusal("stale")
        sent = "".join(part.value for part in parts if part.kind != "signed")
        if base64.b64encode(BAD_PNG).decode() in sent:
            raise Refusal("image")
        if self.window and len(sent) > self.window:
            raise Refusal("long")
        if FLAGGED in sent:
            raise Refusal("flagged")


_UNSIGNED = "skip_thought_signature_validator"
_WORDS = {
    "stale": "messages.1.content.0: Invalid `signature` in `thinking` block.",
    "image": "Could not process image.",
    "long": "Requête trop volumineuse.",
    "flagged": "Request rejected (code 1301).",
}
_DECLINED = {
    "anthropic": {"content": [], "stop_reason": "refusal"},
    "gemini": {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}},
}


def _content(role, content):
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        yield Part(role, "text", part["text"]) if "text" in part else Part(role, "media", json.dumps(part))


def _chat(body):
    system = [message for message in body["messages"] if message["role"] == "system"]
    messages, parts = body["messages"][len(system) :], []
    for message in messages:
        if message["role"] == "tool":
            parts.append(Part("tool", "result", json.dumps(message["content"]), message["tool_call_id"]))
            continue
        parts += _content(message["role"], message["content"])
        parts += [
            Part("assistant", "call", str(call["function"]), call["id"]) for call in message.get("tool_calls", ())
        ]
    return [system, body.get("tools")], [message["role"] for message in messages], parts


def _responses(body):
    parts, system = [], [item for item in body["input"] if item.get("role") in ("system", "developer")]
    for item in body["input"][len(system) :]:
        match item.get("type"):
            case "reasoning":
                parts.append(Part("assistant", "signed", item["encrypted_content"]))
            case "function_call":
                parts.append(Part("assistant", "call", item["name"] + item["arguments"], item["call_id"]))
            case "function_call_output":
                parts.append(Part("tool", "result", json.dumps(item["output"]), item["call_id"]))
            case _:
                parts += _content(item["role"], item["content"])
    return [body.get("instructions"), system, body.get("tools")], [], parts


def _anthropic(body):
    parts = []
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "thinking":
                    parts.append(Part(role, "signed", block["signature"]))
                case "tool_use":
                    parts.append(Part(role, "call", f"{block['name']}{block['input']}", block["id"]))
                case "tool_result":
                    parts.append(Part("tool", "result", json.dumps(block["content"]), block["tool_use_id"]))
                case _:
                    parts += _content(role, [block])
    return [body.get("system"), body.get("tools")], [message["role"] for message in body["messages"]], parts


def _gemini(body):
    parts, roles = [], []
    for turn in body["contents"]:
        role = "assistant" if turn["role"] == "model" else "user"
        roles.append("tool" if "functionResponse" in turn["parts"][0] else role)
        calls = [part for part in turn["parts"] if "functionCall" in part]
        for part in turn["parts"]:
            if "thoughtSignature" in part or (calls and part is calls[0]):
                parts.append(Part(role, "signed", part.get("thoughtSignature", "missing")))
            if call := part.get("functionCall"):
                parts.append(Part(role, "call", str(call), call["name"]))
            elif result := part.get("functionResponse"):
                parts.append(Part("tool", "result", json.dumps(result["response"]), result["name"]))
            elif part.get("text") != "" or "thoughtSignature" not in part:
                parts += _content(role, [part])
    return [body.get("systemInstruction"), body.get("tools")], roles, parts


_READERS = {"openai": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
