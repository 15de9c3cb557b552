"""The gateway and admin functions, their layers and their IAM roles."""

import json
from pathlib import Path
from typing import Any, cast

from aws_cdk import Annotations, AssetHashType, Aws, Duration, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from cachegate.teams.keys import MAX_DAYS_VARIABLE
from infra import assets
from infra.bedrock import BedrockPolicy
from infra.common import acknowledge, log_group
from infra.settings import Settings
from infra.state import State

GATEWAY_TIMEOUT = Duration.minutes(15)
ADMIN_TIMEOUT = Duration.seconds(29)  # The most that API Gateway waits for a buffered reply.

_ADMIN_MEMORY_MB = 1769  # A whole core, since a usage query can take a second of CPU.
_ADAPTER_LAYER = "arn:aws:lambda:{region}:753240598075:layer:LambdaAdapterLayerArm64:30"
_MAX_MODEL_LIST_CHARS = 3000  # Lambda refuses a function whose environment variables total more than 4 KB.
_PUT = ["BatchWriteItem", "PutItem"]  # A transaction of puts needs only PutItem.
# Keys and teams are in the same table, and only an operator may change those.
_PROMPTS_ONLY = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["prompt*", "tool-set*", "content#*"]}}
_VPC_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]
_WILDCARD_REASONS = {
    "bedrock": "The settings allow this family of models or guardrails, in any Region that its profile uses.",
    "iam": "The settings let an operator give a team any role that has such a name, and that trusts the gateway.",
    "s3": "The settings let callers name any object under this prefix.",
}


class Functions(Construct):
    def __init__(self, scope: Construct, environment: str, settings: Settings, state: State) -> None:
        super().__init__(scope, "Functions")
        self._environment, self._settings, self._state = environment, settings, state
        upstreams = [one.model_dump(exclude_none=True) for one in settings.bedrock.upstreams]
        self._upstreams = json.dumps(upstreams, separators=(",", ":")) if upstreams else ""
        self._runtime = lambda_.Runtime(
            f"python{assets.PYTHON}", lambda_.RuntimeFamily.PYTHON, supports_snap_start=True
        )
        self._layers = [self._layer("Dependencies", assets.dependencies()), self._layer("Package", assets.package())]
        bedrock = BedrockPolicy(Stack.of(self), settings)
        self.gateway = self._gateway(bedrock)
        self.gateway_target = _published_alias(self.gateway) if settings.gateway.snap_start else self.gateway
        """What the API invokes."""
        self.admin = self._admin(bedrock)

    def _admin(self, bedrock: BedrockPolicy) -> lambda_.Function:
        statements = [
            _allow(self._state.registry, ["BatchGetItem", "Query"]),
            _allow(self._state.registry, _PUT, _PROMPTS_ONLY),
            _allow(self._state.activity, ["BatchGetItem", "Query"]),
            *bedrock.describe_statements(),
        ]
        return self._function(
            "admin", statements, handler="handler.handler", timeout=ADMIN_TIMEOUT, memory_size=_ADMIN_MEMORY_MB
        )

    def _gateway(self, bedrock: BedrockPolicy) -> lambda_.Function:
        settings, state = self._settings.gateway, self._state
        registry = _allow(state.registry, ["BatchGetItem"])
        activity = _allow(state.activity, ["BatchGetItem", "UpdateItem", *_PUT])
        function = self._function(
            "gateway",
            [registry, activity, *bedrock.describe_statements(), *bedrock.invoke_statements()],
            handler="run.sh",
            timeout=GATEWAY_TIMEOUT,
            memory_size=settings.memory_mb,
            reserved_concurrent_executions=settings.reserved_concurrency,
            snap_start=lambda_.SnapStartConf.ON_PUBLISHED_VERSIONS if settings.snap_start else None,
        )
        adapter = settings.adapter_layer or _ADAPTER_LAYER.format(region=self._settings.region)
        function.add_layers(lambda_.LayerVersion.from_layer_version_arn(self, "Adapter", adapter))
        for name, value in {
            "AWS_LAMBDA_EXEC_WRAPPER": "/opt/bootstrap",
            "AWS_LWA_INVOKE_MODE": "response_stream",
            "AWS_LWA_PORT": "8080",
            "AWS_LWA_READINESS_CHECK_PATH": "/health",
            # The adapter skips the runtime's own start-up, which would find the layers and flush each line of metrics.
            "PYTHONPATH": "/opt/python",
            "PYTHONUNBUFFERED": "1",
        }.items():
            function.add_environment(name, value)
        if len(models := ",".join(self._settings.bedrock.models)) + len(self._upstreams) <= _MAX_MODEL_LIST_CHARS:
            function.add_environment("CACHEGATE_ALLOWED_MODELS", models)
        for n, arn in enumerate(settings.policies):
            policy = iam.ManagedPolicy.from_managed_policy_arn(self, f"Policy{n}", arn)
            cast(iam.IRole, function.role).add_managed_policy(policy)
        return function

    def _layer(self, name: str, folder: Path) -> lambda_.ILayerVersion:
        return lambda_.LayerVersion(
            self,
            name,
            layer_version_name=f"cachegate-{self._environment}-{name.lower()}",
            code=_code(folder),
            compatible_architectures=[lambda_.Architecture.ARM_64],
        )

    def _function(self, kind: str, statements: list[iam.PolicyStatement], **options: Any) -> lambda_.Function:
        settings, state = self._settings, self._state
        scope = Construct(self, kind.title())
        name = f"cachegate-{self._environment}-{kind}"
        logs = log_group(scope, f"/aws/lambda/{name}", settings)
        role = self._role(scope, statements)
        logs.grant_write(role)
        function = lambda_.Function(
            scope,
            "Function",
            function_name=name,
            code=_code(assets.function(kind, settings.bedrock.models_file)),
            runtime=self._runtime,
            architecture=lambda_.Architecture.ARM_64,
            layers=self._layers,
            role=role,
            log_group=logs,
            # With the JSON format, a level filter would drop the metrics, and DEBUG makes the adapter log keys.
            logging_format=lambda_.LoggingFormat.TEXT,
            environment={
                "CACHEGATE_ENVIRONMENT": self._environment,
                "CACHEGATE_REGISTRY_TABLE": state.registry.table_name,
                "CACHEGATE_ACTIVITY_TABLE": state.activity.table_name,
                "CACHEGATE_SECRET_NAME": state.secret_name,
                "CACHEGATE_PROFILE_PREFIX": settings.bedrock.profile_prefix,
            },
            **options,
        )
        if self._upstreams:
            function.add_environment("CACHEGATE_UPSTREAMS", self._upstreams)
        if settings.bedrock.models_file:
            function.add_environment("CACHEGATE_MODELS", f"/var/task/{assets.MODELS_FILE}")
        if (days := settings.keys.max_days if settings.keys.allowed else 0) is not None:
            function.add_environment(MAX_DAYS_VARIABLE, str(days))
        if settings.vpc:
            # The construct's own `vpc` would need a look-up in the account, and synthesis makes none.
            cast(lambda_.CfnFunction, function.node.default_child).vpc_config = lambda_.CfnFunction.VpcConfigProperty(
                subnet_ids=settings.vpc.subnets, security_group_ids=settings.vpc.security_groups
            )
        acknowledge(function, "L1", "AWS's own example of streaming through the adapter runs on this version.")
        return function

    def _role(self, scope: Construct, statements: list[iam.PolicyStatement]) -> iam.Role:
        settings = self._settings
        role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
        secret = secretsmanager.Secret.from_secret_name_v2(scope, "Secret", self._state.secret_name)
        secret_arn = f"{secret.secret_arn}-??????"  # Secrets Manager adds six random characters to the name.
        read_secret = iam.PolicyStatement(actions=["secretsmanager:GetSecretValue"], resources=[secret_arn])
        for statement in [*statements, read_secret]:
            role.add_to_policy(statement)
            self._acknowledge_wildcards(role, statement)
        if settings.kms_key:
            via = [f"{service}.{settings.region}.amazonaws.com" for service in ("dynamodb", "secretsmanager")]
            conditions = {"StringEquals": {"kms:ViaService": via}}
            role.add_to_policy(
                iam.PolicyStatement(actions=["kms:Decrypt"], resources=[settings.kms_key], conditions=conditions)
            )
        if settings.vpc:
            role.add_to_policy(iam.PolicyStatement(actions=_VPC_ACTIONS, resources=["*"]))
            acknowledge(role, "IAM5[Resource::*]", "Lambda needs these actions on every resource to join a VPC.")
        return role

    def _acknowledge_wildcards(self, role: iam.Role, statement: iam.PolicyStatement) -> None:
        for arn in statement.resources:
            if "*" in arn:
                # cdk-nag names a finding after its resource, with a pseudo parameter's name in place of its token.
                reported = arn.replace(Aws.ACCOUNT_ID, "<AWS::AccountId>").replace(Aws.PARTITION, "<AWS::Partition>")
                acknowledge(role, f"IAM5[Resource::{reported}]", _WILDCARD_REASONS[arn.split(":")[2]])


def _published_alias(function: lambda_.Function) -> lambda_.IFunction:
    """An alias of the current version, since SnapStart takes snapshots only of published versions."""
    Annotations.of(function).acknowledge_warning(
        "@aws-cdk/aws-lambda:snapStartRequirePublish", "The API calls the alias of a published version."
    )
    return function.add_alias("live")


def _allow(table: dynamodb.Table, operations: list[str], conditions: Any = None) -> iam.PolicyStatement:
    actions = [f"dynamodb:{operation}" for operation in operations]
    return iam.PolicyStatement(actions=actions, resources=[table.table_arn], conditions=conditions)


def _code(folder: Path) -> lambda_.Code:
    """An asset hashed by its folder's name, a digest of its inputs, so an unchanged layer is not published again."""
    return lambda_.Code.from_asset(str(folder), asset_hash=folder.name, asset_hash_type=AssetHashType.CUSTOM)
