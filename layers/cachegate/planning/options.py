"""The options that a caller, or its key, may set on a call."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, cast

from cachegate.errors import Invalid

Ttl = Literal["5m", "1h"]
Mode = Literal["auto", "manual", "off"]

PREFIX = "cachegate-"
MAX_TAGS = 5
MAX_TAG_VALUE = 256
TAG_NAME = "[a-z][a-z0-9_.-]{0,31}"

# Values come back in headers and go into table keys, so they are printable ASCII.
_TEXT = (r"[!-~]([ -~]{0,254}[!-~])?", "1 to 256 printable ASCII characters")
_TAG = rf" *{TAG_NAME} *=[^,\x00-\x1f\x7f\ud800-\udfff]{{0,{MAX_TAG_VALUE}}}"
_GRAMMAR = {
    "cachegate-cache": ("(?i)auto|manual|off", "auto, manual or off"),
    "cachegate-ttl": ("(?i)auto|5m|1h", "auto, 5m or 1h"),
    "cachegate-normalize": ("(?i)tools|none", "tools or none"),
    "cachegate-split": ("(?i)auto|off", "auto or off"),
    "cachegate-hold": ("[12]?[0-9]|30", "a whole number of seconds from 0 to 30"),
    "cachegate-prompt": (r"[\w.-]{1,128}(@[\w.-]{1,64})?", "NAME, NAME@LABEL or NAME@VERSION"),
    "cachegate-conversation": _TEXT,
    "cachegate-workload": _TEXT,
    "cachegate-upstream": ("[a-z0-9/-]{1,64}", "an upstream's name, such as us-west-2 or us-west-2/444455556666"),
    "cachegate-tags": (
        rf"(?i)({_TAG}(,{_TAG}){{0,{MAX_TAGS - 1}}})?",
        f"up to {MAX_TAGS} tags, such as customer=acme,feature=search. A name has up to 32 ASCII letters, digits, "
        f"dots, dashes and underscores, and a value up to {MAX_TAG_VALUE} characters, with no comma",
    ),
}
NAMES = tuple(_GRAMMAR)


@dataclass(frozen=True, slots=True)
class Options:
    mode: Mode = "auto"
    ttl: Ttl | None = None
    """None leaves the choice to the planner."""
    sort_tools: bool = False
    split: bool = False
    hold: int = 0
    """Seconds."""
    prompt: str | None = None
    selector: str | int = "prod"
    """The stored prompt's label or version."""
    conversation: str | None = None
    workload: str | None = None
    upstream: str | None = None
    """The only upstream that may serve the call."""
    tags: tuple[tuple[str, str], ...] = ()
    """Names in lower case, with their values. A tag whose value is empty is left out."""

    @classmethod
    def parse(cls, values: Mapping[str, str]) -> Self:
        for name, value in values.items():
            if name not in _GRAMMAR:
                raise Invalid(f"{name[:64]!a} is not an option. The options are {', '.join(NAMES)}.")
            pattern, expected = _GRAMMAR[name]
            if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
                raise Invalid(f"{name} must be {expected}.")
        ttl = values.get("cachegate-ttl", "auto").lower()
        prompt, _, selector = values.get("cachegate-prompt", "").partition("@")
        return cls(
            mode=cast(Mode, values.get("cachegate-cache", "auto").lower()),
            ttl=None if ttl == "auto" else cast(Ttl, ttl),
            sort_tools=values.get("cachegate-normalize", "").lower() == "tools",
            split=values.get("cachegate-split", "").lower() == "auto",
            hold=int(values.get("cachegate-hold", 0)),
            prompt=prompt or None,
            selector=int(selector) if selector.isdigit() else selector or "prod",
            conversation=values.get("cachegate-conversation"),
            workload=values.get("cachegate-workload"),
            upstream=values.get("cachegate-upstream"),
            tags=_tags(values["cachegate-tags"]) if values.get("cachegate-tags") else (),
        )


def _tags(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [(name.strip().lower(), value.strip()) for name, value in (tag.split("=", 1) for tag in text.split(","))]
    if len(dict(pairs)) < len(pairs):
        raise Invalid("cachegate-tags must give each name only once.")
    return tuple((name, value) for name, value in pairs if value)
