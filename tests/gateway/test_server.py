"""What differs between the hosts, and how a process stops."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import EventStreamError

from cachegate.hosts import CONTAINER, LAMBDA, LOCAL
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, Fault
from tests.support.bodies import request
from tests.support.gateway import SONNET, running, serving
from tests.support.issuer import issuing
from tests.support.teams import eventually
from tests.support.terminal import Terminal

PATH = f"/model/{SONNET}/converse"


@pytest.mark.parametrize("host", [LAMBDA, CONTAINER, LOCAL], ids=lambda host: host.name)
def test_each_host_has_its_own_guards(host, tmp_path):
    with running(host=host, tables=sqlite.open_tables(tmp_path)) as gateway, issuing() as issuer:
        assert gateway.http.get("/health").headers["x-cachegate-host"] == host.name

        adapter = {
            "x-amzn-request-context": json.dumps({"requestId": "chosen"}),
            "x-amzn-lambda-context": json.dumps({"deadline": time.time() * 1000}),
        }
        reply = gateway.http.post(PATH, json=request(), headers=adapter)
        obeyed = reply.status_code == 408, reply.headers["x-cachegate-request-id"] == "chosen"
        assert obeyed == (host is LAMBDA, host is LAMBDA)

        (tmp_path / "teams.toml").write_text(f"[teams.search]\n{issuer.identity()}")
        Terminal("", "")(f"teams apply {tmp_path / 'teams.toml'} --data {tmp_path}")
        gateway.clock.advance(120)
        bearer = {"authorization": f"Bearer {issuer.token()}"}
        assert gateway.http.post(PATH, json=request(), headers=bearer).is_success == (host is LOCAL)

        reply = gateway.http.post(PATH, content=json.dumps(request()).ljust(LAMBDA.max_body_bytes + 1))
        assert (reply.status_code, "[container]" in reply.text) == ((413, True) if host is LAMBDA else (200, False))


def stream(server):
    return iter(server.boto3().converse_stream(modelId=SONNET, **request())["stream"])


def test_after_sigterm_it_is_unready_and_finishes_and_counts_its_calls(tmp_path):
    over = threading.Event()
    with (
        Emulator(keep=3) as bedrock,
        ThreadPoolExecutor() as pool,
        serving(tmp_path, f"--bedrock={bedrock.url}") as server,
    ):
        bedrock.inject(
            Fault("hang", after=2, until=over), Fault("hang", after=2, until=over), Fault("hang", until=over)
        )
        events = stream(server)
        with server.http.stream("POST", f"{PATH}-stream", json=request()):
            pass  # Its client leaves, and Bedrock bills it all the same.
        buffered = pool.submit(server.converse, request())
        eventually(lambda: len(bedrock.received) == 3)

        server.process.terminate()
        eventually(lambda: server.http.get("/health").status_code == 503)
        late = server.converse(request())
        assert (late.status_code, late.headers["retry-after"]) == (503, "1")
        over.set()
        assert "metadata" in list(events)[-1]
        assert buffered.result().status_code == 200
        assert server.process.wait(30) == 0

    with running(tables=sqlite.open_tables(tmp_path)) as gateway:
        total = gateway.get("/v1/usage")["total"]
    assert (total["requests"], total["errors"], total["outputTokens"]) == (3, 0, bedrock.totals.output)


def test_a_stream_that_outlasts_the_time_to_stop_ends_in_an_error_and_is_counted(tmp_path):
    over = threading.Event()
    with Emulator() as bedrock, serving(tmp_path, f"--bedrock={bedrock.url}") as server:
        bedrock.inject(Fault("hang", after=2, until=over))
        events = stream(server)
        server.process.terminate()
        eventually(lambda: server.http.get("/health").status_code == 503)
        server.process.send_signal(signal.SIGINT)  # As a second Ctrl-C does, this ends the time at once.
        eventually(lambda: not server.listens())
        over.set()
        with pytest.raises(EventStreamError, match="shutting down"):
            list(events)
        assert server.process.wait(30) == 0

    with running(tables=sqlite.open_tables(tmp_path)) as gateway:
        total = gateway.get("/v1/usage")["total"]
    assert (total["requests"], total["errors"]) == (1, 1)
