"""What `[container]` adds to a stage. test_end_to_end.py runs it."""

import json
import re

import pytest

from cachegate.hosts import CONTAINER
from infra import assets
from tests.infra.iam import listed

_ELB = "ElasticLoadBalancingV2"


def attributes(resource, kind):
    return {one["Key"]: one["Value"] for one in resource[f"{kind}Attributes"]}


def test_it_only_adds_to_a_stage_and_nothing_stops_its_removal(stages):
    without, with_it = stages["prod"], stages["regions"]
    assert not re.search("AWS::(ECS|ElasticLoadBalancingV2|EC2)", json.dumps(without.templates))
    assert not without.read(without.stacks["Service"]["dependencies"][-1] + ".json").get("dockerImages")
    named_by_stage = ("AWS::ApiGateway::", "AWS::Lambda::Permission")
    kept = {name for name, resource in without.raw.items() if not resource["Type"].startswith(named_by_stage)}
    assert {name for name in kept if "prod" not in name} <= with_it.raw.keys()
    assert with_it.templates["State"]["Resources"].keys() == without.templates["State"]["Resources"].keys()
    assert not [name for name, output in with_it.outputs.items() if "Export" in output]


def test_the_image_is_the_functions_own_layers_and_runs_nothing_as_it_is_built(stages):
    stage = stages["everything"]
    definition, image = stage.container()

    def files(*folders):
        return {(path.relative_to(one), path.stat().st_size) for one in folders for path in one.rglob("*.*")}

    assert files(image / "python") == files(*(stage.layer(name) / "python" for name in ("dependencies", "package")))
    assert (image / "task" / assets.MODELS_FILE).exists()
    steps = re.findall(r"^([A-Z]+) (.+)", (image / "Dockerfile").read_text(), re.MULTILINE)
    assert {step for step, _ in steps} == {"FROM", "COPY", "WORKDIR", "ENV", "USER", "CMD"}
    assert f"python:{assets.PYTHON}-" in stages["regions"].container()[1].joinpath("Dockerfile").read_text()
    assert stage.one("ECS::TaskDefinition")["RuntimePlatform"]["CpuArchitecture"] == "ARM64"
    assert definition["ReadonlyRootFilesystem"]


@pytest.mark.parametrize("name", ["everything", "regions"])
def test_a_task_has_the_gateway_functions_settings_and_rights_but_for_lambdas_own(stages, name):
    stage = stages[name]
    definition, function = stage.container()[0], stage.function("gateway")
    variables = {one["Name"]: one["Value"] for one in definition["Environment"]}
    shared = {key: value for key, value in function["Environment"]["Variables"].items() if key[:4] in ("CACH", "OTEL")}
    assert variables == shared | {
        "CACHEGATE_ADDRESS": "0.0.0.0",
        "CACHEGATE_PORT": str(stage.one(f"{_ELB}::TargetGroup")["Port"]),
        "CACHEGATE_MEMORY_MB": stage.one("ECS::TaskDefinition")["Memory"],
    }
    assert definition["LogConfiguration"]["Options"]["awslogs-group"] == function["LoggingConfig"]["LogGroup"]

    def grants(part):
        return {
            (action, on, json.dumps(one.get("Condition")))
            for one in stage.statements(part)
            for action in listed(one["Action"])
            for on in listed(one["Resource"])
        }

    assert grants("container") == {one for one in grants("gateway") if not one[0].startswith(("ec2:", "logs:"))}


def test_what_is_in_front_waits_longer_than_the_server(stages):
    stage = stages["regions"]
    balancer = attributes(stage.one(f"{_ELB}::LoadBalancer"), "LoadBalancer")
    assert int(balancer["idle_timeout.timeout_seconds"]) > CONTAINER.silence_seconds
    assert stage.container()[0]["StopTimeout"] > CONTAINER.finish_seconds + CONTAINER.flush_seconds + 10
    service = stage.one("ECS::Service")
    assert service["DeploymentConfiguration"]["MinimumHealthyPercent"] == 100
    assert service["DeploymentConfiguration"]["DeploymentCircuitBreaker"] == {"Enable": True, "Rollback": True}
    assert "DesiredCount" not in service


@pytest.mark.parametrize(
    ("name", "scheme", "callers", "tasks", "cpu_target", "drain"),
    [
        ("regions", "internal", "10.0.0.0/8", (2, 20), 50, "900"),
        ("everything", "internet-facing", "192.0.2.0/24", (3, 9), 25, "3600"),
    ],
)
def test_the_defaults_and_each_setting(stages, name, scheme, callers, tasks, cpu_target, drain):
    stage = stages[name]
    balancer, groups = stage.one(f"{_ELB}::LoadBalancer"), stage.all("EC2::SecurityGroup")
    assert (balancer["Scheme"], stage.one(f"{_ELB}::Listener")["Protocol"]) == (scheme, "HTTPS")
    (front,) = balancer["SecurityGroups"]
    assert groups[front.removesuffix(".GroupId")]["SecurityGroupIngress"][0]["CidrIp"] == callers
    assert "0.0.0.0/0" not in json.dumps(groups)
    network = stage.one("ECS::Service")["NetworkConfiguration"]["AwsvpcConfiguration"]
    (rule,) = groups[network["SecurityGroups"][0].removesuffix(".GroupId")]["SecurityGroupIngress"]
    assert (rule["SourceSecurityGroupId"], network["Subnets"]) == (
        front,
        stage.function("admin")["VpcConfig"]["SubnetIds"],
    )
    target = stage.one("ApplicationAutoScaling::ScalableTarget")
    assert (target["MinCapacity"], target["MaxCapacity"]) == tasks
    policies = stage.all("ApplicationAutoScaling::ScalingPolicy").values()
    assert [one["TargetTrackingScalingPolicyConfiguration"]["TargetValue"] for one in policies] == [cpu_target, 50]
    assert attributes(stage.one(f"{_ELB}::TargetGroup"), "TargetGroup")["deregistration_delay.timeout_seconds"] == drain


def test_the_firewall_stands_before_both_hosts(stages):
    stage = stages["everything"]
    protected = [one["ResourceArn"] for one in stage.all("WAFv2::WebACLAssociation").values()]
    assert len(protected) == 2
    assert stage.all(f"{_ELB}::LoadBalancer").keys() < set(protected)
