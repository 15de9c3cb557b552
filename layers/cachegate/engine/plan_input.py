"""Gathers a call's options from its key, its headers and its body."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cachegate.dialects.dialect import Dialect
from cachegate.dialects.request import dig, expect, without
from cachegate.errors import Invalid
from cachegate.jsontext import Json, loads
from cachegate.planning.model import Model
from cachegate.planning.options import PREFIX, Options

TEAM_METADATA = "cachegate-team"
_VARIABLES = "x-cachegate-variables"
_CLAUDE_CODE_ID = "x-claude-code-session-id"
_MOST_METADATA = 16


@dataclass(frozen=True, slots=True)
class PlanInput:
    """What a caller asked for, before any stored prompt or cache point is added."""

    team: str
    model: Model
    dialect: Dialect
    body: Json
    options: Options = field(default_factory=Options)
    variables: Mapping[str, str] = field(default_factory=dict)
    guarded: bool = False
    """The call names a guardrail."""
    planning: bool = True
    """False when the operator has turned planning off for the team."""
    holdout: int = 0
    """The percentage of the team's conversations that is served as sent, to measure the saving against."""

    @property
    def may_be_cut(self) -> bool:
        """A guardrail judges each block, so a cut could change its verdict."""
        return self.model.spec.caching == "points" and not self.guarded


def read_options(defaults: Mapping[str, str], headers: Mapping[str, str], metadata: Any) -> Options:
    """`requestMetadata` wins over a header, and a header over the key's default."""
    values = dict(defaults)
    if session := headers.get(_CLAUDE_CODE_ID):
        values["cachegate-conversation"] = session
    ours = [name for name in headers if name.startswith(f"x-{PREFIX}") and name != _VARIABLES]
    values |= {name[2:]: _header_bytes(headers[name]).decode(errors="replace") for name in ours}
    given = {} if metadata is None else expect(metadata, dict, "requestMetadata")
    return Options.parse(values | {name: value for name, value in given.items() if name.startswith(PREFIX)})


def with_team(metadata: Json | None, team: str) -> Json:
    """The caller's own `requestMetadata`, and the team where there is room, for Bedrock's invocation logs."""
    kept = {name: value for name, value in (metadata or {}).items() if not name.startswith(PREFIX)}
    return kept | {TEAM_METADATA: team} if len(kept) < _MOST_METADATA else kept


def plan_input_of(
    team: str, model: Model, dialect: Dialect, body: Json, options: Options, headers: Mapping[str, str]
) -> PlanInput:
    """Without a stored prompt, `promptVariables` are for Bedrock, and stay in the body."""
    guarded = bool(body.get("guardrailConfig") or headers.get("x-amzn-bedrock-guardrailidentifier"))
    if not options.prompt:
        return PlanInput(team, model, dialect, body, options, guarded=guarded)
    given = _header_json(headers, _VARIABLES) | expect(body.get("promptVariables") or {}, dict, "promptVariables")
    variables = {name: value if isinstance(value, str) else dig(value, "text") for name, value in given.items()}
    for name, value in variables.items():
        if not isinstance(value, str):
            raise Invalid(f'promptVariables: {name[:64]!a} must be a string, or {{"text": STRING}}.')
    return PlanInput(team, model, dialect, without(body, "promptVariables"), options, variables, guarded)


def header_metadata(headers: Mapping[str, str]) -> Json:
    """InvokeModel carries `requestMetadata` in a header."""
    return _header_json(headers, "x-amzn-bedrock-request-metadata")


def _header_bytes(value: str) -> bytes:
    """Header values are decoded as Latin-1, so this gives back the bytes that were sent."""
    return value.encode("latin-1", "replace")


def _header_json(headers: Mapping[str, str], name: str) -> Json:
    try:
        value = loads(_header_bytes(headers.get(name, "{}")))
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None
    return expect(value, dict, name)
