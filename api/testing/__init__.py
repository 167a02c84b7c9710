"""Tools for testing agents without a provider."""

from greenroom.testing.clock import FakeClock
from greenroom.testing.crashes import Crash, crash_everywhere
from greenroom.testing.scripted import Fault, ScriptedModel, call, check_prompt

__all__ = ["Crash", "FakeClock", "Fault", "ScriptedModel", "call", "check_prompt", "crash_everywhere"]
