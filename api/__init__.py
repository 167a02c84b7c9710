"""Greenroom: named LLM agents as actors.

import greenroom

alice = greenroom.spawn("alice", llm="openai:gpt-5")
print(alice.chat("Hello").content)
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from greenroom.actors.stores import Store
from greenroom.agent import Agent, AsyncAgent
from greenroom.handlers.hooks import MiddlewareError
from greenroom.handlers.invocation import interrupt, once
from greenroom.handlers.models.call import ModelRequest
from greenroom.handlers.tools.call import ToolCall
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.result import ToolResult
from greenroom.handlers.tools.tool import tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.content import Image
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
    ScriptError,
    StoreError,
    Timeout,
    ToolError,
    UnknownModel,
    UsageError,
)
from greenroom.protocol.events import Event
from greenroom.protocol.limits import Limits
from greenroom.protocol.replies import Decision, Question, Reply, Status
from greenroom.protocol.usage import Usage
from greenroom.runtime import AsyncRuntime, Kind, Runtime, spawn
from greenroom.turn import EventStream, Turn

if TYPE_CHECKING:
    from greenroom import testing
    from greenroom.actors.branches.tree import Branch
    from greenroom.handlers.providers.model import Model, model

# Imported on first use, so that a program pays only for what it needs.
_LAZY = {
    "Model": "handlers.providers.model",
    "model": "handlers.providers.model",
    "Provider": "handlers.providers.provider",
    "register_provider": "handlers.providers.model",
    "testing": "testing",
    "Branch": "actors.branches.tree",
    "Compaction": "handlers.compaction",
    "CodeMode": "handlers.scripts.code_mode",
    **dict.fromkeys(("Graph", "START", "END", "Send", "Command", "NodeContext", "add_messages"), "handlers.graphs"),
    **dict.fromkeys(("Swarm", "Supervisor", "SubAgent"), "handlers.teams"),
    **dict.fromkeys(
        ("Summarization", "ToolApproval", "CallBudget", "Fallback", "Retry", "RateLimit"), "handlers.middleware"
    ),
    "MCP": "handlers.mcp",
    "CodeTools": "handlers.code_tools",
    "Memory": "handlers.memory",
    **dict.fromkeys(("Schedule", "Signal"), "handlers.triggers"),
    "Telemetry": "handlers.telemetry",
    "Cluster": "cluster",
}

__all__ = [
    "Agent", "AgentCrashed", "AgentExists", "AgentNotFound", "AgentStopped", "AlreadyDecided", "AsyncAgent",
    "AsyncRuntime", "AuthenticationError", "Branch",
    "ContextOverflow", "Deadlock", "Decision", "Error", "Event", "EventStream",
    "Image", "InvalidRequest", "Kind", "LimitExceeded", "Limits", "MailboxFull",
    "MiddlewareError", "Model", "ModelError", "ModelRequest",
    "NetworkError", "NodeError",
    "OutcomeUnknown", "OutputError", "Question", "QuestionNotFound", "RateLimitError", "RecoveryError",
    "Reply", "Runtime", "ScriptError", "Status", "Store", "StoreError", "Timeout", "ToolCall", "ToolContext",
    "ToolError", "ToolResult", "ToolSet", "Turn", "UnknownModel", "Usage", "UsageError", "interrupt", "model", "once",
    "spawn", "testing", "tool",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'greenroom' has no attribute {name!r}")
        module = import_module(f"greenroom.{_LAZY[name]}")
        globals()[name] = module if name == _LAZY[name] else getattr(module, name)
        return globals()[name]
