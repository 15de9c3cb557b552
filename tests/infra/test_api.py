"""API Gateway's routes, and its own errors."""

import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import pytest

from cachegate.admin import app as admin
from cachegate.hosts import USE_THE_CONTAINER
from cachegate.routes import ROUTES
from tests.infra.walk import SONNET
from tests.support.gateway import Client


def test_model_routes_and_unknown_ones_are_streamed(stage):
    models = ("amazon.nova-lite-v1%3A0", "arn:aws:bedrock:us-east-1:1:application-inference-profile/a")
    routes = [(route.method, route.path.replace("{model:path}", one)) for route in ROUTES for one in models]
    others = [("GET", path) for path in ("/health", "/", "/model", "/v1", "/v1/messages/batches", "/no/such")]
    for route in routes + others:
        integration = stage.integration(*route)
        assert (stage.target(*route), integration["ResponseTransferMode"]) == ("gateway", "STREAM")
        assert integration["TimeoutInMillis"] == stage.function("gateway")["Timeout"] * 1000 == 900_000
    assert stage.function("gateway")["Environment"]["Variables"]["AWS_LWA_INVOKE_MODE"] == "response_stream"
    api = stage.one("ApiGateway::RestApi")
    assert api["EndpointConfiguration"]["Types"] != ["EDGE"]
    assert "BinaryMediaTypes" not in api


def test_management_routes_and_replies_without_a_body_are_buffered(stage):
    heads = [("HEAD", path) for path in ("/", "/health", "/api/hello", "/v1/messages")]
    console = [("GET", path) for path in ("/console", "/console/main.js", "/console/pages/overview.js")]
    for route in [(route.method, route.path) for route in admin.ROUTES] + console + heads:
        assert stage.target(*route) == "admin"
        assert "ResponseTransferMode" not in stage.integration(*route)


@pytest.mark.parametrize(
    ("kind", "status", "for_boto3", "for_anthropic"),
    [
        ("THROTTLED", 429, "ThrottlingException", anthropic.RateLimitError),
        ("WAF_FILTERED", 403, "AccessDeniedException", anthropic.PermissionDeniedError),
        ("ACCESS_DENIED", 403, "AccessDeniedException", anthropic.PermissionDeniedError),
        ("MISSING_AUTHENTICATION_TOKEN", 403, "ResourceNotFoundException", anthropic.NotFoundError),
        ("INTEGRATION_TIMEOUT", 504, "ModelTimeoutException", anthropic.APIStatusError),
        ("REQUEST_TOO_LARGE", 413, "ValidationException", anthropic.APIStatusError),
        ("DEFAULT_4XX", 400, "ValidationException", anthropic.BadRequestError),
        ("DEFAULT_5XX", 502, "InternalServerException", anthropic.InternalServerError),
    ],
)
def test_sdks_understand_api_gateways_own_errors(stages, kind, status, for_boto3, for_anthropic):
    responses = stages["dev"].all("ApiGateway::GatewayResponse").values()
    (response,) = (one for one in responses if one["ResponseType"] == kind)
    body = response["ResponseTemplates"]["application/json"].replace("$context.error.messageString", '"Why."')
    why = f"The request is larger than Lambda takes. {USE_THE_CONTAINER}" if status == 413 else "Why."

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(int(response.get("StatusCode", status)))
            for name, value in response["ResponseParameters"].items():
                self.send_header(name.rpartition(".")[2], value.strip("'"))
            self.send_header("x-amzn-ErrorType", "BuiltInException")  # API Gateway sends its own as well.
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=lambda: [server.handle_request() for _ in range(2)], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        bedrock = Client(url).boto3()
        with pytest.raises(getattr(bedrock.exceptions, for_boto3), match=re.escape(why)):
            bedrock.converse(modelId=SONNET)
        with pytest.raises(for_anthropic) as raised:
            anthropic.Anthropic(base_url=url, api_key="any", max_retries=0).post("/v1/messages", cast_to=object)
    assert raised.value.body["error"]["message"] == why
