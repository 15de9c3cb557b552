"""The places where the gateway calls Bedrock, and which of them may serve a call."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

from cachetools import LRUCache, cached

from cachegate.background import CachedRead, Freshness
from cachegate.bedrock import geography, retention
from cachegate.bedrock.client import BedrockClient
from cachegate.bedrock.roles import Roles
from cachegate.errors import Invalid
from cachegate.planning.model import Model

MAX_UPSTREAMS = 8
_MAX_TEAM_ROLES = 256
_RETENTION_FRESHNESS = Freshness(refresh_after=300, stale_after=600, retry_after=30)


@dataclass(eq=False)
class Upstream:
    """Bedrock in one Region of one account. Each has its own quota, cache and bill."""

    name: str
    """The Region, and the account if it is reached through a role: `us-west-2/444455556666`."""
    client: BedrockClient
    account: str | None
    """None for the gateway's own."""
    cache: str
    """Its name in the planner's memory. It is empty for the gateway's own, as in entries from before upstreams."""
    avoided_until: float = 0
    """Until this time it is tried last, because a connection to it was slow to fail."""
    _retention: CachedRead[str | None] = field(init=False)

    def __post_init__(self) -> None:
        read, failure = partial(retention.read_mode, self.client), "A data retention mode could not be read"
        self._retention = CachedRead(read, time.time, _RETENTION_FRESHNESS, failure)

    def retention_mode(self, seconds: float = retention.READ_SECONDS) -> str | None:
        """The last that was read, after waiting so long for a new reading if one is due. None if none ever was."""
        return self._retention.get(seconds, seconds)

    @property
    def region(self) -> str:
        return self.client.region


class Upstreams:
    def __init__(
        self,
        places: Sequence[tuple[BedrockClient, str | None]],
        gateway_region: str,
        roles: Roles | None = None,
        max_retention: str | None = None,
    ) -> None:
        """`places` has a client and any role for each, in order of preference. Without `roles`, roles are ignored."""
        if max_retention not in (None, *retention.MODES):
            raise Invalid(f"CACHEGATE_MAX_RETENTION must be one of {', '.join(retention.MODES)}.")
        self._gateway_region, self._roles, self._max_retention = gateway_region, roles, max_retention
        self.shared = self._named(places, None)
        by_team: LRUCache[Any, list[Upstream]] = LRUCache(_MAX_TEAM_ROLES)
        self._own = cached(by_team, lock=threading.Lock())(self._in_every_region)

    @classmethod
    def of(cls, *clients: BedrockClient, max_retention: str | None = None) -> Self:
        """Upstreams that need no role. The gateway is taken to be in the first one's Region."""
        return cls([(client, None) for client in clients], clients[0].region, max_retention=max_retention)

    def of_team(self, team: str, role: str | None) -> list[Upstream]:
        """A team with a role uses it in each Region, and never a shared account, which others pay for."""
        return self._own(team, role) if role and self._roles else self.shared

    def for_model(self, upstreams: Sequence[Upstream], model: Model) -> list[Upstream]:
        """Those that may serve a model: all in a profile's geography, an ARN's owner, or all in a plain id's Region."""
        regions, is_arn = [one.region for one in upstreams], model.id.startswith("arn:")
        if is_arn:
            named = _place(model.id)[0]
            regions = [named if named in regions else self._gateway_region]
        else:
            regions = geography.serving(model.profile, regions, self._gateway_region)
        if allowed := [one for one in upstreams if one.region in regions]:
            return [self.owner(allowed, model.id)] if is_arn else allowed
        raise Invalid(f"No upstream is in this model's Region or geography. The upstreams are {names(upstreams)}.")

    def owner(self, upstreams: Sequence[Upstream], resource: str) -> Upstream:
        """The one most likely to have a resource, such as a guardrail: by its ARN's Region, and then its account.

        A plain id is taken to be in the gateway's own Region and account.
        """
        region, account = _place(resource)
        region = region or self._gateway_region
        return max(upstreams, key=lambda one: (one.region == region, one.account == account, one.account is None))

    def may_take_over(self, first: Upstream, other: Upstream, model: Model) -> bool:
        """Whether the other retains no more of a call's text than the first would, or than the settings allow."""
        if other is first:
            return True
        modes = first.retention_mode(), other.retention_mode()
        return retention.allows(*modes, self._max_retention, model_is_retained=is_retained(model))

    def in_turn(self, upstreams: Sequence[Upstream], model: Model) -> Iterator[Upstream]:
        """Those of `for_model` that may take over from the first, each checked only when its turn comes."""
        allowed = self.for_model(upstreams, model)
        return (one for one in allowed if self.may_take_over(allowed[0], one, model))

    def _in_every_region(self, team: str, role: str) -> list[Upstream]:
        clients = {one.region: one.client for one in self.shared}
        return self._named([(client, role) for client in clients.values()], team)

    def _named(self, places: Sequence[tuple[BedrockClient, str | None]], team: str | None) -> list[Upstream]:
        named: dict[str, Upstream] = {}
        for number, (client, role) in enumerate(places, 1):
            name, account = client.region, None
            if role and self._roles:
                account = _place(role)[1]
                name, client = f"{name}/{account}", client.signing_with(self._roles.credentials(role, team))
            if name in named:  # Two emulators, say, which stand for two accounts.
                name, account = f"{name}/{number}", account or str(number)
            named[name] = Upstream(name, client, account, "" if name == self._gateway_region else name)
        return list(named.values())


def is_retained(model: Model) -> bool:
    """Whether some mode lets Bedrock keep its prompts. One with no price is too new for the catalogue to say."""
    return model.spec.retained or model.spec.price is None


def names(upstreams: Sequence[Upstream]) -> str:
    return ", ".join(one.name for one in upstreams)


def _place(arn: str) -> tuple[str, str]:
    """The Region and the account. For anything but an ARN, both are empty."""
    fields = arn.split(":")
    return (fields[3], fields[4]) if fields[0] == "arn" and len(fields) > 4 else ("", "")
