"""Bedrock's data retention modes, which each account sets for each Region, and the rule that failover keeps.

The modes and their order are from https://docs.aws.amazon.com/bedrock/latest/userguide/data-retention.html.
"""

import time

from cachegate.background import ReadFailed
from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.client import BedrockClient
from cachegate.jsontext import loads

MODES = ("none", "default", "aws_review", "provider_data_share")
"""From the least retention to the most."""
READ_SECONDS = 2
_UNSET = "inherit"


def read_mode(bedrock: BedrockClient) -> str:
    reply = bedrock.data_retention(time.monotonic() + READ_SECONDS)
    body = reply.read()
    if reply.status not in (200, 404):  # Where the operation does not exist, no mode can have been set.
        raise ReadFailed(f"{bedrock.region}: {CallError.of_reply(reply.status, reply.headers, body).type}")
    mode = loads(body)["mode"] if reply.status == 200 else _UNSET
    return "default" if mode == _UNSET else str(mode)


def allows(first: str | None, other: str | None, setting: str | None, *, model_is_retained: bool) -> bool:
    """Whether text may go from the first upstream to the other, by their modes and the setting `max_retention`.

    None is a mode that could not be read. It is taken for the worst case, unless no mode lets Bedrock keep this model's
    prompts: then it is taken for `default`, so that an outage or a missing permission does not end failover.
    """
    least, most = (MODES[0], MODES[-1]) if model_is_retained else ("default", "default")
    limit = max(_rank(first or least), _rank(setting or MODES[0]))
    return _rank(other or most) <= limit


def _rank(mode: str) -> int:
    """A mode that AWS has added since may retain anything."""
    return MODES.index(mode) if mode in MODES else len(MODES) - 1
