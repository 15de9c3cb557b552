"""Bedrock's operations, without HTTP."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from math import ceil

import msgspec

from cachegate.errors import Invalid
from cachegate.jsontext import Json, loads
from cachegate.local.emulator import converse, messages, replies, responses, retrieval
from cachegate.local.emulator.answers import Answer, answer
from cachegate.local.emulator.errors import BedrockError, constraint_error, model_error
from cachegate.local.emulator.models import Target, resolve
from cachegate.local.emulator.prefixes import Prefixes, measure
from cachegate.local.emulator.prompt import Block, Prompt
from cachegate.local.emulator.rules import Rules

_MAX_POINTS = 4
_GUARDRAIL = re.compile(r"(arn:aws[-a-z]*:bedrock:[-a-z0-9]+:\d{12}:guardrail/)?[a-z0-9]+")
_GUARDRAIL_VERSION = re.compile(r"[1-9]\d{0,7}|DRAFT")
_CHARACTERS_PER_TEXT_UNIT = 1000
_ACCOUNT = "arn:aws:bedrock:us-east-1:123456789012"

_Render = Callable[[Answer, replies.Counts, Target, bool], replies.Reply]


@dataclass(frozen=True)
class Call:
    """A model call that Bedrock would accept."""

    target: Target
    prompt: Prompt
    prefixes: Prefixes
    answer: Answer
    render: _Render


def read_call(
    operation: str, target: Target, body: bytes, headers: Mapping[str, str], rules: Rules, script: list[Json] | None
) -> Call:
    if target.model.needs_profile and not target.profile:
        raise BedrockError(
            f"Invocation of model ID {target.name} with on-demand throughput isn’t supported. "
            "Retry your request with the ID or ARN of an inference profile that contains this model."
        )
    with _rejecting_malformed_input():
        request = loads(body)
        render: _Render
        if operation.startswith("converse"):
            prompt, render = converse.read(request, target, rules, streams=operation != "converse"), replies.converse
        elif operation.startswith("responses"):
            issuer = sha256(f"{headers.get('host')} {target.name}".encode()).hexdigest()[:16]
            prompt, render = responses.read(request, target, issuer), partial(responses.reply, request, issuer)
        elif retrieval.serves(target.name, operation):
            (prompt, result), script = retrieval.run(target.name, request), []
            render = partial(replies.given, result)
        elif target.model.family == "claude":
            guardrail = headers.get("x-amzn-bedrock-guardrailidentifier")
            prompt, render = messages.read(request, target.model, rules, guardrail), replies.messages
        else:
            prompt, render = Prompt([Block("messages", "body", "body", request)]), replies.native
        found = sum(len(block.points) for block in prompt.blocks)
        if found > _MAX_POINTS and target.model.caching != "breakpoints":
            raise model_error(f"A maximum of {_MAX_POINTS} blocks with cache_control may be provided. Found {found}.")
        return Call(target, prompt, measure(prompt, target, rules), answer(prompt, target.model, script), render)


def read_responses_call(body: bytes, profiles: Mapping[str, str]) -> tuple[str, Target]:
    """The operation and the model, which this route has in its body."""
    with _rejecting_malformed_input():
        request = loads(body)
        return "responses-stream" if request.get("stream") else "responses", resolve(request["model"], profiles)


def count_tokens(target: Target, body: bytes, rules: Rules) -> Json:
    if target.profile or not target.model.counts_tokens:
        raise BedrockError("The provided model doesn't support counting tokens.")
    with _rejecting_malformed_input():
        given = loads(body)["input"]
        if "converse" in given:
            prompt = converse.read(given["converse"], target, rules)
        else:
            prompt = messages.read(loads(b64decode(given["invokeModel"]["body"])), target.model, rules, None)
        return {"inputTokens": measure(prompt, target, rules).total}


def apply_guardrail(identifier: str, version: str, body: bytes) -> Json:
    """Any well-formed guardrail exists, and lets all content through."""
    if not _GUARDRAIL.fullmatch(identifier) or not _GUARDRAIL_VERSION.fullmatch(version):
        raise BedrockError("The guardrail identifier or version provided in the request does not exist.")
    with _rejecting_malformed_input():
        request = loads(body)
        if request["source"] not in ("INPUT", "OUTPUT"):
            raise constraint_error("source", "satisfy enum value set: [INPUT, OUTPUT]")
        characters = sum(len(block["text"]["text"]) for block in request["content"] if "text" in block)
    policies = ("topicPolicy", "wordPolicy", "sensitiveInformationPolicy", "sensitiveInformationPolicyFree")
    usage = {f"{policy}Units": 0 for policy in (*policies, "contextualGroundingPolicy")}
    usage["contentPolicyUnits"] = ceil(characters / _CHARACTERS_PER_TEXT_UNIT)
    return {"usage": usage, "action": "NONE", "outputs": [], "assessments": [{}]}


def get_inference_profile(identifier: str, profiles: Mapping[str, str]) -> Json:
    arn = next((arn for arn in profiles if identifier in (arn, arn.rpartition("/")[2])), None)
    if not arn and ":application-inference-profile/" in identifier:
        # Such a profile can still be invoked, like one that the caller's role may use but not describe.
        raise BedrockError(
            f"User is not authorized to perform: bedrock:GetInferenceProfile on resource: {identifier}", 403
        )
    target = resolve(arn or identifier, profiles)
    if not target.profile:
        raise BedrockError("The inference profile was not found.", 404)
    name = target.profile.rpartition("/")[2]
    return {
        "inferenceProfileName": name,
        "inferenceProfileId": name,
        "inferenceProfileArn": arn or f"{_ACCOUNT}:inference-profile/{name}",
        "models": [{"modelArn": f"arn:aws:bedrock:us-east-1::foundation-model/{target.name}"}],
        "status": "ACTIVE",
        "type": "APPLICATION" if arn else "SYSTEM_DEFINED",
    }


@contextmanager
def _rejecting_malformed_input() -> Iterator[None]:
    """Only the outer shape of a request is declared. A wrong shape inside a block shows when the block is read."""
    try:
        yield
    except (Invalid, msgspec.ValidationError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise BedrockError(f"Malformed input request: {error}, please reformat your input and try again.") from error
