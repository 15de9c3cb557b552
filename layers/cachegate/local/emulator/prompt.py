"""A request as the model sees it, whichever dialect it came in. Blocks are in Converse's shapes."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Literal

from cachegate.jsontext import Json, dumps

FIVE_MINUTES = 300
ONE_HOUR = 3600

_TEXT_CHARACTERS = 4.4
_JSON_CHARACTERS = 3
# Real sizes depend on pixels and pages, which the emulator does not decode.
_MEDIA_TOKENS = {"image": 1000, "video": 3000, "audio": 1000, "document": 1500}
_TEXT_FORMATS = ("txt", "md", "csv", "html")

Section = Literal["tools", "system", "messages"]


@dataclass
class Block:
    section: Section
    place: str
    kind: str
    value: Any
    message: int = -1
    role: str = ""
    # The `ttl` of each cache point that follows the block: "5m", "1h", or None where it was left out.
    points: list[str | None] = field(default_factory=list)
    # What a system message set the effort to, just ahead of the block.
    effort: str | None = None

    def __post_init__(self) -> None:
        # Bedrock parses a block's own fields, so only the key order inside schemas and tool inputs reaches the model.
        value = dict(sorted(self.value.items())) if isinstance(self.value, dict) else self.value
        self.digest = sha256(dumps([self.section, self.role, self.kind, value, *filter(None, [self.effort])])).digest()
        self.tokens = count_tokens(self.kind, self.value)

    def contains(self, kind: str) -> bool:
        return self.kind == kind or (self.kind == "toolResult" and any(kind in part for part in self.value["content"]))


@dataclass
class Prompt:
    blocks: list[Block]
    max_tokens: int | None = None
    tool_choice: str = "auto"
    forced_tool: str | None = None
    # Anthropic's own request fields: the Messages body, or Converse's additionalModelRequestFields.
    fields: Json = field(default_factory=dict)
    effort: str | None = None
    output_schema: Json | None = None
    fast: bool = False
    guardrail: str | None = None
    # On GPT: only the marked blocks are cached, and these further settings are part of the prefix.
    explicit: bool = False
    prefix_settings: Any = None

    @property
    def thinking(self) -> Json | None:
        setting = self.fields.get("thinking") or self.fields.get("reasoning_config")
        return setting if isinstance(setting, dict) and setting.get("type") != "disabled" else None

    @property
    def forces_tool(self) -> bool:
        return self.tool_choice in ("any", "tool")

    @property
    def marked(self) -> bool:
        return any(block.points for block in self.blocks)


def fingerprint(blocks: list[Block]) -> str:
    """A hash of a conversation's content alone, so that neither points nor settings change it."""
    return sha256(b"".join(block.digest for block in blocks if block.kind != "reasoningContent")).hexdigest()[:24]


def count_tokens(kind: str, value: Any) -> float:
    if kind == "text":
        return len(value) / _TEXT_CHARACTERS
    if kind == "reasoningContent":
        return count_tokens("text", value.get("reasoningText", {}).get("text", ""))
    if kind == "document" and value.get("format") in _TEXT_FORMATS:
        source = value["source"]
        return (len(source.get("text", "")) + len(source.get("bytes", "")) * 3 / 4) / _TEXT_CHARACTERS
    if kind in _MEDIA_TOKENS:
        return _MEDIA_TOKENS[kind]
    media = 0.0
    if kind == "toolResult":
        parts = value["content"]
        media = sum(count_tokens(name, part[name]) for part in parts for name in part if name in _MEDIA_TOKENS)
        value = value | {"content": [part for part in parts if _MEDIA_TOKENS.keys().isdisjoint(part)]}
    return media + len(dumps({kind: value}).decode()) / _JSON_CHARACTERS
