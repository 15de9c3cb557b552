"""How each model behaves, as of 2026-12-25, from AWS's prompt-caching guide and its users' reports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from cachegate.local.emulator.errors import BedrockError


@dataclass(frozen=True)
class Overheads:
    """Tokens that Bedrock's prompt template adds: rounded medians from recorded calls."""

    opening: int = 0
    before_tools: int = 0
    # Recorded Claude calls with a point at the end of the system prompt leave this much of the tool preamble uncached.
    tools_after_system: int = 0
    forced_tool: int = 0
    per_message: int = 0
    closing: int = 0


@dataclass(frozen=True)
class Model:
    family: Literal["claude", "nova", "ergo", "other"] = "other"
    caching: Literal["points", "implicit", "breakpoints", "none"] = "none"
    """`breakpoints` is GPT's: implicit by default, with markers that only the Responses API can carry."""
    minimum: int = 1024
    cap: int | None = None
    one_hour: bool = False
    automatic: bool = False
    reports_writes: bool = True
    names_refused_field: bool = False
    needs_profile: bool = False
    counts_tokens: bool = False
    new_api: bool = False
    system_role: bool = False
    keeps_thinking: bool = False
    binds_thinking: bool = False
    omits_thinking: bool = False
    """Gives only a signature, unless `display` asks for a summary."""
    default_max_tokens: int | None = None
    overheads: Overheads = Overheads()


_UNCACHED_CLAUDE = Model("claude", default_max_tokens=4096, overheads=Overheads(0, 180, 320, 80, 4, 3))
_CLAUDE_3_5 = replace(_UNCACHED_CLAUDE, caching="points")
_CLAUDE_4 = replace(_CLAUDE_3_5, needs_profile=True)
_CLAUDE_4_5 = replace(_CLAUDE_4, one_hour=True, counts_tokens=True)
_CLAUDE_4_6 = replace(_CLAUDE_4_5, keeps_thinking=True)
_CLAUDE_4_7 = replace(_CLAUDE_4_6, counts_tokens=False, automatic=True, new_api=True, omits_thinking=True)
_CLAUDE_5 = replace(_CLAUDE_4_7, system_role=True, minimum=512)
_CURRENT_CLAUDE = replace(_CLAUDE_5, binds_thinking=True)

_CLAUDE = {
    "fable-5-2": replace(_CURRENT_CLAUDE, automatic=False),
    "fable-5-1": replace(_CURRENT_CLAUDE, automatic=False),
    "fable-5": replace(_CLAUDE_5, automatic=False),
    "mythos-5-2": replace(_CURRENT_CLAUDE, automatic=False, system_role=False),
    "mythos-5-1": replace(_CLAUDE_5, automatic=False, system_role=False),
    "mythos-5": replace(_CLAUDE_5, automatic=False, system_role=False),
    "opus-5-5": _CURRENT_CLAUDE,
    "opus-5": _CLAUDE_5,
    "opus-4-8": replace(_CLAUDE_5, minimum=1024),
    "opus-4-7": replace(_CLAUDE_4_7, minimum=4096),
    "opus-4-6-v1": replace(_CLAUDE_4_6, minimum=4096),
    "opus-4-5-20251101-v1:0": replace(_CLAUDE_4_6, minimum=4096),
    "opus-4-1-20250805-v1:0": _CLAUDE_4,
    "opus-4-20250514-v1:0": _CLAUDE_4,
    "sonnet-5-5": _CURRENT_CLAUDE,
    "sonnet-5": replace(_CLAUDE_5, minimum=1024),
    "sonnet-4-6": replace(_CLAUDE_4_6, automatic=True),
    "sonnet-4-5-20250929-v1:0": _CLAUDE_4_5,
    "sonnet-4-20250514-v1:0": _CLAUDE_4,
    "haiku-5-5": _CURRENT_CLAUDE,
    "haiku-4-5-20251001-v1:0": replace(_CLAUDE_4_5, minimum=4096, automatic=True),
    "3-7-sonnet-20250219-v1:0": _CLAUDE_4,
    "3-5-sonnet-20241022-v2:0": _CLAUDE_3_5,
    "3-5-haiku-20241022-v1:0": replace(_CLAUDE_3_5, minimum=2048),
}

_NOVA = Model("nova", "points", minimum=1000, cap=20_000, overheads=Overheads(before_tools=320))
_PROVIDERS = (
    "ai21|amazon|cohere|deepseek|google|meta|minimax|mistral|moonshot|moonshotai|nvidia|openai|qwen|stability"
    "|twelvelabs|writer|xai|zai"
)
# The first pattern that matches the whole id wins.
_FAMILIES = {
    r"anthropic\.claude-[a-z]+-([5-9]|\d\d|4-9)(-[-a-z0-9:]+)?": _CURRENT_CLAUDE,
    r"anthropic\.claude-(3-|v2|instant)[-a-z0-9:]*": _UNCACHED_CLAUDE,
    r"amazon\.nova-2-(lite|pro)[-a-z0-9]*:\d+": replace(_NOVA, overheads=Overheads(opening=50, before_tools=800)),
    r"amazon\.nova-(micro|lite|pro|premier)-v1:\d+": _NOVA,
    r"amazon\.ergo-[-a-z0-9.:]+": Model("ergo", "implicit", needs_profile=True),
    r"openai\.gpt-(daybreak-\w+-)?(5\.6|6)[-a-z0-9.:]*": Model(caching="breakpoints", names_refused_field=True),
    r"(openai\.gpt-5\.[45]|xai\.grok-4\.[67])[-a-z0-9.:]*": Model(caching="implicit", reports_writes=False),
    r"moonshotai\.kimi-k3[-a-z0-9.:]*": Model(names_refused_field=True),
    r"deepseek\.r1-v1:0": Model(needs_profile=True),
    rf"({_PROVIDERS})\.[-a-z0-9.:]+": Model(),
}

_ARN = re.compile(r"arn:aws[-a-z]*:bedrock:[-a-z0-9]*:\d*:([-a-z]+)/(.+)")
_GEOGRAPHY = re.compile(r"(global|us|us-gov|eu|apac|jp|au|ca|in)\.")
# The model behind an application profile or a stored prompt that the emulator was not told about.
_UNDECLARED = "us.anthropic.claude-sonnet-4-6"


@dataclass(frozen=True)
class Target:
    """The model and profile that a model id in a path refers to."""

    model: Model
    name: str
    profile: str | None
    stored_prompt: bool = False
    is_global: bool = False
    tier: str | None = None
    latency: str | None = None
    """The service tier and latency mode that serve a call which asked for one."""


def resolve(model_id: str, profiles: Mapping[str, str]) -> Target:
    if arn := _ARN.fullmatch(model_id):
        kind, resource = arn.groups()
        if kind in ("inference-profile", "foundation-model"):
            return resolve(resource, {})
        behind = resolve(profiles.get(model_id, _UNDECLARED), {})
        return replace(behind, profile=model_id, stored_prompt=kind == "prompt")
    geography = _GEOGRAPHY.match(model_id)
    name = model_id[geography.end() :] if geography else model_id
    return Target(_model(name), name, model_id if geography else None, is_global=model_id.startswith("global."))


def _model(name: str) -> Model:
    provider, _, version = name.partition(".claude-")
    if provider == "anthropic" and version in _CLAUDE:
        return _CLAUDE[version]
    for pattern, model in _FAMILIES.items():
        if re.fullmatch(pattern, name):
            return model
    raise BedrockError("The provided model identifier is invalid.")
