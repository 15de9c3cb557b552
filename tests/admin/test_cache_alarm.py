"""The scheduled check, on real calls and then on records, with SNS on moto."""

import json
from urllib.parse import parse_qs

import boto3
import pytest

from cachegate.planning.prices import Usage
from cachegate.usage import broken_caches, items
from tests.admin.events import Api, record
from tests.support.bodies import filler, request, user
from tests.support.gateway import running
from tests.support.tables import moto_url  # noqa: F401

HIT = {"usage": Usage(input=100, read=9000), "saved_usd": 0.024}
MISS = {"usage": Usage(input=9100), "saved_usd": 0, "outcome": "miss", "lost_tokens": 9000, "lost_usd": 0.024}


@pytest.fixture
def cost_topic(moto_url, monkeypatch):  # noqa: F811
    """Its ARN, and a function that gives what it has received."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    topic = boto3.resource("sns").create_topic(Name="cost")
    queue = boto3.resource("sqs").create_queue(QueueName="cost")
    topic.subscribe(Protocol="sqs", Endpoint=queue.attributes["QueueArn"])
    return topic.arn, lambda: [json.loads(each.body) for each in queue.receive_messages(MaxNumberOfMessages=10)]


def test_a_timestamp_in_a_system_prompt_is_reported_once(cost_topic, monkeypatch):
    monkeypatch.setattr(broken_caches, "_MIN_PAST_CALLS", 10)
    (topic, received), rules = cost_topic, filler(3000)
    event = {"task": "check-caches", "topics": [f"{topic}-gone", topic], "console": "https://example.com/console"}
    with running() as gateway:
        scheduled = Api(gateway.services.tables, gateway.clock).handler
        for minute in range(0, 35, 5):
            for number in range(7):
                gateway.clock.advance(300 / 7)
                system = [{"text": (f"Now: 9:{minute}:{number}. " if minute >= 10 else "") + rules}]
                gateway.converse(request(user(f"{minute} {number}?"), system=system), workload="help desk")
            scheduled(event, None)
    [message] = received()
    lines = dict(line.split(": ", 1) for line in message["Message"].splitlines()[2:])
    assert [lines[name] for name in ("Team", "Workload", "Cause")] == ["acme", "help desk", "system-changed"]
    assert float(lines["Extra cost"].split()[1][1:]) == pytest.approx(7 * 288 * 3000 * 2.7e-6, rel=0.3)
    page, _, query = lines["What to fix"].partition("?")
    assert (page, parse_qs(query)["workload"]) == ("https://example.com/console#/fixes", ["help desk"])


class Traffic:
    def __init__(self, api):
        self.api, self.reports = api, []
        self.check(calls=100, **HIT)

    def call(self, times, **fields):
        writes = items.writes(record("id", self.api.clock(), **fields), frequent=True)
        self.api.tables.activity.write([write for write in writes if write.key.pk.startswith("usage")] * times)

    def check(self, times=1, calls=10, report=None, minimum=1, **fields):
        """So many calls, and then a check, every five minutes. Returns how many reports there have been."""
        for _ in range(times):
            self.call(calls, **fields)
            self.api.clock.advance(300)
            broken_caches.check(
                self.api.tables.activity, "shop", self.api.clock(), minimum, report or self.reports.append
            )
        return len(self.reports)


@pytest.fixture
def traffic(api):
    return Traffic(api)


def test_it_takes_three_poor_checks_in_a_row_and_midnight_does_not_matter(traffic):
    assert traffic.check(2, cause="system-changed", **MISS) == 0
    traffic.api.clock.advance(12 * 3600 - 1500)
    assert traffic.check(**HIT) == traffic.check(2, cause="system-changed", **MISS) == 0
    assert traffic.check(cause="system-changed", **MISS) == 1
    [found] = traffic.reports
    assert (found.hit_rate, found.since) == (0, traffic.api.clock() - 900)
    assert found.usd_a_day == pytest.approx(10 * 288 * 0.024 * 110 / 130)


def test_it_is_reported_again_only_after_a_day_without_trouble(traffic):
    for hours, reports in [(0, 1), (20, 1), (20, 1), (25, 2)]:
        traffic.api.clock.advance(hours * 3600)
        traffic.check(calls=300, **HIT)
        assert traffic.check(3, cause="tools-changed", **MISS) == reports


@pytest.mark.parametrize(
    "healthy",
    [
        {"cause": "not-worth-caching"},
        {"cause": "holdout"},
        {"cause": "expired", "calls": 3},
        {"cause": "system-changed", "minimum": 100},
        {"cause": "system-changed", "workload": "new"},
        {"cause": "concurrent-write", "workload": "auto-new"},
    ],
)
def test_what_is_not_a_break(traffic, healthy):
    assert traffic.check(6, **MISS | healthy) == 0


@pytest.mark.parametrize(
    ("cause", "hits", "reports"), [("expired", 20, 1), ("provider-miss", 20, 0), ("provider-miss", 0, 1)]
)
def test_a_cause_that_the_team_cannot_fix_must_take_most_calls(traffic, cause, hits, reports):
    for _ in range(3):
        traffic.call(hits, **HIT)
        traffic.check(calls=20, cause=cause, **MISS)
    assert len(traffic.reports) == reports


def test_a_break_that_changed_a_derived_name_is_judged_by_its_losses(traffic):
    assert traffic.check(6, workload="auto-new", cause="system-changed", **MISS) == 1
    assert traffic.reports[0].usd_a_day == pytest.approx(10 * 288 * 0.024)


def test_a_report_that_could_not_be_sent_is_sent_by_the_next_check(traffic):
    def refuse(_):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        traffic.check(3, cause="system-changed", report=refuse, **MISS)
    assert traffic.check(cause="system-changed", **MISS) == 1
