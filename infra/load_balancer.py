"""The container's load balancer. It uses plain resources: the CDK's constructs would look the VPC up in the account."""

from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_elasticloadbalancingv2 as elb
from constructs import Construct

from cachegate.routes import HEALTH_PATH
from infra.common import acknowledge
from infra.settings import ContainerSettings, VpcSettings

TASK_PORT = 8080

_PRIVATE_NETWORKS = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"]
_ATTRIBUTES = {
    "idle_timeout.timeout_seconds": "4000",  # The most allowed. A call that does not stream may be silent for an hour.
    "routing.http.drop_invalid_header_fields.enabled": "true",
}


class LoadBalancer(Construct):
    def __init__(self, scope: Construct, settings: ContainerSettings, vpc: VpcSettings, certificate: str) -> None:
        # A target group can have only one load balancer, so a change of scheme must replace both.
        super().__init__(scope, "Public" if settings.public_subnets else "Internal")
        own_group, self.task_group = self._security_groups(settings, vpc)
        self.balancer = elb.CfnLoadBalancer(
            self,
            "Balancer",
            type="application",
            scheme="internet-facing" if settings.public_subnets else "internal",
            subnets=settings.public_subnets or vpc.subnets,
            security_groups=[own_group],
            load_balancer_attributes=[{"key": key, "value": value} for key, value in _ATTRIBUTES.items()],
        )
        acknowledge(self.balancer, "ELB2", "The gateway logs each call itself, and access logs would need a bucket.")
        self.targets = elb.CfnTargetGroup(
            self,
            "Targets",
            vpc_id=vpc.id,
            target_type="ip",
            protocol="HTTP",
            port=TASK_PORT,
            health_check_path=HEALTH_PATH,
            health_check_interval_seconds=10,
            healthy_threshold_count=2,
            unhealthy_threshold_count=6,  # A task that is only busy must not be replaced.
            target_group_attributes=[
                {"key": "deregistration_delay.timeout_seconds", "value": str(settings.drain_seconds)},
                {"key": "load_balancing.algorithm.type", "value": "least_outstanding_requests"},
            ],
        )
        self.listener = elb.CfnListener(
            self,
            "Listener",
            load_balancer_arn=self.balancer.ref,
            protocol="HTTPS",
            port=443,
            ssl_policy="ELBSecurityPolicy-TLS13-1-2-Res-2021-06",
            certificates=[{"certificateArn": certificate}],
            default_actions=[elb.CfnListener.ActionProperty(type="forward", target_group_arn=self.targets.ref)],
        )

    def _security_groups(self, settings: ContainerSettings, vpc: VpcSettings) -> tuple[str, str]:
        """The load balancer's, and the one that lets it reach the tasks."""
        everyone = ["0.0.0.0/0"] if settings.public_subnets else _PRIVATE_NETWORKS
        callers = [
            ec2.CfnSecurityGroup.IngressProperty(ip_protocol="tcp", from_port=443, to_port=443, cidr_ip=str(network))
            for network in settings.allow or everyone
        ]
        own = ec2.CfnSecurityGroup(
            self, "Callers", vpc_id=vpc.id, group_description="Cachegate load balancer", security_group_ingress=callers
        )
        acknowledge(own, "EC23", "The settings make it public to these addresses, and every model call needs a key.")
        port = {"ipProtocol": "tcp", "fromPort": TASK_PORT, "toPort": TASK_PORT}
        tasks = ec2.CfnSecurityGroup(
            self,
            "Tasks",
            vpc_id=vpc.id,
            group_description="Cachegate tasks",
            security_group_ingress=[port | {"sourceSecurityGroupId": own.attr_group_id}],
            # A group with no rule would allow all. This one matches nothing, so vpc.security_groups alone decide.
            security_group_egress=[port | {"cidrIp": "127.0.0.1/32"}],
        )
        ec2.CfnSecurityGroupEgress(
            self,
            "ToTasks",
            group_id=own.attr_group_id,
            destination_security_group_id=tasks.attr_group_id,
            ip_protocol="tcp",
            from_port=TASK_PORT,
            to_port=TASK_PORT,
        )
        return own.attr_group_id, tasks.attr_group_id
