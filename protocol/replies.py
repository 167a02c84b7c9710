"""What an agent answers with."""

from __future__ import annotations

from typing import Generic, Literal, cast

from greenroom.protocol.data import Json, Record
from greenroom.protocol.generics import OutputT
from greenroom.protocol.usage import Usage

AgentState = Literal["idle", "thinking", "paused", "error"]
QuestionKind = Literal["approval", "input", "client_tool"]
Verdict = Literal["approved", "denied", "answered", "expired", "withdrawn"]


class Question(Record, frozen=True):
    """Something that a turn needs a person to decide."""

    id: str
    agent: str
    """The agent to give the answer to."""
    asker: str
    """The agent that asks: `agent` itself, or one that works for it."""
    turn: str
    kind: QuestionKind
    payload: Json
    """For an approval or a client's tool, `tool` and `arguments`. Otherwise whatever was given to `interrupt`."""
    timestamp: float
    expires: float | None = None


class Decision(Record, frozen=True):
    """How a question was settled."""

    verdict: Verdict
    value: Json = None
    """The answer, or an approval's edited arguments."""
    reason: str | None = None
    by: str | None = None
    timestamp: float = 0


class Citation(Record, frozen=True):
    """A source that a reply rests on."""

    url: str | None
    """`None` for a document that was sent as a file."""
    title: str | None


class Reply(Record, Generic[OutputT], frozen=True):
    """The result of a turn, or of its run up to a pause."""

    id: str
    content: str
    status: Literal["done", "paused", "cancelled"]
    timestamp: float
    usage: Usage
    output: OutputT = cast(OutputT, None)
    """The typed answer, or a function's value. It is `None` unless `status` is `done`."""
    pending: tuple[Question, ...] = ()
    stop: Literal["length", "refusal"] | None = None
    """Set if the model ran out of tokens or refused."""
    role: str = "assistant"
    thinking: str = ""
    """The reasoning that came with the answer, as far as the provider shows it."""
    citations: tuple[Citation, ...] = ()


class Status(Record, frozen=True):
    """What an agent is doing."""

    state: AgentState
    message_count: int
    queued: int
    """Accepted messages whose turns have not begun."""
    restarts: int
    """Times that the supervisor has rebuilt the agent."""
