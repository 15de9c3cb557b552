"""What Claude's own server checks and rewrites, behind either dialect."""

import re
from itertools import groupby

from cachegate.jsontext import Json
from cachegate.local.emulator.errors import BedrockError, extra_input_error, model_error
from cachegate.local.emulator.models import Model
from cachegate.local.emulator.prompt import Block, Prompt, fingerprint
from cachegate.local.emulator.rules import Rules

SIGNATURE_PREFIX = "emulated+"

_FIELDS = {
    *("anthropic_beta", "anthropic_version", "cache_control", "context_management", "max_tokens", "messages"),
    *("metadata", "output_config", "output_format", "reasoning_config", "speed", "stop_sequences", "system"),
    *("temperature", "thinking", "tool_choice", "tools", "top_k", "top_p"),
}
_REFUSED_BETAS = {
    *("prompt-caching-scope-2026-01-05", "oauth-2025-04-20", "advanced-tool-use-2025-11-20"),
    "extended-cache-ttl-2025-04-11",
}
_DATED = re.compile(r".+-20\d\d-?\d\d-?\d\d")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_BILLING_HEADER = "x-anthropic-billing-header"


def ttl_of(control: Json, path: str) -> str | None:
    """Checks a `cache_control` object."""
    if control.get("type") != "ephemeral":
        raise model_error(f"{path}.type: Input should be 'ephemeral'")
    for name in control.keys() - {"type", "ttl"}:
        raise extra_input_error(f"{path}.ephemeral.{name}")
    ttl: str | None = control.get("ttl")
    if ttl not in (None, "5m", "1h"):
        raise model_error(f"{path}.ephemeral.ttl: Input should be '5m' or '1h'")
    return ttl


def validate(prompt: Prompt, model: Model, rules: Rules, automatic: bool) -> None:
    """Raises the error that Claude would, or else edits the prompt into what the model reads."""
    _check_fields(prompt, rules)
    _check_system(prompt.blocks, model)
    if (control := prompt.fields.get("cache_control")) is not None:
        if not automatic:
            raise extra_input_error("cache_control")
        last = [block for block in prompt.blocks if block.kind != "reasoningContent"][-1]
        last.points.append(ttl_of(control, "cache_control"))
    _check_ttls(prompt.blocks, model)
    if model.binds_thinking:
        _check_binding(prompt, rules)
    if not model.keeps_thinking:
        _forget_old_thinking(prompt)


def _check_fields(prompt: Prompt, rules: Rules) -> None:
    for name in prompt.fields:
        if name not in _FIELDS and not name.startswith("amazon-bedrock-"):
            raise extra_input_error(name)
    for beta in prompt.fields.get("anthropic_beta", []):
        # Nobody publishes the betas that Bedrock knows, so any well-formed one passes unless it was seen refused.
        plausible = _DATED.fullmatch(beta) and beta not in _REFUSED_BETAS
        if not (plausible if rules.betas is None else beta in rules.betas):
            raise model_error("invalid beta flag")
    if prompt.thinking and prompt.max_tokens and prompt.max_tokens <= prompt.thinking.get("budget_tokens", 0):
        raise model_error("`max_tokens` must be greater than `thinking.budget_tokens`.")


def _check_system(blocks: list[Block], model: Model) -> None:
    for block in blocks:
        if block.section == "system" and block.kind == "text" and block.value.startswith(_BILLING_HEADER):
            raise BedrockError(f"{_BILLING_HEADER} is a reserved keyword and may not be used in the system prompt.")
    roles = {block.message: block.role for block in blocks}
    for index, role in roles.items():
        if role != "system":
            continue
        if not model.system_role:
            raise model_error(f"messages.{index}: role 'system' is not supported on this model")
        if roles.get(index - 1) != "user" or roles.get(index + 1, "assistant") != "assistant":
            raise model_error(f"messages.{index}: role 'system' must follow a user turn and precede an assistant turn")


def _check_ttls(blocks: list[Block], model: Model) -> None:
    short_seen = False
    for block in blocks:
        for ttl in block.points:
            if ttl and not model.one_hour:
                raise extra_input_error(f"{block.place}.cache_control.ttl")
            if ttl == "1h" and short_seen:
                raise model_error(
                    f"{block.place}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
                    "cache_control block. Note that blocks are processed in the following order: "
                    "`tools`, `system`, `messages`."
                )
            short_seen |= ttl != "1h"


def _check_binding(prompt: Prompt, rules: Rules) -> None:
    """Only signatures that the emulator issued can be checked. Any other is accepted."""
    binding = (prompt.thinking or {}).get("block_binding", {})
    for name in binding.keys() - {rules.binding_field}:
        raise extra_input_error(f"thinking.block_binding.{name}")
    behaviour = binding.get(rules.binding_field)
    drop = behaviour == "drop_block" and _BINDING_BETA in prompt.fields.get("anthropic_beta", [])
    kept: list[Block] = []
    for block in prompt.blocks:
        signature = (
            block.value.get("reasoningText", {}).get("signature", "") if block.kind == "reasoningContent" else ""
        )
        if not signature.startswith(SIGNATURE_PREFIX) or signature == SIGNATURE_PREFIX + fingerprint(kept):
            kept.append(block)
        elif not drop:
            raise model_error(
                f"{block.place}: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation."
            )
    prompt.blocks = kept


def _forget_old_thinking(prompt: Prompt) -> None:
    """Older models keep their thinking only while a tool loop lasts."""
    user_blocks = (block for block in prompt.blocks if block.role == "user")
    plain_turns = [
        message
        for message, blocks in groupby(user_blocks, lambda block: block.message)
        if any(block.kind != "toolResult" for block in blocks)
    ]
    latest = max(plain_turns, default=0)
    prompt.blocks = [block for block in prompt.blocks if block.kind != "reasoningContent" or block.message > latest]
