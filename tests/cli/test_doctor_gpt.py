import click
import pytest

from cachegate.local.emulator import Fault, Rules
from tests.support.gateway import KEY, running
from tests.support.terminal import Terminal

DENIED = Fault("throttle", status=403, message="Not authorized on project/default.")


@pytest.mark.parametrize(
    ("rules", "faults", "statuses", "words"),
    [
        (Rules(), [], ["ok", "ok", "ok"], "store: false"),
        (Rules(), [DENIED], ["failed"], DENIED.message),
        (Rules(miss_rate=1), [], ["ok", "failed", "warning"], "own_responses"),
        (Rules(implicit_follows_history=False), [], ["ok", "ok", "warning"], "later turns read nothing"),
    ],
)
def test_doctor_checks_gpts_route_and_cache(rules, faults, statuses, words):
    with running(rules=rules) as gateway:
        gateway.bedrock.inject(*faults)
        rows = Terminal(gateway.url, KEY).rows("doctor --model us.openai.gpt-5.6-luna", exit_code="failed" in statuses)
    checks = [
        row.split() for row in map(click.unstyle, rows) if row.split()[1] in ("responses", "breakpoints", "history")
    ]
    assert [check[0] for check in checks] == statuses
    assert words in " ".join(rows)
