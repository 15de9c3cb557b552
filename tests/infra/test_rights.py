"""What each function's role allows."""

import re

import pytest

from cachegate.admin import app as admin
from cachegate.routes import ROUTES
from tests.infra import iam
from tests.infra.iam import Need, allows, listed
from tests.infra.walk import TEAM_ROLE

OVERFLOW = "arn:aws:iam::444455556666:role/bedrock-overflow"


def test_the_walk_takes_every_route(walk, functions):
    for method, path in [(one.method, one.path) for one in (*ROUTES, *admin.ROUTES)]:
        pattern = re.sub(r"\{.+?\}", "[^/]+", path)
        assert any(verb == method and re.fullmatch(pattern, taken) for verb, taken in functions.called), path


@pytest.mark.parametrize("part", ["gateway", "admin"])
def test_a_function_is_granted_all_that_it_does_and_no_other_action(walk, functions, stages, part):
    needs, statements = functions.needs(part), stages["everything"].statements(part)
    assert [need for need in needs if not allows(statements, need)] == []
    granted = {(action, on) for one in statements for action in listed(one["Action"]) for on in listed(one["Resource"])}
    assert {pair for pair in granted if pair[0].startswith("dynamodb:")} <= {need[:2] for need in needs}
    # AWS uses the rest on the function's behalf, but for SNS, whose grant is tested with its schedule.
    unused = {action for action, _ in granted} - {need.action for need in needs}
    assert {action.partition(":")[0] for action in unused} <= {"logs", "kms", "ec2", "s3", "sns"}


def test_each_upstream_is_called_in_its_region_with_its_role(walk, functions):
    senders = {functions.sender(request) for request in functions.bedrock.received} - {("admin", "eu-west-1")}
    assert senders == {
        ("gateway", "eu-west-1"),
        (OVERFLOW, "eu-central-1"),
        ("gateway", "us-east-1"),
        (TEAM_ROLE, "eu-west-1"),
        (TEAM_ROLE, "eu-central-1"),
    }
    assert set(functions.assumed.values()) == {
        (OVERFLOW, "cachegate-everything"),
        (TEAM_ROLE, "cachegate-everything/globex"),
    }
    _, policy = iam.documented_role()
    assert all(allows(policy, need) for role in (OVERFLOW, TEAM_ROLE) for need in functions.needs(role))


@pytest.mark.parametrize(
    ("region", "model", "allowed"),
    [
        ("us-east-1", "global.anthropic.claude-haiku-5-5", True),
        ("us-east-1", "eu.anthropic.claude-sonnet-4-6", False),
        ("us-east-1", "amazon.nova-lite-v1:0", False),
        ("eu-central-1", "global.anthropic.claude-haiku-5-5", False),  # There, only the other account's role calls.
        ("us-west-2", "global.anthropic.claude-haiku-5-5", False),
    ],
)
def test_a_model_is_granted_only_in_the_upstreams_that_may_serve_it(stages, region, model, allowed):
    stage = stages["everything"]
    needs = iam.of_bedrock_request(stage.in_region(region), f"/model/{model}/converse")
    assert all(allows(stage.statements("gateway"), need) for need in needs) == allowed


def test_only_the_gateway_assumes_a_role_and_only_one_in_the_settings(stages):
    def may(name, part, role):
        return allows(stages[name].statements(part), Need("sts:AssumeRole", role))

    assert not may("everything", "gateway", "arn:aws:iam::444455556666:role/Admin")
    assert not any(
        may(*who, role) for role in (OVERFLOW, TEAM_ROLE) for who in [("everything", "admin"), ("prod", "gateway")]
    )


def test_the_gateway_cannot_write_the_registry_nor_the_admin_function_a_key(stage):
    registry = stage.arn("dynamodb", f"table/cachegate-{stage.name}-registry")
    for operation in ("PutItem", "BatchWriteItem", "UpdateItem", "DeleteItem"):
        for part, pk in [
            ("gateway", "prompts#acme"),
            *(("admin", pk) for pk in ("keys", "teams", "switch", "identities", "history")),
        ]:
            need = Need(f"dynamodb:{operation}", registry, (("dynamodb:LeadingKeys", pk),))
            assert not allows(stage.statements(part), need)


@pytest.mark.parametrize(
    ("name", "model", "allowed"),
    [
        ("prod", "global.anthropic.claude-sonnet-4-6", True),
        ("prod", "us.anthropic.claude-opus-5-5", True),
        ("prod", "us.amazon.nova-micro-v1:0", True),
        ("prod", "anthropic.claude-sonnet-4-6", False),
        ("prod", "us.meta.llama4-scout-17b-instruct-v1:0", False),
        ("everything", "global.anthropic.claude-sonnet-4-6", False),
        ("everything", "amazon.nova-pro-v1:0", False),
        ("public", "amazon.nova-lite-v1:0", True),
        ("public", "us.amazon.nova-lite-v1:0", False),
    ],
)
def test_only_the_gateway_invokes_and_only_what_is_allowed(stages, name, model, allowed):
    stage = stages[name]
    for operation in ("converse", "converse-stream"):
        needs = iam.of_bedrock_request(stage, f"/model/{model}/{operation}")
        assert all(allows(stage.statements("gateway"), need) for need in needs) == allowed
        assert not any(allows(stage.statements("admin"), need) for need in needs)


@pytest.mark.parametrize(
    ("name", "path", "tool", "allowed"),
    [
        ("everything", "/model/amazon.nova-lite-v1:0/converse", "nova_grounding", True),
        ("everything", "/model/amazon.nova-lite-v1:0/converse", "nova_code_interpreter", False),
        ("prod", "/model/us.amazon.nova-2-lite-v1:0/converse", "nova_grounding", False),
        ("everything", "/guardrail/gr1a2b3c4d5e/version/1/apply", "", True),
        ("everything", "/guardrail/another/version/1/apply", "", False),
        ("prod", "/guardrail/another/version/DRAFT/apply", "", True),
        ("public", "/guardrail/another/version/1/apply", "", False),
    ],
)
def test_system_tools_and_guardrails_are_granted_as_the_settings_say(stages, name, path, tool, allowed):
    needs = iam.of_bedrock_request(stages[name], path, b'{"systemTool":{"name":"%s"}}' % tool.encode())
    assert all(allows(stages[name].statements("gateway"), need) for need in needs) == allowed
