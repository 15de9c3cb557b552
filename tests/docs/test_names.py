"""Repairs and metrics have no table in the code to generate from, so the source is searched for their names."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
EMF_FIELDS = {"Timestamp", "CloudWatchMetrics", "Namespace", "Dimensions", "Metrics", "Name", "Unit"}
UNIT_ENDINGS = {"USD", "Ms", "Percent"}


def found(pattern, *globs):
    paths = [path for glob in globs for path in ROOT.glob(glob)]
    return {name for path in paths for name in re.findall(pattern, path.read_text("utf-8"))}


def test_every_repair_is_described():
    repairs = found(r'[rR]epair\(\s*"([a-z-]+)"', "layers/cachegate/**/*.py")

    assert {"point-moved", "turn-added"} <= repairs
    assert repairs - found(r"`([a-z-]+)`", "docs/reference/*.md") == set()


def test_every_metric_dimension_and_field_of_the_log_is_described():
    names = found(r'"([A-Z]\w+)":', "layers/cachegate/usage/metrics.py", "layers/cachegate/gateway/server.py")

    assert {"CostUSD", "RefusedAsFull"} <= names
    assert names - EMF_FIELDS - UNIT_ENDINGS - found(r"(\w+)[`,]", "docs/reference/monitoring.md") == set()
