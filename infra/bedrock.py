"""Turns the list of allowed models and the upstreams into IAM statements."""

from itertools import chain
from typing import Any

from aws_cdk import Stack
from aws_cdk import aws_iam as iam

from cachegate.bedrock import geography
from infra.settings import PROFILE_ID, Settings

_INVOKE = ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"]


class BedrockPolicy:
    """Grants each model in the upstreams that may serve it. One with a role has that role's permissions instead."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._settings, self._upstreams = settings.bedrock, settings.upstreams
        self._regions = [one.region for one in self._upstreams if not one.role]
        """Where the gateway calls with its own role."""
        self._invokable: list[str] = []
        """The ARNs that a call may name as its model."""
        self._profile_models: dict[str, list[str]] = {}
        """For each model entry that is a profile, the foundation models that it may route to."""
        self._profiles: dict[str, list[str]] = {}
        """For each such entry, its ARNs."""
        self._countable: list[str] = []
        for model in settings.bedrock.models:
            for region in self._regions_for(model):
                self._allow(model, region)

    def _regions_for(self, model: str) -> list[str]:
        profile, listed = PROFILE_ID.fullmatch(model), [one.region for one in self._upstreams]
        serving = geography.serving(profile["prefix"] if profile else None, listed, self._stack.region)
        serving = [model.split(":")[3]] if model.startswith("arn:") else serving
        return [region for region in self._regions if region in serving]

    def _allow(self, model: str, region: str) -> None:
        if model.startswith("arn:"):
            self._invokable.append(model)
            if "inference-profile/" in model:  # The ARN does not name its model, so allow any model through it.
                self._allow_through(model, model, [self._model_arn("*", "*"), self._model_arn("*", "")])
                self._countable.append(self._model_arn("*", region))  # Counting runs no model.
        elif match := PROFILE_ID.fullmatch(model):
            profile = self._account_arn(f"inference-profile/{model}", region)
            self._invokable.append(profile)
            # AWS adds Regions to a geography, and a global profile is authorized against an ARN with no Region.
            routed = [region, ""] if match["prefix"] == "global" else ["*"]
            self._allow_through(model, profile, [self._model_arn(match["model"], one) for one in routed])
            self._countable.append(self._model_arn(match["model"], region))
        else:
            self._invokable.append(self._model_arn(model, region))
            self._countable.append(self._model_arn(model, region))

    def _allow_through(self, model: str, profile: str, foundation_models: list[str]) -> None:
        """One statement for an entry in all its Regions, since IAM limits the size of a policy."""
        self._profiles.setdefault(model, []).append(profile)
        self._profile_models.setdefault(model, []).extend(foundation_models)

    def describe_statements(self) -> list[iam.PolicyStatement]:
        return _statement(["bedrock:GetInferenceProfile"], [arn for arns in self._profiles.values() for arn in arns])

    def invoke_statements(self) -> list[iam.PolicyStatement]:
        statements = _statement(_INVOKE, [*self._invokable, *self._in_each_region(["project/default"])])
        for model, profiles in self._profiles.items():
            through = {"ArnLike": {"bedrock:InferenceProfileArn": profiles}}
            statements += _statement(_INVOKE, self._profile_models[model], through)
        statements += _statement(["bedrock:GetAccountDataRetention"], ["*"])
        statements += _statement(["bedrock:CountTokens"], self._countable)
        statements += _statement(["bedrock:RenderPrompt"], [arn for arn in self._invokable if ":prompt/" in arn])
        tools = [self._account_arn(f"system-tool/amazon.{name}", region="") for name in self._settings.system_tools]
        statements += _statement(["bedrock:InvokeTool"], tools)
        # Bedrock fetches an `s3Location` with its caller's permissions.
        media = chain(self._settings.media, *self._settings.team_media.values())
        objects = [f"arn:{self._stack.partition}:s3:::{uri.removeprefix('s3://')}*" for uri in media]
        statements += _statement(["s3:GetObject"], objects)
        if guardrails := self._in_each_region([f"guardrail/{one}" for one in self._settings.guardrails]):
            any_profile = self._account_arn("guardrail-profile/*", region="*")
            statements += _statement(["bedrock:ApplyGuardrail"], [*guardrails, any_profile])
        roles = [one.role for one in self._upstreams if one.role]
        return statements + _statement(["sts:AssumeRole"], [*roles, *self._settings.team_roles])

    def _in_each_region(self, resources: list[str]) -> list[str]:
        return [self._account_arn(resource, region) for region in self._regions for resource in resources]

    def _account_arn(self, resource: str, region: str) -> str:
        return self._stack.format_arn(service="bedrock", region=region, resource=resource)

    def _model_arn(self, model: str, region: str) -> str:
        return f"arn:{self._stack.partition}:bedrock:{region}::foundation-model/{model}"


def _statement(
    actions: list[str], resources: list[str], conditions: dict[str, Any] | None = None
) -> list[iam.PolicyStatement]:
    """A list of one statement, or an empty list if there is no resource, since IAM refuses such a statement."""
    return [iam.PolicyStatement(actions=actions, resources=resources, conditions=conditions)] if resources else []
