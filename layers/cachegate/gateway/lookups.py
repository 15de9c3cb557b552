"""The routes that run no model, and so are neither planned nor charged."""

import re
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import replace

from cachegate.bedrock.client import BedrockClient, BedrockResponse
from cachegate.deployment import Services
from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.request import dig, expect
from cachegate.engine.plan_input import plan_input_of, read_options
from cachegate.errors import Invalid
from cachegate.gateway import failover, readers, relay
from cachegate.gateway.headers import relayed_headers
from cachegate.gateway.http import HttpRequest, HttpResponse
from cachegate.jsontext import Json, dumps, loads
from cachegate.planning.model import Model
from cachegate.teams.authenticator import Caller
from cachegate.teams.quota import check_model

_LOOKUP_SECONDS = 25
_GUARDRAIL = re.compile(r"(arn:aws[-a-z]*:bedrock:[-a-z0-9]{1,20}:[0-9]{12}:guardrail/)?[a-z0-9]{1,64}")
_GUARDRAIL_VERSION = re.compile(r"[1-9][0-9]{0,7}|DRAFT")


def count_tokens(services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    models = services.models.for_team(caller.team, caller.role)
    model, body = models.find(http.model_id), readers.json_body(http)
    given = expect(body.get("input"), dict, "input")
    if "converse" in given:
        options = read_options(caller.defaults, http.headers, None)
        request = expect(given["converse"], dict, "input.converse")
        given["converse"] = services.engine.body_to_count(
            plan_input_of(caller.namespace, model, CONVERSE, request, options, http.headers)
        )
    elif "invokeModel" in given:
        upstream_request = readers.invoke("count-tokens", replace(http, body=_invoke_body(given)), caller, models)
        if upstream_request.plan_input:
            given["invokeModel"] |= _encoded(services.engine.body_to_count(upstream_request.plan_input))
    return _count(services, http, caller, model, body)


def count_message_tokens(services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    upstream_request = readers.messages(http, caller, services.models.for_team(caller.team, caller.role))
    assert upstream_request.plan_input
    body = services.engine.body_to_count(upstream_request.plan_input)
    # Bedrock validates the body as for a real call, so max_tokens must exceed any thinking budget.
    budget = dig(body, "thinking", "budget_tokens")
    body["max_tokens"] = budget + 1 if isinstance(budget, int) else 1
    counted = _count(services, http, caller, upstream_request.model, {"input": {"invokeModel": _encoded(body)}})
    assert isinstance(counted.body, bytes)
    counted.body = dumps({"input_tokens": loads(counted.body)["inputTokens"]})
    return counted


def inference_profile(services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    model = services.models.for_team(caller.team, caller.role).find(http.model_id)
    check_model(caller, [model.id, model.name])
    services.quota.admit(caller)
    deadline = time.monotonic() + _LOOKUP_SECONDS
    return _look_up(services, caller, model, lambda bedrock: bedrock.inference_profile(model.id, deadline))


def apply_guardrail(services: Services, http: HttpRequest, caller: Caller) -> HttpResponse:
    """As for a guardrail in a model call, the gateway's IAM role decides which ones may be used."""
    guardrail, version = http.path_params["guardrail"], http.path_params["version"]
    if not _GUARDRAIL.fullmatch(guardrail):
        raise Invalid("guardrailIdentifier must be a guardrail's id or ARN.")
    if not _GUARDRAIL_VERSION.fullmatch(version):
        raise Invalid("guardrailVersion must be a number or DRAFT.")
    owner = services.upstreams.owner(services.upstreams.of_team(caller.team, caller.role), guardrail)
    body, deadline = http.decoded_body(), min(http.deadline, http.started + owner.client.silence)
    services.quota.admit(caller)
    return _relayed(
        failover.look_up([owner], lambda bedrock: bedrock.apply_guardrail(guardrail, version, body, deadline))
    )


def _invoke_body(given: Json) -> bytes:
    try:
        return b64decode(expect(dig(given, "invokeModel", "body"), str, "input.invokeModel.body"), validate=True)
    except ValueError:
        raise Invalid("input.invokeModel.body must be base64.") from None


def _encoded(body: Json) -> Json:
    return {"body": b64encode(dumps(body)).decode()}


def _count(services: Services, http: HttpRequest, caller: Caller, model: Model, body: Json) -> HttpResponse:
    check_model(caller, [model.id, model.name])
    services.quota.admit(caller)
    headers, deadline = readers.forwarded(http.headers), time.monotonic() + _LOOKUP_SECONDS
    # CountTokens refuses an inference profile, which is all that most callers have.
    return _look_up(
        services,
        caller,
        model,
        lambda bedrock: bedrock.invoke(model.name, "count-tokens", dumps(body), headers, deadline),
    )


def _look_up(
    services: Services, caller: Caller, model: Model, send: Callable[[BedrockClient], BedrockResponse]
) -> HttpResponse:
    upstreams = services.upstreams.in_turn(services.upstreams.of_team(caller.team, caller.role), model)
    return _relayed(failover.look_up(upstreams, send))


def _relayed(response: BedrockResponse) -> HttpResponse:
    body = response.read()
    relay.json_object(body)  # boto3 takes cut JSON for an empty success, which from a guardrail would mean no findings.
    return HttpResponse(200, relayed_headers(response), body)
