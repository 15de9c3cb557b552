"""What Cachegate's code is given, in a function or in a task: its environment variables and its IAM role."""

import json
from typing import Any, Literal

from aws_cdk import Aws, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from cachegate.teams.keys import MAX_DAYS_VARIABLE
from infra import assets
from infra.alarms import topic_name
from infra.bedrock import BedrockPolicy
from infra.common import acknowledge
from infra.settings import Settings
from infra.state import State

Part = Literal["gateway", "admin"]

_MAX_VARIABLES_CHARS = 3500  # Lambda refuses a function whose environment variables total more than 4 KB.
_PUT = ["BatchWriteItem", "PutItem"]  # A transaction of puts needs only PutItem.
# Keys and teams are in the same table as prompts, and only an operator may change those. Nor may this change totals.
_ADMIN_REGISTRY_KEYS = ["prompt*", "tool-set*", "content#*"]
_ADMIN_ACTIVITY_KEYS = ["request#*", "scores#*", "report#*", "check#*"]
_WILDCARD_REASONS = {
    "bedrock": "The settings allow this family of models or guardrails, in any Region that its profile uses.",
    "iam": "The settings let an operator give a team any role that has such a name, and that trusts the gateway.",
    "s3": "The settings let callers name any object under this prefix.",
}


class Runtime:
    def __init__(self, stack: Stack, environment: str, settings: Settings, state: State) -> None:
        self.environment, self.settings, self._state = environment, settings, state
        self._bedrock = BedrockPolicy(stack, settings)
        ours = stack.format_arn(service="sns", resource=topic_name(environment, "cost"))
        self.cost_topics = [ours, *settings.alarms.cost_topics]
        """Where the admin function reports a workload whose cache has broken."""

    def variables(self, part: Part) -> dict[str, str]:
        settings, bedrock, state = self.settings, self.settings.bedrock, self._state
        upstreams = [one.model_dump(exclude_none=True) for one in bedrock.upstreams]
        values: dict[str, object] = {
            "CACHEGATE_ENVIRONMENT": self.environment,
            "CACHEGATE_REGISTRY_TABLE": state.registry.table_name,
            "CACHEGATE_ACTIVITY_TABLE": state.activity.table_name,
            "CACHEGATE_SECRET_NAME": state.secret_name,
            "CACHEGATE_PROFILE_PREFIX": bedrock.profile_prefix,
            "CACHEGATE_UPSTREAMS": _compact(upstreams),
            "CACHEGATE_MODELS": f"/var/task/{assets.MODELS_FILE}" if bedrock.models_file else None,
            MAX_DAYS_VARIABLE: settings.keys.max_days if settings.keys.allowed else 0,
        }
        if part == "gateway":
            values["CACHEGATE_MAX_RETENTION"] = bedrock.max_retention
            values["CACHEGATE_TEAM_MEDIA"] = _compact(bedrock.team_media)
            if settings.tracing:
                values |= {"OTEL_EXPORTER_OTLP_ENDPOINT": settings.tracing.endpoint} | settings.tracing.variables
            if len(models := ",".join(bedrock.models)) + len(str(values)) <= _MAX_VARIABLES_CHARS:
                values["CACHEGATE_ALLOWED_MODELS"] = models
        return {name: str(value) for name, value in values.items() if value is not None}

    def role(self, scope: Construct, part: Part, principal: iam.IPrincipal) -> iam.Role:
        role = iam.Role(scope, "Role", assumed_by=principal)
        secret = secretsmanager.Secret.from_secret_name_v2(scope, "Secret", self._state.secret_name)
        secret_arn = f"{secret.secret_arn}-??????"  # Secrets Manager adds six random characters to the name.
        read_secret = iam.PolicyStatement(actions=["secretsmanager:GetSecretValue"], resources=[secret_arn])
        own = self._gateway_statements() if part == "gateway" else self._admin_statements()
        for statement in [*own, *self._bedrock.describe_statements(), read_secret]:
            role.add_to_policy(statement)
            _acknowledge_wildcards(role, statement)
        for statement in self._through_key(["kms:Decrypt"], "dynamodb", "secretsmanager"):
            role.add_to_policy(statement)
        for n, arn in enumerate(self.settings.gateway.policies if part == "gateway" else ()):
            role.add_managed_policy(iam.ManagedPolicy.from_managed_policy_arn(scope, f"Policy{n}", arn))
        return role

    def _gateway_statements(self) -> list[iam.PolicyStatement]:
        return [
            _allow(self._state.registry, ["BatchGetItem"]),
            _allow(self._state.activity, ["BatchGetItem", "UpdateItem", *_PUT]),
            *self._bedrock.invoke_statements(),
        ]

    def _admin_statements(self) -> list[iam.PolicyStatement]:
        return [
            _allow(self._state.registry, ["BatchGetItem", "Query"]),
            _allow(self._state.registry, _PUT, _ADMIN_REGISTRY_KEYS),
            _allow(self._state.activity, ["BatchGetItem", "Query"]),
            _allow(self._state.activity, _PUT, _ADMIN_ACTIVITY_KEYS),
            iam.PolicyStatement(actions=["sns:Publish"], resources=self.cost_topics),
            *self._through_key(["kms:Decrypt", "kms:GenerateDataKey"], "sns"),
        ]

    def _through_key(self, actions: list[str], *services: str) -> list[iam.PolicyStatement]:
        """The use of the customer's key, if there is one, by these services alone."""
        key, via = self.settings.kms_key, [f"{service}.{self.settings.region}.amazonaws.com" for service in services]
        conditions = {"StringEquals": {"kms:ViaService": via}}
        return [iam.PolicyStatement(actions=actions, resources=[key], conditions=conditions)] if key else []


def _acknowledge_wildcards(role: iam.Role, statement: iam.PolicyStatement) -> None:
    for arn in statement.resources:
        if arn == "*":
            acknowledge(role, "IAM5[Resource::*]", "An action here belongs to no resource that IAM could name.")
        elif "*" in arn:
            # cdk-nag names a finding after its resource, with a pseudo parameter's name in place of its token.
            reported = arn.replace(Aws.ACCOUNT_ID, "<AWS::AccountId>").replace(Aws.PARTITION, "<AWS::Partition>")
            acknowledge(role, f"IAM5[Resource::{reported}]", _WILDCARD_REASONS[arn.split(":")[2]])


def _allow(table: dynamodb.Table, operations: list[str], keys: list[str] | None = None) -> iam.PolicyStatement:
    actions = [f"dynamodb:{operation}" for operation in operations]
    conditions = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": keys}} if keys else None
    return iam.PolicyStatement(actions=actions, resources=[table.table_arn], conditions=conditions)


def _compact(value: Any) -> str | None:
    return json.dumps(value, separators=(",", ":")) if value else None
