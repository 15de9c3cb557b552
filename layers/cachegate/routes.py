"""The one table of the gateway function's routes. Its application, the local router and the CDK all read it.

The console and every other path under /v1/ belong to the admin function, whose routes are in `cachegate.admin`.
"""

from typing import Literal, NamedTuple

ClientProtocol = Literal["bedrock", "anthropic", "openai"]


class GatewayRoute(NamedTuple):
    name: str
    method: str
    path: str
    protocol: ClientProtocol = "bedrock"
    """Decides the format of errors and streams."""


class UnservedRoute(NamedTuple):
    """An operation that a client may expect here. It is answered with a 404 that says what to do instead."""

    path: str
    protocol: ClientProtocol
    message: str


def _under(prefixes: tuple[str, ...], route: GatewayRoute) -> list[GatewayRoute]:
    return [route._replace(path=prefix + route.path) for prefix in prefixes]


# Bedrock serves the other vendors' protocols under these prefixes, and a client that is set up for it keeps them.
_ANTHROPIC, _OPENAI = ("/v1", "/anthropic/v1"), ("/v1", "/openai/v1")
_EITHER = ("/v1", "/anthropic/v1", "/openai/v1")


# `{model:path}` because an ARN has a slash, which may or may not still be encoded when it gets here.
ROUTES = [
    GatewayRoute("converse", "POST", "/model/{model:path}/converse"),
    GatewayRoute("converse-stream", "POST", "/model/{model:path}/converse-stream"),
    GatewayRoute("invoke", "POST", "/model/{model:path}/invoke"),
    GatewayRoute("invoke-stream", "POST", "/model/{model:path}/invoke-with-response-stream"),
    GatewayRoute("count-tokens", "POST", "/model/{model:path}/count-tokens"),
    GatewayRoute("inference-profile", "GET", "/inference-profiles/{model:path}"),
    GatewayRoute("apply-guardrail", "POST", "/guardrail/{guardrail:path}/version/{version}/apply"),
    *_under(_ANTHROPIC, GatewayRoute("messages", "POST", "/messages", "anthropic")),
    *_under(_ANTHROPIC, GatewayRoute("count-message-tokens", "POST", "/messages/count_tokens", "anthropic")),
    *_under(_OPENAI, GatewayRoute("chat-completions", "POST", "/chat/completions", "openai")),
    *_under(_OPENAI, GatewayRoute("responses", "POST", "/responses", "openai")),
    *_under(_OPENAI, GatewayRoute("embeddings", "POST", "/embeddings", "openai")),
    *_under(_EITHER, GatewayRoute("list-models", "GET", "/models", "openai")),
    *_under(_EITHER, GatewayRoute("get-model", "GET", "/models/{model:path}", "openai")),
]

_CALL_BEDROCK = "Call Bedrock itself for it, from a client with AWS credentials and Bedrock's own endpoint."
_SEND_HISTORY = "It stores nothing, so send the whole history in each POST /v1/responses."
UNSERVED_ROUTES = [
    *(
        UnservedRoute(path, "bedrock", f"The gateway does not serve {operation}. {_CALL_BEDROCK}")
        for path, operation in {
            "/model/{model:path}/invoke-with-bidirectional-stream": "InvokeModelWithBidirectionalStream",
            "/guardrail-checks/invoke": "InvokeGuardrailChecks",
            "/async-invoke": "StartAsyncInvoke or ListAsyncInvokes",
            "/async-invoke/{rest:path}": "GetAsyncInvoke",
        }.items()
    ),
    UnservedRoute("/rerank", "bedrock", "The gateway does not serve Rerank. Call the model with InvokeModel."),
    *(
        UnservedRoute(prefix + path, "openai", f"The gateway does not serve {api}. {instead}")
        for prefix in _OPENAI
        for paths, api, instead in [
            ("/responses/{rest:path}", "stored responses, or compaction", _SEND_HISTORY),
            ("/completions", "the legacy Completions API", "Use Chat Completions, at /v1/chat/completions."),
            ("/files /files/{rest:path}", "the Files API", "Send each file in the request, as a base64 data: URL."),
            ("/vector_stores /vector_stores/{rest:path}", "vector stores", "Use /v1/embeddings with a store of yours."),
            ("/batches /batches/{rest:path}", "the Batch API", "Send each request alone."),
            ("/images/{rest:path} /audio/{rest:path}", "OpenAI's images or audio", "Use /model/{id}/invoke."),
            ("/moderations", "the Moderations API", "Use ApplyGuardrail, at /guardrail/{id}/version/{version}/apply."),
        ]
        for path in paths.split()
    ),
    UnservedRoute("/messages", "anthropic", "The path lacks /v1: use /v1/messages."),
    *(
        UnservedRoute(path, "openai", f"The base URL lacks /v1: add it, so that the path is /v1{path}.")
        for path in ("/chat/completions", "/responses", "/embeddings")
    ),
]
HEALTH_PATH = "/health"
ADMIN_PREFIX = "/v1"
CONSOLE_PATH = "/console"


def _prefix(path: str) -> str:
    """A path's first segment, or its first two where the first is shared with the admin function."""
    return "/".join(path.split("/")[: 3 if path.startswith(f"{ADMIN_PREFIX}/") else 2])


_ALL: list[GatewayRoute | UnservedRoute] = [*ROUTES, *UNSERVED_ROUTES]
_PROTOCOLS = {_prefix(route.path): route.protocol for route in reversed(_ALL)}
GATEWAY_PREFIXES = sorted(_PROTOCOLS)
"""The gateway function serves these paths and all below them."""


def protocol_of(path: str) -> ClientProtocol:
    """The protocol that a caller of an unknown path most likely speaks."""
    return _PROTOCOLS.get(_prefix(path), "bedrock")


def is_admin_path(path: str) -> bool:
    return _prefix(path) == CONSOLE_PATH or (path.startswith(f"{ADMIN_PREFIX}/") and _prefix(path) not in _PROTOCOLS)
