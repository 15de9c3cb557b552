"""When every call fails, there is a metric to alarm on, and a log line that names the error and the model."""

import pytest

from cachegate.local.emulator import Fault
from tests.support.bodies import request
from tests.support.gateway import SONNET, running
from tests.support.teams import Team

PROFILE = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/a1b2c3d4e5f6"


def declared(line):
    groups = line["_aws"]["CloudWatchMetrics"]
    return {
        metric["Name"] for group in groups if group["Dimensions"] == [["Environment"]] for metric in group["Metrics"]
    }


@pytest.mark.parametrize(
    ("status", "model", "error", "metric"),
    [
        (403, SONNET, "AccessDeniedException", "BedrockDenials"),
        (403, PROFILE, "AccessDeniedException", "BedrockDenials"),
        (404, "zai.glm-5", "ResourceNotFoundException", "BedrockDenials"),
        (408, SONNET, "ModelTimeoutException", "BedrockTimeouts"),
        (424, SONNET, "ModelErrorException", "Errors"),
    ],
)
def test_bedrocks_error_is_counted_and_named(team, status, model, error, metric):
    team.bedrock.inject(Fault("unavailable", status=status, message="No."))
    team.ask("converse", model=model)
    line = team.gateway.metrics[-1]
    metrics = {"Requests", metric} | ({"UnknownAttempts", "UnpricedChargeUSD"} if status in (408, 424) else set())
    assert (line["Error"], line["Model"], line[metric], declared(line)) == (error, model, 1, metrics)


def test_a_hang_is_counted_and_named():
    with running(silence=0.2) as gateway:
        gateway.bedrock.inject(Fault("hang"))
        gateway.converse(request())
    [line] = gateway.metrics
    assert (line["Error"], line["Model"], line["BedrockTimeouts"]) == ("ModelTimeoutException", SONNET, 1)


def test_the_gateways_own_403_and_404_are_no_outage(shared_gateway):
    with Team(shared_gateway, models=("anthropic.*",)) as team:
        assert team.ask("converse", model="us.amazon.nova-pro-v1:0").status == 403
        assert team.ask("converse", headers={"x-cachegate-prompt": "absent"}).status == 404
    assert [declared(line) for line in shared_gateway.metrics[-2:]] == [{"Requests"}] * 2


@pytest.mark.parametrize(
    ("header", "value", "trace_id"),
    [
        ("traceparent", f"00-{'a1' * 16}-{'b2' * 8}-01", "a1" * 16),
        ("x-amzn-trace-id", f"Self=1-0-0;Root=1-67891233-{'c3' * 12};Note=private", f"1-67891233-{'c3' * 12}"),
        ("traceparent", "private", None),
    ],
)
def test_the_callers_trace_id_and_bedrocks_request_id_are_in_the_line_and_the_record(team, header, value, trace_id):
    team.bedrock.inject(Fault("throttle"))
    for _ in ("throttled", "served"):
        result = team.ask("converse", headers={header: value})
        record, line = team.record(result), team.gateway.metrics[-1]
        assert record["traceId"] == line.get("TraceId") == trace_id
        assert (
            record["bedrockRequestId"] == line["BedrockRequestId"] == result.headers["x-cachegate-bedrock-request-id"]
        )


def test_the_share_of_a_budget_that_is_used_goes_out_on_refused_calls_too(shared_gateway):
    with Team(shared_gateway, monthly_budget_usd=0.001) as team:
        assert [team.ask("converse").status for _ in range(2)] == [200, 400]
        used = 100 * team.totals()["chargedUsd"] / 0.001
    assert [line["BudgetUsedPercent"] for line in shared_gateway.metrics[-2:]] == pytest.approx([used] * 2, abs=0.01)
