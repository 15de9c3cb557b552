"""The REST API: its routes, and gateway responses that give API Gateway's own errors in the SDKs' formats."""

import json
from typing import Any, NamedTuple

from aws_cdk import RemovalPolicy
from aws_cdk import aws_apigateway as apigateway
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from constructs import Construct

from cachegate.hosts import USE_THE_CONTAINER
from cachegate.routes import ADMIN_PREFIX, CONSOLE_PATH, GATEWAY_PREFIXES
from infra.common import acknowledge, log_group
from infra.domain import Domain
from infra.firewall import Firewall
from infra.functions import ADMIN_TIMEOUT, GATEWAY_TIMEOUT, Functions
from infra.settings import Settings

_ADMIN_PATHS = [f"{ADMIN_PREFIX}/{{proxy+}}", CONSOLE_PATH, f"{CONSOLE_PATH}/{{proxy+}}"]
# The gateway also takes every unknown path, and answers 404. API Gateway would say 403 and blame the key's signature.
# So only its prefixes under the admin function's need resources of their own, and /model for the access log's sake.
_PREFIXES = ["/model", *(prefix for prefix in GATEWAY_PREFIXES if prefix.startswith(f"{ADMIN_PREFIX}/"))]
_GATEWAY_PATHS = ["/", ADMIN_PREFIX, *_PREFIXES, *(f"{prefix}/{{proxy+}}" for prefix in ("", *_PREFIXES))]

# No header, query or body: they can hold keys and prompts.
_ACCESS_LOG = {
    "requestId": "$context.requestId",
    "time": "$context.requestTimeEpoch",
    "address": "$context.identity.sourceIp",
    "method": "$context.httpMethod",
    "route": "$context.resourcePath",
    "status": "$context.status",
    "latencyMs": "$context.responseLatency",
    "error": "$context.error.responseType",
}


class _GatewayResponse(NamedTuple):
    """An error with one body for both protocols: boto3 reads `__type` and `message`, and Anthropic's SDK `error`."""

    status: str | None
    bedrock_type: str
    anthropic_type: str
    message: str = "MESSAGE"
    """By default, API Gateway's own."""

    def body(self) -> str:
        inner = {"type": self.anthropic_type, "message": self.message}
        outer = {"__type": self.bedrock_type, "message": self.message, "type": "error", "error": inner}
        return json.dumps(outer).replace('"MESSAGE"', "$context.error.messageString")  # The variable is quoted.

    def headers(self) -> dict[str, str]:
        # API Gateway sends its own error type too. botocore joins the two and keeps what is before the first colon.
        headers = {"x-amzn-ErrorType": f"'{self.bedrock_type}:'"}
        return headers | {"x-should-retry": "'false'"} if self.status == "408" else headers


_TOO_LARGE = f"The request is larger than Lambda takes. {USE_THE_CONTAINER}"
_NOT_FOUND = _GatewayResponse("404", "ResourceNotFoundException", "not_found_error")
_DENIED = _GatewayResponse("403", "AccessDeniedException", "permission_error")
_GATEWAY_RESPONSES = {
    "DEFAULT_4XX": _GatewayResponse(None, "ValidationException", "invalid_request_error"),
    "DEFAULT_5XX": _GatewayResponse(None, "InternalServerException", "api_error"),
    "ACCESS_DENIED": _DENIED,
    "WAF_FILTERED": _DENIED,
    "MISSING_AUTHENTICATION_TOKEN": _NOT_FOUND,
    "RESOURCE_NOT_FOUND": _NOT_FOUND,
    "REQUEST_TOO_LARGE": _GatewayResponse("413", "ValidationException", "request_too_large", _TOO_LARGE),
    "THROTTLED": _GatewayResponse("429", "ThrottlingException", "rate_limit_error"),
    # Not 504, which SDKs retry: the model is still generating, and a second call would be billed too.
    "INTEGRATION_TIMEOUT": _GatewayResponse("408", "ModelTimeoutException", "timeout_error"),
}


class Api(Construct):
    def __init__(self, scope: Construct, environment: str, settings: Settings, functions: Functions) -> None:
        super().__init__(scope, "Api")
        name = f"cachegate-{environment}"
        endpoints = settings.api.vpc_endpoints
        self.rest_api = apigateway.RestApi(
            self,
            "Rest",
            rest_api_name=name,
            # Never edge-optimized, the default, which cuts a stream after 30 seconds of silence.
            endpoint_configuration=apigateway.EndpointConfiguration(
                types=[apigateway.EndpointType.PRIVATE if endpoints else apigateway.EndpointType.REGIONAL],
                vpc_endpoints=[self._endpoint(n, endpoint) for n, endpoint in enumerate(endpoints)] or None,
            ),
            policy=_vpc_only_policy(endpoints) if endpoints else None,
            cloud_watch_role=settings.api.create_logging_role,
            # The role serves every API in the account and Region, so it must outlive this one.
            cloud_watch_role_removal_policy=RemovalPolicy.RETAIN if settings.api.create_logging_role else None,
            deploy_options=apigateway.StageOptions(
                stage_name=environment,
                throttling_rate_limit=settings.api.calls_per_second,
                throttling_burst_limit=settings.api.burst,
                **self._access_logs(name, settings),
            ),
        )
        self.rest_api.node.try_remove_child("Endpoint")  # The stack has its own output, which knows about the domain.
        self._route(functions)
        self._add_gateway_responses()
        self._acknowledge(settings)

        stage = self.rest_api.deployment_stage
        self.url = self.rest_api.url.removesuffix("/")
        self.firewall = Firewall(self, environment, settings.waf, stage) if settings.waf else None
        if settings.domain:
            Domain(self, settings.domain, stage, endpoints, _vpc_only_policy(endpoints))
            self.url = f"https://{settings.domain.name}"

    def _endpoint(self, number: int, endpoint: str) -> ec2.IVpcEndpoint:
        return ec2.InterfaceVpcEndpoint.from_interface_vpc_endpoint_attributes(
            self, f"VpcEndpoint{number}", vpc_endpoint_id=endpoint, port=443
        )

    def _route(self, functions: Functions) -> None:
        streamed = apigateway.LambdaIntegration(
            functions.gateway_target,
            response_transfer_mode=apigateway.ResponseTransferMode.STREAM,
            timeout=GATEWAY_TIMEOUT,
            scope_permission_to_method=False,
        )
        buffered = apigateway.LambdaIntegration(
            functions.admin, timeout=ADMIN_TIMEOUT, scope_permission_to_method=False
        )
        for path in _GATEWAY_PATHS:
            resource = self.rest_api.root.resource_for_path(path)
            resource.add_method("ANY", streamed)
            resource.add_method("HEAD", buffered)  # Its reply has no body, and an empty stream can hang.
        for path in _ADMIN_PATHS:
            self.rest_api.root.resource_for_path(path).add_method("ANY", buffered)

    def _add_gateway_responses(self) -> None:
        for kind, error in _GATEWAY_RESPONSES.items():
            self.rest_api.add_gateway_response(
                kind.title().replace("_", ""),
                type=apigateway.ResponseType.of(kind),
                status_code=error.status,
                response_headers=error.headers(),
                templates={"application/json": error.body()},
            )

    def _access_logs(self, name: str, settings: Settings) -> dict[str, Any]:
        if not settings.api.access_logs:
            return {}
        group = log_group(self, f"/aws/apigateway/{name}", settings)
        return {
            "access_log_destination": apigateway.LogGroupLogDestination(group),
            "access_log_format": apigateway.AccessLogFormat.custom(json.dumps(_ACCESS_LOG)),
        }

    def _acknowledge(self, settings: Settings) -> None:
        keys = "SDKs send a bearer key, which the functions check. An authorizer would add a hop to every call."
        reasons = {
            "APIG2": "The functions validate requests, and must pass on fields that Bedrock adds later.",
            "APIG4": keys,
            "COG4": keys,
            "APIG6": "Execution logs can hold parts of requests. The functions log each call without them.",
        }
        if not settings.api.access_logs:
            reasons["APIG1"] = "Opt-in: a stage with access logs fails to deploy until the account has a logging role."
        if not settings.waf:
            reasons["APIG3"] = "Opt-in: WAF has a monthly fee, and every model or management call needs a key."
        if settings.api.create_logging_role:
            policy = "arn:<AWS::Partition>:iam::aws:policy/service-role/AmazonAPIGatewayPushToCloudWatchLogs"
            reasons[f"IAM4[Policy::{policy}]"] = "API Gateway checks that its logging role has this policy's actions."
        for rule, reason in reasons.items():
            acknowledge(self.rest_api, rule, reason)


def _vpc_only_policy(endpoints: list[str]) -> iam.PolicyDocument:
    call: dict[str, Any] = {
        "principals": [iam.AnyPrincipal()],
        "actions": ["execute-api:Invoke"],
        "resources": ["execute-api:/*"],
    }
    elsewhere = {"StringNotEquals": {"aws:SourceVpce": endpoints}}
    return iam.PolicyDocument(
        statements=[
            iam.PolicyStatement(**call),
            iam.PolicyStatement(**call, effect=iam.Effect.DENY, conditions=elsewhere),
        ]
    )
