"""Finds the team behind a call's API key or token.

What is read from the registry is trusted for a minute, and read again in the background long before that, so what is
in steady use never waits. Past the minute a call waits for the registry, and fails without it.
"""

import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from cachetools import LRUCache

from cachegate.background import CachedRead, Freshness
from cachegate.errors import Conflict, Forbidden, RequestError, Unauthenticated
from cachegate.storage.table import Clock, Item, Key, Put, Table
from cachegate.teams import directory, identities, keys
from cachegate.teams.directory import Limits, Team
from cachegate.teams.identities import Identity
from cachegate.teams.keys import ApiKey, KeyBudget, Scope

if TYPE_CHECKING:
    from cachegate.teams.tokens import TokenVerifier

T = TypeVar("T")

FRESHNESS = Freshness(refresh_after=20, stale_after=60)
WAIT_SECONDS = 3.0
MAX_KEYS = 4096

TEAM_DELETED = "The team {team} was deleted, and that ended its keys and identities."
KEY_ENDED = "The key {id} is {status}. Ask the gateway's operator for a new one."

_JWT = re.compile(r"e[yw][\w-]{1,4096}\.[\w-]{1,16384}\.[\w-]{0,2048}", re.ASCII)
_READ_FAILED = "A key, an identity or a team could not be read"
_NO_REGISTRY = "The caller cannot be checked just now, because the registry is not answering. Try again."
_UNKNOWN = "The key is not known. Check that it is whole, and that it belongs to this gateway."
_MISSING = "Send a Cachegate key or token, as `Authorization: Bearer KEY` or `x-api-key: KEY`."
_GET_A_TOKEN = (
    "`cachegate token` prints one for your AWS role, and docs/how-to/identities.md shows how an SDK refreshes it."
)
_SIGV4 = (
    "The call is signed with SigV4, which the gateway cannot verify. Send a token or a key as a bearer token "
    f"instead: AWS SDKs do so when AWS_BEARER_TOKEN_BEDROCK holds one. {_GET_A_TOKEN}"
)


@dataclass(frozen=True, slots=True)
class Caller:
    team: str
    key_id: str = ""
    """Empty for a caller with a token."""
    scopes: frozenset[str] = frozenset({"invoke", "manage"})
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Values by option name, such as `cachegate-ttl`."""
    limits: Limits = field(default_factory=Limits)
    planning: bool = True
    """False when the operator's switch is off, for this team or for all."""
    holdout: int = 0
    """The percentage of the team's conversations that are served as sent."""
    role: str | None = None
    """The ARN of the team's own role for Bedrock."""
    subject: str | None = None
    """The `sub` claim, for a caller with a token."""
    generation: int = 0
    """How many teams had this name before."""
    tags: tuple[str, ...] = ()
    """The names of the tags that the team keeps, in lower case."""
    own_usage: bool = False
    key_budget: KeyBudget | None = None

    @property
    def name(self) -> str:
        """Who called: the token's subject or the key's id."""
        return self.subject or self.key_id

    @property
    def namespace(self) -> str:
        return directory.namespace(self.team, self.generation)

    @property
    def usage_name(self) -> str:
        """What the team's records, totals and spending are stored under."""
        return self.namespace if self.own_usage else self.team

    def may_call(self, model_ids: Sequence[str]) -> bool:
        """`model_ids` are the ids of one model: as it was called, and what that resolves to."""
        allowed = self.limits.models
        return not allowed or any(fnmatchcase(model_id, pattern) for model_id in model_ids for pattern in allowed)


class _KeyAndTeam(NamedTuple):
    key: ApiKey
    team: Team


class Authenticator:
    def __init__(
        self,
        registry: Table,
        clock: Clock = time.time,
        fixed: Mapping[str, str] = {},
        *,
        max_key_days: int | None = None,
        loopback_issuers: bool = False,
    ) -> None:
        """`fixed` maps the secrets given to `cachegate serve` to their teams.

        They may invoke and manage, work without the registry, and ignore `max_key_days`.
        `loopback_issuers` allows an issuer on this machine that has no TLS.
        """
        self._registry, self._clock = registry, clock
        self._max_key_days, self._loopback_issuers = max_key_days, loopback_issuers
        self._lock = threading.Lock()
        self._fixed = {keys.digest(secret): self._fixed_entry(team, secret) for secret, team in fixed.items()}
        self._issued: LRUCache[str, CachedRead[_KeyAndTeam | None]] = LRUCache(MAX_KEYS)
        # Apart from the real keys, so that a flood of made-up ones cannot push those out.
        self._unverified: LRUCache[str, CachedRead[_KeyAndTeam | None]] = LRUCache(MAX_KEYS)
        self._identities = self._cached(self._read_identities)
        self._teams: dict[str, CachedRead[Team]] = {}
        self._verifier: TokenVerifier | None = None

    def authenticate(self, headers: Mapping[str, str], scope: Scope | None) -> Caller:
        """`headers` has lower-case names. Of two secrets, a known key is tried first, to spare the registry a read."""
        errors: list[RequestError] = []
        offered = _offered(headers)
        for secret in sorted(offered, key=lambda secret: not self._is_known(keys.digest(secret))):
            try:
                if caller := self._caller(secret):
                    return _with_scope(caller, scope)
            except RequestError as error:
                errors.append(error)
        if errors:
            raise max(errors, key=lambda error: error.status)  # A 403 or a 503 tells the caller more than a 401.
        if headers.get("authorization", "").lstrip().startswith("AWS4-"):
            raise Unauthenticated(_SIGV4)
        raise Unauthenticated(_UNKNOWN if offered else _MISSING)

    def _is_known(self, digest: str) -> bool:
        return digest in self._fixed or digest in self._issued

    def _caller(self, secret: str) -> Caller | None:
        """None for text that is neither a key nor a token."""
        digest = keys.digest(secret)
        if digest in self._fixed:
            return self._key_caller(self._fixed[digest].get(WAIT_SECONDS))
        if parts := keys.SECRET.fullmatch(secret):
            return self._key_caller(self._issued_key(digest, parts["team"]))
        return self._token_caller(secret) if _JWT.fullmatch(secret) else None

    def _issued_key(self, digest: str, team: str) -> _KeyAndTeam | None:
        if self._max_key_days == 0:
            raise Unauthenticated(f"This gateway takes no API keys. Send a token instead: {_GET_A_TOKEN}")
        with self._lock:
            entries = self._issued if digest in self._issued else self._unverified
            if digest not in entries:
                entries[digest] = self._cached(partial(self._read_key, digest, team))
            entry = entries[digest]
        if (found := entry.get(WAIT_SECONDS)) and entries is self._unverified:
            with self._lock:
                self._issued[digest] = self._unverified.pop(digest, entry)
        return found

    def _key_caller(self, found: _KeyAndTeam | None) -> Caller:
        if found is None:
            raise Unauthenticated(_UNKNOWN)
        key, team = found
        caller = _caller_in(team, key.generation)
        if (status := key.status(self._clock())) != "active":
            raise Unauthenticated(KEY_ENDED.format(id=key.id, status=status))
        return replace(caller, key_id=key.id, scopes=key.scopes, defaults=key.defaults, key_budget=key.budget)

    def _token_caller(self, token: str) -> Caller:
        subject, matched = self._token_verifier().verify(token, self._identities.get(WAIT_SECONDS))
        name = matched[0].team
        with self._lock:
            if name not in self._teams:
                self._teams[name] = self._cached(partial(self._read_team, name))
        return replace(
            _caller_in(self._teams[name].get(WAIT_SECONDS), matched[0].generation),
            subject=subject,
            scopes=frozenset(scope for identity in matched for scope in identity.scopes),
            defaults={option: value for identity in matched for option, value in identity.defaults.items()},
        )

    def _token_verifier(self) -> "TokenVerifier":
        from cachegate.teams.tokens import TokenVerifier  # Slow to import, and calls with keys do without it.

        with self._lock:
            self._verifier = self._verifier or TokenVerifier(self._clock, loopback=self._loopback_issuers)
            return self._verifier

    def _cached(self, read: Callable[[], T]) -> CachedRead[T]:
        return CachedRead(read, self._clock, FRESHNESS, _READ_FAILED, unavailable=_NO_REGISTRY)

    def _read_key(self, digest: str, name: str) -> _KeyAndTeam | None:
        wanted = [keys.item_key(digest), directory.team_key(name), directory.SWITCH]
        item, *team_items = directory.read_all(self._registry, wanted)
        if item is None:
            return None
        return _KeyAndTeam(keys.read_key(digest, item).capped(self._max_key_days), _team(name, *team_items))

    def _read_team(self, name: str) -> Team:
        return _team(name, *directory.read_all(self._registry, [directory.team_key(name), directory.SWITCH]))

    def _read_identities(self) -> Mapping[str, Sequence[Identity]]:
        [item] = directory.read_all(self._registry, [identities.ITEM])
        # An earlier release may have stored one that admits the public.
        return identities.by_issuer(each for each in identities.read_identities(item) if not each.why_public())

    def _fixed_entry(self, name: str, secret: str) -> CachedRead[_KeyAndTeam]:
        """A secret is good for the generation of its team that it was first used with, even after a restart."""
        first_use = Key("fixed", keys.digest(f"{name}={secret}"))
        wanted = [directory.team_key(name), directory.SWITCH, first_use]

        def read() -> _KeyAndTeam:
            item, switch, used = directory.read_all(self._registry, wanted)
            if item is None:
                with suppress(Conflict):  # Entered in the directory, so that observers and operators find the team.
                    directory.create_team(self._registry, Team(name), by="cachegate serve")
            team = _team(name, item, switch)
            if used is None and not team.deleted:
                self._registry.write([Put(first_use, {"v": directory.FORMAT, "generation": team.generation})])
            return _with_fixed_key(team, used["generation"] if used else team.generation)

        # Calls that come during the first read all wait for it, since without it they would have no limits.
        freshness = FRESHNESS._replace(retry_after=WAIT_SECONDS)
        return CachedRead(read, self._clock, freshness, _READ_FAILED, default=_with_fixed_key(Team(name), 0))


def _offered(headers: Mapping[str, str]) -> list[str]:
    """Some clients send both headers, with a placeholder or another service's key in one of them."""
    scheme, _, token = headers.get("authorization", "").strip().partition(" ")
    values = [token if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
    return list(dict.fromkeys(filter(None, map(str.strip, values))))


def _team(name: str, item: Item | None, switch: Item | None) -> Team:
    """The stored team, with its planning off if the operator has turned it off for all teams."""
    team = directory.read_team(name, item)
    return replace(team, planning=team.planning and directory.read_switch(switch))


def _caller_in(team: Team, generation: int) -> Caller:
    """What a caller has from its team. `generation` is the one that its key or identity was made for."""
    if team.deleted or team.generation != generation:
        raise Unauthenticated(TEAM_DELETED.format(team=team.name))
    return Caller(
        team.name,
        limits=team.limits,
        planning=team.planning,
        holdout=team.holdout,
        role=team.role,
        generation=generation,
        tags=team.tags,
        own_usage=team.own_usage,
    )


def _with_scope(caller: Caller, scope: Scope | None) -> Caller:
    if scope and scope not in caller.scopes:
        who = f"subject {caller.subject!a}" if caller.subject else f"key {caller.key_id}"
        raise Forbidden(f"The {who} lacks the scope `{scope}`. Ask the gateway's operator for it.")
    return caller


def _with_fixed_key(team: Team, generation: int) -> _KeyAndTeam:
    # A key's id is shown and stored. It is usually part of the secret's hash, from which a weak secret can be guessed.
    return _KeyAndTeam(ApiKey("fixed", team.name, frozenset({"invoke", "manage"}), generation=generation), team)
