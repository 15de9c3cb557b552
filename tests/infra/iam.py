"""What IAM would be asked about each AWS request, and what a role's statements would answer."""

import json
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from infra.assets import ROOT
from tests.infra.assembly import ACCOUNT

_BEDROCK_ACTIONS = {
    "converse": "InvokeModel",
    "invoke": "InvokeModel",
    "converse-stream": "InvokeModelWithResponseStream",
    "invoke-with-response-stream": "InvokeModelWithResponseStream",
    "count-tokens": "CountTokens",
}


class Need(NamedTuple):
    action: str
    resource: str
    context: tuple = ()
    """Pairs of a condition key and one of its values."""


def documented_role():
    """The statements of the trust policy, and of the policy, that the docs give for a role in another account."""
    policies = re.findall(
        r"```json\n(.+?)```", (ROOT / "docs/how-to/upstreams.md").read_text(encoding="utf-8"), re.DOTALL
    )
    return [json.loads(policy)["Statement"] for policy in policies]


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(statements, need):
    assert all(statement["Effect"] == "Allow" for statement in statements)
    return any(
        _matches(need.action, statement["Action"])
        and _matches(need.resource, statement["Resource"])
        and all(_holds(operator, tests, need) for operator, tests in statement.get("Condition", {}).items())
        for statement in statements
    )


def _matches(value, patterns):
    return any(fnmatchcase(value, pattern) for pattern in listed(patterns))


def _holds(operator, tests, need):
    ((key, patterns),) = tests.items()
    matches = [_matches(value, patterns) for name, value in need.context if name == key]
    return {"ForAllValues:StringLike": all, "ArnLike": any, "StringEquals": any}[operator](matches)


def of_json_request(stage, target, body):
    """DynamoDB's and Secrets Manager's. `target` is the X-Amz-Target header."""
    service, _, operation = target.partition(".")
    if service == "secretsmanager":
        return [Need(f"secretsmanager:{operation}", stage.arn(service, f"secret:{body['SecretId']}-AbC123"))]
    assert service.startswith("DynamoDB"), target
    if operation == "TransactWriteItems":  # Authorized as its parts are.
        parts = [part for item in body["TransactItems"] for part in item.items()]
        return [need for kind, part in parts for need in of_json_request(stage, f"{service}.{kind}Item", part)]
    tables = body.get("RequestItems") or {body["TableName"]: body}
    return [
        Need(f"dynamodb:{operation}", stage.arn("dynamodb", f"table/{table}"), _leading_keys(request))
        for table, request in tables.items()
    ]


def _leading_keys(request):
    return tuple(("dynamodb:LeadingKeys", pk) for pk in re.findall(r'":?pk": {"S": "([^"]+)"', json.dumps(request)))


def of_bedrock_request(stage, path, body=b""):
    if path == "/openai/v1/responses":  # Authorized as InvokeModel is, for the model that the body names.
        call = json.loads(body)
        path = f"/model/{call['model']}/{'converse-stream' if call.get('stream') else 'converse'}"
    _, collection, name, *operation = path.split("/")
    model = unquote(name)
    if collection == "inference-profiles":
        return [Need("bedrock:GetInferenceProfile", _arn_of(stage, model))]
    if collection == "guardrail":
        guardrail = model if model.startswith("arn:") else stage.arn("bedrock", f"guardrail/{model}")
        return [Need("bedrock:ApplyGuardrail", guardrail)]
    action, target = f"bedrock:{_BEDROCK_ACTIONS[operation[0]]}", _arn_of(stage, model)
    needs = [Need(action, target)]
    if action != "bedrock:CountTokens":
        needs.append(Need(action, stage.arn("bedrock", "project/default")))
    if "inference-profile/" in target:
        # A global profile is authorized for no Region as well as ours, and any other for each one that it routes to.
        reach, _, behind = ("", "", "anthropic.claude-sonnet-4-6") if model == target else model.partition(".")
        for region in (stage.region, "" if reach == "global" else "xx-far-1"):
            through = (("bedrock:InferenceProfileArn", target),)
            needs.append(Need(action, f"arn:aws:bedrock:{region}::foundation-model/{behind}", through))
    if ":prompt/" in target:
        needs.append(Need("bedrock:RenderPrompt", target))
    for guardrail in re.findall(rb'"guardrailIdentifier":"(\w+)"', body):
        needs.append(Need("bedrock:ApplyGuardrail", stage.arn("bedrock", f"guardrail/{guardrail.decode()}")))
    for tool in re.findall(rb'"systemTool":{"name":"(\w+)"', body):  # Its ARN has no Region.
        needs.append(Need("bedrock:InvokeTool", f"arn:aws:bedrock::{ACCOUNT}:system-tool/amazon.{tool.decode()}"))
    return needs


def _arn_of(stage, model):
    if model.startswith("arn:"):
        return model
    if model.startswith(("global.", "us.", "eu.")):
        return stage.arn("bedrock", f"inference-profile/{model}")
    return stage.arn("bedrock", f"foundation-model/{model}", account="")
