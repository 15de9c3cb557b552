"""One environment, as a CDK stage of three stacks: state, service and monitoring."""

from typing import Any, cast

from aws_cdk import CfnOutput, DefaultStackSynthesizer, Environment, PermissionsBoundary, Stack, Stage, Tags
from aws_cdk.aws_iam import IRole
from constructs import Construct

from infra.alarms import Alarms
from infra.api import Api
from infra.container import Container
from infra.dashboard import Dashboard
from infra.functions import Functions
from infra.metrics import EnvironmentMetrics
from infra.runtime import Runtime
from infra.settings import Settings
from infra.state import State

# cdk.json sets these too, but another app may not.
_FEATURE_FLAGS = [
    # Without it, SnapStart would go on serving the old snapshot after a release that changes only a layer.
    "@aws-cdk/aws-lambda:recognizeLayerVersion",
    # Keeps a long list of models within IAM's limit on a policy's size.
    "@aws-cdk/aws-iam:minimizePolicies",
    # API Gateway stores the access log's ARN without the wildcard, so with one the stage shows drift.
    "@aws-cdk/aws-apigateway:logGroupDestinationArnWithoutWildcard",
]


class Cachegate(Stage):
    """Its public attributes let an app of your own add grants, subscriptions or resources."""

    def __init__(self, scope: Construct, name: str, settings: Settings) -> None:
        boundary = settings.permissions_boundary
        super().__init__(
            scope,
            name,
            env=Environment(account=settings.account, region=settings.region),
            permissions_boundary=PermissionsBoundary.from_name(boundary) if boundary else None,
        )
        for flag in _FEATURE_FLAGS:
            self.node.set_context(flag, True)
        self._settings = settings
        self._tags = {"cachegate:environment": name} | settings.tags

        state = State(self._stack("State", termination_protection=settings.keep_data), name, settings)

        service = self._stack("Service")
        runtime = Runtime(service, name, settings, state)
        functions = Functions(service, runtime)
        api = Api(service, name, settings, functions)
        functions.schedule_cache_check(api.url)
        container = Container(service, runtime, functions.logs["gateway"]) if settings.container else None
        if container and api.firewall:  # Otherwise the load balancer would be a way around waf.allow.
            api.firewall.protect("LoadBalancer", container.front.balancer.ref)
        CfnOutput(service, "Url", value=api.url, description="The value for CACHEGATE_URL")
        role = cast(IRole, functions.gateway.role)
        CfnOutput(service, "GatewayRoleArn", value=role.role_arn, description="What another account's role must trust")

        monitoring = self._stack("Monitoring")
        monitoring.add_stack_dependency(service)
        metrics = EnvironmentMetrics(name, has_container=bool(container))
        alarms = Alarms(monitoring, name, settings, metrics)
        Dashboard(monitoring, name, settings, metrics, alarms.names)

        self.api, self.url = api.rest_api, api.url
        self.registry_table, self.activity_table = state.registry, state.activity
        self.gateway_function, self.admin_function = functions.gateway, functions.admin
        self.task_definition = container.task if container else None
        self.alarm_topic, self.cost_topic = alarms.topic, alarms.cost_topic

    def _stack(self, construct_id: str, **options: Any) -> Stack:
        stack = Stack(
            self,
            construct_id,
            stack_name=f"cachegate-{self.stage_name}-{construct_id.lower()}",
            synthesizer=DefaultStackSynthesizer(qualifier=self._settings.bootstrap_qualifier),
            tags=self._tags,
            **options,
        )
        for key, value in self._tags.items():
            Tags.of(stack).add(key, value)
        return stack
