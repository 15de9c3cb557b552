"""The dashboard. Teams, prompt versions and causes are found by search, so new ones need no deployment."""

from typing import Any

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from infra.firewall import rule_metrics
from infra.metrics import BY_VERSION, HIT_RATE, TOKEN_METRICS, EnvironmentMetrics, waf_blocks
from infra.settings import Settings, partition_prefix

HIT_RATE_TARGET = 80

_CONSOLES = {"us-gov-": "amazonaws-us-gov.com", "cn-": "amazonaws.cn", "eusc-": "amazonaws-eusc.eu"}

# Metric math cannot divide one set of lines by another, so the rate for each version comes from the logs.
_VERSIONS_QUERY = [
    "filter ispresent(CacheReadTokens)",
    "stats count(*) as calls,"
    " 100 * sum(CacheReadTokens) / (sum(CacheReadTokens) + sum(CacheWriteTokens) + sum(InputTokens)) as hitRate,"
    " sum(CostUSD) as cost, sum(SavedUSD) as saved, sum(SavedVsAsSentUSD) as savedVsAsSent by Team, Prompt, Version",
    "sort cost desc",
    "limit 50",
]
_FAILURES_QUERY = [
    "filter ispresent(Error)",
    "stats count(*) as calls by Error, Status, Model, Team",
    "sort calls desc",
    "limit 50",
]


class Dashboard(Construct):
    def __init__(
        self, scope: Construct, environment: str, settings: Settings, metrics: EnvironmentMetrics, alarms: list[str]
    ) -> None:
        super().__init__(scope, "Dashboard")
        name = f"cachegate-{environment}"
        status = cloudwatch.AlarmStatusWidget(
            title="Alarms",
            alarms=[cloudwatch.Alarm.from_alarm_name(self, alarm, alarm) for alarm in alarms],
            width=24,
            height=4,
        )
        log_group = f"/aws/lambda/{name}-gateway"
        cloudwatch.Dashboard(
            self,
            "Board",
            dashboard_name=name,
            default_interval=Duration.days(1),
            period_override=cloudwatch.PeriodOverride.INHERIT,
            widgets=[
                [status],
                _costs(metrics),
                _teams(metrics),
                _tokens(metrics),
                [_log_table("Hit rate, cost and savings per prompt version", log_group, _VERSIONS_QUERY)],
                _misses(metrics),
                _health(metrics),
                *([_container(metrics)] if settings.container else []),
                _failures(metrics) + _firewall(rule_metrics(environment, settings.waf)),
                [_log_table("Failed calls by error, model and team", log_group, _FAILURES_QUERY)],
            ],
        )
        CfnOutput(Stack.of(self), "DashboardUrl", value=console_url(settings.region, name))


def console_url(region: str, dashboard: str) -> str:
    domain = _CONSOLES.get(partition_prefix(region), "aws.amazon.com")
    return f"https://{region}.console.{domain}/cloudwatch/home?region={region}#dashboards/dashboard/{dashboard}"


def _costs(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    tokens = metrics.tokens()
    rate = cloudwatch.MathExpression(expression=HIT_RATE, using_metrics=tokens, label="Hit rate")
    ignoring_writes = cloudwatch.MathExpression(
        expression="100 * read / (read + uncached)", using_metrics=tokens, label="Ignoring writes"
    )
    day = Duration.days(1)
    return [
        _graph(
            "Hit rate (%)",
            rate,
            ignoring_writes,
            left_y_axis=cloudwatch.YAxisProps(min=0, max=100, show_units=False),
            left_annotations=[cloudwatch.HorizontalAnnotation(value=HIT_RATE_TARGET, label="Target")],
            width=12,
        ),
        _graph(
            "Net savings a day (USD)",
            metrics.overall("SavedUSD", label="Saved against no caching").with_(period=day),
            metrics.overall("SavedVsAsSentUSD", label="Saved against calls as sent (estimate)").with_(period=day),
            metrics.overall("WastedUSD", label="Wasted on writes that were not read (estimate)").with_(period=day),
            metrics.overall("CostUSD", label="Paid").with_(period=day),
            metrics.overall("UnpricedChargeUSD", label="Charged for calls of unknown price").with_(period=day),
            start="-P30D",
            width=12,
        ),
    ]


def _teams(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    def daily(title: str, name: str, stacked: bool) -> cloudwatch.GraphWidget:
        lines = metrics.sum_by(name, ("Team",), Duration.days(1)).with_(label="")
        return _graph(title, lines, stacked=stacked, start="-P13D")

    return [
        _graph("Calls per team", metrics.search("Requests", ("Team",)), stacked=True),
        daily("Cost per team a day (USD)", "CostUSD", stacked=True),
        daily("Saved against calls as sent, per team a day (USD, estimate)", "SavedVsAsSentUSD", stacked=False),
    ]


def _tokens(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    return [
        _graph(f"Tokens {kind} per prompt version", metrics.search(name, BY_VERSION), stacked=True)
        for kind, name in TOKEN_METRICS.items()
    ]


def _misses(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    return [
        _graph("Misses by cause", metrics.search("Misses", ("Cause",)), stacked=True),
        _graph("Lost to misses, by cause (USD)", metrics.search("LostUSD", ("Cause",)), stacked=True),
        _graph("Misses less hits per prompt version", metrics.search("NetMisses", BY_VERSION)),
    ]


def _health(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    return [
        _graph(
            "Time to first byte (ms)",
            *(metrics.overall("FirstByteMs", statistic, label=statistic) for statistic in ("p50", "p90", "p99")),
        ),
        _graph(
            "Errors and throttles",
            metrics.overall("Errors", label="5xx, broken streams included"),
            metrics.api("5XXError", label="5xx at API Gateway"),
            metrics.function("gateway", "Errors", label="Gateway function crashed"),
            metrics.function("admin", "Errors", label="Admin function crashed"),
            metrics.function("gateway", "Throttles", label="Throttled by Lambda"),
            metrics.overall("Degraded", label="Planned without memory"),
            metrics.overall("Failovers", label="Sent on to another upstream"),
        ),
        _graph(
            "Calls and concurrency",
            metrics.overall("Requests", label="Calls"),
            metrics.overall("UnpricedRequests", label="Calls of unknown price"),
            metrics.overall("UnknownAttempts", label="Attempts that may have been billed"),
            right=[metrics.function("gateway", "ConcurrentExecutions", "Maximum", label="Instances")],
        ),
    ]


def _container(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    return [
        _graph(
            "Container: the busiest task (%)",
            metrics.overall("CapacityUsedPercent", "Maximum", label="Room for calls in use"),
            metrics.tasks("CPUUtilization", "CPU"),
            metrics.tasks("MemoryUtilization", "Memory"),
            right=[metrics.healthy_tasks().with_(label="Healthy tasks")],
            width=12,
        ),
        _graph(
            "Container: calls and errors",
            metrics.load_balancer("RequestCount", "Calls"),
            metrics.load_balancer("HTTPCode_Target_5XX_Count", "5xx from a task"),
            metrics.load_balancer("HTTPCode_ELB_5XX_Count", "5xx from the load balancer"),
            metrics.overall("RefusedAsFull", label="Refused for lack of room"),
            width=12,
        ),
    ]


def _failures(metrics: EnvironmentMetrics) -> list[cloudwatch.IWidget]:
    return [
        _graph(
            "Refused by Bedrock",
            metrics.overall("BedrockDenials", label="Denied, or no such model"),
            metrics.overall("BedrockTimeouts", label="Timed out"),
            metrics.overall("BedrockThrottles", label="Throttled"),
        ),
        _graph(
            "Rejected calls",
            metrics.api("Count", "SampleCount", label="All calls to the API"),
            metrics.api("4XXError", label="4xx, API Gateway's throttle and WAF included"),
            metrics.overall("RateLimited", label="Over a team's rate limit"),
        ),
        _graph(
            "DynamoDB throttles",
            metrics.table("activity", "ReadThrottleEvents", label="Activity reads"),
            metrics.table("activity", "WriteThrottleEvents", label="Activity writes"),
            metrics.table("registry", "ReadThrottleEvents", label="Registry reads"),
        ),
    ]


def _firewall(rules: dict[str, str]) -> list[cloudwatch.IWidget]:
    """A graph for each rule, since a graph can run only one Metrics Insights query."""
    return [_graph(f"Blocked by WAF: {rule}", waf_blocks(name).with_(label=rule)) for rule, name in rules.items()]


def _log_table(title: str, log_group: str, query: list[str]) -> cloudwatch.LogQueryWidget:
    return cloudwatch.LogQueryWidget(title=title, log_group_names=[log_group], query_lines=query, width=24)


def _graph(title: str, *lines: cloudwatch.IMetric, width: int = 8, **options: Any) -> cloudwatch.GraphWidget:
    return cloudwatch.GraphWidget(title=title, left=list(lines), width=width, **options)
