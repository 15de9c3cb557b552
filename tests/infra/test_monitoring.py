"""The dashboard and the alarms, against the metrics that a running gateway emits."""

import json
import re

import pytest

from cachegate.local.emulator import Fault
from infra.assets import ROOT
from tests.infra import cloudwatch, troubles


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    calls = {
        "healthy": troubles.healthy,
        "never read": troubles.never_read,
        "collapsed": troubles.collapsed,
        "broken streams": troubles.faulty(Fault("cut", after=2)),
        "throttled": troubles.faulty(Fault("throttle")),
        "unpriced": troubles.unpriced,
        "forgetful": troubles.forgetful,
    }
    lines = {name: troubles.lines(call, 24) for name, call in calls.items()}
    slow = [line | {"FirstByteMs": line["FirstByteMs"] + 40_000} for line in lines["healthy"]]
    # Every call of an outage is alike, so one stands for all.
    lines["denied"] = troubles.lines(troubles.faulty(Fault("unavailable", status=403), every=1), 1) * 24
    lines["no such model"] = troubles.lines(troubles.faulty(Fault("unavailable", status=404), every=1), 1) * 24
    lines["hung"] = troubles.lines(troubles.faulty(Fault("hang"), every=1), 1, silence=0.1) * 24
    lines["invalid"] = troubles.lines(troubles.faulty(Fault("unavailable", status=400), every=1), 1) * 24
    lines["spending"], lines["moved"] = troubles.spending(tmp_path_factory.mktemp("spending")), troubles.moved()
    lines["idle container"] = troubles.idle_container()
    return lines | {"slow": slow, "limited": troubles.limited(tmp_path_factory.mktemp("limited"))}


def raised(stage, lines, **from_aws):
    values = troubles.values(stage, lines, **from_aws)
    return {name for name, alarm in stage.alarms().items() if cloudwatch.breaches(alarm, values)}


def test_every_metric_that_is_read_is_emitted(stage, traffic):
    lines = [line for lines in traffic.values() for line in lines]
    emitted = {cloudwatch.shape(*name, dict(dimensions)) for *name, dimensions in cloudwatch.extracted(lines)}
    read = set().union(*map(cloudwatch.read_by_widget, stage.widgets().values()))
    read = read.union(*map(cloudwatch.read_by_alarm, stage.alarms().values()))
    waf = {cloudwatch.shape("AWS/WAFV2", "BlockedRequests", ["Region", "Rule", "WebACL"])}
    balancer = ["RequestCount", *(f"HTTPCode_{who}_{n}XX_Count" for who in ("ELB", "Target") for n in (4, 5))]
    container = {cloudwatch.shape("AWS/ApplicationELB", name, ["LoadBalancer"]) for name in balancer}
    container |= {cloudwatch.shape("AWS/ApplicationELB", "HealthyHostCount", ["LoadBalancer", "TargetGroup"])}
    container |= {
        cloudwatch.shape("AWS/ECS", f"{of}Utilization", ["ClusterName", "ServiceName"]) for of in ("CPU", "Memory")
    }
    optional = (waf if stage.all("WAFv2::WebACL") else set()) | (container if stage.all("ECS::Service") else set())
    assert read - emitted == optional | {
        cloudwatch.shape("AWS/ApiGateway", "4XXError", ["ApiName"]),
        cloudwatch.shape("AWS/DynamoDB", "ReadThrottleEvents", ["TableName"]),
        cloudwatch.shape("AWS/DynamoDB", "WriteThrottleEvents", ["TableName"]),
        cloudwatch.shape("AWS/Lambda", "Errors", ["FunctionName"]),
        cloudwatch.shape("AWS/ApiGateway", "Count", ["ApiName"]),
        cloudwatch.shape("AWS/ApiGateway", "5XXError", ["ApiName"]),
        cloudwatch.shape("AWS/Lambda", "Throttles", ["FunctionName"]),
        cloudwatch.shape("AWS/Lambda", "ConcurrentExecutions", ["FunctionName"]),
    }
    assert len(read & emitted) >= 15
    queries = [widget["query"] for widget in stage.widgets().values() if "query" in widget]
    for query, line in zip(queries, (traffic["healthy"][0], traffic["denied"][0]), strict=True):
        group, _, steps = query.partition("|")
        assert group.split("'")[1] in {group["LogGroupName"] for group in stage.all("Logs::LogGroup").values()}
        assert set(re.findall(r"\b[A-Z]\w+", steps)) <= line.keys()


def test_metrics_are_read_under_the_names_that_are_deployed(stage):
    text = json.dumps([stage.widgets(), stage.alarms()]).replace("\\", "")
    deployed = {stage.function(part)["FunctionName"] for part in ("gateway", "admin")}
    deployed |= {stage.one("ApiGateway::RestApi")["Name"]}
    deployed |= {table["TableName"] for table in stage.all("DynamoDB::Table").values()}
    deployed |= {one["ClusterName"] for one in stage.all("ECS::Cluster").values()}
    deployed |= {one["ServiceName"] for one in stage.all("ECS::Service").values()}
    assert set(re.findall(r'"(?:Api|Function|Table|Cluster|Service)Name", (?:"Value": )?"([^"]+)"', text)) == deployed
    environments = re.findall(r"""Environment(?:", "Value": |", (?!"Team")|" = |=)["']([^"']+)""", text)
    assert set(environments) == {stage.function("gateway")["Environment"]["Variables"]["CACHEGATE_ENVIRONMENT"]}


@pytest.mark.parametrize(
    ("trouble", "from_aws", "expected"),
    [
        ("healthy", {}, set()),
        ("never read", {}, {"low-hit-rate", "negative-savings"}),
        ("collapsed", {}, {"prompt-version-collapsed"}),
        ("broken streams", {}, {"errors"}),
        ("healthy", {"crashed": 3}, {"errors"}),
        ("throttled", {}, {"bedrock-throttles"}),
        ("healthy", {"throttles": 5}, {"lambda-throttles"}),
        ("healthy", {"admin_errors": 5}, {"lambda-errors"}),
        ("unpriced", {}, {"unpriced-calls"}),
        ("invalid", {}, {"rejected-calls"}),
        ("slow", {}, {"latency"}),
        ("forgetful", {}, {"degraded-planning"}),
    ],
)
def test_each_trouble_raises_its_alarm_unless_calls_are_few(stages, traffic, trouble, from_aws, expected):
    assert raised(stages["dev"], traffic[trouble], **from_aws) == expected
    few = traffic[trouble][: len(traffic[trouble]) * 19 // 24 - from_aws.get("crashed", 0)]
    assert raised(stages["dev"], few, **{name: n - 1 for name, n in from_aws.items()}) == set()


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("denied", "bedrock-denials"), ("no such model", "bedrock-denials"), ("hung", "bedrock-timeouts")],
)
def test_an_outage_at_bedrock_is_seen_even_on_a_quiet_gateway(stages, traffic, trouble, cause):
    dev, failed = stages["dev"], traffic[trouble]
    assert raised(dev, failed) == {"outage", cause}
    assert raised(dev, failed[:5]) == {"outage"}
    assert raised(dev, failed[:4]) == set()
    assert raised(dev, failed[:5] + traffic["healthy"]) == {cause}


def test_a_budget_raises_an_alarm_at_80_percent_and_another_at_100_for_its_team(stages, traffic):
    dev, lines = stages["dev"], traffic["spending"]
    alarms = [raised(dev, lines[:calls]) for calls in (5, 6, 10)]
    assert alarms == [set(), {"budget-nearly-spent"}, {"budget-nearly-spent", "budget-spent"}]
    assert all('GROUP BY "Team"' in dev.alarms()[name]["Metrics"][0]["Expression"] for name in alarms[-1])


def test_throttles_that_another_upstream_absorbs_are_still_seen(stages, traffic):
    assert raised(stages["dev"], traffic["healthy"] + traffic["moved"] * 3) == {"failovers"}
    assert raised(stages["dev"], traffic["healthy"] + traffic["moved"] * 2) == set()


@pytest.mark.parametrize("balanced", [False, True], ids=["lambda", "container"])
def test_beside_a_container_the_alarms_see_the_calls_of_either_host(stages, traffic, balanced):
    def alarms(lines, **from_aws):
        return raised(stages["regions"], lines, balanced=balanced, **from_aws)

    assert alarms(traffic["healthy"]) == set()
    assert alarms(traffic["healthy"], crashed=3) == alarms(traffic["broken streams"]) == {"errors"}
    assert alarms(traffic["healthy"], rejected=3) == alarms(traffic["invalid"]) == {"rejected-calls"}
    assert alarms(traffic["throttled"]) == {"bedrock-throttles"}
    assert alarms([], crashed=5) == {"outage"}


def test_a_container_that_lacks_tasks_or_room_is_seen(stages, traffic):
    stage, idle = stages["regions"], traffic["idle container"][0]
    assert raised(stage, [idle], tasks=2) == set()
    assert raised(stage, [idle], tasks=1) == {"container-tasks"}
    assert raised(stage, [idle | {"RefusedAsFull": 20}]) == {"container-full"}


def test_a_gateway_that_never_runs_is_seen(stages):
    assert raised(stages["dev"], [], crashed=5) == {"outage"}
    assert raised(stages["dev"], [], rejected=20) == {"rejected-calls"}


def test_api_gateways_throttle_raises_an_alarm_and_a_teams_own_rate_does_not(stages, traffic):
    assert raised(stages["dev"], traffic["healthy"], rejected=3) == {"rejected-calls"}
    assert raised(stages["dev"], traffic["healthy"], rejected=2) == set()
    assert [line["Status"] for line in traffic["limited"]].count(429) > 0
    assert raised(stages["dev"], traffic["healthy"] + traffic["limited"] * 5) == set()


@pytest.mark.parametrize(("name", "threshold"), [("everything", 50), ("public", 20)])
def test_each_waf_rule_has_a_graph_and_an_alarm(stages, name, threshold):
    stage = stages[name]
    for rule in stage.one("WAFv2::WebACL")["Rules"]:
        metric = rule["VisibilityConfig"]["MetricName"]
        assert metric == f"cachegate-{name}-{rule['Name']}"
        assert metric in json.dumps(stage.widgets()[f"Blocked by WAF: {rule['Name']}"])
        assert raised(stage, [], blocked={metric: threshold}) == {f"waf-{rule['Name']}"}
        assert raised(stage, [], blocked={metric: threshold - 1, "another-acl": 1000}) == set()


def test_each_alarm_reaches_the_topic_and_has_its_section_of_the_runbook(stage, stages):
    runbook = (ROOT / "docs/how-to/runbook.md").read_text(encoding="utf-8")
    assert re.findall(r"^## (.+)", runbook, re.MULTILINE) == list(stages["everything"].alarms())
    assert stage.alarms().keys() <= stages["everything"].alarms().keys()
    for name, alarm in stage.alarms().items():
        assert alarm["AlarmDescription"].endswith(f"docs/how-to/runbook.md#{name}")
        # Without --env, the command would look in a local folder.
        for command in re.findall("`cachegate (?:teams|keys) .+?`", alarm["AlarmDescription"]):
            assert command.endswith(f"--env {stage.name}`")
        assert alarm["AlarmActions"][0] in stage.all("SNS::Topic")
        assert alarm["TreatMissingData"] == "notBreaching"
        assert "SEARCH" not in json.dumps(alarm)


def test_a_deployment_says_when_its_alarms_reach_nobody(stage):
    notes = json.dumps(stage.read(stage.stacks["Monitoring"]["additionalMetadataFile"]))
    assert ("Alarms reach nobody" in notes) == (stage.name != "everything")
