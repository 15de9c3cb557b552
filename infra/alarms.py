"""The alarms and their two SNS topics: one for failing calls, which should wake someone, and one about cost.

An alarm on failures needs several, so that a single one at night pages nobody.
"""

from aws_cdk import Annotations, CfnOutput, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sns_subscriptions as subscriptions
from aws_cdk.aws_cloudwatch import IMetric, MathExpression
from constructs import Construct

from infra.alarm_texts import ABOUT_COST, ABOUT_FAILURES
from infra.common import customer_key
from infra.firewall import rule_metrics
from infra.metrics import BY_VERSION, HIT_RATE, EnvironmentMetrics, total, waf_blocks
from infra.settings import Settings

_FUNCTIONS = ("gateway", "admin")
_BELOW = cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD
_AT_LEAST = cloudwatch.ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD


class Alarms(Construct):
    def __init__(self, scope: Construct, environment: str, settings: Settings, metrics: EnvironmentMetrics) -> None:
        super().__init__(scope, "Alarms")
        self.names: list[str] = []
        self._environment, self._prefix = environment, f"cachegate-{environment}"
        self._thresholds, self._metrics = settings.alarms, metrics
        self._key, alarms = customer_key(self, settings), settings.alarms
        cost_emails = alarms.emails if alarms.cost_emails is None else alarms.cost_emails
        self.topic = self._topic("Topic", "alarms", alarms.emails)
        self.cost_topic = self._topic("CostTopic", "cost", cost_emails)
        CfnOutput(Stack.of(self), "AlarmTopic", value=self.topic.topic_arn)
        CfnOutput(Stack.of(self), "CostTopic", value=self.cost_topic.topic_arn)
        self._failure_actions = self._actions(self.topic, alarms.topics)
        self._cost_actions = self._actions(self.cost_topic, alarms.cost_topics)
        if not (alarms.emails or alarms.topics):
            Annotations.of(self).add_info("Alarms reach nobody. Set alarms.emails or alarms.topics.")
        elif not (cost_emails or alarms.cost_topics):
            Annotations.of(self).add_info("Cost alarms reach nobody. Set alarms.cost_emails or cost_topics.")
        self._add_cost_alarms()
        self._add_failure_alarms()
        self._add_capacity_alarms()
        if settings.container:
            self._alarm("container-tasks", metrics.healthy_tasks(), settings.container.min_tasks, below=True)
            self._alarm("container-full", metrics.overall("RefusedAsFull"), alarms.min_calls, periods=1)
        for rule, metric_name in rule_metrics(environment, settings.waf).items():
            self._alarm(f"waf-{rule}", waf_blocks(metric_name), settings.alarms.waf_blocks)

    def _add_cost_alarms(self) -> None:
        thresholds, metrics = self._thresholds, self._metrics

        hit_rate = self._when_busy(HIT_RATE, 100, minutes=15, **metrics.tokens())
        self._alarm("low-hit-rate", hit_rate, thresholds.hit_rate_percent, below=True, periods=4)

        saved = self._when_busy("saved", minutes=60, saved=metrics.overall("SavedUSD"))
        self._alarm("negative-savings", saved, 0, below=True)

        net_misses = metrics.sum_by("NetMisses", BY_VERSION, Duration.minutes(15))
        self._alarm("prompt-version-collapsed", net_misses, thresholds.net_misses)

        unpriced = metrics.overall("UnpricedRequests").with_(period=Duration.hours(1))
        self._alarm("unpriced-calls", unpriced, thresholds.unpriced_calls, periods=1)

        self._alarm("failovers", self._percent_of_calls("Failovers"), thresholds.failover_percent)

        # Over an hour, so that the alarm does not come and go with a quiet team's calls.
        budget_used = metrics.max_by_team("BudgetUsedPercent", Duration.hours(1))
        self._alarm("budget-nearly-spent", budget_used, 80, periods=1)
        self._alarm("budget-spent", budget_used, 100, periods=1)

    def _add_failure_alarms(self) -> None:
        thresholds, metrics = self._thresholds, self._metrics
        api_calls = metrics.answered()
        from_bedrock = total(
            denials=metrics.overall("BedrockDenials"),
            timeouts=metrics.overall("BedrockTimeouts"),
            throttles=metrics.overall("BedrockThrottles"),
        )
        # Only what is in front sees a crash, and only the gateway sees a stream that broke after its 200.
        errors = MathExpression(
            expression="MAX([FILL(api, 0), FILL(gateway, 0)])",
            using_metrics={"api": metrics.answered("5XX"), "gateway": metrics.overall("Errors")},
        )

        failures = MathExpression(
            expression="IF(2 * (errors + bedrock) > FILL(calls, 0), errors + bedrock, 0)",
            using_metrics={"errors": errors, "bedrock": from_bedrock, "calls": metrics.overall("Requests")},
            period=Duration.minutes(30),
        )
        self._alarm("outage", failures, thresholds.outage_calls, periods=1)

        failed = self._when_busy("100 * errors / calls", calls=api_calls, errors=errors)
        self._alarm("errors", failed, thresholds.error_percent)

        self._alarm("bedrock-denials", self._percent_of_calls("BedrockDenials"), thresholds.error_percent)

        timed_out = self._percent_of_calls("BedrockTimeouts")
        self._alarm("bedrock-timeouts", timed_out, thresholds.error_percent)

        throttled = self._percent_of_calls("BedrockThrottles")
        self._alarm("bedrock-throttles", throttled, thresholds.bedrock_throttle_percent)

        # API Gateway has no metric for its throttle, so this is every 4xx except Bedrock's and teams' rate limits.
        rejected = self._when_busy(
            "100 * (FILL(rejected, 0) - bedrock - FILL(limited, 0)) / calls",
            calls=api_calls,
            rejected=metrics.answered("4XX"),
            bedrock=from_bedrock,
            limited=metrics.overall("RateLimited"),
        )
        self._alarm("rejected-calls", rejected, thresholds.rejected_percent)

    def _add_capacity_alarms(self) -> None:
        thresholds, metrics = self._thresholds, self._metrics

        throttles = total(**{function: metrics.function(function, "Throttles") for function in _FUNCTIONS})
        self._alarm("lambda-throttles", throttles, thresholds.lambda_throttles, periods=1)

        crashes = total(**{function: metrics.function(function, "Errors") for function in _FUNCTIONS})
        self._alarm("lambda-errors", crashes, thresholds.lambda_errors, periods=1)

        first_byte = self._when_busy("wait", wait=metrics.overall("FirstByteMs", "p90"))
        self._alarm("latency", first_byte, thresholds.first_byte_ms, periods=3)

        self._alarm("degraded-planning", self._percent_of_calls("Degraded"), thresholds.degraded_percent)

    def _percent_of_calls(self, name: str) -> MathExpression:
        return self._when_busy("100 * FILL(some, 0) / calls", some=self._metrics.overall(name))

    def _when_busy(
        self, expression: str, healthy: int = 0, /, *, minutes: int = 5, **operands: IMetric
    ) -> MathExpression:
        """The expression, or the value `healthy` in a period with fewer than `alarms.min_calls` calls."""
        return MathExpression(
            expression=f"IF(calls >= {self._thresholds.min_calls}, {expression}, {healthy})",
            using_metrics={"calls": self._metrics.overall("Requests"), **operands},
            period=Duration.minutes(minutes),
        )

    def _alarm(self, name: str, metric: IMetric, threshold: float, *, below: bool = False, periods: int = 2) -> None:
        """It fires when `periods` of the last `periods + 1` pass the threshold. Its name decides its text and topic."""
        what, advice = (ABOUT_COST | ABOUT_FAILURES)[name]
        advice = advice.replace("ENV", self._environment)
        self.names.append(f"{self._prefix}-{name}")
        alarm = cloudwatch.Alarm(
            self,
            name,
            alarm_name=self.names[-1],
            alarm_description=f"{what} {advice} Runbook: docs/how-to/runbook.md#{name}",
            metric=metric,
            comparison_operator=_BELOW if below else _AT_LEAST,
            threshold=threshold,
            # One extra period: the newest may be incomplete, and FILL would make it look healthy.
            datapoints_to_alarm=periods,
            evaluation_periods=periods + 1,
            treat_missing_data=cloudwatch.TreatMissingData.NOT_BREACHING,
        )
        notify = self._cost_actions if name in ABOUT_COST else self._failure_actions
        alarm.add_alarm_action(*notify)
        alarm.add_ok_action(*notify)

    def _actions(self, ours: sns.ITopic, arns: list[str]) -> list[actions.SnsAction]:
        others = [sns.Topic.from_topic_arn(self, f"{ours.node.id}{n}", arn) for n, arn in enumerate(arns)]
        return [actions.SnsAction(topic) for topic in (ours, *others)]

    def _topic(self, construct_id: str, name: str, emails: list[str]) -> sns.ITopic:
        name = topic_name(self._environment, name)
        topic = sns.Topic(self, construct_id, topic_name=name, master_key=self._key, enforce_ssl=True)
        # Requiring TLS replaces the topic's default policy, which is what lets CloudWatch publish.
        topic.add_to_resource_policy(
            iam.PolicyStatement(
                principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
                actions=["sns:Publish"],
                resources=[topic.topic_arn],
                conditions={"StringEquals": {"aws:SourceAccount": Stack.of(self).account}},
            )
        )
        for address in dict.fromkeys(emails):
            topic.add_subscription(subscriptions.EmailSubscription(address))
        return topic


def topic_name(environment: str, kind: str) -> str:
    return f"cachegate-{environment}-{kind}"
