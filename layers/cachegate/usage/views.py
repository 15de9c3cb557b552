"""Usage as the API shows it. Null stands for unknown or not applicable, and never for zero."""

from typing import Literal, NotRequired

# pydantic cannot read the standard library's TypedDict before Python 3.12.
from typing_extensions import TypedDict

Grouping = Literal[
    "prompt-version", "workload", "model", "cause", "day", "team", "arm", "key", "hour", "month", "upstream"
]


class UsageView(TypedDict):
    """Bedrock's counts for one call.

    `uncertain` means that they contradict each other, or that their rate had to be assumed. `incomplete` means that the
    reply broke off before its final counts.
    """

    inputTokens: int
    cacheReadInputTokens: int
    cacheWriteInputTokens: int
    outputTokens: int
    uncertain: bool
    incomplete: bool


class RequestView(TypedDict):
    """One call. `points` is as in the `x-cachegate-points` header, and `time` is RFC 3339.

    `heldMs` is the part of `firstByteMs` for which the call waited for another that was writing its prefix.
    `chargedUsd` is what the budget was charged: `costUsd`, and a cautious estimate of whatever is unknown, such as the
    `unknownAttempts` that Bedrock may have billed without giving counts. `costUsd` does not include the `feesLeftOut`.
    `wastedUsd` is the premium of this call's writes, less that of earlier writes which it was the first to read.
    `savedUsd` is against no caching, and `savedVsAsSentUsd` is an estimate against the caller's own points. `offsets`
    has the tokens up to each place in `points`, and its key `change` has those before `place`. `keyId` is a key's id or
    a token's subject. `failure` says why a call failed. A list of calls leaves out their `scores`.
    """

    id: str
    time: str
    team: str
    model: str
    workload: str
    prompt: str | None
    version: int | None
    conversation: str | None
    tags: dict[str, str]
    keyId: str | None
    arm: str | None
    upstream: str | None
    failovers: list[str]
    traceId: str | None
    bedrockRequestId: str | None
    streamed: bool
    status: int
    error: str | None
    failure: str | None
    points: str
    offsets: dict[str, int] | None
    repairs: list[str]
    degraded: bool
    firstByteMs: float | None
    heldMs: float | None
    usage: UsageView | None
    unknownAttempts: int
    feesLeftOut: list[str]
    tier: str | None
    costUsd: float | None
    chargedUsd: float | None
    savedUsd: float | None
    savedVsAsSentUsd: float | None
    wastedUsd: float | None
    outcome: str | None
    cause: str | None
    place: str | None
    explanation: str | None
    fix: str | None
    lostTokens: int
    lostUsd: float | None
    scores: NotRequired[dict[str, float]]


class Totals(TypedDict):
    """Sums over calls.

    Tokens leave out the `unknownUsageRequests`, and dollars the `unknownCostRequests`; where that leaves no call, they
    are null. `hitRate` is read / (read + write + input), and `hitRateIgnoringWrites` is read / (read + input).
    `chargedUsd` is what budgets were charged: `costUsd`, plus a cautious estimate for calls of unknown price.
    `firstByteMs` is the mean over the `timedRequests`. `usageRequests` and `costRequests` are the calls behind the
    tokens and the dollars, which leaves out those that were refused. `savedVsAsSentUsd` is an estimate that leaves out
    the `unknownAsSentRequests`. `wastedUsd` estimates the premium paid for writes that have not been read, and leaves
    out the `unknownWastedRequests`. The `feeLeftOutRequests` may be billed a fee that the dollars do not include.
    """

    requests: int
    errors: int
    hits: int
    partials: int
    misses: int
    inputTokens: int | None
    cacheReadInputTokens: int | None
    cacheWriteInputTokens: int | None
    outputTokens: int | None
    lostTokens: int | None
    costUsd: float | None
    savedUsd: float | None
    lostUsd: float | None
    hitRate: float | None
    hitRateIgnoringWrites: float | None
    hitFirstByteMs: float | None
    missFirstByteMs: float | None
    unknownUsageRequests: int
    unknownCostRequests: int
    uncertainRequests: int
    incompleteRequests: int
    uncacheableRequests: int
    usageRequests: int
    costRequests: int
    timedRequests: int
    firstByteMs: float | None
    chargedUsd: float
    cacheWrite5mInputTokens: int | None
    cacheWrite1hInputTokens: int | None
    savedVsAsSentUsd: float | None
    unknownAsSentRequests: int
    wastedUsd: float | None
    unknownWastedRequests: int
    feeLeftOutRequests: int


class Example(TypedDict):
    """A recent call of a group."""

    id: str
    time: str
    place: str | None
    explanation: str | None
    fix: str | None


class Overspending(TypedDict):
    """How much more a workload cost than it would have as sent, and what would turn that into a saving."""

    usd: float
    cause: str
    fix: str


class WithoutHoldout(TypedDict):
    """A group's figures without the calls that a holdout served as sent."""

    hitRate: float | None
    costUsd: float | None
    savedUsd: float | None


class Score(TypedDict):
    count: int
    mean: float


class Group(TypedDict):
    """`key` is the value grouped by, such as `support@3` or `2026-12-25`, or null for the calls that have none.

    Several values are joined by ` / `. Each also has a field of its own. A workload has the `models` and `keyIds` of
    its calls, with those keys' `keyNotes`. A cause has an `example` if the key may see one of its calls, and
    `fixableUsd`, which is 0 if the team can do nothing about it. In `tags`, null stands for the untagged calls, and
    `(other values)` for those past the limit. `withoutHoldout` is null if none of the calls was in a holdout.
    """

    key: str | None
    team: NotRequired[str]
    prompt: NotRequired[str | None]
    version: NotRequired[int | None]
    scores: NotRequired[dict[str, Score]]
    workload: NotRequired[str]
    dearerThanAsSent: NotRequired[Overspending | None]
    models: NotRequired[list[str]]
    keyIds: NotRequired[list[str]]
    keyNotes: NotRequired[list[str]]
    model: NotRequired[str]
    cause: NotRequired[str | None]
    fixableUsd: NotRequired[float | None]
    example: NotRequired[Example | None]
    keyId: NotRequired[str | None]
    keyNote: NotRequired[str | None]
    arm: NotRequired[str | None]
    upstream: NotRequired[str | None]
    hour: NotRequired[str]
    day: NotRequired[str]
    month: NotRequired[str]
    tags: NotRequired[dict[str, str | None]]
    withoutHoldout: WithoutHoldout | None


class TotalsView(Group, Totals):
    """The totals of one group. Prompt versions, workloads and keys belong to a team, so their rows name it."""


class ConversationView(Totals):
    """The totals of a conversation's calls that are on record. If `truncated`, only the newest were counted."""

    id: str
    firstTime: str
    lastTime: str
    truncated: bool


class Arm(Totals):
    """The calls of one arm of a holdout. `conversations` counts those that began in the period."""

    conversations: int


class Interval(TypedDict):
    """An estimate with its confidence interval, of 95% unless another level is given."""

    estimate: float
    low: float
    high: float


class Comparison(TypedDict):
    """A holdout's result, from Bedrock's own counts. It is null while either arm has too few conversations.

    `saving` is the share of the bill that planning saved, and `savedUsd` is what that came to on the planned arm.
    """

    planned: Arm
    holdout: Arm
    saving: Interval | None
    savedUsd: Interval | None
    caveats: list[str]


Unit = Literal["usd", "share", "ms", "score"]
Verdict = Literal["worse", "no-worse", "better", "too-few"]


class MeasureView(TypedDict):
    """One figure for both versions. `difference` is the canary's less the current one's, and null with too few calls.

    `name` is `cost` (for one call), `hitRate`, `errors`, `firstByteMs` or `score:NAME`.
    """

    name: str
    title: str
    unit: Unit
    current: float | None
    canary: float | None
    difference: Interval | None
    confidence: float
    verdict: Verdict


class Side(TypedDict):
    version: int
    requests: int


class VersionComparison(TypedDict):
    """A canary beside the `current` version of its label, on the `days` that both ran."""

    days: list[str]
    verdict: Literal["worse", "no-worse", "too-few"]
    current: Side
    canary: Side
    measures: list[MeasureView]
    caveats: list[str]
