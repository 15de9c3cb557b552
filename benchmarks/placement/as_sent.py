"""Checks the gateway's estimate of a log's cost as sent against the emulator's bill for sending it so."""

import time
from collections.abc import Iterable
from contextlib import ExitStack

import urllib3

from benchmarks.placement import live
from cachegate.advice.logs import Logged
from cachegate.advice.policies import Policy
from cachegate.dialects.converse import CONVERSE
from cachegate.jsontext import dumps
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator
from cachegate.local.server import loopback_bedrock
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.points import AllowedPositions
from cachegate.planning.prices import Usage


def error(log: Iterable[Logged], policy: Policy | None) -> float:
    """The estimate less the bill, as a share of the uncached input cost. `policy` gives the calls their own points."""
    now, catalogue = 0.0, Catalogue.load()

    def clock() -> float:
        return now

    with ExitStack() as stack:
        behind, direct = (stack.enter_context(Emulator(clock=clock)) for _ in range(2))
        gateway = stack.enter_context(live.gateway(sqlite.open_tables(None, clock), behind, clock))
        key = {"x-api-key": live.KEY}
        bedrock = loopback_bedrock(direct.url)
        for logged in log:
            now, model, request = logged.time, catalogue.model(logged.model_id), CONVERSE.read(logged.body)
            outline = CONVERSE.outline(request, model, b"")
            points = (
                policy.points(AllowedPositions(outline, model.spec, len(outline)), outline.head_end) if policy else []
            )
            body, path = dumps(CONVERSE.write(request, points)), f"/model/{model.id}/converse"
            through = urllib3.request("POST", gateway + path, body=body, headers=key, timeout=60)
            straight = bedrock.invoke(model.id, "converse", body, {}, time.monotonic() + 60)
            assert (through.status, straight.status, bool(straight.read())) == (200, 200, True), through.data
        [totals] = urllib3.request("GET", f"{gateway}/v1/usage?by=team", headers=key, timeout=60).json()["items"]
        estimated, paid, rates = totals["costUsd"] + totals["savedVsAsSentUsd"], direct.totals, model.rates()
    assert rates
    billed = rates.cost(Usage(paid.input, paid.read, paid.write - paid.write_1h, paid.write_1h, paid.output))
    return float(estimated - billed) / rates.cost(Usage(input=paid.input + paid.read + paid.write))
