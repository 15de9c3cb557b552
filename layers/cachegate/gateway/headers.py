"""The headers of a reply: those passed on from Bedrock, and those that say what the gateway did."""

from dataclasses import replace

from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.client import BedrockResponse
from cachegate.bedrock.upstreams import names
from cachegate.engine.records import our_headers
from cachegate.gateway.model_call import ModelCall
from cachegate.gateway.readers import BEDROCK_HEADERS


def raise_for_status(response: BedrockResponse) -> BedrockResponse:
    """Raises Bedrock's error, if the response is one."""
    if response.status == 200:
        return response
    error = CallError.of_reply(response.status, response.headers, response.read())
    unknown_attempts = error.unknown_attempts + response.unknown_attempts
    raise replace(error, headers=error.headers | bedrock_id_header(response), unknown_attempts=unknown_attempts)


def bedrock_id_header(response: BedrockResponse) -> dict[str, str]:
    """API Gateway renames `x-amzn-RequestId`, so Bedrock's goes in a header of our own."""
    return {"x-cachegate-bedrock-request-id": response.headers.get("x-amzn-requestid", "")}


def relayed_headers(response: BedrockResponse) -> dict[str, str]:
    kept = {name: value for name, value in response.headers.items() if name.startswith(BEDROCK_HEADERS)}
    content_type = response.headers.get("content-type", "application/json")
    return kept | {"content-type": content_type} | bedrock_id_header(response)


def plan_headers(call: ModelCall) -> dict[str, str]:
    """What is known before Bedrock answers, so streams and errors have these too."""
    prompt = f"{call.request.options.prompt}@{call.version}" if call.version else None
    warning = call.admission.warning if call.admission else None
    headers = our_headers(budget=warning, prompt=prompt, repairs=",".join(call.shown_repairs()))
    if call.upstreams and (len(call.eligible) > 1 or call.upstream.cache or call.request.options.upstream):
        headers |= our_headers(upstream=call.upstream.name, upstreams=names(call.eligible))
        if call.request.options.upstream:
            headers |= our_headers(retention=call.upstream.retention_mode(0) or "unknown")
    return headers | {"x-cachegate-points": call.decision.points} if call.decision else headers
