"""A call as the gateway carries it: the engine's, with who made it and where it is sent."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cachegate.bedrock.upstreams import Upstream
from cachegate.deployment import Services
from cachegate.engine.call import Call
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.readers import UpstreamRequest
from cachegate.planning.points import shown
from cachegate.teams.authenticator import Caller


@dataclass(kw_only=True)
class ModelCall(Call):
    http: HttpRequest
    caller: Caller
    request: UpstreamRequest
    budget_warning: str | None = None
    eligible: Sequence[Upstream] = ()
    """The upstreams that may serve it, in order of preference."""
    upstreams: Sequence[Upstream] = ()
    """The one that it is sent to, and then those that it can still move to."""
    failovers: tuple[str, ...] = ()
    """Each upstream that it has moved from, with its error."""
    was_sent: bool = False

    @classmethod
    def of(cls, services: Services, http: HttpRequest, caller: Caller, request: UpstreamRequest) -> Self:
        given = request.plan_input
        return cls(
            engine=services.engine,
            model=request.model,
            body=request.raw_body,
            id=http.id,
            plan_input=given and replace(given, planning=caller.planning, holdout=caller.holdout),
            http=http,
            caller=caller,
            request=request,
        )

    @property
    def upstream(self) -> Upstream:
        return self.upstreams[0]

    def shown_repairs(self) -> list[str]:
        return shown([*self.request.repairs, *self.repairs])

    def elapsed_ms(self) -> float:
        return round((time.monotonic() - self.http.started) * 1000, 2)
