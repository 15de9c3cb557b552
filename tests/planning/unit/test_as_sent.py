"""What the caller's own points would have been billed. Each block has 1,000 tokens."""

import pytest
from msgspec.structs import replace

from cachegate.planning.as_sent import as_sent
from cachegate.planning.prices import Usage
from cachegate.planning.recall import PrefixMatch
from tests.planning.unit.builders import NOW, earlier, entry, outline, points, spec


def estimate(marked, held=(), *, blocks=5, shared=None, scale=1, missed=False, seams=(), **changes):
    past = replace(earlier(outline("q1"), "q1").past_call, as_sent=list(held))
    sizes = [1000 * position for position in range(blocks + 1)]
    actual = Usage(read=round(sizes[-1] * scale), output=7)
    matches = [PrefixMatch(blocks if shared is None else shared, past)]
    return as_sent(sizes, spec(**changes), points(marked), matches, actual, NOW, provider_missed=missed, seams=seams)


@pytest.mark.parametrize(
    ("marked", "held", "details", "uncached_read_5m_1h"),
    [
        ("", [entry(2)], {}, (5000, 0, 0, 0)),
        ("4", [], {}, (1000, 0, 4000, 0)),
        ("2=1h 5", [], {}, (0, 0, 3000, 2000)),
        ("3=1h 5", [entry(1), entry(2)], {}, (0, 2000, 2000, 1000)),
        ("2", [entry(2), entry(3)], {}, (3000, 2000, 0, 0)),
        ("4", [entry(2)], {"scale": 1.5}, (1500, 3000, 3000, 0)),
        ("4", [entry(2, left=0)], {}, (1000, 0, 4000, 0)),
        ("4", [entry(2, left=1), entry(2, left=0)], {}, (1000, 2000, 2000, 0)),
        ("4", [entry(2), entry(3)], {"shared": 2}, (1000, 2000, 2000, 0)),
        ("4", [entry(2)], {"missed": True}, (1000, 0, 4000, 0)),
        ("23", [entry(2)], {"blocks": 23}, (0, 2000, 21_000, 0)),
        ("24", [entry(2)], {"blocks": 24}, (0, 0, 24_000, 0)),
        ("24", [entry(2)], {"blocks": 24, "seams": [23]}, (0, 2000, 22_000, 0)),
        ("24", [entry(2)], {"blocks": 25, "seams": [1, 2, 24]}, (1000, 0, 24_000, 0)),
        ("3", [entry(2)], {"lookback": 0}, (2000, 0, 3000, 0)),
        ("1", [], {}, (4000, 0, 1000, 0)),
        ("1", [], {"minimum": 1001}, (5000, 0, 0, 0)),
        ("2 3", [], {"maximum": 2000}, (3000, 0, 2000, 0)),
    ],
)
def test_the_bill(marked, held, details, uncached_read_5m_1h):
    assert estimate(marked, held, **details).usage == Usage(*uncached_read_5m_1h, output=7)


@pytest.mark.parametrize(
    ("marked", "held", "lives"),
    [
        ("2=1h 5", [], {2: 3600, 5: 300}),
        ("1=1h 2=1h 4=1h", [entry(2)], {1: 300, 2: 300, 4: 3600}),
        ("1=1h 4", [entry(2, "1h"), entry(5)], {1: 3600, 2: 3600, 4: 300, 5: 100}),
    ],
)
def test_the_entries_that_would_be_left(marked, held, lives):
    assert {one.position: one.expires - NOW for one in estimate(marked, held).entries} == lives


def test_only_the_first_and_last_four_are_kept():
    entries = estimate("10", map(entry, range(9, 0, -1)), blocks=10).entries
    assert [(one.position, one.tokens) for one in entries] == [(at, 1000 * at) for at in (1, 2, 3, 4, 7, 8, 9, 10)]


def test_each_entry_keeps_the_ttl_of_its_point():
    assert [(one.position, one.ttl) for one in estimate("2=1h 5").entries] == [(2, "1h"), (5, "5m")]
