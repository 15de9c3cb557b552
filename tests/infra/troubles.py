"""For each alarm, traffic through a real gateway that ought to raise it."""

from contextlib import contextmanager

from cachegate.hosts import CONTAINER
from cachegate.local import sqlite
from cachegate.local.emulator import Fault
from cachegate.storage.table import Tables
from tests.infra.cloudwatch import extracted
from tests.support.bodies import POINT, request, text, user
from tests.support.gateway import in_front_of, running
from tests.support.tables import Watched
from tests.support.teams import eventually
from tests.support.terminal import Terminal

_ELB = ("LoadBalancer", "TargetGroup")


def healthy(gateway, n):
    gateway.converse(request(user(f"Question {n}"), system=()), prompt="steady")


def never_read(gateway, n):
    gateway.converse(request(system=[text(3000, f"own {n}"), POINT]), cache="manual")


def collapsed(gateway, n):
    """One version puts a changing value first, while another carries enough traffic to hide it in the totals."""
    gateway.converse(request(system=(), promptVariables={"now": {"text": str(n)}}), prompt="dated")
    for _ in range(3):
        healthy(gateway, n)


def unpriced(gateway, n):
    gateway.converse(request(system=[text(3000, "steady")]), model="global.anthropic.claude-sonnet-9")


def faulty(fault, every=4):
    def call(gateway, n):
        gateway.bedrock.inject(*[fault] * (n % every == every - 1))
        gateway.converse(request(user(f"Question {n}")), operation="converse-stream")

    return call


def forgetful(gateway, n):
    gateway.services.tables.activity.down = n % 4 == 3
    healthy(gateway, n)


@contextmanager
def _gateway(folder, **options):
    registry, activity = sqlite.open_tables(folder)
    with running(tables=Tables(registry, Watched(activity)), **options) as gateway:
        gateway.publish("steady", system=[text(3000, "steady")])
        gateway.publish("dated", system=[{"text": "It is {{now}}."}, text(1500, "dated")], variables=["now"])
        yield gateway


def lines(call, calls, folder=None, **options):
    with _gateway(folder, **options) as gateway:
        for n in range(calls):
            call(gateway, n)
        return gateway.metrics


def limited(folder):
    Terminal("", "")(f"teams create acme --rate 1 --data {folder}")
    return lines(healthy, 3, folder)


def spending(folder):
    """A team's calls, each for about a seventh of its budget, until one is refused."""
    Terminal("", "")(f"teams create acme --budget 0.08 --data {folder}")
    return lines(never_read, 10, folder)


def moved():
    with in_front_of("us-east-1", "us-west-2") as gateway:
        gateway.bedrock.inject(Fault("throttle"))
        gateway.converse(request(system=()))
        return gateway.metrics


def idle_container():
    with running(host=CONTAINER) as gateway:
        eventually(lambda: gateway.metrics)
        return gateway.metrics


def values(stage, lines, *, crashed=0, rejected=0, throttles=0, admin_errors=0, blocked=None, tasks=99, balanced=False):
    """With what AWS would have reported beside them. Calls that `crashed` or were `rejected` left no line.

    With `balanced`, the calls came through the load balancer, and API Gateway had none.
    """
    name, lines = f"cachegate-{stage.name}", [line | {"Environment": stage.name} for line in lines]
    answered = [line["Status"] for line in lines if "Status" in line]
    statuses = [] if balanced else answered + [502] * crashed + [429] * rejected
    api, front = frozenset({("ApiName", name)}), {}
    for balancer, targets in zip(*(stage.all(f"ElasticLoadBalancingV2::{kind}") for kind in _ELB), strict=True):
        own = frozenset({("LoadBalancer", f"{balancer}.LoadBalancerFullName")})
        counts = {"RequestCount": len(answered), "HTTPCode_ELB_5XX_Count": crashed, "HTTPCode_ELB_4XX_Count": rejected}
        counts |= {f"HTTPCode_Target_{n}XX_Count": sum(status // 100 == n for status in answered) for n in (4, 5)}
        front = {("AWS/ApplicationELB", metric, own): [count * balanced] for metric, count in counts.items()}
        group = own | {("TargetGroup", f"{targets}.TargetGroupFullName")}
        front["AWS/ApplicationELB", "HealthyHostCount", group] = [tasks]
    gateway, admin = (frozenset({("FunctionName", f"{name}-{function}")}) for function in ("gateway", "admin"))
    waf = {
        ("AWS/WAFV2", "BlockedRequests", frozenset({"Region": "any", "WebACL": "generated", "Rule": rule}.items())): [n]
        for rule, n in (blocked or {}).items()
    }
    return (
        extracted(lines)
        | waf
        | front
        | {
            ("AWS/ApiGateway", "Count", api): [1] * len(statuses),
            ("AWS/ApiGateway", "4XXError", api): [1 for status in statuses if 400 <= status < 500],
            ("AWS/ApiGateway", "5XXError", api): [1] * crashed * (not balanced),
            ("AWS/Lambda", "Throttles", gateway): [1] * throttles,
            ("AWS/Lambda", "Errors", admin): [1] * admin_errors,
        }
    )
