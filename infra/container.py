"""The gateway as a Fargate service, on the environment's own tables.

It is part of the service stack, so that removing `[container]` removes it. It writes to the gateway function's log
group, so that the metrics and the dashboard's queries cover both hosts, and its log outlives it. CloudWatch finds
embedded metrics in any log event, so a task needs no agent.
"""

from typing import cast

from aws_cdk import CfnOutput, Duration, Fn, Size, Stack, Token
from aws_cdk import aws_applicationautoscaling as scaling
from aws_cdk import aws_ecr_assets as images
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from constructs import Construct

from cachegate.gateway.capacity import OPEN_FILES
from cachegate.usage.metrics import NAMESPACE
from infra import assets
from infra.common import acknowledge
from infra.load_balancer import TASK_PORT, LoadBalancer
from infra.runtime import Runtime
from infra.settings import ContainerSettings, VpcSettings

_NAME = "gateway"
_TARGET_PERCENT = 50
"""Of a task's core, and of its room for calls. A new task takes a minute or two, and the rest covers that time."""
_ONE_CORE = 1024
_Tracking = scaling.CfnScalingPolicy.TargetTrackingScalingPolicyConfigurationProperty


class Container(Construct):
    def __init__(self, scope: Construct, runtime: Runtime, log_group: logs.LogGroup) -> None:
        super().__init__(scope, "Container")
        settings, self._runtime, stack = runtime.settings, runtime, Stack.of(self)
        self._settings, self._vpc = cast(ContainerSettings, settings.container), cast(VpcSettings, settings.vpc)
        self.front = LoadBalancer(self, self._settings, self._vpc, cast(str, settings.container_certificate))
        self.task = self._task(log_group)
        self._scale(self._service())
        for name, value, description in [
            ("ContainerTarget", self.front.balancer.attr_dns_name, "Point the certificate's name at this one in DNS"),
            ("ContainerRoleArn", self.task.task_role.role_arn, "What another account's role must trust as well"),
            ("LoadBalancerName", self.front.balancer.attr_load_balancer_full_name, "Its name in CloudWatch"),
            ("TargetGroupName", self.front.targets.attr_target_group_full_name, "Its name in CloudWatch"),
        ]:
            CfnOutput(stack, name, value=value, description=description)

    def _task(self, log_group: logs.LogGroup) -> ecs.FargateTaskDefinition:
        settings, own_account = self._settings, {"StringEquals": {"aws:SourceAccount": Stack.of(self).account}}
        principal = iam.ServicePrincipal("ecs-tasks.amazonaws.com", conditions=own_account)
        task = ecs.FargateTaskDefinition(
            self,
            "Task",
            cpu=settings.cpu,
            memory_limit_mib=settings.memory_mb,
            runtime_platform=ecs.RuntimePlatform(
                cpu_architecture=ecs.CpuArchitecture.ARM64, operating_system_family=ecs.OperatingSystemFamily.LINUX
            ),
            task_role=self._runtime.role(self, "gateway", principal),
        )
        folder = assets.image(self._runtime.settings.bedrock.models_file, settings.base_image)
        own = {"CACHEGATE_ADDRESS": "0.0.0.0", "CACHEGATE_PORT": TASK_PORT, "CACHEGATE_MEMORY_MB": settings.memory_mb}
        task.add_container(
            _NAME,
            image=ecs.ContainerImage.from_asset(str(folder), platform=images.Platform.LINUX_ARM64),
            environment=self._runtime.variables("gateway") | {name: str(value) for name, value in own.items()},
            port_mappings=[ecs.PortMapping(container_port=TASK_PORT)],
            readonly_root_filesystem=True,
            ulimits=[ecs.Ulimit(name=ecs.UlimitName.NOFILE, soft_limit=OPEN_FILES, hard_limit=OPEN_FILES)],
            stop_timeout=Duration.minutes(2),  # The most that Fargate allows.
            logging=ecs.LogDrivers.aws_logs(
                log_group=log_group,
                stream_prefix="container",
                mode=ecs.AwsLogDriverMode.NON_BLOCKING,  # Calls go on if CloudWatch Logs does not answer.
                max_buffer_size=Size.mebibytes(25),
            ),
        )
        acknowledge(task, "ECS2", "The variables hold names and settings. The task reads its one secret itself.")
        acknowledge(task, "IAM5[Resource::*]", "ECR's login belongs to no single repository.")
        return task

    def _service(self) -> ecs.CfnService:
        cluster = ecs.CfnCluster(self, "Cluster", cluster_name=f"cachegate-{self._runtime.environment}")
        acknowledge(cluster, "ECS4", "ECS's free metrics and the gateway's own are all that the dashboard reads.")
        network = ecs.CfnService.AwsVpcConfigurationProperty(
            subnets=self._vpc.subnets, security_groups=_with(self.front.task_group, self._vpc.security_groups)
        )
        # With no DesiredCount, a deployment leaves the number of tasks as scaling has set it.
        service = ecs.CfnService(
            self,
            "Service",
            cluster=cluster.ref,
            service_name=_NAME,
            launch_type="FARGATE",
            task_definition=self.task.task_definition_arn,
            network_configuration=ecs.CfnService.NetworkConfigurationProperty(awsvpc_configuration=network),
            load_balancers=[
                {"containerName": _NAME, "containerPort": TASK_PORT, "targetGroupArn": self.front.targets.ref}
            ],
            health_check_grace_period_seconds=60,
            deployment_configuration=ecs.CfnService.DeploymentConfigurationProperty(
                minimum_healthy_percent=100,
                maximum_percent=200,
                deployment_circuit_breaker=ecs.CfnService.DeploymentCircuitBreakerProperty(enable=True, rollback=True),
            ),
            propagate_tags="SERVICE",
        )
        service.node.add_dependency(self.front.listener, self.task, self.task.task_role)  # With the roles' policies.
        return service

    def _scale(self, service: ecs.CfnService) -> None:
        tasks = scaling.CfnScalableTarget(
            self,
            "Tasks",
            service_namespace="ecs",
            scalable_dimension="ecs:service:DesiredCount",
            resource_id=f"service/{service.cluster}/{service.attr_name}",
            min_capacity=self._settings.min_tasks,
            max_capacity=self._settings.max_tasks,
        )
        by_cpu = _Tracking(
            target_value=_TARGET_PERCENT * min(1, _ONE_CORE / self._settings.cpu),  # A process uses about one core.
            predefined_metric_specification=scaling.CfnScalingPolicy.PredefinedMetricSpecificationProperty(
                predefined_metric_type="ECSServiceAverageCPUUtilization"
            ),
        )
        room = scaling.CfnScalingPolicy.CustomizedMetricSpecificationProperty(
            namespace=NAMESPACE,
            metric_name="CapacityUsedPercent",
            dimensions=[{"name": "Environment", "value": self._runtime.environment}],
            statistic="Average",
        )
        by_room = _Tracking(target_value=_TARGET_PERCENT, customized_metric_specification=room)
        for name, tracking in {"Cpu": by_cpu, "Capacity": by_room}.items():
            scaling.CfnScalingPolicy(
                self,
                name,
                policy_name=name,
                policy_type="TargetTrackingScaling",
                scaling_target_id=tasks.ref,
                target_tracking_scaling_policy_configuration=tracking,
            )


def _with(first: str, others: list[str]) -> list[str]:
    """`others` may be a CDK token for a whole list, to which nothing can be added directly."""
    return (
        Fn.split(",", Fn.join(",", [first, Fn.join(",", others)])) if Token.is_unresolved(others) else [first, *others]
    )
