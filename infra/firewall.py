"""WAF with address and rate rules only. AWS's managed rules block bodies over 8 KB, which is most prompts."""

from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_wafv2 as waf
from aws_cdk.aws_wafv2 import CfnWebACL as Acl
from constructs import Construct

from infra.settings import WafSettings


def rule_metrics(environment: str, settings: WafSettings | None) -> dict[str, str]:
    """For each rule of the web ACL, its value of the dimension `Rule` in CloudWatch."""
    rules = [] if settings is None else ["unlisted", "too-fast"] if settings.allow else ["too-fast"]
    return {rule: f"cachegate-{environment}-{rule}" for rule in rules}


class Firewall(Construct):
    def __init__(self, scope: Construct, environment: str, settings: WafSettings, stage: apigateway.Stage) -> None:
        super().__init__(scope, "Firewall")
        blocked = {}
        if settings.allow:
            networks = [str(network) for network in settings.allow]
            allowed = waf.CfnIPSet(self, "Allowed", scope="REGIONAL", ip_address_version="IPV4", addresses=networks)
            listed = Acl.StatementProperty(
                ip_set_reference_statement=Acl.IPSetReferenceStatementProperty(arn=allowed.attr_arn)
            )
            blocked["unlisted"] = Acl.StatementProperty(not_statement=Acl.NotStatementProperty(statement=listed))
        rate = Acl.RateBasedStatementProperty(aggregate_key_type="IP", limit=settings.calls_per_address)
        blocked["too-fast"] = Acl.StatementProperty(rate_based_statement=rate)

        acl = Acl(
            self,
            "Acl",
            scope="REGIONAL",
            default_action=Acl.DefaultActionProperty(allow={}),
            visibility_config=_metrics_only(f"cachegate-{environment}"),
            rules=[
                Acl.RuleProperty(
                    name=rule,
                    priority=priority,
                    statement=blocked[rule],
                    action=Acl.RuleActionProperty(block={}),
                    visibility_config=_metrics_only(metric_name),
                )
                for priority, (rule, metric_name) in enumerate(rule_metrics(environment, settings).items())
            ],
        )
        self._acl_arn = acl.attr_arn
        self.protect("Association", stage.stage_arn)

    def protect(self, construct_id: str, arn: str) -> None:
        waf.CfnWebACLAssociation(self, construct_id, resource_arn=arn, web_acl_arn=self._acl_arn)


def _metrics_only(name: str) -> Acl.VisibilityConfigProperty:
    """Metrics without sampled requests, because a sample keeps the request's headers, and with them its key."""
    return Acl.VisibilityConfigProperty(
        metric_name=name, cloud_watch_metrics_enabled=True, sampled_requests_enabled=False
    )
