"""What a workload may risk. A 5m write's premium is 0.25, and a 1h write's is 1."""

import pytest

from cachegate.planning.allowance import Allowance, cost, expected, forgone
from cachegate.planning.prices import Usage
from cachegate.planning.reuse_stats import ReuseEstimates
from tests.planning.unit.builders import model, points, spec

RATIOS = model().ratios()


@pytest.mark.parametrize(
    ("mean", "saved", "ttl", "allowed"),
    [
        (2000, 0, None, (6800, 8500, 2125)),  # 17 calls. New content has 0.8 of it, and the caller's writes a quarter.
        (4000, 0, None, (8000, 10_000, 2500)),  # 40,000 tokens.
        (10_000, 0, "5m", (16_000, 20_000, 5000)),  # 8 calls.
        (10_000, 0, "1h", (64_000, 80_000, 20_000)),
        (10_000, 10_000, None, (24_000, 30_000, 10_000)),
        (10_000, 10**6, None, (34_000, 85_000, 505_000)),  # However much was saved: 17 calls, and 34.
        (10_000, -30_000, None, (16_000, 20_000, -10_000)),
    ],
)
def test_it_grows_with_the_calls_and_the_savings_but_only_so_far(mean, saved, ttl, allowed):
    assert Allowance.of(ReuseEstimates({}, mean_cost=mean, saved=saved), 1, ttl) == allowed


@pytest.mark.parametrize(("own_cost", "returned"), [(2000, 8500), (150_000, 10_000)])
def test_before_the_average_is_known_one_large_call_does_not_raise_it(own_cost, returned):
    assert Allowance.of(ReuseEstimates({}), own_cost, None).returned == returned


def test_output_is_no_part_of_the_cost():
    assert cost(Usage(input=100, read=1000, write_5m=400, write_1h=50, output=9), RATIOS) == pytest.approx(800)


@pytest.mark.parametrize(("size", "usage"), [(749, Usage(input=2000)), (750, Usage(input=1250, write_5m=750))])
def test_a_point_that_may_be_long_enough_is_expected_to_write(size, usage):
    assert expected([0, size, 2000], spec(), points("1"), 0) == usage


@pytest.mark.parametrize(
    ("ours", "as_sent", "losses"),
    [
        (Usage(input=1000, read=2000), Usage(read=2000, write_5m=1000), (1150, 0)),  # 1.25 - 0.1 a token.
        (Usage(read=2000, write_5m=1000), Usage(read=2000, write_1h=1000), (0, 1900)),  # 2 - 0.1.
        (Usage(input=3000), Usage(read=2000, write_5m=1000), (1150, 0)),  # What was read was at risk before.
        (Usage(write_1h=3000), Usage(write_5m=3000), (0, 0)),
    ],
)
def test_what_is_lost_if_a_write_that_was_left_out_is_wanted(ours, as_sent, losses):
    assert tuple(max(loss, 0) for loss in forgone(ours, as_sent, RATIOS).values()) == losses
