"""The prompt cache.

A call first looks up what it can read, and is billed. What it writes is stored only when it starts to respond, so
parallel cold calls all pay. Lifetimes run from the start of the call.
"""

import random
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachegate.local.emulator.models import Model
from cachegate.local.emulator.prefixes import Prefixes
from cachegate.local.emulator.prompt import FIVE_MINUTES, ONE_HOUR, Block, Prompt
from cachegate.local.emulator.rules import Rules
from cachegate.local.emulator.usage import Usage

_IMPLICIT_TTL = 1800
_GPT_WRITES, _GPT_MESSAGE_ENDS = 4, 20
_PURGE_EVERY = 60
# Expiry alone would not bound memory under a stopped clock or a flood of distinct prompts.
_CAPACITY = 50_000


class _Entry(NamedTuple):
    ttl: int
    expires: float


@dataclass(frozen=True)
class Lookup:
    usage: Usage
    started: float
    ttls: dict[bytes, int]
    read: Sequence[bytes] = ()
    """The key of each block that was read."""
    written: Sequence[tuple[bytes, int, bool]] = ()
    """The key and tokens of each block that was billed as a write, and whether it was for an hour."""


class Cache:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._random = random.Random(rules.seed)
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._purged = float("-inf")
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def look_up(self, prompt: Prompt, prefixes: Prefixes, model: Model, now: float) -> Lookup:
        rules, keys = self._rules, prefixes.keys
        points = self._points(prompt, prefixes.sizes, model)
        with self._lock:
            lost = bool(points) and self._random.random() < rules.miss_rate
            entries = {} if lost else {at: self._entries[key] for at, key in enumerate(keys) if key in self._entries}
        live = {at: entry.ttl for at, entry in entries.items() if now < entry.expires}
        hit = max(
            (
                at
                for point, ttl in points.items()
                for at in self._reach(prompt, point, model)
                if at in live and (rules.long_point_reads_short_entry or live[at] >= ttl)
            ),
            default=-1,
        )

        ttls = {at: ttl for at, ttl in live.items() if at == hit or (at < hit and rules.hit_refreshes_shorter_entries)}
        for at, ttl in points.items():
            if at < hit and at not in live and not rules.points_inside_a_read_make_entries:
                continue
            # Nothing is paid for a point inside the read, so it can never outlive the entry that was read.
            if hit >= 0 and (at <= hit or rules.entry_inherits_short_ttl):
                ttl = min(ttl, live[hit])
            ttls[at] = max(ttl, live.get(at, 0))
        usage, sizes = _bill(prefixes, points, hit, model), [0, *prefixes.sizes]
        written = [
            (keys[at], sizes[at + 1] - sizes[at], sizes[at + 1] <= usage.read + usage.write_1h)
            for at in range(hit + 1, len(keys))
            if sizes[at + 1] <= usage.read + usage.write
        ]
        return Lookup(usage, now, {keys[at]: ttl for at, ttl in ttls.items()}, keys[: hit + 1], written)

    def store(self, lookup: Lookup) -> None:
        now = lookup.started
        with self._lock:
            for key, ttl in lookup.ttls.items():
                # A slow call must not shorten the life that a later one gave the entry.
                new = _Entry(ttl, now + ttl)
                self._entries[key] = max(new, self._entries.pop(key, new), key=lambda entry: entry.expires)
            if abs(now - self._purged) >= _PURGE_EVERY:
                self._purged = now
                self._entries = OrderedDict(item for item in self._entries.items() if now < item[1].expires)
            while len(self._entries) > _CAPACITY:
                self._entries.popitem(last=False)

    def _points(self, prompt: Prompt, sizes: list[int], model: Model) -> dict[int, int]:
        """The TTL of each point that can cache anything, by the index of its block."""
        blocks = prompt.blocks
        if model.caching == "implicit":
            points = dict.fromkeys(range(len(blocks)), _IMPLICIT_TTL)
        elif model.caching == "breakpoints":
            unasked = [] if prompt.explicit else [len(blocks) - 1]
            written = [*(at for at, block in enumerate(blocks) if block.points), *unasked][-_GPT_WRITES:]
            points = dict.fromkeys(written + self._system_end(prompt), _IMPLICIT_TTL)
        else:
            points = {at: ONE_HOUR if "1h" in b.points else FIVE_MINUTES for at, b in enumerate(blocks) if b.points}
        cap = None if self._rules.caches_up_to_cap else model.cap
        return {at: ttl for at, ttl in points.items() if model.minimum <= sizes[at] <= (cap or sizes[at])}

    def _system_end(self, prompt: Prompt) -> list[int]:
        """The end of the system prompt, if GPT caches there unasked."""
        ends = [at for at, block in enumerate(prompt.blocks) if block.section == "system"][-1:]
        return ends if self._rules.implicit_finds_system_prompt and not prompt.explicit else []

    def _reach(self, prompt: Prompt, point: int, model: Model) -> Iterator[int]:
        """The blocks at which a point looks for an entry."""
        blocks = prompt.blocks
        yield point
        if model.caching == "breakpoints":
            yield from (at for at in range(point) if blocks[at].points)
            if self._rules.implicit_follows_history and not prompt.explicit:
                ends = [at for at in range(point) if blocks[at].role != blocks[at + 1].role == "assistant"]
                yield from ends[-_GPT_MESSAGE_ENDS:]
        if model.family != "claude":
            return
        added = 0
        for at in range(point, 0, -1):
            added += at == point or not (self._rules.collapse_runs and _shares_a_position(blocks, at, point))
            if added > self._rules.lookback:
                return
            yield at - 1


def _shares_a_position(blocks: list[Block], at: int, point: int) -> bool:
    """Reasoning counts for nothing and a run of tool blocks counts once, but the marked block always counts alone."""
    block, following = blocks[at], blocks[at + 1]
    in_run = at + 1 != point and (block.kind, block.message) == (following.kind, following.message)
    return block.kind == "reasoningContent" or (in_run and block.kind in ("toolUse", "toolResult"))


def _bill(prefixes: Prefixes, points: dict[int, int], hit: int, model: Model) -> Usage:
    def size(at: int) -> int:
        return min(prefixes.sizes[at], model.cap or prefixes.total) if at >= 0 else 0

    read = size(hit)
    long_end = size(max([hit, *(at for at, ttl in points.items() if ttl == ONE_HOUR)]))
    end = size(max([hit, *points])) if model.reports_writes else read
    return Usage(input=prefixes.total - end, read=read, write=end - read, write_1h=long_end - read, calls=1)
