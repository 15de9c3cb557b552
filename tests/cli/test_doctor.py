import json
import re
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import click
import httpx
import pytest

from cachegate.hosts import CONTAINER
from cachegate.local import sqlite
from cachegate.local.emulator import Emulator, Fault, Rules, prompt, replies
from cachegate.storage.table import Tables
from tests.support.bodies import request, text
from tests.support.gateway import KEY, in_front_of, running, serving
from tests.support.tables import Watched, moto_server
from tests.support.terminal import Terminal

CHECKS = [
    "key", "errors", "cache write", "cache read", "streaming", "memory", "split", "chat tools", "reasoning", "metrics"
]  # fmt: skip


@pytest.fixture
def gateway():
    with running() as gateway:
        yield gateway


def doctor(url, *options, key=KEY, exit_code=0, **environment):
    """The JSON report, with its checks by name."""
    output = Terminal(url, key, **environment)("doctor --json", *options, exit_code=exit_code)
    report = json.loads(output.partition("\n")[2])
    return report | {check["check"]: check for check in report["checks"]}


def failures(url, *options, **settings):
    report = doctor(url, *options, exit_code=1, **settings)
    failed = {check["check"]: check for check in report["checks"] if check["status"] == "failed"}
    return {name: f"{check['detail']} => {check['fix']}" for name, check in failed.items()}


@contextmanager
def proxy(url, *, sized=False, rewrite=lambda reply: reply):
    """Waits for each reply's end before it sends any of it, as a careless proxy does."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = rewrite(upstream.request(self.command, self.path, content=body, headers=dict(self.headers)))
            self.send_response_only(reply.status_code)
            for name, value in reply.headers.items():
                if name not in ("content-length", "transfer-encoding"):
                    self.send_header(name, value)
            if sized:
                self.send_header("content-length", len(reply.content))
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = relay

    with httpx.Client(base_url=url, verify=False) as upstream, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_local_server_passes_in_the_shell_that_it_sets_up(tmp_path):
    with serving(tmp_path, tls=True) as server:
        (bundle,) = re.findall("AWS_CA_BUNDLE=(.+)", server.output.read_text())
        output = Terminal(server.url, KEY, AWS_CA_BUNDLE=bundle, AWS_BEARER_TOKEN_BEDROCK="another")("doctor")
    first, *lines, last = output.splitlines()
    assert first.startswith("Up to 10 calls to global.anthropic.claude-haiku-5-5")
    assert [" ok " in f" {line[5:]}" for line in lines] == [True] * 9 + [False]
    assert all(name in line for name, line in zip(CHECKS, lines, strict=True))
    assert "Give --env NAME" in lines[-1]
    assert last.startswith("Spent: $0.000")
    assert KEY not in output


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "us.anthropic.claude-opus-5-5", "us.amazon.nova-micro-v1:0"])
def test_it_reports_what_the_gateway_charged_and_stays_under_its_bound(gateway, model):
    report = doctor(gateway.url, "--model", model)
    charged = sum(line.get("CostUSD", 0) for line in gateway.metrics)
    assert 0 < report["spentUsd"] == pytest.approx(charged)
    assert report["spentUsd"] < report["mostUsd"]


def test_its_bound_holds_when_every_read_misses():
    with running(rules=Rules(miss_rate=1)) as gateway:
        report = doctor(gateway.url, exit_code=1)
        assert gateway.bedrock.totals.calls == 10
    assert "cachegate explain" in report["cache read"]["fix"]
    assert report["streaming"]["status"] == "ok"
    assert report["spentUsd"] < report["mostUsd"]


def test_one_miss_is_forgiven(gateway):
    gateway.bedrock.inject(Fault("hang", seconds=0), Fault("forget"))
    assert doctor(gateway.url)["cache read"]["detail"].endswith("at try 2.")


def test_it_passes_for_a_team_whose_prompts_are_never_read_again(gateway):
    for number in range(30):
        gateway.converse(request(system=[text(2000, f"once {number}")]), workload="cachegate-doctor")
        gateway.clock.advance(4000)
    assert not gateway.converse(request(), workload="cachegate-doctor").json()["usage"].get("cacheWriteInputTokens")
    assert doctor(gateway.url)["cache read"]["status"] == "ok"


def test_chat_tools_sends_the_translation_and_only_warns_if_bedrock_refuses_it(gateway):
    assert doctor(gateway.url)["chat tools"]["status"] == "ok"
    sent = gateway.bedrock.received[-2].json
    assert sent["additionalModelRequestFields"] == {"tool_choice": {"type": "none"}}
    assert sent["messages"][-1]["content"][0]["toolResult"]["content"] == []
    # The write, a read, the stream and the three calls of `split` come first.
    gateway.bedrock.inject(*[Fault("hang", seconds=0)] * 6, Fault("unavailable", status=400, message="It is empty."))
    check = doctor(gateway.url)["chat tools"]
    assert (check["status"], check["detail"].endswith("It is empty.")) == ("warning", True)


def test_chat_tools_warns_of_a_model_that_calls_a_tool_all_the_same(gateway):
    def calling(reply):
        body = reply.content.replace(b'"end_turn"', b'"tool_use"') if b'"ping"' in reply.request.content else None
        return httpx.Response(200, headers=reply.headers, content=body) if body else reply

    with proxy(gateway.url, rewrite=calling) as url:
        assert "in spite of tool_choice none" in doctor(url)["chat tools"]["detail"]


def test_a_dry_run_calls_nothing(gateway):
    assert "for at most $0.00" in Terminal(gateway.url, KEY)("doctor --dry-run")
    assert "not known" in Terminal("", "")("doctor --dry-run --model global.anthropic.claude-sonnet-9")
    assert gateway.metrics == []


def test_a_model_without_points_is_refused_before_anything_is_spent():
    assert "takes no cache points" in Terminal("", "")("doctor --model meta.llama3-8b-instruct-v1:0", exit_code=2)


def test_a_wrong_key_stops_the_rest(gateway):
    report = doctor(gateway.url, key="wrong", exit_code=1)
    assert [check["status"] for check in report["checks"]] == ["failed"] + ["skipped"] * 9
    assert "cachegate keys create" in report["key"]["fix"]
    assert gateway.bedrock.totals.calls == 0


def test_a_server_that_has_stopped():
    with running() as gateway:
        pass
    assert "could not be reached" in failures(gateway.url)["key"]


@pytest.mark.parametrize(
    ("faults", "check", "words"),
    [
        ([Fault("throttle")], "cache write", "Bedrock quota"),
        ([Fault("unavailable", status=403, message="not authorized")], "cache write", "not authorized"),
        ([Fault("unavailable", status=403, message="aws-marketplace:Subscribe")], "cache write", "each Claude model"),
        ([Fault("unavailable", status=404, message="use case details")], "cache write", "use-case form"),
        ([Fault("refuse-points")], "cache write", "Bedrock refused it"),
        ([Fault("usage-missing")], "cache write", "wrote none"),
        ([Fault("hang", seconds=0)] * 2 + [Fault("cut", after=2)], "streaming", "before the reply was complete"),
    ],
)
def test_each_fault_of_bedrocks_fails_its_own_check(gateway, faults, check, words):
    gateway.bedrock.inject(*faults)
    failed = failures(gateway.url)
    assert list(failed) == [check]
    assert words in failed[check]


def test_a_model_that_reads_cut_text_as_whole_text_is_cleared_for_splitting(gateway):
    split = doctor(gateway.url)["split"]
    assert split["status"] == "ok"
    assert split["detail"].endswith("cachegate-split can be turned on for this model.")
    sent = [(one.json["system"], one.json["messages"][0]["content"]) for one in list(gateway.bedrock.received)[-5:-2]]
    assert [(len(system), len(user)) for system, user in sent] == [(1, 1), (6, 1), (1, 6)]
    texts = [[block["text"] for block in blocks] for call in sent for blocks in call]
    assert len({"".join(pieces) for pieces in texts}) == 1
    assert all(piece.endswith("\n") and piece.strip() for pieces in texts for piece in pieces[:-1])


@pytest.mark.parametrize(
    ("tokens_per_block", "named"),
    [
        ({"system": 1}, "cut system text"),
        ({"messages": -1}, "cut user text"),
        ({"system": 1, "messages": 1}, "or user"),
    ],
    ids=["a separator in the system prompt", "trimmed user blocks", "a separator everywhere"],
)
def test_a_model_that_reads_the_cuts_gets_a_warning_that_fails_nothing(gateway, monkeypatch, tokens_per_block, named):
    measure = prompt.Block.__post_init__

    def measure_with_seam(block):
        measure(block)
        block.tokens += tokens_per_block.get(block.section, 0)

    monkeypatch.setattr(prompt.Block, "__post_init__", measure_with_seam)
    output = click.unstyle(Terminal(gateway.url, KEY)("doctor"))
    result, fix = output[output.index("warning  split") :].splitlines()[:2]
    assert named in result
    assert "Leave cachegate-split off" in fix


def test_replies_without_counts_say_nothing_about_splitting(gateway):
    gateway.bedrock.inject(*[Fault("hang", seconds=0)] * 3, *[Fault("usage-missing")] * 3)
    assert doctor(gateway.url)["split"]["status"] == "skipped"


def test_a_table_that_the_gateway_cannot_read():
    class Unreadable(Watched):
        def get(self, keys):
            return self.table.get(keys) if keys[0].pk.startswith("request#") else {}

    registry, activity = sqlite.open_tables(None)
    with running(tables=Tables(registry, Unreadable(activity))) as gateway:
        assert failures(gateway.url).keys() == {"memory"}


def test_a_stream_is_timed_when_the_model_is_slow_enough(monkeypatch):
    monkeypatch.setattr(replies, "_LATENCY_MS", 1000)
    with Emulator(event_delay=0.1) as bedrock, running(bedrock=bedrock) as gateway:
        assert "of the model's 1,000" in doctor(gateway.url)["streaming"]["detail"]
        monkeypatch.setattr(replies, "_LATENCY_MS", 10_000)
        with proxy(gateway.url) as url:
            assert "its events came within" in failures(url)["streaming"]


def test_a_buffered_stream_is_noticed_even_from_a_quick_model(gateway):
    with proxy(gateway.url, sized=True) as url:
        assert "Turn buffering off" in failures(url)["streaming"]


def test_a_proxy_that_rewrites_errors(gateway):
    def rewrite(reply):
        return reply if reply.is_success else httpx.Response(reply.status_code, text="<h1>No\x1b[2J</h1>")

    with proxy(gateway.url, rewrite=rewrite) as url:
        assert failures(url)["errors"].startswith("A wrong key gave 403, not AccessDeniedException")
        assert r"No\x1b[2J" in Terminal(url, KEY)("doctor", exit_code=1)


def test_a_metric_must_be_new_and_of_this_environment():
    moto_url = moto_server().url
    cloudwatch, name = boto3.client("cloudwatch", endpoint_url=moto_url), uuid.uuid4().hex

    def extract(line, age):
        """Moto does not read the embedded format."""
        for directive in (document := json.loads(line))["_aws"]["CloudWatchMetrics"]:
            (names,) = directive["Dimensions"]
            point = {"Dimensions": [{"Name": key, "Value": document[key]} for key in names]}
            point["Timestamp"] = time.time() - age
            data = [point | {"MetricName": m["Name"], "Value": document[m["Name"]]} for m in directive["Metrics"]]
            cloudwatch.put_metric_data(Namespace=directive["Namespace"], MetricData=data)

    aws = {"AWS_ENDPOINT_URL_CLOUDWATCH": moto_url}
    with running(emit=lambda line: extract(line.replace('"test"', f'"{name}"'), age)) as gateway:
        age = 600
        assert "No metric came in 0 s" in failures(gateway.url, "--env", name, "--wait=0", **aws)["metrics"]
        age = 0
        assert doctor(gateway.url, "--env", name, **aws)["metrics"]["status"] == "ok"
        assert "Check --env" in failures(gateway.url, "--env=other", "--wait=0", **aws)["metrics"]


def test_each_upstream_is_checked_since_failover_would_hide_a_broken_one():
    with in_front_of("us-east-1", "us-west-2", "us-east-2") as gateway:
        gateway.emulators[1].inject(Fault("unavailable", status=403, message="Not subscribed."))
        report = doctor(gateway.url, "--model=global.anthropic.claude-sonnet-4-6", exit_code=1)
        billed = sum(emulator.billed.usd for emulator in gateway.emulators)
    assert [(check["status"], check["detail"]) for check in report["checks"][len(CHECKS) :]] == [
        ("ok", "us-east-1 serves this model. Its data retention mode is default."),
        ("failed", "us-west-2 gave AccessDeniedException: Not subscribed."),
        ("ok", "us-east-2 serves this model. Its data retention mode is default."),
    ]
    assert report["spentUsd"] == pytest.approx(billed)


def test_an_upstream_that_retains_more_or_will_not_say_gets_a_warning():
    with in_front_of("us-east-1", "us-west-2", "us-east-2") as gateway:
        gateway.emulators[1].retention, gateway.emulators[2].retention = "aws_review", None
        _, more, silent = doctor(gateway.url)["checks"][len(CHECKS) :]
    assert (more["status"], silent["status"]) == ("warning", "warning")
    assert "mode is aws_review, and that of the first upstream, us-east-1, is default" in more["detail"]
    assert "could not be read" in silent["detail"]
    assert "bedrock:GetAccountDataRetention" in silent["fix"]


def test_with_a_container_the_model_calls_go_there():
    with running() as function, running(tables=function.services.tables, host=CONTAINER) as container:
        report = doctor(function.url, "--container", f"{container.url}/")
        assert (report["container"]["status"], report["memory"]["status"], function.metrics) == ("ok", "ok", [])
        assert "is not the container" in failures(function.url, "--container", function.url)["container"]


def test_metrics_without_credentials(gateway):
    failed = failures(gateway.url, "--env=dev", AWS_ACCESS_KEY_ID=None, AWS_SECRET_ACCESS_KEY=None)
    assert "Unable to locate credentials" in failed["metrics"]
