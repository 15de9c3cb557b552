"""API keys in the registry. A key's secret is shown once, and only its SHA-256 is kept.

A secret reads `cg_TEAM_RANDOM`. Naming the team lets one read fetch the key and the team's limits together.
"""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, get_args

from cachegate.errors import Conflict, Invalid, NotFound
from cachegate.planning.options import Options
from cachegate.storage.table import Item, Key, Put, Table
from cachegate.teams import history
from cachegate.teams.directory import FORMAT, NAME, as_text, check_budget, find_team
from cachegate.teams.history import UNKNOWN_AUTHOR

Scope = Literal["invoke", "manage", "read", "observe"]
SCOPES: tuple[Scope, ...] = get_args(Scope)

SECRET = re.compile(f"cg_(?P<team>{NAME})_[0-9a-f]{{48}}")
ID_LENGTH = 12
MAX_NOTE = 200
DAY = 86400
MAX_DAYS_VARIABLE = "CACHEGATE_MAX_KEY_DAYS"


class KeyBudget(NamedTuple):
    """A key's own monthly budget, inside its team's."""

    usd: float
    id: str
    """The id of the key that it was set on. That key's replacements share it, so a rotation does not reset it."""


@dataclass(frozen=True, slots=True)
class ApiKey:
    digest: str
    team: str
    scopes: frozenset[str]
    defaults: Mapping[str, str] = field(default_factory=dict)
    note: str = ""
    created: int = 0
    ends: int | None = None
    revoked: bool = False
    lifetime: int | None = None
    """In seconds. A rotation ends the key early, but leaves this as it is."""
    generation: int = 0
    """The generation of its team that it was made for."""
    budget: KeyBudget | None = None

    @property
    def id(self) -> str:
        return self.digest[:ID_LENGTH]

    def status(self, now: float) -> Literal["active", "expired", "revoked"]:
        if self.revoked:
            return "revoked"
        return "expired" if self.ends is not None and self.ends <= now else "active"

    def capped(self, max_days: int | None) -> "ApiKey":
        """The key with its end brought forward, if need be, to `max_days` after it was made."""
        if max_days is None:
            return self
        last = self.created + max_days * DAY
        return replace(self, ends=last if self.ends is None else min(self.ends, last))


def max_days(environment: Mapping[str, str]) -> int | None:
    """How long a deployment's settings let a key last. 0 forbids keys, and None is no limit."""
    text = environment.get(MAX_DAYS_VARIABLE, "").strip()
    if text and not text.isdecimal():
        raise Invalid(f"{MAX_DAYS_VARIABLE} must be a whole number of days.")
    return int(text) if text else None


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="backslashreplace")).hexdigest()


def item_key(digest: str) -> Key:
    return Key("keys", digest)


def create_key(
    registry: Table,
    team: str,
    now: float,
    *,
    scopes: Iterable[str] = ("invoke",),
    defaults: Mapping[str, str] = {},
    note: str = "",
    budget: float | None = None,
    ends: int | None = None,
    max_days: int | None = None,
    by: str = UNKNOWN_AUTHOR,
) -> tuple[ApiKey, str]:
    """The key and its secret."""
    scopes = frozenset(scopes)
    check_grant(scopes, defaults)
    if len(note) > MAX_NOTE or not note.isprintable():
        raise Invalid(f"A note is one line of at most {MAX_NOTE} printable characters.")
    template = ApiKey("", team, scopes, dict(defaults), note, generation=find_team(registry, team).generation)
    key, secret = _issue(template, now, ends, max_days)
    key = _with_budget(key, budget)
    details = [f"scopes: {', '.join(sorted(scopes))}", _ending(key), *map(": ".join, defaults.items())]
    details += [f"budget: {as_text(budget)}"] if key.budget else []
    details += [f"note: {note}"] if note else []
    registry.transact([_put(key), history.entry(by, team, "create key", "; ".join(details), key.id)])
    return key, secret


def check_grant(scopes: Collection[str], defaults: Mapping[str, str]) -> None:
    """Checks what a key or an identity gives its callers."""
    if not scopes or not set(scopes) <= set(SCOPES):
        raise Invalid(f"Give one or more of the scopes {', '.join(SCOPES)}, and no other.")
    Options.parse(defaults)


def list_keys(registry: Table, team: str | None = None) -> list[ApiKey]:
    """One team's keys, or else every key, those of deleted teams too."""
    keys = [read_key(key.sk, item) for key, item in registry.query("keys")]
    if team is not None:
        generation = find_team(registry, team).generation
        keys = [key for key in keys if (key.team, key.generation) == (team, generation)]
    return sorted(keys, key=lambda key: (key.team, key.created))


def find_key(registry: Table, name: str) -> ApiKey:
    """By its id, or by its secret, which may be all that is known of a leaked key."""
    name = name.strip()
    prefix = digest(name) if SECRET.fullmatch(name) else name.lower()
    found = registry.query("keys", prefix) if re.fullmatch(f"[0-9a-f]{{{ID_LENGTH},64}}", prefix) else []
    if len(found) != 1:
        raise NotFound("There is no such key. `cachegate keys list` shows the ids.")
    return read_key(found[0][0].sk, found[0][1])


def rotate_key(
    registry: Table,
    name: str,
    now: float,
    overlap: int,
    ends: int | Literal["same"] | None = "same",
    *,
    max_days: int | None = None,
    by: str = UNKNOWN_AUTHOR,
) -> tuple[ApiKey, ApiKey, str]:
    """Returns the old key, which now lasts `overlap` seconds at most, its replacement, and the new secret.

    Unless `ends` says otherwise, the replacement has as long a lifetime as the old key was given, up to `max_days`.
    """
    old = _unrevoked(registry, name)
    if ends == "same":
        ends = None if old.lifetime is None else int(now) + old.lifetime
        ends = replace(old, created=int(now), ends=ends).capped(max_days).ends
    new, secret = _issue(old, now, ends, max_days)
    last = int(now) + overlap
    ending = replace(old, ends=last if old.ends is None else min(old.ends, last))
    detail = f"{_ending(ending)}; replaced by {new.id} ({_ending(new)})"
    _change(registry, old, ending, _put(new), history.entry(by, old.team, "rotate key", detail, old.id))
    return ending, new, secret


def expire_key(
    registry: Table, name: str, ends: int | None, now: float, *, max_days: int | None = None, by: str = UNKNOWN_AUTHOR
) -> ApiKey:
    """A new end in the future changes the lifetime that a replacement gets. Ending the key at once does not."""
    old = _unrevoked(registry, name)
    lifetime = None if ends is None else ends - old.created if ends > now else old.lifetime
    key = replace(old, ends=ends, lifetime=lifetime)
    if ends is None or ends > now:
        _check_lifetime(key, max_days)
    _change(registry, old, key, history.entry(by, key.team, "expire key", _ending(key), key.id))
    return key


def set_budget(registry: Table, name: str, usd: float | None, *, by: str = UNKNOWN_AUTHOR) -> ApiKey:
    old = _unrevoked(registry, name)
    key, detail = _with_budget(old, usd), f"budget: {as_text(old.budget and old.budget.usd)} -> {as_text(usd)}"
    _change(registry, old, key, history.entry(by, key.team, "change key", detail, key.id))
    return key


def revoke_key(registry: Table, name: str, *, by: str = UNKNOWN_AUTHOR) -> ApiKey:
    old = find_key(registry, name)
    key = replace(old, revoked=True)
    if not old.revoked:
        registry.transact([_put(key), history.entry(by, key.team, "revoke key", key=key.id)])
    return key


def read_key(digest: str, item: Item) -> ApiKey:
    return ApiKey(
        digest,
        item["team"],
        frozenset(item["scopes"].split()),
        json.loads(item["defaults"]),
        item["note"],
        item["created"],
        item.get("ends"),
        bool(item["revoked"]),
        _read_lifetime(item),
        item.get("generation", 0),
        KeyBudget(item["budget_micro_usd"] / 1e6, item["budget_id"]) if "budget_id" in item else None,
    )


def _read_lifetime(item: Item) -> int | None:
    """Stored as 0 for a key that never ends. Keys from before it was stored have only their end to go by."""
    if "lifetime" in item:
        return int(item["lifetime"]) or None
    return max(int(item["ends"] - item["created"]), 1) if "ends" in item else None


def _with_budget(key: ApiKey, usd: float | None) -> ApiKey:
    check_budget(usd)
    return replace(key, budget=None if usd is None else KeyBudget(usd, (key.budget or key).id))


def _issue(template: ApiKey, now: float, ends: int | None, max_days: int | None) -> tuple[ApiKey, str]:
    secret = f"cg_{template.team}_{secrets.token_hex(24)}"
    lifetime = None if ends is None else ends - int(now)
    key = replace(template, digest=digest(secret), created=int(now), ends=ends, lifetime=lifetime)
    _check_lifetime(key, max_days)
    if key.status(now) == "expired":
        raise Invalid("A new key's expiry must be in the future.")
    return key, secret


def _check_lifetime(key: ApiKey, max_days: int | None) -> None:
    if max_days == 0:
        raise Invalid("This gateway's settings forbid keys. Give the team an identity, with `cachegate teams apply`.")
    if key.capped(max_days) != key:
        raise Invalid(f"This gateway's settings let a key last {max_days} days at most, from when it was made.")


def _ending(key: ApiKey) -> str:
    return "ends: " + ("never" if key.ends is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(key.ends)))


def _unrevoked(registry: Table, name: str) -> ApiKey:
    key = find_key(registry, name)
    if key.revoked:
        raise Conflict(f"The key {key.id} is revoked for good. Make another with `cachegate keys create {key.team}`.")
    return key


def _change(registry: Table, old: ApiKey, changed: ApiKey, *more: Put) -> None:
    """Conditional, so that it cannot undo a revocation that landed in between."""
    stored = _put(old).item
    put = replace(_put(changed), expect={name: stored.get(name) for name in ("revoked", "ends", "budget_micro_usd")})
    if not registry.transact([put, *more]):
        raise Conflict(f"Someone else has just changed the key {old.id}. Look at it and try again.")


def _put(key: ApiKey) -> Put:
    item: Item = {
        "v": FORMAT,
        "team": key.team,
        "scopes": " ".join(sorted(key.scopes)),
        "defaults": json.dumps(key.defaults),
        "note": key.note,
        "created": key.created,
        "revoked": int(key.revoked),
        "lifetime": key.lifetime or 0,
        "generation": key.generation,
    }
    if key.budget:
        item |= {"budget_micro_usd": round(key.budget.usd * 1e6), "budget_id": key.budget.id}
    return Put(item_key(key.digest), item if key.ends is None else item | {"ends": key.ends})
