"""The key and size of the prefix that ends at each block: what a change invalidates is decided here."""

from dataclasses import dataclass
from hashlib import sha256

from cachegate.jsontext import dumps, dumps_sorted
from cachegate.local.emulator.models import Overheads, Target
from cachegate.local.emulator.prompt import Block, Prompt
from cachegate.local.emulator.rules import Rules


@dataclass(frozen=True)
class Prefixes:
    keys: list[bytes]
    sizes: list[int]
    total: int


def measure(prompt: Prompt, target: Target, rules: Rules) -> Prefixes:
    extra = target.model.overheads if rules.overheads else Overheads()
    has_tools = any(block.section == "tools" for block in prompt.blocks)
    settings = _settings(prompt, target, rules)
    chain = sha256(dumps([target.name, None if rules.profiles_share_entries else target.profile]))
    chain.update(dumps(prompt.prefix_settings))
    size: float = extra.opening + has_tools * extra.before_tools
    keys, sizes, message = [], [], -1
    for block in prompt.blocks:
        if block.message != message:
            size += extra.per_message
            if message < 0:
                size += has_tools * extra.tools_after_system + prompt.forces_tool * extra.forced_tool
            message = block.message
        size += block.tokens
        chain.update(settings[block.section] + block.digest)
        keys.append(chain.digest()[:16])
        sizes.append(round(size))
    return Prefixes(keys, sizes, round(size) + extra.closing)


def _settings(prompt: Prompt, target: Target, rules: Rules) -> dict[str, bytes]:
    """For each section, the settings whose change loses its entries."""
    thinking = prompt.thinking or {}
    # Spelling out a default changes nothing.
    reasoning = [thinking.get("type"), thinking.get("budget_tokens"), prompt.effort or "high"]
    system = [
        any(map(_is_cited, prompt.blocks)),
        prompt.fast,
        dumps(prompt.output_schema).decode(),
        rules.thinking_voids_system and reasoning,
        target.model.family == "nova" and [prompt.tool_choice, prompt.forced_tool],
    ]
    messages = [
        reasoning,
        prompt.forces_tool,
        any(block.contains("image") for block in prompt.blocks),
        rules.guardrail_voids_messages and prompt.guardrail,
    ]
    return {
        "tools": b"",
        "system": sha256(dumps_sorted(system)).digest(),
        "messages": sha256(dumps_sorted([system, messages])).digest(),
    }


def _is_cited(block: Block) -> bool:
    return block.kind == "document" and bool((block.value.get("citations") or {}).get("enabled"))
