"""The stored record of one call. It holds none of the caller's prompt."""

from msgspec import Struct, field

from cachegate.planning.prices import Usage

UNCACHEABLE = "uncacheable"
OUTCOMES = ("hit", "partial", "miss", UNCACHEABLE)
TAG = "tag:"
"""Comes before a tag's name, in groupings, filters and stored totals."""
OTHER_VALUES = "(other values)"


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None stands for unknown or not applicable, and is never counted as zero.

    A field at its default is not stored, which keeps a record within one write unit. So a default must never change.
    """

    id: str
    time: float
    team: str
    """The name that its usage is stored under: `search`, or `search~1` if it took a deleted team's name."""
    model: str
    workload: str
    prompt: str | None = None
    version: int | None = None
    conversation: str | None = None
    streamed: bool = False
    key_id: str | None = None
    """The id of the key that called, or the subject of its token."""
    arm: str | None = None
    """`planned` or `holdout`, for a team that has a holdout."""
    conversation_hash: str | None = None
    """A hash of the conversation, in hexadecimal. It decides the conversation's group within its arm."""
    first_turn: bool = False
    canary_hash: str | None = None
    """While the stored prompt has a canary: a hash of the conversation, in hexadecimal, which decides its group."""
    tags: dict[str, str] = field(default_factory=dict)
    """Those that the team keeps. The values are the caller's text."""
    tags_over_limit: tuple[str, ...] = ()
    """The names of those that already had too many values. The call is totalled under `OTHER_VALUES` for them."""

    upstream: str | None = None
    """The Region that answered, with the account if a role was assumed: `us-west-2/444455556666`."""
    failovers: tuple[str, ...] = ()
    """The upstreams that failed first, each with its error: `us-east-1:ThrottlingException`."""
    trace_id: str | None = None
    bedrock_request_id: str | None = None

    points: str = ""
    """As in the `x-cachegate-points` header: `system.0=1h,messages.4.1=5m`."""
    offsets: dict[str, int] | None = None
    """For each place in `points`, the tokens up to it. The key `change` has the tokens before the block at `place`."""
    repairs: tuple[str, ...] = ()
    degraded: bool = False
    """The call was planned without memory, or not at all, because a part of the gateway failed."""

    status: int = 200
    """The HTTP status or, for a stream that broke, the status that its error stands for."""
    error: str | None = None
    """The error's type, such as `ThrottlingException`."""
    denied: bool = False
    """The 401, 403 or 404 was Bedrock's, not the gateway's own."""
    first_byte_ms: float | None = None
    held_ms: float | None = None
    """How long the call waited for another that was writing its prefix. It is part of `first_byte_ms`."""

    usage: Usage | None = None
    unknown_attempts: int = 0
    """How many times it was sent to a Bedrock that may have billed it and gave no counts. The last time is included."""
    fees_left_out: tuple[str, ...] = ()
    """What Bedrock may bill besides tokens, which `cost_usd` leaves out: `guardrail`, `server-tool` and the like."""
    tier: str | None = None
    """The service tier that it was priced at."""
    cost_usd: float | None = None
    saved_usd: float | None = None
    """Against no caching."""
    saved_vs_as_sent_usd: float | None = None
    """An estimate, against the caller's own points."""
    wasted_usd: float | None = None
    """The premium paid for this call's writes, less that of earlier writes which this call was the first to read.

    So the sum over a workload's calls is the premium of the writes that have not been read so far.
    """
    charged_usd: float | None = None
    """What the team's budget was charged: the cost, and a cautious estimate of any part of it that is not known."""

    outcome: str | None = None
    """`hit`, `partial`, `miss`, or `uncacheable` for a call that no placement of points could have cached."""
    cause: str | None = None
    place: str | None = None
    explanation: str | None = None
    """What happened, in plain words."""
    fix: str | None = None
    lost_tokens: int = 0
    """Tokens that could have been read, had the cause not occurred."""
    lost_usd: float | None = None

    @property
    def team_name(self) -> str:
        return self.team.partition("~")[0]

    @property
    def failed(self) -> bool:
        return self.status >= 400 or self.error is not None

    @property
    def totalled_tags(self) -> dict[str, str]:
        return {
            TAG + name: OTHER_VALUES if name in self.tags_over_limit else value for name, value in self.tags.items()
        }

    @property
    def unpriced_charge_usd(self) -> float | None:
        """The part of the budget charge that no cost accounts for."""
        return max((self.charged_usd or 0) - (self.cost_usd or 0), 0) or None
