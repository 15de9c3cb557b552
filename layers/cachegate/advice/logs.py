"""Reads a log's records into calls: our own format, or Bedrock's model invocation logs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from io import BufferedReader
from typing import Any, Literal, NamedTuple

import msgspec

from cachegate.advice.log_files import RawRecord, read_records
from cachegate.dialects.replies import ConverseMeter, MessagesMeter
from cachegate.dialects.request import dig, expect, without
from cachegate.engine.plan_input import TEAM_METADATA
from cachegate.errors import Invalid
from cachegate.jsontext import Json, dumps
from cachegate.planning.prices import Usage

MAX_CALL_SECONDS = 3600

SkipReason = Literal["blank", "bad", "notCalls", "failed", "otherFormats", "missingBodies", "duplicates"]
BodyFinder = Callable[[str], Any]
"""Gives the JSON at an S3 path, or None."""

_YEAR_5000 = 10**11
_TOKEN_COUNTS = ("inputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount")


@dataclass(frozen=True, slots=True)
class Logged:
    """One call in a log."""

    time: float
    team: str
    model_id: str
    body: Json
    line: int
    rewritten: Callable[[Json], bytes] = dumps
    """The log's record with another body in it."""
    first_byte: float | None = None
    """Seconds from the call to the first byte of its reply, where the log says."""
    duration: float | None = None
    """Seconds to the last byte, likewise."""
    region: str | None = None
    billed: Usage | None = None
    """Bedrock's own counts, where the log has them."""


class Skipped(NamedTuple):
    reason: SkipReason
    problem: str = ""
    """What is wrong with a bad record."""
    tokens: int = 0
    """Bedrock's count for a call whose body is missing."""


def read_log(file: BufferedReader) -> Iterator[Logged | Skipped]:
    """One item for each record of one file, in the file's order."""
    return map(parse_record, read_records(file))


def parse_record(record: RawRecord, find_body: BodyFinder = lambda path: None) -> Logged | Skipped:
    if record.problem:
        return Skipped("bad", record.problem)
    if record.fields is None:
        return Skipped("notCalls" if record.text else "blank")
    try:
        if record.fields.get("schemaType") == "ModelInvocationLog":
            return _from_bedrock(record.fields, record.line, find_body)
        # Other services write to the same bucket or log group, and their records have none of these fields.
        is_ours = record.fields.keys() & {"time", "request", "modelId", "messages"}
        return _from_ours(record.fields, record.line) if is_ours else Skipped("notCalls")
    except Invalid as error:
        return Skipped("bad", str(error))


def log_seconds(first: float, last: float, calls: int) -> float:
    """How long some calls took to arrive, counting an average gap before the first."""
    return (last - first) * calls / (calls - 1) if calls > 1 else 0


def replying_model(fields: Json) -> str | None:
    """The model that a logged reply names. Claude's does on InvokeModel, and Converse's does not."""
    reply = dig(fields, "output", "outputBodyJson")
    name = dig(reply[0], "message", "model") if isinstance(reply, list) and reply else dig(reply, "model")
    return name if isinstance(name, str) else None


def _from_ours(fields: Json, line: int) -> Logged:
    time = _time(fields.get("time"), "time")
    body, tagged = _without_team(expect(fields.get("request"), dict, "request"))
    team = _team(expect(fields.get("team", tagged or "default"), str, "team"))
    model_id = expect(fields.get("modelId", body.get("model")), str, "modelId")
    first_byte = _seconds(fields.get("firstByteMs"))
    rewritten = partial(_with_request, fields | {"modelId": model_id})
    return Logged(time, team, model_id, body, line, rewritten, first_byte, None, _region(fields), _billed(fields, body))


def _from_bedrock(fields: Json, line: int, find_body: BodyFinder) -> Logged | Skipped:
    if fields.get("errorCode"):
        return Skipped("failed")
    time, model_id = _time(fields.get("timestamp"), "timestamp"), expect(fields.get("modelId"), str, "modelId")
    body, path = dig(fields, "input", "inputBodyJson"), dig(fields, "input", "inputBodyS3Path")
    if body is None and isinstance(path, str):
        body = find_body(path)
    if body is None and _is_readable(fields, model_id, None):
        counts = (dig(fields, "input", name) for name in _TOKEN_COUNTS)
        return Skipped("missingBodies", tokens=sum(count for count in counts if isinstance(count, int)))
    if dig(body, "messages") is None or not _is_readable(fields, model_id, body):
        return Skipped("otherFormats")

    body, tagged = _without_team(body)
    # A caller's role stands for its team. The rest of the ARN names one session.
    role = "/".join(str(dig(fields, "identity", "arn") or "default").split("/")[:2])
    team = _team(str(dig(fields, "requestMetadata", TEAM_METADATA) or tagged or role))
    reply = dig(fields, "output", "outputBodyJson")
    metrics = dig(reply[-1] if isinstance(reply, list) and reply else reply, "amazon-bedrock-invocationMetrics")
    first_byte = _seconds(fields.get("firstByteMs", dig(metrics, "firstByteLatency")))
    latency = _number(dig(reply, "metrics", "latencyMs") or dig(metrics, "invocationLatency"))
    duration = latency / 1000 if latency and 0 < latency <= 1000 * MAX_CALL_SECONDS else None
    billed = _billed(reply, body) or _billed(_input_counts(fields), body)
    rewritten = partial(_with_input, fields)
    return Logged(time, team, model_id, body, line, rewritten, first_byte, duration, _region(fields), billed)


def _team(name: str) -> str:
    """A team's name is in lower case. A role's ARN is left as it is."""
    return name if name.startswith("arn:") else name.strip().lower()


def _input_counts(fields: Json) -> Json | None:
    """A record's own counts, as a reply gives them. Without either cache count, it may predate them."""
    uncached, read, write = (dig(fields, "input", name) for name in _TOKEN_COUNTS)
    counts = {"inputTokens": uncached, "cacheReadInputTokens": read, "cacheWriteInputTokens": write, "outputTokens": 0}
    return None if read is write is None else {"usage": counts}


def _billed(reply: Any, body: Json) -> Usage | None:
    """From a reply's `usage`, in either dialect. Writes of unstated TTL are for 1h if the request asks for that."""
    for meter in (ConverseMeter(), MessagesMeter()) if dig(reply, "usage") else ():
        meter.whole(reply)
        if usage := meter.usage:
            is_hour = usage.write and not meter.ttls_reported and b'"ttl":"1h"' in dumps(body)
            return replace(usage, write_5m=0, write_1h=usage.write) if is_hour else usage
    return None


def _is_readable(fields: Json, model_id: str, body: Json | None) -> bool:
    """Whether the body is Converse or Messages. Other models' own formats can have `messages` too."""
    if str(fields.get("operation", "Converse")).startswith("Converse"):
        return True
    if re.search(r"claude|amazon\.nova-(?!canvas|reel|.*embed)", model_id):
        return True
    is_opaque = "application-inference-profile" in model_id or "provisioned-model" in model_id
    return is_opaque if body is None else bool(body.keys() & {"anthropic_version", "inferenceConfig"})


def _without_team(body: Json) -> tuple[Json, Any]:
    """The gateway adds the team to `requestMetadata` on the way out, and would refuse it on the way in."""
    if (team := dig(body, "requestMetadata", TEAM_METADATA)) is None:
        return body, None
    return body | {"requestMetadata": without(body["requestMetadata"], TEAM_METADATA)}, team


def _with_request(fields: Json, body: Json) -> bytes:
    return dumps(fields | {"request": _tagged_like(fields["request"], body)})


def _with_input(fields: Json, body: Json) -> bytes:
    given = fields["input"]
    return dumps(fields | {"input": given | {"inputBodyJson": _tagged_like(given.get("inputBodyJson"), body)}})


def _tagged_like(original: Any, body: Json) -> Json:
    """Puts back the team that `_without_team` took out."""
    if (team := dig(original, "requestMetadata", TEAM_METADATA)) is None:
        return body
    return body | {"requestMetadata": (body.get("requestMetadata") or {}) | {TEAM_METADATA: team}}


def _region(fields: Json) -> str | None:
    return None if fields.get("region") is None else expect(fields["region"], str, "region")


def _number(value: Any) -> float | None:
    if isinstance(value, msgspec.Raw):
        return float(bytes(value))
    return value if type(value) is int else None


def _seconds(milliseconds: Any) -> float | None:
    if milliseconds is None:
        return None
    if (number := _number(milliseconds)) is None or not 0 <= number <= 1000 * MAX_CALL_SECONDS:
        raise Invalid(f"firstByteMs must be a number from 0 to {1000 * MAX_CALL_SECONDS:,}.")
    return number / 1000


def _time(value: Any, name: str) -> float:
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if (number := _number(value)) is not None and 0 <= number < 1000 * _YEAR_5000:
            return float(number if number < _YEAR_5000 else number / 1000)
    except ValueError:
        pass
    raise Invalid(f"{name} must be ISO 8601, such as 2026-12-01T09:00:00Z, or seconds or milliseconds since 1970.")
