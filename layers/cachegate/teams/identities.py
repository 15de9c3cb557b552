"""Which tokens belong to which team: each identity names an issuer, an audience, a pattern of subjects, and any claims.

All teams' identities are one item in the registry. So one conditional write keeps two teams from claiming a subject,
and a token from an unlisted issuer costs no read of its own.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Any
from urllib.parse import urlsplit

import msgspec

from cachegate.errors import Invalid
from cachegate.storage.table import Item, Key, Put
from cachegate.teams import public_issuers
from cachegate.teams.directory import FORMAT
from cachegate.teams.keys import check_grant

ITEM = Key("identities")
MAX_IDENTITIES = 1000
MAX_CLAIM = 1024

_URL = r"https?://[A-Za-z0-9.-]+(:\d{1,5})?(/[\w.~%/:@+=,-]*)?"
_LOOPBACK = ("127.0.0.1", "localhost")
_SPACED_LISTS = ("scope", "scp")
"""OAuth writes these lists as one text."""


@dataclass(frozen=True, slots=True)
class Identity:
    team: str
    issuer: str
    audience: str
    subject: str
    """`*` stands for any text."""
    scopes: tuple[str, ...] = ("invoke",)
    defaults: Mapping[str, str] = field(default_factory=dict)
    jwks_uri: str | None = None
    """Where the issuer's keys are, if discovery cannot be used."""
    generation: int = 0
    claims: Mapping[str, str] = field(default_factory=dict)
    """Other claims that a token must have. One that is a list must contain the value."""

    def __str__(self) -> str:
        more = [f"{name}={value}" for name, value in sorted(self.defaults.items())]
        more += [f"keys at {self.jwks_uri}"] if self.jwks_uri else []
        who = " with ".join([self.subject, *(f"{name}={value}" for name, value in sorted(self.claims.items()))])
        return f"{who} from {self.issuer} for {self.audience} ({', '.join([*self.scopes, *more])})"

    def missing_claims(self, payload: Mapping[str, Any]) -> list[str]:
        return [name for name, value in self.claims.items() if value not in _values(name, payload.get(name))]

    def why_public(self) -> str | None:
        return public_issuers.refusal(self.issuer, self.subject, self.claims)


def claim_text(value: Any) -> str:
    """A number, true or false is compared as JSON spells it, since issuers differ on whether to quote one."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _values(name: str, claim: Any) -> list[str]:
    if isinstance(claim, str) and name in _SPACED_LISTS:
        return claim.split()
    return [claim_text(each) for each in (claim if isinstance(claim, list) else [claim]) if each is not None]


def matches(pattern: str, subject: str) -> bool:
    return fnmatchcase(subject, pattern.replace("[", "[[]").replace("?", "[?]"))


def overlap(first: str, second: str) -> bool:
    """Whether some subject matches both patterns."""
    if "*" not in first or "*" not in second:
        return matches(second, first) if "*" not in first else matches(first, second)
    # A `*` can match the whole middle of the other pattern, so only their starts and their ends can conflict.
    (start, *_, end), (other_start, *_, other_end) = first.split("*"), second.split("*")
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))


def check(identity: Identity, *, loopback: bool) -> None:
    """`loopback` allows plain HTTP to this machine."""
    for url in (identity.issuer, *([] if identity.jwks_uri is None else [identity.jwks_uri])):
        if len(url) > MAX_CLAIM or not re.fullmatch(_URL, url, re.ASCII) or not may_fetch(url, loopback=loopback):
            raise Invalid(
                f"{url[:200]!r} must be an https URL with no query. Only a local server takes http, on 127.0.0.1."
            )
    if "/.well-known/" in identity.issuer:
        raise Invalid("The issuer is a token's `iss` claim, so leave out /.well-known/ and what follows it.")
    if ".tokens.sts." in identity.issuer and ":assumed-role/" in identity.subject:
        raise Invalid(
            "STS's tokens name the role, as arn:aws:iam::ACCOUNT:role/NAME. `cachegate token --json` shows it."
        )
    claims = [("name or value of a claim", text) for claim in identity.claims.items() for text in claim]
    for name, text in [("audience", identity.audience), ("subject", identity.subject), *claims]:
        if not (0 < len(text) <= MAX_CLAIM and text.isprintable() and text == text.strip()):
            raise Invalid(f"The {name} must be 1 to {MAX_CLAIM:,} printable characters, with no space at either end.")
        if "*" in text and name != "subject":
            raise Invalid("Only the subject may contain a *.")
    if reason := identity.why_public():
        raise Invalid(reason)
    check_grant(identity.scopes, identity.defaults)


def may_fetch(url: str, *, loopback: bool) -> bool:
    address = urlsplit(url)
    return address.scheme == "https" or (loopback and address.scheme == "http" and address.hostname in _LOOPBACK)


def read_identities(item: Item | None) -> list[Identity]:
    stored = [(item or {}).get(name, "[]") for name in ("identities", "with_claims")]
    return [identity for text in stored for identity in msgspec.json.decode(text, type=list[Identity])]


def identities_put(identities: Sequence[Identity], replaced: Item | None) -> Put:
    """Checks them against each other, and returns a write that fails if their item has changed since `replaced`."""
    if len(identities) > MAX_IDENTITIES:
        raise Invalid(f"There would be {len(identities):,} identities, and the limit is {MAX_IDENTITIES:,}. Use *.")
    for same_issuer in by_issuer(identities).values():
        _check_together(same_issuer)
    revision = replaced["revision"] if replaced else None
    item: Item = {"v": FORMAT, "revision": (revision or 0) + 1}
    # Apart, because an earlier release would ignore the claims, and admit every subject that fits.
    for name, has_claims in (("identities", False), ("with_claims", True)):
        item[name] = msgspec.json.encode([each for each in identities if bool(each.claims) == has_claims]).decode()
    return Put(ITEM, item, expect={"revision": revision})


def by_issuer(identities: Iterable[Identity]) -> dict[str, list[Identity]]:
    groups: dict[str, list[Identity]] = {}
    for identity in identities:
        groups.setdefault(identity.issuer, []).append(identity)
    return groups


def _check_together(same_issuer: Sequence[Identity]) -> None:
    for one, other in combinations(same_issuer, 2):
        if one.jwks_uri != other.jwks_uri:
            raise Invalid(f"Every identity from {one.issuer} must have the same jwks_uri, or none.")
        # Different audiences do not keep them apart, since one token may name several.
        if one.team != other.team and _conflict(one, other):
            raise Invalid(
                f"A subject from {one.issuer} could match both {one.subject!r} of the team {one.team} and "
                f"{other.subject!r} of the team {other.team}. Narrow one of them, by its subject or its claims."
            )


def _conflict(one: Identity, other: Identity) -> bool:
    """Different claims keep two identities apart, unless every token of the one would match the other too."""
    if one.claims == other.claims:
        return overlap(one.subject, other.subject)
    return any(
        wide.claims.items() <= narrow.claims.items() and matches(wide.subject, narrow.subject)
        for wide, narrow in ((one, other), (other, one))
    )
