"""Greenroom: named LLM agents as actors.

import greenroom

alice = greenroom.spawn("alice", llm="openai:gpt-6.1-sol")
print(alice.chat("Hello").content)
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from greenroom import aio
from greenroom.actors.runtime.listing import Summary
from greenroom.actors.runtime.stats import Stats
from greenroom.actors.stores import Store
from greenroom.agent import Agent, AsyncAgent
from greenroom.handlers.hooks import MiddlewareError
from greenroom.handlers.invocation import interrupt, once
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.hosted import HostedTool, WebSearch
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.handlers.turn_context import TurnContext
from greenroom.kind import AsyncKind, Kind
from greenroom.protocol.conversation.content import Document, Image
from greenroom.protocol.errors import (
    AgentCrashed,
    AgentExists,
    AgentNotFound,
    AgentStopped,
    AlreadyDecided,
    AuthenticationError,
    ContextOverflow,
    Deadlock,
    Error,
    InvalidRequest,
    LimitExceeded,
    MailboxFull,
    ModelError,
    NetworkError,
    NodeError,
    OutcomeUnknown,
    OutputError,
    QuestionNotFound,
    RateLimitError,
    RecoveryError,
    Refused,
    ScriptError,
    StoreError,
    Timeout,
    TooDeep,
    ToolError,
    UnknownModel,
    UsageError,
)
from greenroom.protocol.extras import import_on_use as _import_on_use
from greenroom.protocol.limits import Limits
from greenroom.protocol.replies import Decision, Question, Reply, Status
from greenroom.protocol.tasks import Task
from greenroom.protocol.usage import Usage
from greenroom.runtime import AsyncRuntime, Runtime, get, run, spawn
from greenroom.turn import EventStream, Turn

if TYPE_CHECKING:
    from greenroom import events, testing
    from greenroom.actors.features.branches.tree import Branch
    from greenroom.actors.features.checks.check import Obstacle
    from greenroom.cluster import Cluster as Cluster
    from greenroom.definitions import DefinitionError
    from greenroom.events import Event
    from greenroom.handlers.features.code_tools import CodeTools as CodeTools
    from greenroom.handlers.features.compaction import Compaction
    from greenroom.handlers.features.graphs import END, START, Command, Graph, NodeContext, Send, add_messages
    from greenroom.handlers.features.guard import Guard
    from greenroom.handlers.features.mcp import MCP as MCP
    from greenroom.handlers.features.scripts.code_mode import CodeMode
    from greenroom.handlers.features.teams import SubAgent, Supervisor, Swarm
    from greenroom.handlers.features.telemetry import Telemetry as Telemetry
    from greenroom.handlers.features.tool_search import ToolSearch
    from greenroom.handlers.features.triggers import Schedule, Signal
    from greenroom.handlers.middleware import CallBudget, Fallback, RateLimit, Retry, Summarization, ToolApproval
    from greenroom.handlers.providers.model import Model, model
    from greenroom.handlers.providers.provider import Provider
    from greenroom.handlers.providers.vendors.registry import register_provider
    from greenroom.memory import Memory
    from greenroom.replaying import Difference, Replay, replay
    from greenroom.workspace import Workspace as Workspace

# Imported on first use, so that a program pays only for what it needs.
_LAZY = {
    "actors.features.branches.tree": ("Branch",),
    "actors.features.checks.check": ("Obstacle",),
    "cluster": ("Cluster",),
    "definitions": ("DefinitionError",),
    "events": ("Event",),
    "handlers.features.code_tools": ("CodeTools",),
    "handlers.features.compaction": ("Compaction",),
    "handlers.features.graphs": ("END", "START", "Command", "Graph", "NodeContext", "Send", "add_messages"),
    "handlers.features.guard": ("Guard",),
    "handlers.features.mcp": ("MCP",),
    "handlers.middleware": ("CallBudget", "Fallback", "RateLimit", "Retry", "Summarization", "ToolApproval"),
    "handlers.providers.model": ("Model", "model"),
    "handlers.providers.provider": ("Provider",),
    "handlers.providers.vendors.registry": ("register_provider",),
    "handlers.features.scripts.code_mode": ("CodeMode",),
    "handlers.features.teams": ("SubAgent", "Supervisor", "Swarm"),
    "handlers.features.telemetry": ("Telemetry",),
    "handlers.features.tool_search": ("ToolSearch",),
    "handlers.features.triggers": ("Schedule", "Signal"),
    "memory": ("Memory",),
    "replaying": ("Difference", "Replay", "replay"),
    "workspace": ("Workspace",),
}

# Cluster, CodeTools, MCP, Telemetry and Workspace need extras, so `import *` leaves them out.
__all__ = [
    "END",
    "START",
    "Agent",
    "AgentCrashed",
    "AgentExists",
    "AgentNotFound",
    "AgentStopped",
    "AlreadyDecided",
    "AsyncAgent",
    "AsyncKind",
    "AsyncRuntime",
    "AuthenticationError",
    "Branch",
    "CallBudget",
    "CodeMode",
    "Command",
    "Compaction",
    "ContextOverflow",
    "Deadlock",
    "Decision",
    "DefinitionError",
    "Difference",
    "Document",
    "Error",
    "Event",
    "EventStream",
    "Fallback",
    "Graph",
    "Guard",
    "HostedTool",
    "Image",
    "InvalidRequest",
    "Kind",
    "LimitExceeded",
    "Limits",
    "MailboxFull",
    "Memory",
    "MiddlewareError",
    "Model",
    "ModelError",
    "ModelRequest",
    "NetworkError",
    "NodeContext",
    "NodeError",
    "Obstacle",
    "OutcomeUnknown",
    "OutputError",
    "Provider",
    "Question",
    "QuestionNotFound",
    "RateLimit",
    "RateLimitError",
    "RecoveryError",
    "Refused",
    "Replay",
    "Reply",
    "Retry",
    "Runtime",
    "Schedule",
    "ScriptError",
    "Send",
    "Signal",
    "Stats",
    "Status",
    "Store",
    "StoreError",
    "SubAgent",
    "Summarization",
    "Summary",
    "Supervisor",
    "Swarm",
    "Task",
    "Timeout",
    "TooDeep",
    "ToolApproval",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSearch",
    "ToolSet",
    "Turn",
    "TurnContext",
    "UnknownModel",
    "Usage",
    "UsageError",
    "WebSearch",
    "add_messages",
    "aio",
    "events",
    "get",
    "interrupt",
    "model",
    "once",
    "register_provider",
    "replay",
    "run",
    "spawn",
    "testing",
    "tool",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("events", "testing"):
            return _import_on_use(f"greenroom.{name}")
        for module, names in _LAZY.items():
            if name in names:
                return globals().setdefault(name, getattr(_import_on_use(f"greenroom.{module}"), name))
        raise AttributeError(f"module 'greenroom' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list({*__all__, *(name for names in _LAZY.values() for name in names)})
