"""What each model takes. `make profiles` compares these facts with pydantic-ai's."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

from greenroom.handlers.providers.settings import Level

LEVELS: tuple[Level, ...] = get_args(Level)
When = Literal["always", "without_thinking", "never"]


@dataclass(frozen=True)
class Profile:
    """The defaults are for a model that we know nothing of, so they ask as little of it as they can."""

    family: str | None = None
    api: Literal["chat", "responses"] | None = None
    """Which of OpenAI's two APIs it needs, if it cannot do everything on both."""
    levels: tuple[Level, ...] = LEVELS
    thinks_by_default: bool = False
    thinking_budget: bool = False
    """Whether it takes a number of tokens in place of a level."""
    thinking_off: str = "disabled"
    """The type of thinking that means none, in Anthropic's format."""
    returns_reasoning: bool = False
    """Whether it wants `reasoning_content` back throughout a conversation that has tools."""
    temperature: When = "always"
    forced_calls: When = "always"
    max_tokens: int | None = None
    output_mode: Literal["always", "without_tools", "never"] = "without_tools"
    """When it can be held to an output schema. Most servers use a grammar, which leaves no way to call a tool."""
    schema_limits: tuple[tuple[str, int], ...] = ()
    """The most that an output schema may have of each thing that `schemas.py` counts."""
    tool_name: str = r"[A-Za-z0-9_-]{1,64}"
    parameter_name: str = r"(?s).*"
    call_id: str = r"[A-Za-z0-9_-]{1,40}"
    """For Chat Completions. The other formats take every id that a history can hold."""
    alternates: bool = True
    """Whether the user and the model must take turns, as many chat templates insist."""

    def nearest(self, level: Level | None) -> Level | None:
        """The nearest level that it has, the lower of two. Thinking is switched off only if that was asked for."""
        if level is None:
            return None
        levels = [each for each in self.levels if each != "off" or level == "off"]
        return min(levels, key=lambda each: abs(LEVELS.index(each) - LEVELS.index(level)), default=None)


def _levels(lowest: Level, highest: Level, *, off: bool = False) -> tuple[Level, ...]:
    span = LEVELS[LEVELS.index(lowest) : LEVELS.index(highest) + 1]
    return ("off", *span) if off else span


_GPT = Profile(
    "gpt",
    api="responses",
    levels=_levels("low", "max"),
    thinks_by_default=True,
    temperature="without_thinking",
    output_mode="always",
    schema_limits=(("properties", 5000), ("enum values", 1000), ("depth", 10)),
    alternates=False,
)
_GPT_5 = replace(_GPT, api=None, levels=_levels("low", "xhigh", off=True))
_GPT_4 = replace(_GPT_5, levels=(), thinks_by_default=False)

_CLAUDE = Profile(
    "claude",
    levels=_levels("low", "max"),
    thinks_by_default=True,
    temperature="never",
    forced_calls="never",
    output_mode="always",
    schema_limits=(("unions", 16), ("optional properties", 24)),
    parameter_name=r"[A-Za-z0-9_.-]{1,64}",
    alternates=False,
)
_CLAUDE_5_6 = replace(_CLAUDE, max_tokens=128_000)
_CLAUDE_5 = replace(_CLAUDE_5_6, levels=_levels("low", "max", off=True), forced_calls="always")
_CLAUDE_4_7 = replace(_CLAUDE_5, thinks_by_default=False)
_CLAUDE_4_6 = replace(_CLAUDE_4_7, levels=("off", "low", "medium", "high", "max"), temperature="without_thinking")
_CLAUDE_4_5 = replace(_CLAUDE_4_6, levels=LEVELS, thinking_budget=True, max_tokens=64_000)
_CLAUDE_4 = replace(_CLAUDE_4_5, output_mode="never")

_GEMINI = Profile(
    "gemini",
    levels=_levels("low", "high"),
    thinks_by_default=True,
    output_mode="always",
    tool_name=r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}",
    alternates=False,
)
_GEMINI_2 = replace(_GEMINI, levels=LEVELS, thinking_budget=True, output_mode="without_tools")

_DEEPSEEK = Profile("deepseek", returns_reasoning=True)
_DEEPSEEK_API = replace(
    _DEEPSEEK, levels=("off", "low", "high", "max"), thinks_by_default=True, forced_calls="without_thinking"
)
_MISTRAL = Profile("mistral", call_id=r"[A-Za-z0-9]{9}")
_GROK = Profile("grok", levels=_levels("low", "high"), thinks_by_default=True, output_mode="always", alternates=False)

# The first match counts, so a family's last row, which has its newest rules, takes the members that are not listed.
# A pattern that starts with ^ is for one vendor's server alone.
_PROFILES = {
    r"^mistral:(mistral-(small|medium)|magistral)": replace(_MISTRAL, levels=("off", "high")),
    r"^mistral:mistral-large-(4|latest)": replace(_MISTRAL, levels=_levels("low", "high")),
    r"^mistral:": replace(_MISTRAL, levels=()),
    r"(open-)?(mi[sx]tral|ministral|magistral|codestral|devstral|pixtral|voxtral)": _MISTRAL,
    r"^deepseek:deepseek-chat": replace(_DEEPSEEK_API, thinks_by_default=False),
    r"^deepseek:deepseek-reasoner": replace(_DEEPSEEK_API, levels=("high",)),
    r"^deepseek:": _DEEPSEEK_API,
    r"^groq:deepseek": Profile("deepseek"),
    r"deepseek": _DEEPSEEK,
    r"gpt-oss": Profile("gpt-oss", levels=_levels("low", "high"), thinks_by_default=True, alternates=False),
    r"gpt-[\w.-]*(search|audio)(?<!research)": replace(_GPT_4, api="chat"),
    r"gpt-(3|4$|4-)": replace(_GPT_4, output_mode="never"),
    r"(chat)?gpt-(4|5-chat)": _GPT_4,
    r"o\d(-mini)?-(pro|deep-research)|gpt-5(\.1)?-codex": replace(_GPT, levels=_levels("low", "high")),
    r"o\d\b": replace(_GPT_5, levels=_levels("low", "high")),
    r"gpt-(5\.\d-)?chat": replace(_GPT_5, levels=("medium",)),
    r"gpt-5-pro": replace(_GPT, levels=("high",)),
    r"gpt-5\.[2-5]-pro": replace(_GPT, levels=_levels("medium", "xhigh")),
    r"gpt-5\.[23]-codex": replace(_GPT, levels=_levels("low", "xhigh")),
    r"gpt-5($|-)": replace(_GPT_5, levels=_levels("minimal", "high")),
    r"gpt-5\.1\b": replace(_GPT_5, levels=_levels("low", "high", off=True), thinks_by_default=False),
    r"gpt-5\.[234]\b": replace(_GPT_5, thinks_by_default=False),
    r"gpt-5\.5\b": _GPT_5,
    r"gpt-(5\.6|6-sol|6-luna|6\.1-terra)": replace(_GPT, levels=_levels("low", "max", off=True)),
    r"gpt-\d": _GPT,
    r"claude-3[-.]7": _CLAUDE_4,
    r"claude-3[-.]5": replace(_CLAUDE_4, levels=(), max_tokens=8192),
    r"claude-3": replace(_CLAUDE_4, levels=(), max_tokens=4096),
    r"claude-\w+-4[-.]5\b": _CLAUDE_4_5,
    r"claude-\w+-4[-.]6\b": _CLAUDE_4_6,
    r"claude-\w+-4[-.][78]\b": _CLAUDE_4_7,
    r"claude-(opus-4|4-opus)": replace(_CLAUDE_4, max_tokens=32_000),
    r"claude-(sonnet-4|4-sonnet)": _CLAUDE_4,
    r"claude-((opus|sonnet)-5(?![-.]?\d\b)|haiku-5[-.]5\b)": _CLAUDE_5,
    r"claude-(fable|mythos)-5(?![-.]?\d\b)": replace(_CLAUDE_5_6, forced_calls="always"),
    r"claude-sonnet-5[-.]5\b": replace(_CLAUDE_5, forced_calls="never", thinking_off="between_tools"),
    r"^anthropic:claude-(opus|sonnet)-5-6\b": replace(_CLAUDE_5_6, schema_limits=()),
    r"claude-((opus|sonnet)-5[-.][56]|(fable|mythos)-5[-.][12])\b": _CLAUDE_5_6,
    r"claude-": _CLAUDE,
    r"gemini-(1|2\.0|2\.5-flash-image)\b": replace(_GEMINI_2, levels=(), thinks_by_default=False),
    r"gemini-2\.5-pro": replace(_GEMINI_2, levels=_levels("minimal", "max")),
    r"gemini-2\b": _GEMINI_2,
    r"gemini-3-pro": replace(_GEMINI, levels=("low", "high")),
    r"gemini-(3\.1-flash(-lite)?-image|nano-banana)|^gemini:gemma-4": replace(_GEMINI, levels=("minimal", "high")),
    r"gemini-3(\.[156])?-flash": replace(_GEMINI, levels=_levels("minimal", "high")),
    r"gemini-4-(hydrogen|neon)": replace(_GEMINI, levels=_levels("low", "xhigh")),
    r"gemini-helium": replace(_GEMINI, levels=_levels("minimal", "xhigh")),
    r"^gemini:gemma": replace(_GEMINI_2, levels=(), thinks_by_default=False),
    r"gemini-|^gemini:": _GEMINI,
    r"grok-3-mini": replace(_GROK, levels=("off", "low", "high")),
    r"grok-(3|4-|4\.3|latest)": replace(_GROK, levels=_levels("low", "high", off=True)),
    r"grok-(2|4$|4\.20|code|build-0)": replace(_GROK, levels=()),
    r"grok-": _GROK,
    r"(meta-)?llama-?[3-9]": Profile("llama", alternates=False),
    r"qwen": Profile("qwen", alternates=False),
}
_UNKNOWN = Profile()


@lru_cache(maxsize=256)
def profile_of(model: str, server: str = "") -> Profile:
    """The name may have a gateway's prefix, as in `openai/gpt-6.1-sol` or `global.anthropic.claude-sonnet-5-6`."""
    name = f"{server}:{model.lower()}"
    starts = [0, *(found.end() for found in re.finditer(r"[:/.]", name))]
    for pattern, profile in _PROFILES.items():
        row = re.compile(pattern)  # Compiling them all takes milliseconds, and most models match early.
        if any(row.match(name, at) for at in starts):
            return profile
    return _UNKNOWN
