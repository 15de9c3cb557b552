"""DynamoDB's JSON protocol, and the rules for sending a request again.

boto3 would repeat a counter update after a timeout, and so count it twice. It also takes more CPU for a call's requests
than the rest of the gateway does for the call (docs/measurements/speed.md).
"""

import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

import msgspec
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from cachegate.aws import AwsEndpoint, AwsReply, ConnectFailed
from cachegate.jsontext import Json
from cachegate.storage.table import TableError

ATTEMPTS = 4
IDLE_SECONDS = 55
"""DynamoDB closes a connection after about 60 idle seconds, and an update sent down a closed one would be lost."""
SHARED_REQUESTS = 16
"""About three calls' worth."""
_TURN_SECONDS = 0.05
_CONNECT_SECONDS, _REPLY_SECONDS = 1, 5
_AT_ONCE = 32
_BACKOFF_SECONDS = 0.0125

_CONTENT_TYPE = "application/x-amz-json-1.0"
_CONDITION_FAILED = {"ConditionalCheckFailedException", "ConditionalCheckFailed"}
_TRANSIENT = {
    "ProvisionedThroughputExceededException", "RequestLimitExceeded", "ThrottlingException",
    "TransactionConflictException", "TransactionInProgressException",
    "ProvisionedThroughputExceeded", "ThrottlingError", "TransactionConflict",  # As a transaction words them.
    "InvalidSignatureException", "RequestExpired", "ExpiredTokenException",  # It was signed before a freeze.
}  # fmt: skip
_MALFORMED = {"ValidationException", "SerializationException"}
_decode = msgspec.json.Decoder(Json).decode


class AttributeValue(msgspec.Struct, gc=False):
    """As a Query's reply has it. A usage report reads so many that plain JSON would take three times the CPU."""

    S: str | None = None
    N: int | None = None
    B: bytes | None = None


class _QueryReply(TypedDict):
    Items: list[dict[str, AttributeValue]]
    LastEvaluatedKey: NotRequired[Json]


_decode_query = msgspec.json.Decoder(_QueryReply, strict=False).decode  # Not strict, since numbers come as text.


class Request(NamedTuple):
    operation: str
    fields: Json
    once: bool = False
    """It is sent again only if it surely had no effect."""


class RequestFailed(TableError):
    def __init__(self, cause: Exception, *, not_applied: bool, retry: bool, code: str = "") -> None:
        """`not_applied`: it surely had no effect, and may succeed later. `retry`: it may do so at once."""
        super().__init__(str(cause))
        self.__cause__, self.not_applied, self.retry, self.code = cause, not_applied, retry, code


class DynamoClient:
    def __init__(self, endpoint: AwsEndpoint) -> None:
        self._endpoint = endpoint
        self._last_sent, self._sent_since_idle = 0.0, 0
        self._turn = threading.Lock()

    @classmethod
    def connect(cls, url: str | None = None) -> Self:
        """To `url`, or else with the Region, endpoint, credentials and certificates that any AWS SDK would use."""
        import botocore.session  # Slow to import, and the local server does without it.

        session = botocore.session.get_session()
        try:
            # A local DynamoDB wants a region, but any will do.
            region = session.get_config_variable("region") or ("us-east-1" if url else None)
            found = session.create_client("dynamodb", region, endpoint_url=url).meta
            if (credentials := session.get_credentials()) is None:
                raise NoCredentialsError
        except (BotoCoreError, ValueError) as error:
            raise TableError(f"Cannot use DynamoDB: {error}") from error
        ca_bundle = session.get_config_variable("ca_bundle")
        return cls(AwsEndpoint("dynamodb", found.endpoint_url, found.region_name, credentials, ca_bundle, IDLE_SECONDS))

    def call_all(self, requests: Sequence[Request]) -> list[Any]:
        """For each request its reply, None if a condition failed, or a RequestFailed. They are sent together."""
        if len(requests) > _AT_ONCE:
            batches = (requests[start : start + _AT_ONCE] for start in range(0, len(requests), _AT_ONCE))
            return [result for batch in batches for result in self.call_all(batch)]
        results: dict[int, Any] = {}
        left = dict(enumerate(requests))
        for _ in attempts():
            sent = [self._send(request) for request in left.values()]
            deadline = time.monotonic() + _REPLY_SECONDS
            for (place, request), reply in zip(left.items(), sent, strict=True):
                results[place] = reply if isinstance(reply, RequestFailed) else _result(request, reply, deadline)
            if not (left := {place: each for place, each in left.items() if _is_sent_again(each, results[place])}):
                break
        return list(results.values())

    def _send(self, request: Request) -> AwsReply | RequestFailed:
        """After an idle spell, the first requests take turns, so that they need only one new connection.

        A TLS handshake takes the CPU of several requests. More connections pay only if calls keep coming.
        """
        now, body = time.time(), msgspec.json.encode(request.fields)
        headers = {"content-type": _CONTENT_TYPE, "x-amz-target": f"DynamoDB_20120810.{request.operation}"}
        self._sent_since_idle = self._sent_since_idle + 1 if now - self._last_sent < IDLE_SECONDS else 1
        self._last_sent = now
        has_turn = self._sent_since_idle <= SHARED_REQUESTS and self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            reply = self._endpoint.send("POST", "/", body, headers, _CONNECT_SECONDS, _REPLY_SECONDS)
            with suppress(OSError):  # A failure shows again when the reply is read.
                while has_turn and not reply.complete:
                    reply.receive(_TURN_SECONDS)
            return reply
        except (BotoCoreError, ClientError) as error:
            return RequestFailed(error, not_applied=True, retry=False)  # No credentials to sign with.
        except OSError as error:
            return RequestFailed(error, not_applied=isinstance(error, ConnectFailed), retry=True)
        finally:
            if has_turn:
                self._turn.release()


def _result(request: Request, reply: AwsReply, deadline: float) -> Json | RequestFailed | None:
    try:
        while not reply.complete:  # A reply that came while an earlier one was awaited is read, however late.
            reply.receive(max(deadline - time.monotonic(), _TURN_SECONDS))
        text = reply.take_body()
        if reply.status == 200:
            return dict(_decode_query(text)) if request.operation == "Query" else _decode(text)
    except (OSError, msgspec.DecodeError) as error:
        reply.close()
        return RequestFailed(error, not_applied=False, retry=True)

    fields: Json = {}
    with suppress(msgspec.DecodeError):
        fields = _decode(text)
    code = fields.get("__type", str(reply.status)).rpartition("#")[2]
    codes = {code, *(reason.get("Code") for reason in fields.get("CancellationReasons", ()))}
    if codes & _CONDITION_FAILED:
        return None
    message = fields.get("message") or fields.get("Message", "")
    transient, refused = bool(codes & _TRANSIENT), reply.status < 500
    return RequestFailed(
        ClientError({"Error": {"Code": code, "Message": message}}, request.operation),
        not_applied=transient or (refused and code not in _MALFORMED),
        retry=transient or not refused,
        code=code,
    )


def _is_sent_again(request: Request, result: object) -> bool:
    return isinstance(result, RequestFailed) and result.retry and (result.not_applied or not request.once)


def attempts() -> Iterator[int]:
    """Counts the attempts, with a jittered wait before each but the first."""
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(random.uniform(0, _BACKOFF_SECONDS * 2**attempt))
        yield attempt
