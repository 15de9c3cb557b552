"""The routes about single calls and conversations."""

import re
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from cachegate.admin.routing import AdminRequest, Limit, Next, Routes
from cachegate.errors import Invalid
from cachegate.planning.options import TAG_NAME
from cachegate.prompts.content import closed
from cachegate.teams.identities import MAX_CLAIM
from cachegate.usage import scores
from cachegate.usage.queries import UsageQueries
from cachegate.usage.record import TAG
from cachegate.usage.views import ConversationView, RequestView

routes = Routes()

CALL_SCOPES = ("invoke", "manage", "read")

Id = Annotated[str, Field(min_length=1, max_length=256)]
Filter = Annotated[str, Field(max_length=256)]
KeyFilter = Annotated[str, Field(max_length=MAX_CLAIM, description="A key's id, or a token's subject.")]
TagFilter = Annotated[str, Field(max_length=300, description="`NAME=VALUE`, or `NAME=` for calls without that tag.")]
# Left alone, pydantic would read a bare number as seconds since the epoch.
Day = Annotated[date, BeforeValidator(date.fromisoformat)]


def _as_float(value: Any) -> Any:
    """`jsontext` keeps a fraction as its text."""
    return float(bytes(value)) if isinstance(value, msgspec.Raw) else value


class RequestList(TypedDict):
    items: list[RequestView]
    next: Next


@closed
class NewScore(TypedDict):
    name: Annotated[str, Field(pattern=f"^{scores.NAME}$")]
    value: Annotated[float, Field(ge=-scores.MAX_VALUE, le=scores.MAX_VALUE), BeforeValidator(_as_float)]


class PostedScore(TypedDict):
    id: str
    name: str
    value: float


@routes.add("GET /v1/requests", *CALL_SCOPES)
def list_requests(
    request: AdminRequest,
    id: Annotated[Filter, Field(description="The call's own id, its reply's, Bedrock's or a trace's.")] = "",
    conversation: Filter = "",
    outcome: Literal["hit", "partial", "miss", "uncacheable", ""] = "",
    failed: bool | None = None,
    workload: Filter = "",
    model: Filter = "",
    cause: Filter = "",
    key: KeyFilter = "",
    tag: TagFilter = "",
    since: Day | None = None,
    until: Day | None = None,
    cursor: Id | None = None,
    limit: Limit = 50,
) -> RequestList:
    """List the team's latest calls, newest first.

    A search for something rare can give a short or empty page with more to follow.
    """
    where = filters(tag, id=id.strip(), outcome=outcome, workload=workload, model=model, cause=cause, key_id=key)
    found, following = queries(request).requests(
        request.caller.usage_name,
        conversation=conversation or None,
        where=where if failed is None else {**where, "failed": failed},
        since=since,
        until=until,
        limit=limit,
        after=cursor,
    )
    return {"items": found, "next": following}


@routes.add("GET /v1/requests/{id}", *CALL_SCOPES, statuses=(404,))
def get_request(request: AdminRequest, id: Id) -> RequestView:
    """Get one call's points, usage and outcome, with its cause and fix, and its scores."""
    return queries(request).request(request.caller.usage_name, id)


@routes.add("POST /v1/requests/{id}/scores", "invoke", statuses=(404, 413))
def post_score(request: AdminRequest, id: Id, body: NewScore) -> PostedScore:
    """Give a call a score, which replaces any that it has of that name.

    Higher is better. The value is kept to six decimal places.
    """
    record, value = queries(request).record(request.caller.usage_name, id), round(_as_float(body["value"]), 6)
    scores.set_score(request.tables.activity, record, body["name"], value)
    return {"id": record.id, "name": body["name"], "value": value}


@routes.add("GET /v1/conversations/{id}", *CALL_SCOPES, statuses=(404,))
def get_conversation(request: AdminRequest, id: Id) -> ConversationView:
    """Get a conversation's totals."""
    return queries(request).conversation(request.caller.usage_name, id)


def queries(request: AdminRequest) -> UsageQueries:
    return UsageQueries(request.tables.activity, request.clock)


def filters(tag: str, **others: str | None) -> dict[str, str | None]:
    """Those that were given, by the name of the attribute that each applies to."""
    given: dict[str, str | None] = {name: value for name, value in others.items() if value}
    if tag:
        if not (parts := re.fullmatch(f" *({TAG_NAME}) *=(.*)", tag, re.ASCII | re.IGNORECASE | re.DOTALL)):
            raise Invalid("Give the tag as NAME=VALUE, such as customer=acme, or as NAME= for calls without it.")
        given[TAG + parts[1].lower()] = parts[2].strip() or None
    return given
