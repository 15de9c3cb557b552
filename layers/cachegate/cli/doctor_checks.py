"""The checks of `doctor`, in the order in which they run."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from cachegate.bedrock.upstreams import MAX_UPSTREAMS
from cachegate.cli.client import Client, CommandError
from cachegate.cli.doctor_client import LONG_REPLY_TOKENS, SHORT_REPLY_TOKENS, DoctorClient
from cachegate.cli.doctor_container import check_container
from cachegate.cli.doctor_reasoning import bound_reasoning
from cachegate.cli.doctor_results import (
    GATEWAY_LOG,
    CheckResult,
    CheckSkipped,
    Failed,
    Warned,
    code_and_message,
    run_check,
)
from cachegate.dialects.openai.chat_request import ChatRequest
from cachegate.planning.model import Model
from cachegate.planning.prices import Usage
from cachegate.usage.metrics import NAMESPACE

_READ_TRIES = 3  # Bedrock promises no hit, so one miss proves nothing.
_CACHE_CALLS = 1 + _READ_TRIES + 1  # The write, the reads and the stream.
_SPLIT_CALLS = 3  # Whole, cut in the system prompt, and cut in the user's message.
MAX_CALLS = _CACHE_CALLS + _SPLIT_CALLS + 2  # And one with tools, and one with reasoning.

_FILLER = "This text only fills the prompt, so that there is enough of it to be kept in the cache. "
# One text, cut just after line ends. The cuts differ because a tokenizer can merge an added line end into a run of
# them, so one cut might hide it. The text is far too short for the gateway to cut it too.
_SPLIT_BLOCKS = [
    "These notes describe a small library.\n",
    "It opens at nine and closes at five.\n\n",
    "# Loans\n",
    "- A book may be kept for 21 days\n",
    "    unless someone has reserved it\r\n",
    "Reply with one word.",
]
_TOOL_REPLY_TOKENS = 100  # Room to call the tool, if `tool_choice` is not obeyed.
_TOOL_PROMPT_TOKENS = 1000  # Most of it is the model's own instructions for tools.
_TOOL_CHAT = {
    "messages": [
        {"role": "user", "content": "Call ping, and then call it again."},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "ping", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "a", "content": ""},
    ],
    "tools": [{"type": "function", "function": {"name": "ping"}}],
    "max_tokens": _TOOL_REPLY_TOKENS,
}
_MIN_CHARS_PER_TOKEN, _MAX_CHARS_PER_TOKEN = 3, 6
_MIN_PROMPT_TOKENS, _UNKNOWN_MINIMUM_TOKENS = 1536, 4096
_GREETING_TOKENS = 50
_MIN_TIMED_MS = 500  # A shorter reply says nothing about buffering.
_POLL_SECONDS = 10

_RETENTION_FIX = (
    "Let each upstream's role call bedrock:GetAccountDataRetention, and give each the first one's mode or a lower one. "
    "Or set bedrock.max_retention. See docs/how-to/upstreams.md."
)
_UPSTREAM_FIX = (
    "Check that this Region offers the model, that this account has subscribed to it and has quota, and that any role "
    "trusts the gateway and allows the model. See docs/how-to/upstreams.md."
)


def max_usage(model: Model) -> Usage:
    """An upper bound on the checks' usage: every call misses, and tokens are as short as any model's."""
    tokens = len(_system_prompt(model)) // _MIN_CHARS_PER_TOKEN
    greetings = (MAX_UPSTREAMS + 1) * _GREETING_TOKENS
    return Usage(
        # A token a character, to allow for the model's own.
        input=_SPLIT_CALLS * 2 * len("".join(_SPLIT_BLOCKS)) + greetings + _TOOL_PROMPT_TOKENS,
        write_5m=_CACHE_CALLS * tokens,
        output=(MAX_CALLS - 2 + MAX_UPSTREAMS) * SHORT_REPLY_TOKENS + LONG_REPLY_TOKENS + _TOOL_REPLY_TOKENS,
    )


def _system_prompt(model: Model) -> str:
    """A unique system prompt, so that the first call must write. It is well over the model's minimum for caching."""
    tokens = max(model.spec.minimum or _UNKNOWN_MINIMUM_TOKENS, _MIN_PROMPT_TOKENS)
    return f"Check {uuid.uuid4()}. " + _FILLER * (_MAX_CHARS_PER_TOKEN * tokens // len(_FILLER))


class DeploymentChecks:
    def __init__(self, admin: Client, model: Model, container: str | None, environment: str | None, wait: int) -> None:
        """`container` is where to send the model calls, in place of CACHEGATE_URL."""
        self._url, self._api_key = os.environ["CACHEGATE_URL"].strip(), os.environ["CACHEGATE_KEY"].strip()
        self._runtime = DoctorClient((container or self._url).strip(), self._api_key, model.id)
        self._admin, self._is_container, self._environment, self._wait = admin, bool(container), environment, wait
        self.usages = self._runtime.usages
        self._model, self._prompt = model, _system_prompt(model)
        self._started = datetime.now(UTC)
        self._request_id = ""

    def run(self) -> Iterator[CheckResult]:
        checks: list[tuple[str, Callable[[], str], str | None]] = [
            ("key", self._key, None),
            ("errors", self._errors, "key"),
            ("cache write", self._write, "key"),
            ("cache read", self._read, "cache write"),
            ("streaming", self._streaming, "cache write"),
            ("memory", self._memory, "cache write"),
            ("split", self._split, "cache write"),
            ("chat tools", self._chat_tools, "cache write"),
            ("reasoning", partial(bound_reasoning, self._runtime, self._model), "cache write"),
            ("metrics", self._metrics, "cache write"),
        ]
        if self._is_container:
            container = partial(check_container, self._admin, self._runtime.url, self._api_key, self._model.id)
            checks.insert(1, ("container", container, "key"))
        passed: set[str | None] = {None}
        for name, check, needs in checks:
            if needs not in passed:
                yield CheckResult(name, "skipped", f"It needs `{needs}`.")
                continue
            result = run_check(name, check)
            if result.status == "ok":
                passed.add(name)
            yield result
        for name in self._runtime.upstreams:
            yield run_check("upstream", partial(self._upstream, name))

    def _upstream(self, name: str) -> str:
        """Failover would hide a broken upstream from the other checks, until the day that it is needed."""
        try:
            mode = self._runtime.call_upstream(name)
        except ClientError as error:
            code, message = code_and_message(error)
            if message.startswith("cachegate-upstream:") and "retention" in message:
                raise Warned(message.partition(" ")[2], _RETENTION_FIX) from None
            raise Failed(f"{name} gave {code}: {message}", _UPSTREAM_FIX) from None
        if mode == "unknown":
            raise Warned(f"{name} serves this model, but its data retention mode could not be read.", _RETENTION_FIX)
        return f"{name} serves this model. Its data retention mode is {mode}."

    def _key(self) -> str:
        try:
            self._admin.get("requests", limit=1)
        except CommandError as failure:
            raise Failed(
                failure.message,
                "CACHEGATE_URL is the service stack's Url output, and `cachegate keys create TEAM --env ENV` makes a "
                "key. After a 5xx, read /aws/lambda/cachegate-ENV-admin.",
            ) from None
        return "The management API accepts it."

    def _errors(self) -> str:
        for what, call, expected in (
            ("A wrong key", self._runtime.call_with_wrong_key, "AccessDeniedException"),
            ("A wrong option", self._runtime.call_with_wrong_option, "ValidationException"),
            ("A wrong route", self._runtime.call_wrong_route, "UnknownOperationException"),
        ):
            try:
                call()
                code, message = "success", "no error"
            except ClientError as error:
                code, message = code_and_message(error)
            if code != expected:
                fix = f"Check that the key may invoke, and that no proxy rewrites errors. {GATEWAY_LOG}"
                raise Failed(f"{what} gave {code}, not {expected}: {message}", fix)
        return "boto3 raises the right type for a wrong key, option and route."

    def _write(self) -> str:
        usage, headers = self._runtime.converse(self._prompt, "Say one word.")
        if not (points := headers.get("x-cachegate-points")):
            raise Failed("The cache point was dropped, or Bedrock refused it.", "Try another --model.")
        self._request_id = headers["x-cachegate-request-id"]
        if not usage.write:
            fix = "The model's minimum may be higher than the catalogue says. Try another --model."
            raise Failed(f"Bedrock wrote none of {usage.prompt:,} tokens, though it was sent {points}.", fix)
        return f"{usage.write:,} tokens, at {points}."

    def _read(self) -> str:
        for attempt in range(1, _READ_TRIES + 1):
            usage, headers = self._runtime.converse(self._prompt, f"Say the number {attempt}.")
            self._request_id = headers["x-cachegate-request-id"]
            if usage.read:
                return f"{usage.read:,} tokens" + (f", at try {attempt}." if attempt > 1 else ".")
        raise Failed(
            f"{_READ_TRIES} calls with the same prefix read nothing.",
            f"`cachegate explain {self._request_id}` names the cause. If it is provider-miss, try a nearer profile.",
        )

    def _streaming(self) -> str:
        headers, events, duration_ms, model_ms = self._runtime.converse_stream(
            self._prompt, "Count from 1 to 300, with commas."
        )
        fix = "Turn buffering off in any proxy or CDN on the way. The API's own integration must be in STREAM mode."
        if model_ms is None:
            raise Failed(f"The stream ended after {events} events, before its usage.", GATEWAY_LOG)
        if "content-length" in headers:
            raise Failed("The reply came with its length, so something had waited for all of it.", fix)
        if model_ms < _MIN_TIMED_MS:
            return f"{events} events, sent in chunks. The model was too quick for their pace to be judged."
        if duration_ms < model_ms / 10:
            raise Failed(f"The model took {model_ms:,} ms, but its events came within {duration_ms:,.0f} ms.", fix)
        return f"{events} events over {duration_ms:,.0f} ms, of the model's {model_ms:,}."

    def _memory(self) -> str:
        fix = f"The activity table is slow or out of reach. {GATEWAY_LOG}"
        try:
            record = self._admin.get("requests", self._request_id)
        except CommandError as failure:
            raise Failed(f"The call's record could not be read: {failure.message}", fix) from None
        if record["degraded"]:
            raise Failed("The call was planned without memory.", fix)
        return "The call was planned with memory, and recorded."

    def _split(self) -> str:
        """Whether the model reads adjacent text blocks as the text that they join to, which Bedrock does not say."""
        count, text = self._runtime.count_input_tokens, ["".join(_SPLIT_BLOCKS)]
        whole = count(text, text)
        cut = {"system": count(_SPLIT_BLOCKS, text), "user": count(text, _SPLIT_BLOCKS)}
        if not all((whole, *cut.values())):
            raise CheckSkipped("A reply had no token count, so nothing is known about cachegate-split. Try again.")
        seen = f"{whole} tokens whole, {cut['system']} cut into system blocks, {cut['user']} cut into user blocks."
        if changed := [place for place, tokens in cut.items() if tokens != whole]:
            raise Warned(
                f"{seen} This model does not read cut {' or '.join(changed)} text as it reads the whole.",
                "Leave cachegate-split off for this model, unless your own evaluations pass with it on.",
            )
        return f"{seen} The cuts add and remove no token, so cachegate-split can be turned on for this model."

    def _chat_tools(self) -> str:
        """Two things that Chat Completions is translated to, and that Converse's documentation does not cover."""
        choice = "none" if self._model.name.startswith("anthropic.") else "auto"  # Only Claude has `none`.
        chat = ChatRequest(_TOOL_CHAT | {"tool_choice": choice}, self._model).translate()
        what = f"an empty tool result, with tool_choice {choice}"
        fix = "Chat Completions callers of this model should avoid that. The other routes are not affected."
        try:
            stop_reason = self._runtime.send(chat.body)
        except ClientError as error:
            code, message = code_and_message(error)
            if code != "ValidationException":
                raise
            raise Warned(f"Bedrock refused {what}: {message}", fix) from None
        if choice == "none" and stop_reason == "tool_use":
            raise Warned("The model called a tool in spite of tool_choice none.", fix)
        return f"Bedrock takes {what}."

    def _metrics(self) -> str:
        if not self._environment:
            raise CheckSkipped("Give --env NAME, with AWS credentials, to look in CloudWatch.")
        named = re.search(r"\.execute-api\.([a-z0-9-]+)\.", self._url)
        # Only the container sends this one, so Lambda's metrics cannot stand in for its.
        metric = "CapacityUsedPercent" if self._is_container else "CacheWriteTokens"
        deadline = time.monotonic() + self._wait
        try:
            cloudwatch = boto3.Session().client("cloudwatch", named[1] if named else None)
            while not cloudwatch.get_metric_statistics(
                Namespace=NAMESPACE,
                MetricName=metric,
                Dimensions=[{"Name": "Environment", "Value": self._environment}],
                StartTime=self._started - timedelta(minutes=1),  # This machine's clock may be ahead.
                EndTime=datetime.now(UTC) + timedelta(minutes=1),
                Period=60,
                Statistics=["Sum"],
            )["Datapoints"]:
                if (left := deadline - time.monotonic()) <= 0:
                    raise Failed(
                        f"No metric came in {self._wait} s for {self._environment} in {cloudwatch.meta.region_name}.",
                        "Check --env, the account and the Region. The gateway function's log must be in the Text "
                        "format, and have a line with `_aws` for each call.",
                    )
                time.sleep(min(_POLL_SECONDS, left))
        except (BotoCoreError, ClientError) as error:
            fix = "Set AWS_DEFAULT_REGION, and use credentials that may call cloudwatch:GetMetricStatistics."
            raise Failed(f"CloudWatch could not be read: {error}", fix) from None
        return f"{metric} has reached CloudWatch."
