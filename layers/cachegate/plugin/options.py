"""A call's options: the keyword arguments of `attach`, and any in its `requestMetadata`, which win."""

import json
from collections.abc import Mapping
from typing import Any

from botocore.exceptions import ParamValidationError

from cachegate.dialects.request import without
from cachegate.errors import Invalid
from cachegate.jsontext import loads
from cachegate.planning.options import PREFIX, Options

_KEYWORDS = ("cache", "ttl", "split", "hold", "normalize", "workload")
_GATEWAY_ONLY = ("cachegate-prompt", "cachegate-upstream")


def default_options(keywords: Mapping[str, str | int | None]) -> dict[str, str]:
    if unknown := keywords.keys() - _KEYWORDS:
        raise TypeError(f"attach() has no option {min(unknown)!r}. The options are {', '.join(_KEYWORDS)}.")
    values = {PREFIX + name: str(value) for name, value in keywords.items() if value is not None}
    try:
        Options.parse(values)
    except Invalid as error:
        raise ValueError(str(error)) from None
    return values


def take_options(params: dict[str, Any], defaults: Mapping[str, str]) -> Options:
    """Removes ours from a call's parameters. A wrong one fails the call, as any wrong parameter does in boto3."""
    metadata = given = params.get("requestMetadata")
    try:
        if isinstance(given, str) and PREFIX in given:  # InvokeModel takes it as JSON.
            metadata = loads(given)
        names = [name for name in metadata if str(name).startswith(PREFIX)] if isinstance(metadata, dict) else []
        if needs_gateway := set(names).intersection(_GATEWAY_ONLY):
            raise Invalid(f"{min(needs_gateway)} needs a gateway, and does not work through cachegate.attach().")
        if not (names and metadata):
            return Options.parse(defaults)
        options = Options.parse({**defaults, **{name: metadata[name] for name in names}})
    except Invalid as error:
        raise ParamValidationError(report=f"requestMetadata: {error}") from None
    del params["requestMetadata"]
    if kept := without(metadata, *names):
        params["requestMetadata"] = kept if metadata is given else json.dumps(kept)
    return options
