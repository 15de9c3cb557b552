"""Which losses a team can do something about, and what would turn a workload's overspending into a saving."""

from collections.abc import Sequence

from cachegate.planning.causes import CAUSES
from cachegate.usage.counters import NANO
from cachegate.usage.subtotals import Subtotal, sums_by
from cachegate.usage.views import Overspending

FIXABLE = frozenset(cause.name for cause in CAUSES.values() if not cause.fix.startswith("None"))

UNREAD_WRITES = "unread-writes"
_FIXES = {
    "concurrent-write": CAUSES["concurrent-write"].fix,
    "shared-inside-block": CAUSES["unsplit"].fix,
    "tools-reordered": CAUSES["tools-reordered"].fix,
    "system-changed": "Move what changes in the system prompt into the newest user message, or set cachegate-split to "
    "auto if it comes last.",
    UNREAD_WRITES: "What it wrote to the cache has not been read. If these prompts are not sent again, set "
    "cachegate-cache to manual, so that only the request's own points are written.",
}


def dearer_than_as_sent(saved_usd: float | None, workload: Sequence[Subtotal]) -> Overspending | None:
    """A cause is named only if curing it would have saved more than the workload overspent."""
    if saved_usd is None or saved_usd >= 0:
        return None
    lost = {cause: added["lost_nano"] / NANO for cause, added in sums_by(workload, "cause").items() if cause in _FIXES}
    lost[UNREAD_WRITES] = -saved_usd
    cause = max(lost, key=lost.__getitem__)
    return {"usd": -saved_usd, "cause": cause, "fix": _FIXES[cause]}
