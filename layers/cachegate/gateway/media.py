"""Keeps a team from naming another team's media in S3, which Bedrock would read with the gateway's own rights."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from cachegate.dialects.resources import s3_uris
from cachegate.errors import Forbidden
from cachegate.gateway.model_call import ModelCall
from cachegate.jsontext import dumps, loads

_MAY_NAME_S3 = re.compile(rb"[sS]3:|\\u00[357]")
_S3_VALUE = re.compile(r'(?<!\\)"(s3://[^"]*)"', re.IGNORECASE)


def check_owner(call: ModelCall, team_media: Mapping[str, Sequence[str]]) -> None:
    """`team_media` has the places that belong to one team. One that took a deleted team's name is `NAME~1` there."""
    if not _MAY_NAME_S3.search(call.body):
        return
    namespace = call.caller.namespace
    # Of two places that contain an object, the inner one's team has it.
    owners = sorted(((place, team) for team, places in team_media.items() for place in places), reverse=True)
    for uri in _named(call):
        path = uri[len("s3://") :]
        for spelling in (path, posixpath.normpath(unquote(path))):
            if next((team for place, team in owners if f"s3://{spelling}/".startswith(place)), namespace) != namespace:
                raise Forbidden(
                    "The request names media in S3 that belongs to another team. Use your own team's place, or ask "
                    f"the gateway's operator to list this one for {namespace} in `bedrock.team_media`."
                )


def _named(call: ModelCall) -> Iterable[str]:
    """In a body of a format that the gateway does not know, any value may name media."""
    body = loads(call.body)
    return s3_uris(body) if call.plan_input else _S3_VALUE.findall(dumps(body).decode())
