"""How a check of `doctor` ends. It returns what it saw, or raises one of these exceptions with what to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import urllib3
from botocore.exceptions import BotoCoreError, ClientError

GATEWAY_LOG = "Read the gateway function's log: /aws/lambda/cachegate-ENV-gateway."
_FIRST_USE = (
    "An administrator must submit Anthropic's use-case form, and call each Claude model once, directly: "
    "that subscribes the account to that model alone, which the gateway's role may not do."
)
_FIXES = {
    "AccessDeniedException": "The key needs the scope `invoke`, and the model must be allowed for the team and in the "
    f"settings' bedrock.models. {_FIRST_USE} Or try another --model.",
    "ValidationException": "Check --model: most models need a profile's prefix, such as `global.` or `us.`.",
    "ResourceNotFoundException": f"Check that --model is offered in this Region. {_FIRST_USE}",
    "ThrottlingException": "Try again in a minute. If it lasts, check the team's rate and the account's Bedrock quota.",
    "ServiceQuotaExceededException": "Raise the team's budget with `cachegate teams set`, or use another team's key.",
}


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str | None = None


@dataclass
class Failed(Exception):
    detail: str
    fix: str


class Warned(Failed):
    """The deployment works, but a feature should not be used with this model."""


class CheckSkipped(Exception):
    pass


def run_check(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, "ok", check())
    except CheckSkipped as reason:
        return CheckResult(name, "skipped", str(reason))
    except Warned as warning:
        return CheckResult(name, "warning", warning.detail, warning.fix)
    except Failed as failure:
        return CheckResult(name, "failed", failure.detail, failure.fix)
    except ClientError as error:
        code, message = code_and_message(error)
        return CheckResult(name, "failed", f"{code}: {message}", _FIXES.get(code, f"Try again. {GATEWAY_LOG}"))
    except (BotoCoreError, urllib3.exceptions.HTTPError) as error:  # botocore lets the latter out of a stream.
        return CheckResult(name, "failed", str(error), "Check the network, HTTPS_PROXY, AWS_PROFILE and AWS_CA_BUNDLE.")


def code_and_message(error: ClientError) -> tuple[str, str]:
    details = error.response.get("Error", {})
    return details.get("Code", ""), details.get("Message", "")
