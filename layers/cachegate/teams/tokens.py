"""Verifies a JWT, and finds the identities that it matches.

Only a call with a token imports this module, so a gateway that sees only keys never loads PyJWT and cryptography.
"""

import hashlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jwt
import msgspec
from cachetools import LRUCache

from cachegate.errors import Forbidden, Unauthenticated
from cachegate.storage.table import Clock
from cachegate.teams.identities import MAX_CLAIM, Identity, matches, may_fetch
from cachegate.teams.issuers import ALGORITHMS, Issuer

MAX_TOKENS = 4096
MAX_LIFETIME = 24 * 3600
CLOCK_SKEW = 60

_MALFORMED = "The token is not a well-formed JWT with the claims iss, sub, exp, and aud or client_id."
_GROUPS_LEFT_OUT = " Entra left the groups out, because there are too many. An app role has no such limit."


class _Claims(msgspec.Struct):
    iss: str
    sub: str
    aud: str | list[str]
    exp: float
    nbf: float = 0


@dataclass(frozen=True, slots=True)
class _Token:
    """A token's claims, and the results of checking it."""

    claims: _Claims
    key_id: str | None
    verified_by: jwt.PyJWK | None = None
    matched_in: Sequence[Identity] = ()
    """The issuer's identities when `matched` was worked out. When they are read again, it is matched again."""
    matched: Sequence[Identity] = ()


class TokenVerifier:
    """Safe to share between threads. A signature is verified again only after its issuer's keys are fetched again."""

    def __init__(self, clock: Clock, *, loopback: bool) -> None:
        self._clock, self._loopback = clock, loopback
        self._lock = threading.Lock()
        self._issuers: dict[tuple[str, str | None], Issuer] = {}
        self._verified: LRUCache[bytes, _Token] = LRUCache(MAX_TOKENS)

    def verify(self, text: str, listed: Mapping[str, Sequence[Identity]]) -> tuple[str, Sequence[Identity]]:
        """The token's subject, and the identities that it matches. `listed` has every identity, by issuer."""
        digest = hashlib.sha256(text.encode()).digest()
        with self._lock:
            token = self._verified.get(digest)
        token = token or _read(text)
        identities = listed.get(token.claims.iss, ())
        key = self._issuer(identities).key(token.key_id)
        if key is not token.verified_by:
            _verify_signature(text, key)
        _check_times(token.claims, self._clock())
        if identities is not token.matched_in or key is not token.verified_by:
            # The other claims are read again and not kept, since a person's groups can take 10 KB.
            matched = _match(token.claims, jwt.decode(text, options={"verify_signature": False}), identities)
            token = replace(token, verified_by=key, matched_in=identities, matched=matched)
            with self._lock:
                self._verified[digest] = token
        return token.claims.sub, token.matched

    def _issuer(self, identities: Sequence[Identity]) -> Issuer:
        if not identities:
            raise Unauthenticated(
                "The token's issuer is not one that this gateway trusts. Ask its operator to list it."
            )
        url, jwks_uri = address = identities[0].issuer, identities[0].jwks_uri
        if not may_fetch(jwks_uri or url, loopback=self._loopback):
            raise Unauthenticated("The token's issuer does not use HTTPS, which only a local server allows.")
        with self._lock:
            if address not in self._issuers:
                self._issuers[address] = Issuer(url, jwks_uri, self._clock)
            return self._issuers[address]


def _read(text: str) -> _Token:
    """Nothing that it returns is verified yet."""
    try:
        parts = jwt.decode_complete(text, options={"verify_signature": False})
        # Cognito's access tokens have no audience. API Gateway too takes the app client for it.
        claims = msgspec.convert({"aud": parts["payload"].get("client_id")} | parts["payload"], _Claims)
    except (jwt.PyJWTError, ValueError, RecursionError, msgspec.ValidationError):
        raise Unauthenticated(_MALFORMED) from None
    if parts["header"].get("alg") not in ALGORITHMS:
        raise Unauthenticated(f"The token must be signed with one of {', '.join(ALGORITHMS)}.")
    if not (0 < len(claims.sub) <= MAX_CLAIM and claims.sub.isprintable()):
        raise Unauthenticated(f"The token's subject must be 1 to {MAX_CLAIM:,} printable characters.")
    return _Token(claims, parts["header"].get("kid"))


def _verify_signature(text: str, key: jwt.PyJWK) -> None:
    """Only the signature, whose result is cached. `_check_times` runs on every call."""
    try:
        jwt.PyJWS().decode(text, key, algorithms=[key.algorithm_name])
    except jwt.PyJWTError:
        raise Unauthenticated("The token's signature is not valid.") from None


def _check_times(claims: _Claims, now: float) -> None:
    # Each is written so that NaN fails it.
    if not now < claims.exp:
        raise Unauthenticated("The token has expired. Get a new one, and refresh it before it ends.")
    if not claims.nbf <= now + CLOCK_SKEW:
        raise Unauthenticated("The token is not valid yet.")
    if not claims.exp <= now + MAX_LIFETIME + CLOCK_SKEW:
        raise Unauthenticated(f"The token lasts more than {MAX_LIFETIME // 3600} hours. Get one that ends sooner.")


def _match(claims: _Claims, payload: Mapping[str, Any], identities: Sequence[Identity]) -> list[Identity]:
    """The messages may quote the claims, since the signature has shown that the issuer wrote them."""
    audiences = [claims.aud] if isinstance(claims.aud, str) else claims.aud
    of_subject = [identity for identity in identities if matches(identity.subject, claims.sub)]
    if not of_subject:
        raise Unauthenticated(f"No team has the token's subject, {claims.sub!a}. Ask the gateway's operator to add it.")
    of_claims = [identity for identity in of_subject if not identity.missing_claims(payload)]
    if not of_claims:
        names = sorted({name for identity in of_subject for name in identity.missing_claims(payload)})
        advice = _GROUPS_LEFT_OUT if "_claim_names" in payload or "hasgroups" in payload else ""
        raise Unauthenticated(
            f"No team has the token's value of {' or '.join(map(ascii, names))}. "
            f"Ask the gateway's operator to add it.{advice}"
        )
    matched = [identity for identity in of_claims if identity.audience in audiences]
    if not matched:
        raise Unauthenticated(f"The token is for another audience. Get one for {of_claims[0].audience!a}.")
    if len(teams := sorted({identity.team for identity in matched})) > 1:
        raise Forbidden(
            f"The token fits the teams {' and '.join(teams)}, and a call belongs to one. Ask the gateway's operator "
            "to give each its own audience, and get a token for just one of them."
        )
    return matched
