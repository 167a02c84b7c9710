"""The built-in middleware. `handlers/hooks.py` has the protocol."""

from greenroom.handlers.middleware.approval import ToolApproval
from greenroom.handlers.middleware.budget import CallBudget
from greenroom.handlers.middleware.rate_limit import RateLimit
from greenroom.handlers.middleware.retrying import Fallback, Retry
from greenroom.handlers.middleware.summarization import Summarization

__all__ = ["CallBudget", "Fallback", "RateLimit", "Retry", "Summarization", "ToolApproval"]
