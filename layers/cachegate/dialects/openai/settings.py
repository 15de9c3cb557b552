"""Translates the settings for sampling and reasoning to those that the model takes."""

from typing import Any, NamedTuple, get_args

from msgspec import Raw

from cachegate.dialects.converse import MODEL_FIELDS
from cachegate.dialects.request import dig, expect
from cachegate.errors import Invalid
from cachegate.jsontext import Json, dumps, loads
from cachegate.planning.model import Effort, ModelSpec
from cachegate.planning.points import Repair

_EFFORTS: tuple[str, ...] = get_args(Effort)
_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 20480, "max": 20480}
"""Tokens for each effort, on the Claude models that take a budget. The first is their minimum."""
_ANSWER_TOKENS = 8192
"""The least that is left for the answer beside a budget, if the caller set no limit. Each such model allows the sum."""
_TIERS = {"default": "default", "flex": "flex", "priority": "priority", "fast": "priority", "reserved": "reserved"}
BINDING_FIELDS = ("prefix_mismatch_behavior", "mismatch_behavior")
"""Two copies of AWS's guide spell it in these two ways."""
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Setting(NamedTuple):
    """A value, and where the caller's protocol keeps it."""

    path: str
    value: Any


def comparable(value: Any) -> Any:
    """`jsontext` keeps a fraction as its text. This makes it a float, so that it can be compared."""
    return float(bytes(value)) if isinstance(value, Raw) else value


def nearest_effort(asked: Setting, limit: Setting, spec: ModelSpec, repairs: list[Repair]) -> str | None:
    """The model's own effort that is nearest to the caller's, and of two the lower. None sets none."""
    if asked.value is None:
        return None
    if asked.value not in _EFFORTS:
        raise Invalid(f"{asked.path} must be one of: {', '.join(_EFFORTS)}.")
    if spec.reasoning == "none":
        repairs.append(Repair("field-removed", asked.path))
        return None
    efforts = _EFFORTS if spec.reasoning == "budget" else spec.efforts
    if spec.reasoning == "reasoningConfig" and limit.value:  # At its highest effort, Nova refuses a limit on output.
        efforts = tuple(effort for effort in efforts if effort != "high") or efforts
    rank = _EFFORTS.index
    # Whoever asks for some reasoning gets some, however far the model's least is.
    nearest = min(
        efforts, key=lambda each: (each == "none" != asked.value, abs(rank(each) - rank(asked.value)), rank(each))
    )
    if nearest != asked.value:
        repairs.append(Repair("effort-changed", nearest))
    return nearest


def reasoning(effort: str | None, limit: Setting, spec: ModelSpec) -> Json:
    match spec.reasoning, effort:
        case (_, None) | ("budget" | "reasoningConfig", "none"):
            return {}
        case "adaptive", "none":
            return {MODEL_FIELDS: {"thinking": {"type": spec.thinking_off}}}
        case "adaptive", _:
            # From Opus 4.7 on, only the signature comes back unless a summary is asked for.
            thinking = {"type": "adaptive", "display": "summarized"}
            return {MODEL_FIELDS: {"thinking": thinking}, "outputConfig": {"effort": effort}}
        case "budget", str():
            return _thinking_budget(_THINKING_BUDGETS[effort], limit, spec)
        case "reasoningConfig", _:
            return {MODEL_FIELDS: {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}}
        case "reasoning.effort", _:
            return {MODEL_FIELDS: {"reasoning": {"effort": effort}}}
    return {MODEL_FIELDS: {spec.reasoning: effort}}


def _thinking_budget(budget: int, limit: Setting, spec: ModelSpec) -> Json:
    """Both APIs count reasoning within the limit on output. At most half goes to it, where the minimum allows."""
    minimum, max_tokens = _THINKING_BUDGETS["minimal"], limit.value
    if max_tokens and max_tokens <= minimum:
        raise Invalid(f"{limit.path} must be over {minimum} for this model to reason.")
    budget = min(budget, max(minimum, max_tokens // 2)) if max_tokens else budget
    max_tokens = max_tokens or max(budget + _ANSWER_TOKENS, spec.default_max_tokens or 0)
    thinking = {"type": "enabled", "budget_tokens": budget}
    return {MODEL_FIELDS: {"thinking": thinking}, "inferenceConfig": {"maxTokens": max_tokens}}


def lacks_reasoning(messages: list[Json]) -> bool:
    """Whether a tool loop is under way with none of its reasoning, which a model with a budget would refuse."""
    in_loop = False
    for message in reversed(messages):
        kinds = {kind for block in message["content"] for kind in block}
        if "reasoningContent" in kinds:
            return False
        if message["role"] == "user" and "toolResult" not in kinds:
            break
        in_loop |= "toolResult" in kinds
    return in_loop


def sampling(request: Json, repairs: list[Repair], *, allowed: bool, only_one: bool) -> Json:
    """`temperature` and `topP`. With `only_one`, the model refuses the two together."""
    config: Json = {}
    for name, converse_name in (("temperature", "temperature"), ("top_p", "topP")):
        if name not in request:
            continue
        if type(value := comparable(request[name])) not in (int, float) or (allowed and not 0 <= value <= 1):
            raise Invalid(f"{name} must be from 0 to 1, which is Converse's range.")
        if allowed and not (only_one and config):
            config[converse_name] = request[name]
        elif value != 1:  # Which is the default of both.
            repairs.append(Repair("field-removed", name))
    return config


def service_tier(request: Json) -> Json:
    if (tier := expect(request.get("service_tier", "auto"), str, "service_tier")) == "auto":
        return {}
    if tier not in _TIERS:
        raise Invalid(f"service_tier must be one of: auto, {', '.join(_TIERS)}.")
    return {"serviceTier": {"type": _TIERS[tier]}}


def dropping_unbound_reasoning(sent: bytes, refusal: str) -> bytes | None:
    """The body to send after Bedrock refused `sent` with this message, or None if that would not help.

    Some models refuse reasoning once the text before it has changed. An OpenAI client cannot remove it, so the model is
    told to, first in one spelling and, if Bedrock does not know that, in the other.
    """
    if "bound to a different conversation" not in refusal and BINDING_FIELDS[0] not in refusal:
        return None
    body = loads(sent)
    thinking = dig(body, MODEL_FIELDS, "thinking")
    tried = dig(thinking, "block_binding")
    if tried not in (None, {BINDING_FIELDS[0]: "drop_block"}) or dig(thinking, "type") not in (None, "adaptive"):
        return None
    return dumps(with_binding(body, BINDING_FIELDS[bool(tried)]))


def with_binding(body: Json, spelling: str) -> Json:
    """The Converse body, with the model told to drop any reasoning that is bound to other text."""
    fields = body.get(MODEL_FIELDS) or {}
    thinking = (fields.get("thinking") or {"type": "adaptive"}) | {"block_binding": {spelling: "drop_block"}}
    betas = [*(beta for beta in fields.get("anthropic_beta") or () if beta != _BINDING_BETA), _BINDING_BETA]
    return body | {MODEL_FIELDS: fields | {"thinking": thinking, "anthropic_beta": betas}}
