"""The plan that a call would get, and what lint finds in it. It runs the live call's own first steps, and stops."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise

import msgspec

from cachegate.deployment import Services
from cachegate.dialects.detection import dialect_of
from cachegate.dialects.messages import MESSAGES
from cachegate.dialects.openai.detection import chat_only_field
from cachegate.engine.decide import Decision
from cachegate.errors import Invalid
from cachegate.gateway import flow, readers
from cachegate.gateway.http import HttpRequest
from cachegate.gateway.model_call import ModelCall
from cachegate.jsontext import Json, dumps, loads
from cachegate.planning.groups import block_runs
from cachegate.planning.lint import LintFinding, LintTarget, lint, reuse
from cachegate.planning.lint.target import block_text
from cachegate.prompts.cache import PromptCache
from cachegate.prompts.linting import lint_target
from cachegate.teams.authenticator import Caller


def dry_run(services: Services, caller: Caller, model_id: str, body: Json, headers: Mapping[str, str]) -> Json:
    call = planned_call(services, caller, model_id, body, headers)
    decision = call.decision
    findings = msgspec.to_builtins(_findings(decision, services.engine.prompts)) if decision else []
    return {"points": decision.points if decision else "", "repairs": call.shown_repairs(), "findings": findings}


def planned_call(
    services: Services, caller: Caller, model_id: str, body: Json, headers: Mapping[str, str]
) -> ModelCall:
    """The call as it would be sent. It reads the planner's memory, and writes nothing to it."""
    if field := chat_only_field(body):
        raise Invalid(
            f"request.{field} is in OpenAI's Chat Completions format, and this route takes only Converse or Messages. "
            "Send the call to /v1/chat/completions, and read its x-cachegate-points header."
        )
    models, now = services.models.for_team(caller.team, caller.role), time.monotonic()

    def http(model_id: str, body: Json) -> HttpRequest:
        # The admin function has already decoded the body.
        return HttpRequest(
            "dry-run", model_id, {**headers, "content-encoding": ""}, dumps(body), now, now, host=services.host
        )

    if dialect_of(body) is not MESSAGES:
        request = readers.converse("converse", given := http(model_id, body), caller, models)
    elif "anthropic_version" in body:
        request = readers.invoke("invoke", given := http(models.named(model_id).id, body), caller, models)
    else:
        request = readers.messages(given := http("", body | {"model": model_id}), caller, models)
    call = ModelCall.of(services, given, caller, request)
    if call.plan_input:  # With cachegate-hold, a new text's cuts would be stored at once.
        call.plan_input = replace(call.plan_input, options=replace(call.plan_input.options, hold=0))
    flow.plan(services, call)
    services.quota.refuse_if_spent(caller)
    return call


def _findings(decision: Decision, prompts: PromptCache) -> list[LintFinding]:
    built, plan_input = decision.built, decision.built.plan_input
    shared = cache(lambda: _shared_text(decision))
    if plan_input.options.prompt and built.version:
        content = prompts.load(plan_input.team, plan_input.options.prompt, built.version).content
        target = lint_target(content, plan_input.model, plan_input.dialect, built.given.request)
    else:
        target = LintTarget(built.outline, built.request.marks(), plan_input.model)
        target = replace(target, spans=list(_spans(decision, target)))
    return lint(replace(target, steady=lambda sentence: sentence in shared()))


def _shared_text(decision: Decision) -> str:
    """The leading text that another conversation has sent too. Lint takes a value in it for a constant."""
    outline, shape = decision.built.outline, decision.recall.shape
    is_new = shape.turn == "first" and shape.seen_end < len(outline)
    return "\n".join(block_text(loads(block.content)) for block in outline.blocks[: shape.seen_end if is_new else 0])


def _spans(decision: Decision, target: LintTarget) -> Iterator[reuse.Span]:
    """The blocks that each of the caller's points caches, with their odds of reuse where those are well known."""
    outline, estimates = target.outline, decision.recall.estimates
    ttls = {mark.position: mark.ttl for mark in target.marks}
    for start, end in pairwise([0, *target.positions]):
        group = block_runs(outline, decision.recall.shape, end - 1, end)[0].group
        if group in estimates.well_observed:
            odds = estimates.odds(group)
            size, seen = outline.sizes[end] - outline.sizes[start], reuse.Reuse(odds.soon, odds.later)
            yield reuse.Span(outline.place(end), target.ending(end), ttls[end] or "5m", size, seen)
