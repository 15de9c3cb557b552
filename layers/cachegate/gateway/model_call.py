"""A call as the gateway carries it: the engine's, with who made it and where it is sent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cachegate.bedrock.upstreams import Upstream, Upstreams
from cachegate.deployment import Services
from cachegate.engine import billing
from cachegate.engine.call import Call
from cachegate.engine.settle import Settlement
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.readers import UpstreamRequest
from cachegate.memory import reasoning
from cachegate.memory.pins import ReplySummary
from cachegate.planning.points import Repair, shown
from cachegate.storage.table import Key, Write
from cachegate.teams.authenticator import Caller
from cachegate.teams.quota import Admission


@dataclass(kw_only=True)
class ModelCall(Call):
    http: HttpRequest
    caller: Caller
    request: UpstreamRequest
    every_upstream: Upstreams
    admission: Admission | None = None
    eligible: Sequence[Upstream] = ()
    """The upstreams that may serve it, in order of preference."""
    upstreams: Sequence[Upstream] = ()
    """The one that it is sent to, and then those that it can still move to."""
    failovers: tuple[str, ...] = ()
    """Each upstream that it has moved from, with its error."""
    was_sent: bool = False
    tracks_reasoning: bool = False
    """Its team has upstreams that cannot read each other's reasoning on this model."""
    reasoning_key: Key | None = None
    """Under which memory has the place of the reasoning that it sends back."""

    @classmethod
    def of(cls, services: Services, http: HttpRequest, caller: Caller, request: UpstreamRequest) -> Self:
        given = request.plan_input
        return cls(
            engine=services.engine,
            model=request.model,
            body=request.raw_body,
            streams=request.streams,
            id=http.id,
            plan_input=given and replace(given, planning=caller.planning, holdout=caller.holdout),
            http=http,
            caller=caller,
            request=request,
            every_upstream=services.upstreams,
        )

    @property
    def upstream(self) -> Upstream:
        return self.upstreams[0]

    @property
    def unknown_attempts(self) -> int:
        return self.lost_attempts + (self.was_answered and not self.request.meter.iterations)

    def estimate_usd(self) -> float:
        return billing.estimate_usd(self, self.request.meter, self.upstream.region, self.request.headers)

    def charged_usd(self, known_usd: float | None) -> float | None:
        """The charge for its counts, and the estimate for each attempt whose counts came in part or not at all."""
        is_partial = any(usage.incomplete for usage in self.request.meter.iterations)
        if not (is_partial or self.unknown_attempts):
            return known_usd
        estimate = self.estimate_usd()
        return max(known_usd or 0, is_partial * estimate) + self.unknown_attempts * estimate

    def reasoning_place(self, upstream: Upstream) -> str:
        """Upstreams with the same place can read each other's reasoning."""
        if self.model.spec.own_responses != "no":
            return upstream.name
        return (self.model.spec.binds_reasoning and upstream.account) or ""

    def key_of(self, signature: str | None) -> Key | None:
        return reasoning.key(self.engine.hash_key(self.caller.namespace), signature) if signature else None

    def remember(
        self, settled: Settlement | None, reply: ReplySummary | None, also_write: Sequence[Write] = ()
    ) -> None:
        if self.tracks_reasoning and (key := self.key_of(self.request.meter.signature)):
            also_write = [*also_write, reasoning.put(key, self.reasoning_place(self.upstream), self.time)]
        super().remember(settled, reply, also_write)

    def shown_repairs(self) -> list[str]:
        dropped = [Repair("tag-dropped", name) for name, _ in self.request.options.tags if name not in self.caller.tags]
        return shown([*self.request.repairs, *self.repairs, *dropped])

    def elapsed_ms(self) -> float:
        return round((time.monotonic() - self.http.started) * 1000, 2)
