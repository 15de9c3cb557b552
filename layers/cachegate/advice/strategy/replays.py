"""Replays a workload with some changes made, and keeps what the document needs of each replay."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from cachegate.advice.billed import BilledCheck
from cachegate.advice.cache import prefix_ids
from cachegate.advice.dynamic_fields import FieldAnalysis
from cachegate.advice.gaps import READABLE, GapHistogram, GapTracker
from cachegate.advice.log_lint import ReuseCounts
from cachegate.advice.logs import Logged
from cachegate.advice.replay import AS_SENT, CACHEGATE, UNCACHED, Bill, Replay, Step
from cachegate.advice.strategy.changes import Changes
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.diagnosis import Diagnosis
from cachegate.planning.lint import LintTarget
from cachegate.planning.outline import Outline
from cachegate.planning.points import Point
from cachegate.planning.prices import Usage

WINDOW_SECONDS = 900
"""The period of the deployment's hit-rate alarm."""
_CALL_OVERHEAD = 50
"""A replayed call takes about as long as this many more blocks would."""
_SAMPLE_SHARE, _MIN_SAMPLE_BLOCKS = 0.1, 20_000
"""A dozen candidates on a tenth of the log take about as long as one whole replay. A small log is not sampled."""


class CallCost(NamedTuple):
    blocks: int
    units: float


class TypicalCall(NamedTuple):
    outline: Outline
    points: list[Point]
    """Only those at or above the model's minimum."""
    usage: Usage


@dataclass(slots=True)
class MissCost:
    """The calls that missed for one cause."""

    worst: Diagnosis
    calls: int = 0
    units: float = 0
    """What they paid beyond reading, in uncached tokens."""


@dataclass
class ReplayResult:
    bill: Bill = field(default_factory=Bill)
    as_sent: Bill = field(default_factory=Bill)
    uncached: Bill = field(default_factory=Bill)
    billed: BilledCheck = field(default_factory=BilledCheck)
    usage: Usage = field(default_factory=Usage)
    head: GapHistogram = field(default_factory=GapHistogram)
    messages: GapHistogram = field(default_factory=GapHistogram)
    too_short: int = 0
    """Tokens that came back in time, but in a prefix under the model's minimum."""
    losses: dict[str, MissCost] = field(default_factory=dict)
    windows: defaultdict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    typical: TypicalCall | None = None
    per_call: list[CallCost] = field(default_factory=list)

    def count(self, logged: Logged, step: Step, tracker: GapTracker) -> None:
        built, usage, diagnosis = step.decision.built, step.usage, step.diagnosis
        outline, model = built.outline, built.plan_input.model
        self.usage += usage
        self.per_call.append(CallCost(len(outline), model.ratios().cost(usage) * 1e6))
        self.windows[int(logged.time // WINDOW_SECONDS)].update(calls=1, read=usage.read, prompt=usage.prompt)

        returned = 0
        for block, bucket in zip(outline.blocks, tracker.buckets(prefix_ids(outline), logged), strict=True):
            (self.head if block.message < 0 else self.messages).tokens[bucket] += block.tokens
            returned += block.tokens * (bucket in READABLE)
        self.too_short += returned * (returned < model.spec.minimum)

        if diagnosis.cause:
            loss = self.losses.setdefault(diagnosis.cause, MissCost(diagnosis))
            loss.calls += 1
            loss.units += model.ratios().loss(usage, diagnosis.lost_tokens) * 1e6
            loss.worst = max(loss.worst, diagnosis, key=lambda each: each.lost_tokens)


class Replays:
    """Runs each replay once. On a large log, candidates are compared on a sample, and only the winner on all of it."""

    def __init__(self, analysis: FieldAnalysis, catalogue: Catalogue, on_replay: Callable[[int], None]) -> None:
        self._analysis, self._catalogue, self._on_replay = analysis, catalogue, on_replay
        self._results: dict[tuple[Changes, range], ReplayResult] = {}
        self._all = range(len(analysis.workload.calls))
        self.reuse = ReuseCounts()
        """For lint, counted during the replay of the unchanged calls."""
        self.sample = costliest_stretch(self.whole(Changes()).per_call)

    def whole(self, changes: Changes) -> ReplayResult:
        return self._run(changes, self._all)

    def cost(self, changes: Changes) -> float:
        """On the sample, in uncached tokens."""
        return self._run(changes, self.sample).bill.units

    def estimate(self, changes: Changes, like: Changes) -> float:
        """The cost on the whole log. Unless that was replayed, the sample's is scaled by the ratio that `like` has."""
        if result := self._results.get((changes, self._all)):
            return result.bill.units
        return self.cost(changes) * self.whole(like).bill.units / self.cost(like)

    def _run(self, changes: Changes, calls: range) -> ReplayResult:
        if changes.hold and not _overlap(self._analysis.workload.calls[calls.start : calls.stop]):
            changes = replace(changes, hold=0)  # No call would wait.
        if (changes, calls) not in self._results:
            self._on_replay(len(calls))
            self._results[changes, calls] = self._replay(changes, calls)
        return self._results[changes, calls]

    def _replay(self, changes: Changes, calls: range) -> ReplayResult:
        analysis, model = self._analysis, self._analysis.workload.model
        replay, tracker = Replay(self._catalogue, peers=False), GapTracker()
        result = ReplayResult(replay.bills[CACHEGATE], replay.bills[AS_SENT], replay.bills[UNCACHED], replay.billed)
        for call in analysis.workload.calls[calls.start : calls.stop]:
            step = replay.feed(changed := changes.apply(analysis, call))
            if calls != self._all:
                continue  # Only a sample's bill is used.
            built = step.decision.built
            result.count(changed, step, tracker)
            if changes == Changes():
                self.reuse.add(call, LintTarget(built.whole_outline, built.whole_request.marks(), model))
            if call is analysis.typical:
                sizes = built.outline.sizes
                points = [point for point in step.decision.plan.points if sizes[point.position] >= model.spec.minimum]
                result.typical = TypicalCall(built.outline, points, step.usage)
        return result


def _overlap(calls: list[Logged]) -> bool:
    return any(after.time < before.time + (before.first_byte or 0) for before, after in pairwise(calls))


def costliest_stretch(calls: list[CallCost]) -> range:
    """The consecutive calls that cost the most, of those that fit a sample. A random draw would widen the gaps."""
    work = [call.blocks + _CALL_OVERHEAD for call in calls]
    budget = max(sum(work) * _SAMPLE_SHARE, _MIN_SAMPLE_BLOCKS)
    best, most, start, size, cost = range(0), -1.0, 0, 0, 0.0
    for end, call in enumerate(calls):
        size, cost = size + work[end], cost + call.units
        while size > budget and start < end:
            size, cost, start = size - work[start], cost - calls[start].units, start + 1
        if cost >= most:
            best, most = range(start, end + 1), cost
    return best
