"""Switches for what Bedrock's documentation leaves open, or where it and users' measurements disagree."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The defaults are the likeliest reading of each question. docs/reference/emulator.md explains them."""

    lookback: int = 21
    collapse_runs: bool = True
    long_point_reads_short_entry: bool = True
    entry_inherits_short_ttl: bool = False
    points_inside_a_read_make_entries: bool = True
    hit_refreshes_shorter_entries: bool = False
    profiles_share_entries: bool = False
    thinking_voids_system: bool = True
    guardrail_voids_messages: bool = False
    documents_move_to_front: bool = True
    nested_points_count: bool = False
    unproven_places_accepted: bool = True
    caches_up_to_cap: bool = True
    implicit_finds_system_prompt: bool = True
    implicit_follows_history: bool = True
    binding_field: str = "prefix_mismatch_behavior"
    family_rules: bool = True
    overheads: bool = True
    betas: frozenset[str] | None = None
    miss_rate: float = 0.0
    seed: int = 0

    @classmethod
    def unfavourable(cls) -> Self:
        """The readings under which a placement saves least, for made-up traffic: any turns, and no overheads."""
        return cls(
            lookback=19,
            collapse_runs=False,
            long_point_reads_short_entry=False,
            entry_inherits_short_ttl=True,
            family_rules=False,
            overheads=False,
        )
