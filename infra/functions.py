"""The gateway and admin functions, and their layers."""

from pathlib import Path
from typing import Any, cast

from aws_cdk import Annotations, AssetHashType, Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from cachegate.hosts import LAMBDA
from cachegate.jsontext import dumps
from cachegate.routes import CONSOLE_PATH, HEALTH_PATH
from infra import assets
from infra.common import acknowledge, log_group
from infra.runtime import Part, Runtime

GATEWAY_TIMEOUT = Duration.seconds(LAMBDA.call_seconds)
ADMIN_TIMEOUT = Duration.seconds(29)  # The most that API Gateway waits for a buffered reply.

_ADMIN_MEMORY_MB = 1769  # A whole core, since a usage query can take a second of CPU.
_ADAPTER_LAYER = "arn:aws:lambda:{region}:753240598075:layer:LambdaAdapterLayerArm64:30"
_ADAPTER_VARIABLES = {
    "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
    "AWS_LWA_INVOKE_MODE": "response_stream",
    "AWS_LWA_PORT": "8080",
    "AWS_LWA_READINESS_CHECK_PATH": HEALTH_PATH,
    # The adapter skips the runtime's own start-up, which would find the layers and flush each line of metrics.
    "PYTHONPATH": "/opt/python",
    "PYTHONUNBUFFERED": "1",
}
_VPC_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]


class Functions(Construct):
    def __init__(self, scope: Construct, runtime: Runtime) -> None:
        super().__init__(scope, "Functions")
        self._runtime, self._settings = runtime, runtime.settings
        self._layers = [self._layer("Dependencies", assets.dependencies()), self._layer("Package", assets.package())]
        self.logs: dict[Part, logs.LogGroup] = {}
        self.gateway = self._gateway()
        self.gateway_target = _published_alias(self.gateway) if self._settings.gateway.snap_start else self.gateway
        """What the API invokes."""
        # A check that fails is made again in five minutes, so Lambda need not retry it.
        self.admin = self._function(
            "admin", handler="handler.handler", timeout=ADMIN_TIMEOUT, memory_size=_ADMIN_MEMORY_MB, retry_attempts=0
        )

    def schedule_cache_check(self, url: str) -> None:
        """The admin function looks for a workload whose cache has broken. No metric may have a workload's name."""
        task = {"task": "check-caches", "topics": self._runtime.cost_topics, "console": url + CONSOLE_PATH}
        least = {"minUsdADay": self._settings.alarms.broken_cache_usd_a_day}
        target = events.CfnRule.TargetProperty(
            id="admin", arn=self.admin.function_arn, input=dumps(task | least).decode()
        )
        rule = events.CfnRule(self, "CacheCheck", schedule_expression="rate(5 minutes)", targets=[target])
        self.admin.add_permission(
            "CacheCheck", principal=iam.ServicePrincipal("events.amazonaws.com"), source_arn=rule.attr_arn
        )

    def _gateway(self) -> lambda_.Function:
        settings = self._settings.gateway
        function = self._function(
            "gateway",
            handler="run.sh",
            timeout=GATEWAY_TIMEOUT,
            memory_size=settings.memory_mb,
            reserved_concurrent_executions=settings.reserved_concurrency,
            snap_start=lambda_.SnapStartConf.ON_PUBLISHED_VERSIONS if settings.snap_start else None,
        )
        adapter = settings.adapter_layer or _ADAPTER_LAYER.format(region=self._settings.region)
        function.add_layers(lambda_.LayerVersion.from_layer_version_arn(self, "Adapter", adapter))
        for name, value in _ADAPTER_VARIABLES.items():
            function.add_environment(name, value)
        return function

    def _layer(self, name: str, folder: Path) -> lambda_.ILayerVersion:
        return lambda_.LayerVersion(
            self,
            name,
            layer_version_name=f"cachegate-{self._runtime.environment}-{name.lower()}",
            code=_code(folder),
            compatible_architectures=[lambda_.Architecture.ARM_64],
        )

    def _function(self, part: Part, **options: Any) -> lambda_.Function:
        settings, scope = self._settings, Construct(self, part.title())
        name = f"cachegate-{self._runtime.environment}-{part}"
        self.logs[part] = log_group(scope, f"/aws/lambda/{name}", settings)
        role = self._runtime.role(scope, part, iam.ServicePrincipal("lambda.amazonaws.com"))
        self.logs[part].grant_write(role)
        function = lambda_.Function(
            scope,
            "Function",
            function_name=name,
            code=_code(assets.function(part, settings.bedrock.models_file)),
            runtime=lambda_.Runtime(f"python{assets.PYTHON}", lambda_.RuntimeFamily.PYTHON, supports_snap_start=True),
            architecture=lambda_.Architecture.ARM_64,
            layers=self._layers,
            role=role,
            log_group=self.logs[part],
            # With the JSON format, a level filter would drop the metrics, and DEBUG makes the adapter log keys.
            logging_format=lambda_.LoggingFormat.TEXT,
            environment=self._runtime.variables(part),
            **options,
        )
        if settings.vpc:
            # The construct's own `vpc` would need a look-up in the account, and synthesis makes none.
            cast(lambda_.CfnFunction, function.node.default_child).vpc_config = lambda_.CfnFunction.VpcConfigProperty(
                subnet_ids=settings.vpc.subnets, security_group_ids=settings.vpc.security_groups
            )
            role.add_to_policy(iam.PolicyStatement(actions=_VPC_ACTIONS, resources=["*"]))
            acknowledge(role, "IAM5[Resource::*]", "Lambda needs these actions on every resource to join a VPC.")
        acknowledge(function, "L1", "AWS's own example of streaming through the adapter runs on this version.")
        return function


def _published_alias(function: lambda_.Function) -> lambda_.IFunction:
    """An alias of the current version, since SnapStart takes snapshots only of published versions."""
    Annotations.of(function).acknowledge_warning(
        "@aws-cdk/aws-lambda:snapStartRequirePublish", "The API calls the alias of a published version."
    )
    return function.add_alias("live")


def _code(folder: Path) -> lambda_.Code:
    """An asset hashed by its folder's name, a digest of its inputs, so an unchanged layer is not published again."""
    return lambda_.Code.from_asset(str(folder), asset_hash=folder.name, asset_hash_type=AssetHashType.CUSTOM)
