"""Runs the production planner over a log, on the log's own clock, beside other policies and the floor."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from cachegate.advice.billed import BilledCheck
from cachegate.advice.cache import Cache, prefix_ids
from cachegate.advice.floor import Floor, at_every_line
from cachegate.advice.logs import Logged, log_seconds
from cachegate.advice.monthly import CALL_SECONDS, TeamTotals
from cachegate.advice.policies import POLICIES
from cachegate.dialects.detection import dialect_of
from cachegate.engine.build import BuiltRequest
from cachegate.engine.call import Call, Engine
from cachegate.engine.decide import Decision, decide
from cachegate.engine.plan_input import plan_input_of, read_options
from cachegate.engine.settle import Settlement, settle
from cachegate.local import sqlite
from cachegate.memory.claims import ANSWERED, Claims
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.diagnosis import Diagnosis
from cachegate.planning.options import Options
from cachegate.planning.planner import plan
from cachegate.planning.points import AllowedPositions, Point
from cachegate.planning.prices import Rates, Usage
from cachegate.planning.pricing import price_call
from cachegate.planning.recall import Recall
from cachegate.prompts.cache import PromptCache
from cachegate.storage.background_table import BackgroundTable
from cachegate.storage.table import Item, Key

CACHEGATE, UNCACHED, AS_SENT, FLOOR = "Cachegate", "No caching", "As sent", "Floor"
SPLIT, HOLD = "cachegate-split", "cachegate-hold"

_TICK_SECONDS = 0.001
FIRST_BYTE_SECONDS = 1.0
"""How long the model is taken to need before it begins to answer, where a log does not say."""


@dataclass(slots=True)
class Bill:
    """The input side of what one policy pays. Output costs the same under all of them."""

    usd: float = 0
    """For the calls whose price is known, as the gateway would record it."""
    units: float = 0
    """For all calls, as a number of uncached tokens. A write counts as at least one, as it does in planning."""
    input: int = 0
    read: int = 0
    write: int = 0

    def add(self, usage: Usage, usd: float, units: float) -> None:
        self.usd += usd
        self.units += units
        self.input += usage.input
        self.read += usage.read
        self.write += usage.write

    @property
    def hit_rate(self) -> float | None:
        return self.read / total if (total := self.read + self.write + self.input) else None


@dataclass(frozen=True, slots=True)
class Step:
    """What Cachegate did with one logged call."""

    decision: Decision
    usage: Usage
    diagnosis: Diagnosis


@dataclass
class _ReplayedClaims(Claims):
    """Waits on the log's clock, by which it is already known when each writer will answer."""

    answers: Mapping[Key, float] = field(default_factory=dict)

    def wait_for_writer(self, key: Key, seconds: float) -> tuple[Item | None, float]:
        needed = max(self.answers.get(key, 0) - self.now - (self.held_ms or 0) / 1000, 0)
        return (ANSWERED, needed + _TICK_SECONDS) if needed <= seconds else (self.writing(), seconds)


@dataclass
class Replay:
    """Starts cold. `miss_rate` is the share of calls, the same ones under every policy, that find the cache empty."""

    catalogue: Catalogue
    miss_rate: float = 0
    peers: bool = True
    first_byte: float = FIRST_BYTE_SECONDS
    options: Mapping[str, str] = field(default_factory=dict)
    """Defaults, as a key has them, for the options that a call does not set."""
    call_seconds: float = CALL_SECONDS
    teams: defaultdict[str, TeamTotals] = field(default_factory=lambda: defaultdict(TeamTotals))
    bills: defaultdict[str, Bill] = field(default_factory=lambda: defaultdict(Bill))
    causes: Counter[str] = field(default_factory=Counter)
    cures: Counter[str] = field(default_factory=Counter)
    """For SPLIT and HOLD, the calls that lost tokens and whose fix names that option."""
    billed: BilledCheck = field(default_factory=BilledCheck)
    calls: int = 0
    unpriced: int = 0
    cheap_writes: int = 0
    """Calls to a model whose cache writes are priced under its input, as Nova's are."""
    assumed_first_bytes: int = 0
    """Calls for which the log gave no time to the first byte."""
    assumed_durations: int = 0
    start: float = 0
    now: float = 0

    def __post_init__(self) -> None:
        tables = sqlite.open_tables(None, self._clock)
        activity = BackgroundTable(tables.activity, remote=False)
        self._engine = Engine(activity, PromptCache(tables.registry, self._clock), b"replay", self._clock)
        self._caches: defaultdict[str, Cache] = defaultdict(Cache)
        self._floor = Floor()
        self._random = random.Random(0)
        self._under_way: list[tuple[float, int, Call, Settlement]] = []
        """A heap, by the time at which each call answers. Only then does the planner remember it."""
        self._answers: dict[Key, float] = {}
        """When the writer of each claimed prefix begins to answer."""

    def feed(self, logged: Logged) -> Step:
        """Takes calls in order of time. Raises a RequestError for one that the gateway would refuse."""
        self._advance(max(self.now, logged.time))
        model = self.catalogue.any_model(logged.model_id)
        # A log holds the request as it was built, so a stored prompt's name only names its workload.
        options = read_options(self.options, {}, logged.body.get("requestMetadata"))
        options = replace(options, prompt=None, workload=options.workload or options.prompt)
        # Each Region has a cache of its own, and a gateway of its own, as if it were another team.
        scope = f"{logged.team} {logged.region}" if logged.region else logged.team
        plan_input = plan_input_of(scope, model, dialect_of(logged.body), logged.body, options, {})
        call = Call(engine=self._engine, model=model, plan_input=plan_input)
        call.claims = _ReplayedClaims(self._engine.activity, self.now, streams=True, answers=self._answers)
        call.decision = decide(call.recall(call.build()), "")
        call.claim()
        decision, sent_at = call.decision, self.now + (call.claims.held_ms or 0) / 1000
        first_byte = self.first_byte if logged.first_byte is None else logged.first_byte
        self._answers |= dict.fromkeys(call.claims.won(), sent_at + first_byte)

        uncut = decision.built.whole_outline
        ids = prefix_ids(uncut)
        usages = self._usages(decision, ids, sent_at, first_byte)
        rates, usd = model.rates(region=logged.region), {}
        for name, usage in usages.items():
            usd[name] = price_call(model, [usage], region=logged.region).cost_usd or 0
            self.bills[name].add(usage, usd[name], model.ratios().cost(usage) * 1e6)
        self.billed.add(logged.billed, usages[AS_SENT], model.ratios())
        least = self._least(decision.built, ids, rates, first_byte)
        self.bills[FLOOR].add(Usage(), usd[UNCACHED] * least / (uncut.sizes[-1] or 1), least)

        result = settle(decision, call.claims.race, usages[CACHEGATE], reads_first=call.claims.reads_first)
        diagnosis = result.diagnosis
        heapq.heappush(self._under_way, (sent_at + first_byte, self.calls, call, result))
        self._add_to_team(logged, usd, waited=sent_at - self.now, priced=rates is not None)
        self.start = self.start if self.calls else self.now
        self.calls += 1
        self.assumed_first_bytes += logged.first_byte is None
        self.assumed_durations += logged.duration is None
        self.unpriced += rates is None
        self.cheap_writes += bool(rates and rates.write_5m < rates.input)
        self.causes[diagnosis.cause or diagnosis.outcome] += 1
        if diagnosis.lost_tokens:
            self.cures.update(name for name in (SPLIT, HOLD) if name in (diagnosis.fix or ""))
        return Step(decision, usages[CACHEGATE], diagnosis)

    def share(self, name: str) -> float | None:
        """A policy's cost as a share of the uncached cost."""
        bill, whole = self.bills[name], self.bills[UNCACHED]
        paid, uncached = (bill.units, whole.units) if self.unpriced else (bill.usd, whole.usd)
        return paid / uncached if uncached else None

    @property
    def seconds(self) -> float:
        return log_seconds(self.start, self.now, self.calls)

    def _usages(self, decision: Decision, ids: list[int], sent_at: float, first_byte: float) -> dict[str, Usage]:
        """Sends the call to each policy's own cache. Only Cachegate's copy may have been cut, or held."""
        cut, uncut, spec = decision.built.outline, decision.built.whole_outline, decision.built.plan_input.model.spec
        lost = self._random.random() < self.miss_rate
        cut_ids = ids if cut is uncut else prefix_ids(cut)
        ours = self._caches[CACHEGATE].call(
            cut_ids, cut.sizes, spec, decision.plan.points, sent_at, lost=lost, first_byte=first_byte
        )
        return {CACHEGATE: ours} | {
            name: self._caches[name].call(ids, uncut.sizes, spec, points, self.now, lost=lost, first_byte=first_byte)
            for name, points in self._other_placements(decision).items()
        }

    def _least(self, built: BuiltRequest, ids: list[int], rates: Rates | None, first_byte: float) -> float:
        """What the call adds to the floor, in uncached tokens."""
        outline, model, options = built.whole_outline, built.plan_input.model, built.plan_input.options
        if model.spec.caching != "points":
            return outline.sizes[-1]
        ids, sizes = at_every_line(outline) if options.split else (ids, outline.sizes)
        ratios = rates.times(1 / rates.input) if rates and rates.input else model.ratios()
        return self._floor.call(ids, sizes, model.spec, ratios, self.now, first_byte=first_byte, hold=options.hold)

    def _add_to_team(self, logged: Logged, usd: Mapping[str, float], *, waited: float, priced: bool) -> None:
        totals = self.teams[logged.team]
        totals.calls += 1
        totals.unpriced += not priced
        totals.seconds += waited + (self.call_seconds if logged.duration is None else logged.duration)
        totals.uncached_usd += usd[UNCACHED]
        totals.as_sent_usd += usd[AS_SENT]
        totals.cachegate_usd += usd[CACHEGATE]

    def _advance(self, now: float) -> None:
        """Moves the clock on, and has the planner remember each call that has been answered by then."""
        while self._under_way and self._under_way[0][0] <= now:
            self.now, _, call, result = heapq.heappop(self._under_way)
            call.remember(result, None)
            for key in call.claims.won():
                self._answers.pop(key, None)
        self.now = now

    def _other_placements(self, decision: Decision) -> dict[str, list[Point]]:
        """The points of every policy but ours. None of them cuts a text, or waits."""
        built, outline, model = decision.built, decision.built.whole_outline, decision.built.plan_input.model
        sent = plan(outline, model, built.whole_request.marks(), Options(mode="manual"), Recall.blank(outline))
        placements = {UNCACHED: [], AS_SENT: sent.points}
        if self.peers:
            allowed = AllowedPositions(outline, model.spec, len(outline))
            seen_end = decision.recall.shape.seen_end
            seen_end -= sum(seam <= seen_end for seam in built.seams)
            static_end = seen_end if outline.tools_end < seen_end < outline.head_end else outline.head_end
            placements |= {str(policy): policy.points(allowed, static_end) for policy in POLICIES}
        return placements

    def _clock(self) -> float:
        return self.now
