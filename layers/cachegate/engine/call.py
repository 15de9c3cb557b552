"""One call, from top to bottom: build, recall, decide, claim and settle.

The engine knows nothing of HTTP, keys or Lambda, and never calls Bedrock. Its host does that, between the last two
steps. The hosts differ only in their table, their clock and the steps that they run:

    host            table                  clock        steps
    the gateway     DynamoDB or SQLite     real         all
    a dry run       the gateway's          real         build, recall and decide
    the plug-in     in its own process     real         all
    replay          in its own process     the log's    all

Each step's rules are in a module of its own, and those modules import only from the steps before them.
"""

import hmac
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from cachegate import logs
from cachegate.engine.build import BuiltRequest, build, read, with_own_points
from cachegate.engine.claim import claim
from cachegate.engine.decide import Decision, Snapshot, decide, without_points
from cachegate.engine.plan_input import PlanInput
from cachegate.engine.settle import Settlement, corrections, settle
from cachegate.engine.stored_prompts import PromptChoice
from cachegate.errors import RequestError
from cachegate.jsontext import Json, dumps
from cachegate.memory.claims import Claims
from cachegate.memory.debts import DebtCounter, Debts, Stakes, debt_counters, risk_counter
from cachegate.memory.items import Found
from cachegate.memory.pins import PinStore, ReplySummary
from cachegate.memory.rejected_points import RejectedPoints
from cachegate.memory.stats_cache import StatsCache
from cachegate.memory.uncut_texts import UncutTexts
from cachegate.planning.model import Model
from cachegate.planning.options import Ttl
from cachegate.planning.points import AllowedPositions, Repair
from cachegate.planning.prices import Usage
from cachegate.planning.recall import Recall, recall
from cachegate.prompts.cache import PromptCache
from cachegate.storage.background_table import BackgroundTable, TimeBudget
from cachegate.storage.table import Clock, Key, Put, Write

_BUSY_CALLS_A_MINUTE = 120
_MOST_TEAMS = 1000


class Engine:
    """What outlives a call. It is safe to share between threads."""

    def __init__(self, activity: BackgroundTable, prompts: PromptCache, secret: bytes, clock: Clock) -> None:
        self.activity, self.prompts, self.clock = activity, prompts, clock
        self.hash_key = lru_cache(_MOST_TEAMS)(lambda team: hmac.digest(secret, team.encode(), "sha256"))
        """Each team has its own, so that no team's hashes say anything about another's text."""
        self.pins, self.stats = PinStore(activity, clock), StatsCache()
        self.rejected, self.uncut_texts = RejectedPoints(clock), UncutTexts(clock)
        self.debts = Debts(clock)

    def body_to_count(self, plan_input: PlanInput) -> Json:
        """The body that the model would read, for counting its tokens."""
        hash_key = self.hash_key(plan_input.team)
        given = read(plan_input, hash_key)
        choice = PromptChoice(self.prompts, self.pins, given.plan_input, given.request, hash_key)
        return plan_input.dialect.write(choice.chosen(TimeBudget(self.activity).get).request, [])


@dataclass(kw_only=True)
class Call:
    """A call that is never planned, such as one for an embedding, keeps the `body` that it was given."""

    engine: Engine
    model: Model
    body: bytes = b""
    """What to send to Bedrock."""
    streams: bool = False
    id: str = ""
    """For the log."""
    plan_input: PlanInput | None = None
    decision: Decision | None = None
    """None for a call that is not planned, and when planning failed."""
    version: int | None = None
    """Of the stored prompt."""
    prompt_choice: PromptChoice | None = None
    found: Found | None = None
    """What the call's read returned, or None before it."""
    degraded: bool = False
    """It was planned without memory, or not at all, because something of ours failed."""
    was_answered: bool = False
    lost_attempts: int = 0
    """How many times it was sent, and may have been billed, without a reply's beginning."""

    def __post_init__(self) -> None:
        self.table, self.time = TimeBudget(self.engine.activity), self.engine.clock()
        self.claims = Claims(self.engine.activity, self.time, self.streams)
        self.stakes = Stakes(self.engine.debts, self.table)

    def plan(self, also_read: Sequence[Key] = (), upstream_for: Callable[[Snapshot], str] = lambda _: "") -> None:
        """Builds, recalls and decides. If that fails through a fault of ours, the body gets the caller's own points.

        `also_read` are the host's own keys, which are put in `found` without a round trip of their own.
        """
        with self._despite_failure("Planning failed"):
            snapshot = self.recall(self.build(), also_read)
            self._follow(decide(snapshot, upstream_for(snapshot)))
        if self.decision is None:
            self._fall_back()

    def build(self) -> BuiltRequest:
        """The prompt as the model will read it. This may read a stored prompt, and where its long texts were cut."""
        assert self.plan_input
        engine, hash_key = self.engine, self.engine.hash_key(self.plan_input.team)
        self._given = given = read(self.plan_input, hash_key)
        if not given.plan_input.options.prompt:
            return build(given, None, self.time, self.table)
        self.prompt_choice = PromptChoice(engine.prompts, engine.pins, given.plan_input, given.request, hash_key)
        return build(given, self.prompt_choice.expected(self.table.get), self.time, self.table)

    def recall(self, built: BuiltRequest, also_read: Sequence[Key] = ()) -> Snapshot:
        """Reads all that memory has on the request, in one round trip."""
        engine, choice, plan_input = self.engine, self.prompt_choice, built.plan_input
        self._stats = stats = engine.stats.of_workload(built.outline, built.workload, named=built.is_named)
        uses_memory, texts = plan_input.planning and not built.degraded, engine.uncut_texts.new(built.uncut_texts)
        keys = [*built.past_calls.keys(), *stats.keys(self.time), *texts.values()] if uses_memory else []
        keys += choice.keys() if choice else []
        debts, risks = self._counters(built, with_team=stats.is_unproven)
        counters = [*debts, *risks.values()]
        keys += [counter.key for counter in counters]
        self.found = found = self.table.get([*also_read, *keys]) if keys or also_read else {}
        self.degraded = built.degraded or not found.keys() >= set(keys)
        counts = engine.debts.load(counters, found)

        if choice and (pinned := choice.pinned(found, built.version)):
            # The items of recent turns do not depend on the head, so those already read serve this version too.
            built = build(self._given, pinned, self.time, self.table)
        limit = engine.rejected.limit(plan_input.team, self.model.id, built.workload, built.outline)
        if self.degraded or not uses_memory:
            return Snapshot(built, self.time, Recall.blank(built.outline), limit, debts, risks, counts)
        matches = built.past_calls.matches(found)
        allowed = AllowedPositions(built.outline, self.model.spec, len(built.outline))
        estimates = stats.load(found, self.time)
        recalled = recall(allowed, built.comparable(matches), estimates, self.time, in_warm_up=stats.in_warm_up)
        text = engine.uncut_texts.compare(built.uncut_texts, texts, found, recalled, self.model.spec)
        debts = debts if stats.is_unproven else debts[-1:]
        return Snapshot(built, self.time, recalled, limit, debts, risks, counts, matches, text)

    def claim(self) -> None:
        """Takes the right to write what was decided, or decides on less. With `cachegate-hold`, it may wait 30 s."""
        with self._despite_failure("A prefix could not be claimed"):
            decision = self.decision and claim(self.decision, self.claims, self.stakes, self.table)
            if decision and decision is not self.decision:
                self._follow(decision)

    def move_to(self, upstream: str) -> None:
        """Decides and claims again, for another upstream's cache, from the memory that has already been read."""
        decision, self.decision = self.decision, None  # If this fails, the last upstream's body will do.
        with self._despite_failure("Planning failed"):
            self.claims.end(cached_to=0)
            self.claims = Claims(self.engine.activity, self.time, self.streams, self.claims.held_ms)
            if decision:
                self._follow(decision if decision.points_rejected else decide(decision.snapshot, upstream))
        self.claim()

    def note_answer(self) -> None:
        """For a stream's first event, from which on other calls can read what this one wrote."""
        self.claims.end(cached_to=self.decision.plan.end if self.decision else 0)

    @property
    def has_points(self) -> bool:
        """Whether the plan added anything that Bedrock could reject: a point, or turning the model's own off."""
        plan = self.decision.plan if self.decision else None
        return bool(plan and (plan.points or (plan.declined and self.model.spec.implicit)))

    def remove_points(self, rejection: str) -> Callable[[], None]:
        """For a call whose points Bedrock has rejected. If it succeeds without them, call what this returns."""
        assert self.decision
        built, end = self.decision.built, self.decision.plan.end
        self._follow(without_points(self.decision))
        scope, past_head = (built.plan_input.team, self.model.id, built.workload), end > built.outline.head_end
        return lambda: self.engine.rejected.note(*scope, rejection, past_head=past_head)

    def settle(self, usage: Usage) -> Settlement | None:
        """Compares Bedrock's counts with what was expected, and names the outcome."""
        with self._despite_failure("A call could not be diagnosed"):
            if self.decision:
                return settle(self.decision, self.claims.race, usage, reads_first=self.claims.reads_first)
        return None

    def remember(
        self, settled: Settlement | None, reply: ReplySummary | None, also_write: Sequence[Write] = ()
    ) -> None:
        """Stores what later calls need, and the host's `also_write`, in one round of writes.

        Without a settlement, Bedrock did not say what it cached. Without a reply, the call failed.
        """
        puts: list[Put] = []
        with self._despite_failure("A call could not be remembered"):
            # A call that may have been billed, and gave no counts, is taken to have cost what was expected.
            if self.decision and (settled or not (self.was_answered or self.lost_attempts)):
                self.stakes.place(corrections(self.decision, settled, self.stakes.placed), wait=False)
            puts = self._to_remember(settled, reply, self.engine.clock())
        written = self.table.write([*also_write, *puts])
        if self.decision:
            written.add_done_callback(self._stats.finish_saves)

    @property
    def repairs(self) -> list[Repair]:
        return self.decision.repairs if self.decision else []

    def _to_remember(self, settled: Settlement | None, reply: ReplySummary | None, now: float) -> list[Put]:
        if self.decision is None:
            return []
        built, snapshot = self.decision.built, self.decision.snapshot
        # A call that a guardrail blocked never reached the cache.
        settled = settled if settled and settled.usage.prompt and built.plan_input.planning else None
        puts = self.prompt_choice.puts(built.version, reply, now) if self.prompt_choice else []
        has_cached = settled and settled.usage.read + settled.usage.write
        puts += self.claims.ending(self.decision.plan.end if has_cached else 0)
        if settled is None:
            return puts
        busy = snapshot.recall.estimates.calls_a_minute >= _BUSY_CALLS_A_MINUTE
        lost_race = self.claims.race.writing_to is not None and not settled.usage.write
        puts += built.past_calls.puts(settled.past_call, snapshot.matches, now, busy=busy, lost_race=lost_race)
        puts += [put for search in built.searches for put in search.puts(raced=settled.raced_to in built.seams)]
        if not snapshot.recall.remembered:  # It took everything for new, and would teach that nothing returns.
            return puts
        puts += self.engine.uncut_texts.remember(built.uncut_texts, snapshot.text, self.time)
        return puts + self._stats.save(settled.observation, now, in_warm_up=snapshot.recall.shape.in_warm_up)

    def _counters(self, built: BuiltRequest, *, with_team: bool) -> tuple[list[DebtCounter], dict[Ttl, DebtCounter]]:
        """What the call may have to add to, if the planner chooses its points."""
        if not built.is_automatic:
            return [], {}
        ttls: set[Ttl] = {"1h" if mark.ttl == "1h" in self.model.spec.ttls else "5m" for mark in built.own_marks}
        if self.model.spec.implicit:
            ttls |= {"5m", "1h"}
        owner = "" if self._stats.in_warm_up else built.workload
        risks = {ttl: risk_counter(built.outline, owner, ttl, self.time) for ttl in ttls}
        return debt_counters(built.outline, built.workload, with_team=with_team), risks

    def _follow(self, decision: Decision) -> None:
        self.body, self.version, self.decision = dumps(decision.body()), decision.built.version, decision

    def _fall_back(self) -> None:
        """A stored prompt is never left out, nor a cut that must not move. If they cannot be had, the call fails."""
        assert self.plan_input
        engine, plan_input, body = self.engine, self.plan_input, self.plan_input.body
        if plan_input.options.prompt or plan_input.options.split:
            given = read(plan_input, hash_key := engine.hash_key(plan_input.team))
            choice = PromptChoice(engine.prompts, engine.pins, given.plan_input, given.request, hash_key)
            request, self.version = choice.chosen(TimeBudget(engine.activity).get)
            body = with_own_points(given.plan_input, request)
        self.body = dumps(body)

    @contextmanager
    def _despite_failure(self, what: str) -> Iterator[None]:
        """Whatever went wrong on our side, the call is worth more than its caching."""
        try:
            yield
        except RequestError:
            raise
        except Exception as error:
            self.degraded = True
            logs.failure(what, error, request_id=self.id)
