"""Tools for testing agents without a provider."""

from greenroom.testing.scripted import Fault, ScriptedModel, call, check_prompt

__all__ = ["Fault", "ScriptedModel", "call", "check_prompt"]
