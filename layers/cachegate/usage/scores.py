"""The numbers that applications post for their calls, such as a rating or an evaluator's mark.

A call's scores are one item beside its record. Each is also added to totals with the call's own dimensions and day.
Both change in one transaction, so a score that is sent twice, or replaced, is counted once.
"""

import random
from collections import Counter
from collections.abc import Iterable
from operator import truediv

from cachegate.errors import Invalid, Unavailable
from cachegate.storage.table import Item, Key, Put, Table
from cachegate.usage import items
from cachegate.usage.record import Record
from cachegate.usage.subtotals import Subtotal, sums_by
from cachegate.usage.views import Score

NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
MAX_VALUE = MICRO = 10**6
MAX_NAMES = 20
"""For one call, and in one row of a report."""

_PREFIX = "score:"
_ATTEMPTS = 10


def set_score(activity: Table, record: Record, name: str, value: float) -> None:
    own_key, attribute, micro = _key(record.team, record.id), _PREFIX + name, round(value * MICRO)
    totals = items.score_totals(record, name)
    for attempt in range(_ATTEMPTS):
        # Any item can take the difference, so writers that collide spread over ever more of them.
        totals_key = Key(totals.key.pk, f"{totals.key.sk}#{random.randrange(2**attempt)}")
        found = activity.get([own_key, totals_key])
        if len(found) < 2:
            continue
        own, sums = found[own_key] or {}, found[totals_key] or totals.fixed
        if attribute not in own and len(_values(own)) >= MAX_NAMES:
            raise Invalid(f"A call may have at most {MAX_NAMES} scores.")
        counts = {
            "scored": sums.get("scored", 0) + (attribute not in own),
            "score_micro": sums.get("score_micro", 0) + micro - own.get(attribute, 0),
        }
        puts = [
            _revised(own_key, own | {attribute: micro}, items.record_expiry(record)),
            _revised(totals_key, sums | counts, totals.expires),
        ]
        if activity.transact(puts):
            return
    raise Unavailable("Too many scores are being written at once. Try again.")


def of_call(activity: Table, team: str, id: str) -> dict[str, float]:
    return _values(items.read_item(activity, _key(team, id)) or {})


def means(subtotals: Iterable[Subtotal]) -> dict[str, Score]:
    """By name, the most frequent first."""
    ranked = sorted(sums_by(subtotals, "score").items(), key=lambda pair: (-pair[1]["scored"], pair[0]))
    return {
        name: {"count": added["scored"], "mean": truediv(*sum_and_count(added))}
        for name, added in ranked[:MAX_NAMES]
        if added["scored"]
    }


def sum_and_count(sums: Counter[str]) -> tuple[float, int]:
    return sums["score_micro"] / MICRO, sums["scored"]


def _key(team: str, id: str) -> Key:
    return Key(items.request_key(team, id).pk, "scores")


def _values(item: Item) -> dict[str, float]:
    return {name.removeprefix(_PREFIX): item[name] / MICRO for name in sorted(item) if name.startswith(_PREFIX)}


def _revised(key: Key, item: Item, expires: int | None) -> Put:
    """Stores the item, unless it has changed since it was read."""
    revision = item.get("revision")
    return Put(key, item | {"v": items.FORMAT, "revision": (revision or 0) + 1}, expires, expect={"revision": revision})
