"""POST /v1/responses."""

from cachegate.bedrock.models import ModelResolver
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.readers import UpstreamRequest, read_responses, responses_through_converse
from cachegate.teams.authenticator import Caller


def responses(http: HttpRequest, caller: Caller, models: ModelResolver) -> UpstreamRequest:
    return responses_through_converse(read_responses(http, caller, models), http, caller)
