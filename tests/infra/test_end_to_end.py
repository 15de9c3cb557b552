"""The end-to-end suite again, on a stage's own container and functions, with each AWS request checked against its role.

A test's clients go in turn to the container and to Lambda, which must therefore work as one gateway.
The stage forbids keys, so every request carries a token. Each test has a team of its own, and the teams take turns: on
the preferred upstream, on the one in another account, and with a role of their own.
"""

import json
import ssl
from datetime import timedelta
from itertools import cycle
from types import SimpleNamespace

import httpx
import pytest
import trustme

from cachegate.hosts import LAMBDA
from tests.end_to_end import test_stores
from tests.infra.cloudwatch import extracted
from tests.infra.functions import started
from tests.infra.iam import allows, documented_role
from tests.support import bodies
from tests.support.gateway import SONNET, Client
from tests.support.issuer import issuing

_TESTS = {name: test for name, test in vars(test_stores).items() if name.startswith("test_")}
globals().update(_TESTS)  # pytest collects them here too, with the fixtures below in place of their own.

OVERFLOW, OWN = "arn:aws:iam::444455556666:role/bedrock-overflow", "arn:aws:iam::777788889999:role/cachegate-own"
_SENDERS = dict(zip(_TESTS, cycle([("gateway", "us-west-2"), (OVERFLOW, "us-east-1"), (OWN, "us-west-2")])))
"""By team, which is named after its test: who must sign its calls to Bedrock, and for which Region."""


@pytest.fixture(scope="module")
def functions(stages, tmp_path_factory):
    with started(stages["regions"], tmp_path_factory.mktemp("functions")) as functions:
        yield functions


@pytest.fixture(scope="module")
def issuer(functions, tmp_path_factory):
    """It has TLS, as a deployment requires, and one teams file lists it for every team."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(functions.ca_bundle)
    with issuing(tls) as issuer:
        tables = [
            "[teams.first-calls]",
            issuer.identity("first-calls", subject="first-calls", scopes=["invoke", "manage"]),
        ]
        for test, (signer, _) in _SENDERS.items():
            tables += [f"[teams.{test[:64]}]", "rate = 100000", "budget = 1000"]
            tables += [f'role = "{OWN}"'] if signer == OWN else []
            tables += [issuer.identity(test[:64], subject=test, scopes=["invoke", "manage"])]
            tables += ['defaults.cachegate-upstream = "us-east-1/444455556666"'] if signer == OVERFLOW else []
        (file := tmp_path_factory.mktemp("teams") / "teams.toml").write_text("\n".join(tables))
        functions.operator(f"teams apply {file}")
        yield issuer


@pytest.fixture(scope="module")
def container(functions, issuer):
    """Its credentials are replaced between its first two calls, which `tokens` signed."""
    url, tokens = functions.start_container(), []
    client = client_of(functions, url, issuer.token(sub="first-calls"))
    for _ in range(2):
        client.converse(bodies.request(system=())).raise_for_status()
        tokens.append(functions.bedrock.received[-1].headers["x-amz-security-token"])
        functions.task_credentials = {"Token": "renewed", "lasts": timedelta(hours=6)}
    return SimpleNamespace(url=url, client=client, tokens=tokens)


def client_of(functions, url, token):
    """Its management requests go to the admin function."""
    client = Client(url, token)
    client.http = httpx.Client(transport=functions, base_url=url, headers=client.http.headers, timeout=60)
    return client


def test_the_container_renews_its_credentials(container):
    assert container.tokens == ["first", "renewed"]


def test_the_container_takes_what_lambda_cannot_and_serves_no_management(container):
    large = json.dumps(bodies.request(system=())).ljust(LAMBDA.max_body_bytes + 1)
    reply = container.client.http.post(f"/model/{SONNET}/converse", content=large)
    assert container.client.record(reply)["status"] == 200
    direct = Client(container.url, container.client.key).http.get("/v1/usage")
    assert (direct.status_code, "API's URL" in direct.text) == (404, True)


def test_the_container_emits_what_its_service_scales_on(container, functions, stages):
    emitted = extracted(functions.metrics("container"))
    policies = stages["regions"].all("ApplicationAutoScaling::ScalingPolicy").values()
    tracked = [one["TargetTrackingScalingPolicyConfiguration"].get("CustomizedMetricSpecification") for one in policies]
    (own,) = filter(None, tracked)
    dimensions = frozenset((one["Name"], one["Value"]) for one in own["Dimensions"])
    assert {(own["Namespace"], name, dimensions) for name in (own["MetricName"], "CostUSD")} <= emitted.keys()


@pytest.fixture
def bedrock(functions):
    return functions.bedrock


@pytest.fixture
def turn(functions, issuer, container, stages, request):
    test, before = request.node.originalname, len(functions.bedrock.received)
    clients = cycle(
        [client_of(functions, url, issuer.token(sub=test)) for url in (container.url, functions.gateway_url)]
    )
    yield lambda: next(clients)
    signer, region = _SENDERS[test]
    senders = {functions.sender(sent) for sent in functions.bedrock.received[before:]}
    assert senders <= {(signer, region), (signer.replace("gateway", "container"), region)}
    assert all(allows(documented_role()[1], need) for role in (OVERFLOW, OWN) for need in functions.needs(role))
    for part in ("gateway", "admin", "container"):
        needs, statements = functions.needs(part), stages["regions"].statements(part)
        assert needs
        assert [need for need in needs if not allows(statements, need)] == []
