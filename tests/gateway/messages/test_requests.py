"""What a call to Anthropic's API becomes on its way to InvokeModel."""

import json
import typing
from urllib.parse import unquote

import anthropic
import pytest

from tests.gateway.messages.calls import VERSION, create, invoke_body, options, repairs, request, sdk, tool
from tests.support.gateway import KEY, SONNET, running

PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
TOOL_SEARCH = "tool-search-tool-2025-10-19"
THINKING_EDIT = {"type": "clear_thinking_20251015", "keep": "all"}


def called(gateway):
    return unquote(gateway.bedrock.received[-1].path.split("/")[2])


@pytest.mark.parametrize(
    ("name", "model_id"),
    [
        ("claude-sonnet-4-6", SONNET),
        ("claude-opus-4-6", "global.anthropic.claude-opus-4-6-v1"),
        ("claude-haiku-4-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-haiku-4-5-20251001", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("anthropic.claude-haiku-4-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("eu.anthropic.claude-sonnet-4-6", "eu.anthropic.claude-sonnet-4-6"),
        ("us.anthropic.claude-sonnet-9", "us.anthropic.claude-sonnet-9"),
        (PROFILE, PROFILE),
    ],
)
def test_model_names(gateway, name, model_id):
    create(gateway, request(model=name))

    assert called(gateway) == model_id
    assert not gateway.sent.keys() & {"model", "stream"}


def test_every_model_that_the_sdk_lists_is_known_and_priced(gateway):
    names = [name for member in typing.get_args(anthropic.types.Model) for name in typing.get_args(member)]

    assert "claude-opus-5-6" in names
    assert [name for name in names if gateway.services.models.named(name).rates() is None] == []


def test_the_profile_prefix_decides_where_a_call_runs_and_what_it_costs(gateway):
    body, uncached = request(), options(cache="off")
    with running(profile_prefix="eu") as european:
        cost = european.record(create(european, body, uncached))["costUsd"]
        assert called(european) == "eu.anthropic.claude-sonnet-4-6"

    assert cost == pytest.approx(1.1 * gateway.record(create(gateway, body, uncached))["costUsd"])


def test_the_long_context_suffix_becomes_its_beta(gateway):
    create(gateway, request(model="claude-sonnet-4-6[1m]"))

    assert (called(gateway), gateway.sent["anthropic_beta"]) == (SONNET, ["context-1m-2025-08-07"])


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("claude-opus-4-7", "2026-10-21", "2026-10-21"),
        ("claude-opus-4-7", "2023-06-01", VERSION),
        ("claude-opus-4-7", anthropic.omit, VERSION),
        ("claude-sonnet-4-6", "2026-10-21", VERSION),
        ("claude-haiku-4-5", "2026-10-21", VERSION),
    ],
)
def test_the_new_version_goes_only_where_it_was_asked_for_and_exists(gateway, model, asked, sent):
    create(gateway, request(model=model), {"anthropic-version": asked})

    assert gateway.sent["anthropic_version"] == sent


@pytest.mark.parametrize(
    ("asked", "sent", "repaired"),
    [
        ("effort-2025-11-24, novel-2027-01-01,,effort-2025-11-24", ["effort-2025-11-24", "novel-2027-01-01"], []),
        ("per-turn-control-2026-07-01", ["per-turn-control-2026-07-01"], []),
        ("oauth-2025-04-20,effort-2025-11-24", ["effort-2025-11-24"], ["beta-removed:oauth-2025-04-20"]),
        ("prompt-caching-scope-2026-01-05", None, ["beta-removed:prompt-caching-scope-2026-01-05"]),
        ("extended-cache-ttl-2025-04-11", None, ["beta-removed:extended-cache-ttl-2025-04-11"]),
        ("cache-diagnosis-2026-04-07", None, ["beta-removed:cache-diagnosis-2026-04-07"]),
        ("claude-code-20250219", None, ["beta-removed:claude-code-20250219"]),
        ("thinking-token-count-2026-05-13", None, ["beta-removed:thinking-token-count-2026-05-13"]),
        (f"advanced-tool-use-2025-11-20,{TOOL_SEARCH}", [TOOL_SEARCH], ["beta-renamed:advanced-tool-use-2025-11-20"]),
    ],
)
def test_betas(gateway, asked, sent, repaired):
    response = create(gateway, request(), {"anthropic-beta": asked})

    assert gateway.sent.get("anthropic_beta") == sent
    assert repairs(response) == repaired


def test_a_removed_beta_is_named_to_the_caller_but_not_stored(gateway):
    response = create(gateway, request(), {"anthropic-beta": "oauth-anything-at-all"})

    assert repairs(response) == ["beta-removed:oauth-anything-at-all"]
    assert gateway.record(response)["repairs"] == ["beta-removed"]


def test_betas_on_several_header_lines_and_in_the_body_all_count(gateway):
    lines = [("anthropic-beta", "two-2026-01-02"), ("anthropic-beta", "three-2026-01-03")]
    gateway.http.post("/v1/messages", json=request(anthropic_beta=["one-2026-01-01"]), headers=lines)

    assert gateway.sent["anthropic_beta"] == ["one-2026-01-01", "two-2026-01-02", "three-2026-01-03"]


def test_the_sdk_s_beta_client(gateway):
    sdk(gateway).beta.messages.create(**request(), betas=["effort-2025-11-24"])

    assert gateway.sent["anthropic_beta"] == ["effort-2025-11-24"]


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"service_tier": "auto"}, "service_tier"),
        ({"diagnostics": {"previous_message_id": None}}, "diagnostics"),
        ({"context_management": {"edits": [THINKING_EDIT]}}, "context_management"),
        ({"tools": [tool("a"), tool("b") | {"eager_input_streaming": True}]}, "tools.1.eager_input_streaming"),
        ({"tools": [tool("a") | {"defer_loading": False}]}, "tools.0.defer_loading"),
    ],
)
def test_a_field_that_the_call_can_do_without_is_removed_and_reported(gateway, fields, place):
    response = create(gateway, request(**fields))

    assert repairs(response) == [f"field-removed:{place}"]
    assert place.rpartition(".")[2] not in json.dumps(gateway.sent)


def test_context_edits_that_clear_something_are_sent(gateway):
    edits = {"edits": [THINKING_EDIT, {"type": "clear_tool_uses_20250919"}]}
    create(gateway, request(context_management=edits))

    assert gateway.sent["context_management"] == edits


@pytest.mark.parametrize("fields", [{"inference_geo": "us"}, {"mcp_servers": [{"type": "url", "name": "docs"}]}])
def test_a_field_that_must_be_obeyed_is_left_for_bedrock_to_refuse(gateway, fields):
    with pytest.raises(anthropic.BadRequestError, match=f"{next(iter(fields))}: Extra inputs are not permitted"):
        create(gateway, request(**fields))


def test_the_tool_search_tool_gets_the_beta_that_bedrock_wants(gateway):
    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    response = create(gateway, request(tools=[search, tool("a") | {"defer_loading": True}]))

    assert (gateway.sent["anthropic_beta"], gateway.sent["tools"][1]["defer_loading"]) == ([TOOL_SEARCH], True)
    assert repairs(response) == [f"beta-added:{TOOL_SEARCH}"]


ROUTES = {
    "/v1/messages": request(),
    "/v1/messages?beta=true": request(stream=True),
    f"/model/{SONNET}/invoke": invoke_body(),
    f"/model/{SONNET}/invoke-with-response-stream": invoke_body(),
    "/model/meta.llama3-70b-instruct-v1:0/invoke": {"prompt": "Hello"},
}


@pytest.mark.parametrize(("path", "body"), ROUTES.items(), ids=ROUTES)
def test_bedrock_s_headers_are_forwarded_and_signed_and_the_key_is_not(gateway, path, body):
    guardrail = {
        "x-amzn-bedrock-guardrailidentifier": "gr1a2b3c",
        "x-amzn-bedrock-guardrailversion": "3",
        "x-amzn-bedrock-trace": "ENABLED",
    }
    gateway.http.post(path, json=body, headers=guardrail | options(workload="signed")).raise_for_status()

    headers = gateway.bedrock.received[-1].headers
    assert guardrail.items() <= headers.items()
    assert guardrail.keys() <= set(headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";"))
    assert KEY not in str(headers)
    assert not any(name.startswith("x-cachegate") for name in headers)


@pytest.mark.parametrize("in_header", [True, False])
def test_request_metadata_carries_options_and_reaches_bedrock_with_the_team(gateway, in_header):
    metadata = {"cachegate-cache": "off", "cachegate-conversation": "c-1", "ticket": "T 7"}
    if in_header:
        response = create(gateway, request(), {"X-Amzn-Bedrock-Request-Metadata": json.dumps(metadata)})
    else:
        response = create(gateway, request(requestMetadata=metadata))

    sent = json.loads(gateway.bedrock.received[-1].headers["x-amzn-bedrock-request-metadata"])
    assert sent == {"ticket": "T 7", "cachegate-team": "acme"}
    record = gateway.record(response)
    assert (record["points"], record["conversation"]) == ("", "c-1")


def test_claude_code_s_own_id_names_the_conversation_unless_the_caller_does(gateway):
    own = {"x-claude-code-session-id": "2a68a168"}

    assert gateway.record(create(gateway, request(), own))["conversation"] == "2a68a168"
    assert gateway.record(create(gateway, request(), own | options(conversation="mine")))["conversation"] == "mine"
