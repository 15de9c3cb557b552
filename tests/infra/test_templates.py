"""What the synthesized templates hold."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cachegate.teams import keys
from infra.dashboard import console_url
from tests.infra.assembly import ACCOUNT, NAMES
from tests.infra.iam import Need, allows


def test_cfn_lint_passes(assembly):
    templates = list(assembly.glob("*/*.template.json"))
    assert len(templates) == 3 * len(NAMES)
    # W3005 is the CDK's own redundant DependsOn.
    command = [Path(sys.executable).with_name("cfn-lint"), "--ignore-checks=W3005", "--", *templates]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_acknowledged_finding_has_a_reason(stage):
    files = [stage.read(stack["additionalMetadataFile"]) for stack in stage.stacks.values()]
    entries = [entry for file in files for entries in file.values() for entry in entries]
    reasons = {}
    for entry in entries:
        reasons |= entry["data"] if entry["type"] == "aws:cdk:acknowledged-rules" else {}
    assert "Annotation::AwsSolutions-APIG4" in reasons
    assert all(len(reason.split()) >= 6 for reason in reasons.values())


def test_what_can_fail_in_a_new_account_is_opt_in(stages):
    risks = ["ReservedConcurrentExecutions", "SnapStart", "AccessLogSetting", "ApiGateway::Account", "WAFv2"]
    for name, expected in (("dev", []), ("prod", []), ("everything", risks)):
        assert [risk for risk in risks if risk in json.dumps(stages[name].templates)] == expected


def test_each_option_reaches_its_resource(stages):
    stage = stages["everything"]
    assert {role["PermissionsBoundary"][-18:] for role in stage.all("IAM::Role").values()} == {"/platform/boundary"}
    assert all("cdk-platform-" in stack["properties"]["assumeRoleArn"] for stack in stage.stacks.values())
    for kind in ("DynamoDB::Table", "SecretsManager::Secret", "Logs::LogGroup", "SNS::Topic"):
        for resource in stage.all(kind).values():
            assert "key/1234abcd" in json.dumps(resource)
            assert {"Key": "cost-centre", "Value": "4200"} in resource["Tags"]
    assert {group["RetentionInDays"] for group in stage.all("Logs::LogGroup").values()} == {365}
    function = stage.function("gateway")
    assert (function["MemorySize"], function["ReservedConcurrentExecutions"]) == (1024, 200)
    assert "OurCopyOfTheAdapter" in function["Layers"][0]
    assert all(len(stage.function(part)["VpcConfig"]["SubnetIds"]) == 2 for part in ("gateway", "admin"))
    assert "Aliaslive" in stage.integration("POST", "/v1/messages")["Uri"]  # Only a version has a snapshot.
    (throttle,) = stage.one("ApiGateway::Stage")["MethodSettings"]
    assert (throttle["ThrottlingRateLimit"], throttle["ThrottlingBurstLimit"]) == (500, 1000)
    api = stage.one("ApiGateway::RestApi")
    assert api["EndpointConfiguration"]["Types"] == ["PRIVATE"]
    for policy in (api["Policy"], stage.one("ApiGateway::DomainNameV2")["Policy"]):
        (deny,) = (statement for statement in policy["Statement"] if statement["Effect"] == "Deny")
        assert len(deny["Condition"]["StringNotEquals"]["aws:SourceVpce"]) == 2
    assert "BasePath" not in stages["public"].one("ApiGateway::BasePathMapping")
    thresholds = [alarm["Threshold"] for alarm in stage.alarms().values()]
    assert thresholds == [75, 0, 40, 9, 12, 80, 100, 6, 1.5, 1.5, 1.5, 3, 15, 2, 7, 8000, 4, 3, 100, 50, 50]
    assert function["Environment"]["Variables"]["CACHEGATE_ALLOWED_MODELS"].startswith(
        "eu.anthropic.claude-sonnet-4-6,"
    )
    attached = {name: role.get("ManagedPolicyArns") for name, role in stage.all("IAM::Role").items()}
    for role in (function["Role"], stage.one("ECS::TaskDefinition")["TaskRoleArn"]):
        assert attached[role.removesuffix(".Arn")] == [f"arn:aws:iam::{ACCOUNT}:policy/platform/bedrock-projects"]
    variables = function["Environment"]["Variables"]
    assert (variables["CACHEGATE_MAX_RETENTION"], variables["OTEL_TRACES_SAMPLER"]) == ("aws_review", "always_off")
    assert json.loads(variables["CACHEGATE_TEAM_MEDIA"]) == {"search": ["s3://example-media/search/"]}
    assert "example-media/search/*" in json.dumps(stage.statements("gateway"))
    assert attached[stage.function("admin")["Role"].removesuffix(".Arn")] is None


def test_both_functions_get_the_settings_for_keys(stages):
    for name, days in {"dev": None, "everything": 90, "regions": 0}.items():
        for part in ("gateway", "admin"):
            assert keys.max_days(stages[name].function(part)["Environment"]["Variables"]) == days


@pytest.mark.parametrize(
    ("region", "domain"),
    [
        ("eu-west-1", "aws.amazon.com"),
        ("us-gov-west-1", "amazonaws-us-gov.com"),
        ("cn-north-1", "amazonaws.cn"),
        ("eusc-de-east-1", "amazonaws-eusc.eu"),
    ],
)
def test_the_dashboard_is_linked_in_the_console_of_its_partition(region, domain):
    page = f"cloudwatch/home?region={region}#dashboards/dashboard/ours"
    assert console_url(region, "ours") == f"https://{region}.console.{domain}/{page}"


def test_alarms_about_cost_wake_nobody(stages):
    stage = stages["everything"]
    topics = {name: topic["TopicName"].rpartition("-")[2] for name, topic in stage.all("SNS::Topic").items()}
    emails = {topics[one["TopicArn"]]: one["Endpoint"] for one in stage.all("SNS::Subscription").values()}
    assert emails == {"alarms": "on-call@example.com", "cost": "finance@example.com"}
    reached = {}
    for name, alarm in stage.alarms().items():
        ours, theirs = alarm["AlarmActions"]
        reached.setdefault((topics[ours], theirs.rpartition(":")[2]), set()).add(name)
    assert reached.keys() == {("alarms", "pager"), ("cost", "chat")}
    assert reached["cost", "chat"] == {
        *("low-hit-rate", "negative-savings", "prompt-version-collapsed", "unpriced-calls"),
        *("failovers", "budget-nearly-spent", "degraded-planning"),
    }


def test_the_check_of_workloads_caches_may_publish_to_the_cost_topics(stages):
    stage = stages["everything"]
    (target,) = stage.one("Events::Rule")["Targets"]
    task = json.loads(target["Input"])
    (ours,) = (one["TopicName"] for one in stage.all("SNS::Topic").values() if one["TopicName"].endswith("cost"))
    assert task["topics"] == [stage.arn("sns", ours), stage.arn("sns", "chat")]
    assert (task["console"], task["minUsdADay"], "Admin" in target["Arn"]) == (
        "https://llm.example.com/console",
        2.5,
        True,
    )
    assert all(allows(stage.statements("admin"), Need("sns:Publish", topic)) for topic in task["topics"])
    assert not allows(stage.statements("admin"), Need("sns:Publish", stage.arn("sns", "pager")))


def test_nothing_can_log_a_prompt_or_a_key(stage):
    text = json.dumps(stage.templates)
    assert not re.search(r'"(DataTraceEnabled|SampledRequestsEnabled)": true|LoggingLevel|LogLevel', text)
    assert {stage.function(part)["LoggingConfig"]["LogFormat"] for part in ("gateway", "admin")} == {"Text"}
