"""`make profiles`: where our profiles differ from pydantic-ai's, and which models in the docs it does not list.

It needs the current pydantic-ai, so it is not part of the test suite. It exits with 1 if it has anything to report.
"""

import re
from pathlib import Path
from typing import get_args

from pydantic_ai.models import KnownModelName
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.google import GOOGLE_THINKING_LEVELS, google_model_profile
from pydantic_ai.profiles.grok import grok_model_profile
from pydantic_ai.profiles.openai import openai_model_profile

from greenroom.handlers.providers.profiles import profile_of

ROOT = Path(__file__).parents[2]
MODEL_NAME = re.compile(r"\b(?:gpt-\d|claude-[a-z]+-\d|gemini-\d|grok-\d|deepseek-[a-z])(?:[\w.-]*\w)?")


def levels(efforts):
    return {"off" if effort == "none" else effort.lower() for effort in efforts}


def claude(name, ours):
    theirs = anthropic_model_profile(name)
    adaptive = theirs["anthropic_supports_adaptive_thinking"]
    yield "thinking budget", ours.thinking_budget, not adaptive
    yield "thinking off", "off" in ours.levels, not theirs["thinking_always_enabled"]
    yield "between_tools", ours.thinking_off != "disabled", theirs["anthropic_disables_thinking_with_between_tools"]
    if adaptive:
        yield "xhigh", "xhigh" in ours.levels, theirs["anthropic_supports_xhigh_effort"]
    yield "thinks by default", ours.thinks_by_default, theirs["thinking_enabled_by_default"]
    yield "temperature", ours.temperature != "never", not theirs["anthropic_disallows_sampling_settings"]
    yield "forced calls", ours.forced_calls != "never", theirs["supports_forced_tool_choice"]
    yield "output mode", ours.output_mode != "never", theirs["supports_json_schema_output"]
    yield "max_tokens", ours.max_tokens, theirs["anthropic_max_output_tokens"]


def gpt(name, ours):
    theirs = openai_model_profile(name)
    yield "thinks", bool(ours.levels), theirs["supports_thinking"]
    yield "thinks by default", ours.thinks_by_default, theirs["thinking_enabled_by_default"]
    yield "thinking off", "off" in ours.levels, theirs["openai_supports_reasoning_effort_none"]
    yield "minimal", "minimal" in ours.levels, theirs["openai_supports_minimal_reasoning_effort"]
    if efforts := theirs.get("openai_reasoning_efforts"):
        yield "levels", set(ours.levels), levels(efforts)


def gemini(name, ours):
    theirs = google_model_profile(name)
    yield "thinking budget", ours.thinking_budget, not theirs["google_supports_thinking_level"]
    if not ours.thinking_budget and not re.search("image|banana", name):  # Their levels differ from host to host.
        yield "levels", set(ours.levels), levels(theirs.get("google_thinking_levels", GOOGLE_THINKING_LEVELS))


def grok(name, ours):
    yield "levels", set(ours.levels), levels(grok_model_profile(name)["grok_reasoning_efforts"])


def differences(known):
    checks = {"anthropic": claude, "openai": gpt, "google": gemini, "xai": grok}
    for prefix, name in known:
        for fact, ours, theirs in checks[prefix](name, profile_of(name, prefix)) if prefix in checks else ():
            if ours != theirs:
                yield f"{prefix}:{name}: {fact} is {ours} here, and {theirs} in pydantic-ai"


def retired(known):
    current = {name for _, model in known for name in MODEL_NAME.findall(model)}
    patterns = ("README.md", "docs/**/*.md", "examples/**/*.py", "api/**/*.py")
    for path in sorted(path for pattern in patterns for path in ROOT.glob(pattern)):
        for name in sorted(set(MODEL_NAME.findall(path.read_text("utf-8"))) - current):
            yield f"{path.relative_to(ROOT)}: {name} is retired or superseded"


if __name__ == "__main__":
    models = [name.partition(":")[::2] for name in get_args(KnownModelName.__value__)]
    found = [*differences(models), *retired(models)]
    print(*found or ["The profiles agree, and the docs name only current models."], sep="\n")
    raise SystemExit(bool(found))
