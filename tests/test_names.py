"""A class's name has one meaning across the project."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
EMULATOR = ROOT / "layers/cachegate/local/emulator"
"""It shares no code with the rest, so it has its own classes for the same things."""


def test_no_two_public_classes_share_a_name():
    modules = defaultdict(list)
    for folder in ("layers", "infra", "benchmarks"):
        for path in (ROOT / folder).rglob("*.py"):
            if not path.is_relative_to(EMULATOR):
                for name in re.findall(r"^class ([A-Z]\w*)", path.read_text("utf-8"), re.MULTILINE):
                    modules[name].append(str(path.relative_to(ROOT)))

    assert "Outline" in modules
    assert {name: paths for name, paths in modules.items() if len(paths) > 1} == {}
