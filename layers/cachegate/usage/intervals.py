"""Confidence intervals for figures that are summed over conversations.

The turns of a conversation are not independent, so an interval comes from whole conversations. They are hashed into
groups, and a figure's variance is estimated by leaving out one group at a time (the delete-a-group jackknife). That
takes a fixed number of items, however many conversations there are.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean

MIN_GROUPS = 25
"""Of each side's 40, how many must have a call. That takes about 40 conversations."""


def jackknife(groups: Sequence[tuple[float, float]], scale: Callable[[float], float] = float) -> tuple[float, float]:
    """Each group has a part and a whole. Returns the ratio of their sums, on that scale, and its variance."""
    parts, wholes = map(sum, zip(*groups, strict=True))
    without = [scale((parts - part) / (wholes - whole)) for part, whole in groups]
    mean = fmean(without)
    return scale(parts / wholes), (len(groups) - 1) * fmean((value - mean) ** 2 for value in without)


def t_quantile(confidence: float, degrees_of_freedom: float) -> float:
    """Student's t for a two-sided interval, by the first term of its Cornish-Fisher expansion: within 1% from 24 up."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    return z + (z**3 + z) / (4 * degrees_of_freedom)
