"""The places where the gateway calls Bedrock, and which of them may serve a call."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from cachetools import LRUCache, cached

from cachegate.bedrock import geography
from cachegate.bedrock.client import BedrockClient
from cachegate.bedrock.roles import Roles
from cachegate.errors import Invalid
from cachegate.planning.model import Model

MAX_UPSTREAMS = 8
_MAX_TEAM_ROLES = 256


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
        self._gateway_region, self._roles = gateway_region, roles
        self.max_retention = max_retention
        self.shared = self._named(places, None)
        by_team: LRUCache[Any, list[Upstream]] = LRUCache(_MAX_TEAM_ROLES)
        self._own = cached(by_team, lock=threading.Lock())(self._in_every_region)

    @classmethod
    def of(cls, *clients: BedrockClient) -> Self:
        """Upstreams that need no role. The gateway is taken to be in the first one's Region."""
        return cls([(client, None) for client in clients], clients[0].region)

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
            if name in named:  # Two emulators, say.
                name = f"{name}/{number}"
            named[name] = Upstream(name, client, account, "" if name == self._gateway_region else name)
        return list(named.values())


def names(upstreams: Sequence[Upstream]) -> str:
    return ", ".join(one.name for one in upstreams)


def _place(arn: str) -> tuple[str, str]:
    """The Region and the account. For anything but an ARN, both are empty."""
    fields = arn.split(":")
    return (fields[3], fields[4]) if fields[0] == "arn" and len(fields) > 4 else ("", "")
