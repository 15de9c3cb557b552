"""Small inputs for the planner, with round numbers so that results can be worked out by hand."""

import re

from msgspec.structs import replace

from cachegate.memory.past_calls import fingerprint
from cachegate.planning.groups import RequestShape
from cachegate.planning.model import Model, ModelSpec, Price
from cachegate.planning.outline import Block, Outline, SectionKeys
from cachegate.planning.points import AllowedPositions, Point
from cachegate.planning.recall import CacheEntry, PastCall, PrefixMatch, shared_length

NOW = 90_000

SPEC = ModelSpec(
    caching="points",
    minimum=1000,
    ttls=("5m", "1h"),
    points_after=frozenset({"tool", "text", "pdf", "toolUse", "toolResult"}),
    never_after=frozenset({"reasoning", "document"}),
    lookback=3,
    price=Price(input=10, output=50, read=1, write_5m=12.5, write_1h=20),
)
"""Claude's rules and price ratios (read 0.1, 5m write 1.25, 1h write 2), with a lookback short enough to outrun."""

SETTINGS = SectionKeys(b"", b"", b"")


def outline(layout, settings=SETTINGS):
    """Builds a request from `tools | system | message / message`, in which each word is a block.

    Sections are left out from the left: `rules | q1` has no tools, and `q1` has no head at all. Messages are the user's
    and the assistant's in turn. A block is text of 1,000 tokens, unless it is written as `name.kind` or `name:tokens`.
    A tool in capitals is the same tool with its JSON keys in another order.
    """
    tools, system, messages = ["", "", *layout.split("|")][-3:]
    blocks = [*_blocks(tools, "tools"), *_blocks(system, "system")]
    for number, message in enumerate(messages.split("/")):
        blocks += _blocks(message, "messages", number, "assistant" if number % 2 else "user")
    return Outline(blocks, settings, b"key")


def _blocks(words, section, message=-1, role=""):
    for index, word in enumerate(words.split()):
        name, kind, tokens = re.fullmatch(r"(\w+)(?:\.(\w+))?(?::(\d+))?", word).groups()
        kind = kind or ("tool" if section == "tools" else "text")
        yield Block(section, message, index, role, kind, {"name": name.lower()}, name.encode(), int(tokens or 1000))


def spec(**changes):
    return replace(SPEC, **changes)


def model(**changes):
    return Model("global.model", "model", "global", spec(**changes))


def allowed(layout, limit=None, **changes):
    request = outline(layout)
    return AllowedPositions(request, spec(**changes), len(request) if limit is None else limit)


def points(text):
    """`2=1h 5` is a 1h point at position 2 and a 5m point at position 5."""
    pairs = (word.partition("=") for word in text.split())
    return [Point(int(position), ttl or "5m") for position, _, ttl in pairs]


def entry(position, ttl="5m", *, left=100, tokens=None, exact=True, upstream=""):
    """A cached prefix with `left` seconds to live. Its blocks have 1,000 tokens each, unless `tokens` is given."""
    return CacheEntry(position, ttl, NOW + left, 1000 * position if tokens is None else tokens, exact, upstream)


def fingerprints(request, model_id="model", version=None):
    return fingerprint(request, model_id, version)


def earlier(request, layout, *, ago=10, turn="first", seen_end=0, entries=(), settings=SETTINGS, **identity):
    """A call of `layout` made `ago` seconds before `request`, as memory would return it."""
    past = outline(layout, settings)
    hashes = fingerprints(past, **identity)
    call = PastCall(NOW - ago, RequestShape(len(past), seen_end, turn), list(entries), hashes)
    return PrefixMatch(shared_length(request, hashes), call)
