"""The messages that `useChat` keeps. One of the assistant's holds a whole turn, with its calls and their results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, to_builtins

from greenroom.protocol.data import JsonObject, encode
from greenroom.server.protocols.content import QUESTION_PREFIX, Call, Function, Said


class Approval(Struct, omit_defaults=True):
    id: str
    approved: bool | None = None
    reason: str | None = None


class Part(Struct, rename="camel", omit_defaults=True):
    """The fields of every type of part."""

    type: str
    id: str | None = None
    text: str = ""
    url: str | None = None
    media_type: str | None = None
    filename: str | None = None
    source_id: str | None = None
    title: str | None = None
    data: Any = None
    tool_call_id: str = ""
    tool_name: str | None = None
    state: str | None = None
    input: Any = None
    output: Any = None
    error_text: str | None = None
    provider_executed: bool = False
    approval: Approval | None = None

    @property
    def tool(self) -> str | None:
        """The tool's name, if this is a call."""
        if self.type == "dynamic-tool":
            return self.tool_name
        return self.type.removeprefix("tool-") if self.type.startswith("tool-") else None


class UIMessage(Struct):
    role: str
    parts: list[Part]
    id: str = ""


def to_said(message: UIMessage) -> Iterator[Said]:
    if message.role != "assistant":
        yield Said(message.role, [_content(part) for part in message.parts if part.type in ("text", "file")])
        return
    steps: list[list[Part]] = [[]]
    for part in message.parts:
        steps.append([]) if part.type == "step-start" else steps[-1].append(part)
    for step in steps:
        called = {part.tool_call_id: part for part in step if part.tool}
        results = [result for part in called.values() if (result := _result(part))]
        # An approval's answer has the question's id, and a result must follow a call of the same id.
        ids = dict.fromkeys([*called, *(str(result.tool_call_id) for result in results)])
        calls = [Call(id, _function(called.get(id))) for id in ids]
        yield Said("assistant", "".join(part.text for part in step if part.type == "text"), calls)
        yield from results


def _content(part: Part) -> JsonObject:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if (part.media_type or "").startswith("image/"):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "file", "file": {"file_data": part.url, "filename": part.filename}}


def _function(part: Part | None) -> Function:
    return Function("") if part is None else Function(str(part.tool), encode(part.input).decode())


def _result(part: Part) -> Said | None:
    id = part.tool_call_id
    match part.state, part.approval:
        case "output-available", _:
            is_text = isinstance(part.output, str) and not id.startswith(QUESTION_PREFIX)
            return Said("tool", part.output if is_text else encode(part.output).decode(), None, id)
        case "output-error", _:
            return Said("tool", part.error_text, None, id, is_error=True)
        case "output-denied", _:
            return Said("tool", "The request was denied. The tool did not run.", None, id, is_error=True)
        case "approval-responded", Approval() as approval if approval.id.startswith(QUESTION_PREFIX):
            return Said("tool", encode(approval).decode(), None, approval.id)
    return None


def to_chunks(message: UIMessage) -> Iterator[JsonObject]:
    """The chunks that make this message again."""
    for index, part in enumerate(message.parts):
        if part.type in ("text", "reasoning"):
            yield {"type": f"{part.type}-start", "id": str(index)}
            yield {"type": f"{part.type}-delta", "id": str(index), "delta": part.text}
            yield {"type": f"{part.type}-end", "id": str(index)}
        elif part.type == "step-start":
            yield {"type": "start-step"}
        elif part.type.startswith(("source-", "data-")):
            yield to_builtins(part)
        elif part.tool:
            # The client would run a call of its own again.
            is_settled = part.provider_executed or part.state != "input-available"
            yield input_chunk(part.tool_call_id, part.tool, part.input, for_client=not is_settled)
            if part.state == "approval-requested" and part.approval:
                yield {"type": "tool-approval-request", "toolCallId": part.tool_call_id, "approvalId": part.approval.id}
            yield from outcome_chunks(part)


def input_chunk(id: str, name: str, arguments: object, *, for_client: bool = False) -> JsonObject:
    """A client runs each call that is not marked as its provider's."""
    call = {"toolCallId": id, "toolName": name, "input": arguments}
    return {"type": "tool-input-available", **call, "providerExecuted": not for_client}


def outcome_chunks(part: Part) -> Iterator[JsonObject]:
    """The chunk that gives a call the outcome that it has here, if it has one."""
    call = {"toolCallId": part.tool_call_id}
    if part.state == "output-available":
        yield {"type": "tool-output-available", **call, "output": part.output, "providerExecuted": True}
    elif part.state == "output-error":
        yield {"type": "tool-output-error", **call, "errorText": part.error_text or "", "providerExecuted": True}
    elif part.state == "output-denied":
        yield {"type": "tool-output-denied", **call}
