"""The scheduled check of every team's workloads, which tells the cost topic of each whose cache has broken."""

from functools import partial
from urllib.parse import urlencode

import boto3
from botocore.config import Config

from cachegate import logs
from cachegate.admin.routing import timestamp
from cachegate.jsontext import Json
from cachegate.storage.table import Tables
from cachegate.teams import directory
from cachegate.usage import broken_caches, items
from cachegate.usage.broken_caches import BrokenCache

_SHORT_WAITS = Config(connect_timeout=2, read_timeout=3, retries={"mode": "standard", "total_max_attempts": 2})


def check_caches(tables: Tables, event: Json, now: float) -> Json:
    """The event has the `topics` to tell, the `console`'s address and, if it is not $1, `minUsdADay`."""
    failed = False
    for team in directory.list_teams(tables.registry):
        try:
            report = partial(_publish, event, team.name, now)
            broken_caches.check(tables.activity, team.usage_name, now, event.get("minUsdADay", 1), report)
        except Exception as error:  # The other teams are still checked.
            logs.failure("A team's caches could not be checked", error, team=team.name)
            failed = True
    if failed:
        raise RuntimeError("Not every team's caches were checked. The lines before this one say why.")
    return {}


def _publish(event: Json, team: str, now: float, broken: BrokenCache) -> None:
    """If any topic takes it, it counts as sent, so that one which refuses does not make the others hear it again."""
    view = {"team": team, "workload": broken.workload, "since": items.day_of(broken.since), "until": items.day_of(now)}
    message = (
        f"A workload's prompt cache has stopped working. Its hit rate has been {broken.hit_rate:.0%} since "
        f"{timestamp(broken.since)}, where {broken.usual_hit_rate:.0%} is expected.\n\n"
        f"Team: {team}\nWorkload: {broken.workload}\nCause: {broken.cause}\n"
        f"Extra cost: about ${broken.usd_a_day:,.2f} a day, at the present rate of calls\n"
        f"What to fix: {event['console']}#/fixes?{urlencode(view)}\n"
    )
    sns, errors = boto3.client("sns", config=_SHORT_WAITS), []
    for topic in event["topics"]:
        try:
            sns.publish(TopicArn=topic, Subject=f"Cachegate: a cache of {team} broke", Message=message)
        except Exception as error:
            logs.failure("A broken cache could not be reported", error, topic=topic)
            errors.append(error)
    if errors and len(errors) == len(event["topics"]):
        raise errors[0]
