"""The CloudWatch metrics and queries that the dashboard and the alarms read."""

from typing import Literal

from aws_cdk import Duration, Fn
from aws_cdk.aws_cloudwatch import IMetric, MathExpression, Metric

from cachegate.usage.metrics import NAMESPACE

BY_VERSION = ("Team", "Prompt", "Version")
TOKEN_METRICS = {"read": "CacheReadTokens", "written": "CacheWriteTokens", "uncached": "InputTokens"}
HIT_RATE = "100 * read / (read + written + uncached)"


class EnvironmentMetrics:
    """One environment's metrics, found by name so that the monitoring stack imports nothing from the others."""

    def __init__(self, environment: str, *, has_container: bool) -> None:
        self._environment, self._has_container = environment, has_container
        # Not imports, which would keep the service stack from ever removing the container.
        service = f"cachegate-{environment}-service"
        self._names = {kind: Fn.get_stack_output(service, f"{kind}Name") for kind in ("LoadBalancer", "TargetGroup")}

    def overall(self, name: str, statistic: str = "Sum", label: str | None = None) -> Metric:
        """A metric that the gateway emits, over all teams and prompts."""
        return _metric(NAMESPACE, name, statistic, label, Environment=self._environment)

    def tokens(self) -> dict[str, IMetric]:
        """The operands of `HIT_RATE`."""
        return {operand: self.overall(name, label=operand.title()) for operand, name in TOKEN_METRICS.items()}

    def api(self, name: str, statistic: str = "Sum", label: str | None = None) -> Metric:
        return _metric("AWS/ApiGateway", name, statistic, label, ApiName=f"cachegate-{self._environment}")

    def answered(self, statuses: Literal["4XX", "5XX"] | None = None) -> IMetric:
        """The requests that API Gateway and any load balancer answered, or those with these statuses."""
        api = self.api(f"{statuses}Error") if statuses else self.api("Count", "SampleCount")
        if not self._has_container:
            return api
        # RequestCount leaves out what the load balancer answers by itself.
        kinds = [f"Target_{statuses}", f"ELB_{statuses}"] if statuses else ["ELB_4XX", "ELB_5XX"]
        operands = {kind.lower(): self.load_balancer(f"HTTPCode_{kind}_Count") for kind in kinds}
        operands |= {} if statuses else {"forwarded": self.load_balancer("RequestCount")}
        return total(**{f"api_{statuses or 'all'}": api}, **operands)

    def load_balancer(self, name: str, label: str | None = None) -> Metric:
        return _metric("AWS/ApplicationELB", name, "Sum", label, LoadBalancer=self._names["LoadBalancer"])

    def healthy_tasks(self) -> Metric:
        return _metric("AWS/ApplicationELB", "HealthyHostCount", "Minimum", None, **self._names)

    def tasks(self, name: str, label: str) -> Metric:
        cluster = f"cachegate-{self._environment}"
        return _metric("AWS/ECS", name, "Maximum", label, ClusterName=cluster, ServiceName="gateway")

    def function(self, function: str, name: str, statistic: str = "Sum", label: str | None = None) -> Metric:
        return _metric("AWS/Lambda", name, statistic, label, FunctionName=f"cachegate-{self._environment}-{function}")

    def table(self, table: str, name: str, label: str | None = None) -> Metric:
        return _metric("AWS/DynamoDB", name, "Sum", label, TableName=f"cachegate-{self._environment}-{table}")

    def search(self, name: str, dimensions: tuple[str, ...]) -> MathExpression:
        """A SEARCH with a line for every value of the dimensions, new ones included. Alarms cannot use it."""
        schema = ",".join([NAMESPACE, "Environment", *dimensions])
        terms = f'MetricName="{name}" Environment="{self._environment}"'
        return MathExpression(
            expression=f"SEARCH('{{{schema}}} {terms}', 'Sum', 300)",
            label=" ".join(f"${{PROP('Dim.{dimension}')}}" for dimension in dimensions),
        )

    def sum_by(self, name: str, group_by: tuple[str, ...], period: Duration) -> MathExpression:
        """A Metrics Insights query that sums a metric of prompt versions, grouped by some of their dimensions."""
        schema = _quoted((NAMESPACE, "Environment", *BY_VERSION))
        return MathExpression(
            expression=f'SELECT SUM("{name}") FROM SCHEMA({schema}) WHERE "Environment" = \'{self._environment}\''
            f" GROUP BY {_quoted(group_by)} ORDER BY SUM() DESC",
            period=period,
        )

    def max_by_team(self, name: str, period: Duration) -> MathExpression:
        """A Metrics Insights query with a series for each team, so that an alarm's contributors name the team."""
        schema = _quoted((NAMESPACE, "Environment", "Team"))
        return MathExpression(
            expression=f'SELECT MAX("{name}") FROM SCHEMA({schema}) WHERE "Environment" = \'{self._environment}\''
            ' GROUP BY "Team" ORDER BY MAX() DESC',
            period=period,
        )


def total(**operands: IMetric) -> MathExpression:
    """The sum of counts that are sent only when they are not zero."""
    return MathExpression(expression=" + ".join(f"FILL({name}, 0)" for name in operands), using_metrics=operands)


def waf_blocks(rule_metric: str) -> MathExpression:
    """The calls that one WAF rule blocked. It is a query because CloudFormation generates the web ACL's name."""
    schema = _quoted(("AWS/WAFV2", "Region", "Rule", "WebACL"))
    return MathExpression(
        expression=f'SELECT SUM("BlockedRequests") FROM SCHEMA({schema}) WHERE "Rule" = \'{rule_metric}\''
    )


def _metric(namespace: str, name: str, statistic: str, label: str | None, **dimensions: str) -> Metric:
    return Metric(namespace=namespace, metric_name=name, dimensions_map=dimensions, statistic=statistic, label=label)


def _quoted(names: tuple[str, ...]) -> str:
    return ", ".join(f'"{name}"' for name in names)
