"""The settings of one environment, read from `environments/NAME.toml`."""

import re
import tomllib
from ipaddress import IPv4Network
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cachegate.bedrock import geography
from cachegate.bedrock.upstreams import MAX_UPSTREAMS
from cachegate.errors import Invalid
from cachegate.planning.catalogue import Catalogue

_PROFILE_PREFIX = r"global|apac|us-gov|[a-z]{2}"
_BASE_IMAGE = "public.ecr.aws/docker/library/python:3.13-slim"
# How the CDK writes a string or a list whose value only the deployment will know, such as Fn.import_value's.
CDK_TOKEN = re.compile(r"[$#]\{Token\[.+?\]\}")
PROFILE_ID = re.compile(rf"(?P<prefix>{_PROFILE_PREFIX})\.(?P<model>.+)")


class SettingsError(Exception):
    """A settings file cannot be used. The message names the file and the key."""


def _matches(pattern: str, example: str, *, or_token: bool = False) -> AfterValidator:
    def check(value: str) -> str:
        if CDK_TOKEN.search(value):
            if not or_token:
                raise ValueError("synthesis needs this value, so it cannot be a CDK token")
        elif not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} should look like {example!r}")
        return value

    return AfterValidator(check)


def _arn(service: str, resource: str, example: str) -> AfterValidator:
    pattern = rf"arn:aws[a-z-]*:{service}:[a-z0-9-]+:\d{{12}}:{resource}"
    return _matches(pattern, f"arn:aws:{service}:us-east-1:111122223333:{example}", or_token=True)


def _ec2_id(prefix: str) -> AfterValidator:
    return _matches(rf"{prefix}-[0-9a-f]+", f"{prefix}-0123456789abcdef0", or_token=True)


Count = Annotated[int, Field(gt=0)]
Percent = Annotated[float, Field(gt=0, le=100)]
TagKey = Annotated[str, _matches(r"(?!(?i:aws):)[\w .:/=+@-]{1,128}", "cost-centre")]
ModelPattern = Annotated[
    str,
    _matches(
        r"[a-z0-9-]+\.[a-z0-9.:*-]+|arn:aws[a-z-]*:bedrock:[a-z0-9-]+:\d{12}:[a-z-]+/[\w.:/*-]+",
        "global.anthropic.claude-*",
    ),
]
Region = Annotated[str, _matches(r"[a-z]{2,4}(-[a-z]+)+-\d", "us-east-1")]
RoleArn = Annotated[
    str, _matches(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", "arn:aws:iam::444455556666:role/NAME")
]
RolePattern = Annotated[
    str, _matches(r"arn:aws[a-z-]*:iam::(\d{12}|\*):role/[\w+=,.@/*-]+", "arn:aws:iam::*:role/cachegate-*")
]
MediaLocation = Annotated[str, _matches(r"s3://[a-z0-9.-]{3,63}/([\w.=/-]+/)?", "s3://bucket/folder/")]
TeamName = Annotated[str, _matches(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}(~\d+)?", "search")]
Subnet = Annotated[str, _ec2_id("subnet")]
Network = Annotated[IPv4Network, Field(strict=False)]
CertificateArn = Annotated[str, _arn("acm", r"certificate/[\w-]+", "certificate/ID")]
Email = Annotated[str, _matches(r"[^@\s]+@[^@\s]+\.[^@\s]+", "on-call@example.com")]
TopicArn = Annotated[str, _arn("sns", r"[\w-]+", "on-call")]
PolicyArn = Annotated[
    str,
    _matches(r"arn:aws[a-z-]*:iam::\d{12}:policy/[\w+=,.@/-]+", "arn:aws:iam::111122223333:policy/NAME", or_token=True),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class UpstreamSettings(_Section):
    region: Region
    role: RoleArn | None = None


class BedrockSettings(_Section):
    models: list[ModelPattern] = Field(min_length=1)
    profile_prefix: Annotated[str, _matches(_PROFILE_PREFIX, "global")] = "global"
    guardrails: list[Annotated[str, _matches(r"[a-z0-9]+|\*", "gr1a2b3c4d5e", or_token=True)]] = ["*"]
    system_tools: list[Annotated[str, _matches(r"[a-z0-9_]+", "nova_grounding")]] = []
    media: list[MediaLocation] = []
    team_media: dict[TeamName, list[MediaLocation]] = {}
    models_file: Path | None = Field(default=None, strict=False)
    upstreams: list[UpstreamSettings] = Field(default=[], max_length=MAX_UPSTREAMS)
    team_roles: list[RolePattern] = []
    max_retention: Literal["none", "default", "aws_review", "provider_data_share"] | None = None

    @field_validator("team_media")
    @classmethod
    def _check_team_media(cls, media: dict[str, list[str]]) -> dict[str, list[str]]:
        for (team, own), (other, others) in permutations(media.items(), 2):
            if shared := [place for place in own if place.startswith(tuple(others))]:
                raise ValueError(f"{shared[0]} would belong to both {team} and {other}")
        return media

    @field_validator("models_file")
    @classmethod
    def _check_models_file(cls, path: Path, info: ValidationInfo) -> Path:
        """Load the file now: a bad one would otherwise stop the functions from starting after the deployment."""
        path = Path(info.context or ".") / path
        try:
            Catalogue.load(path)
        except Invalid as error:
            raise ValueError(str(error)) from error
        return path


class GatewaySettings(_Section):
    memory_mb: int = Field(default=512, ge=256, le=10240)
    reserved_concurrency: Count | None = None
    snap_start: bool = False
    policies: list[PolicyArn] = Field(default=[], max_length=5)
    adapter_layer: Annotated[str, _arn("lambda", r"layer:[\w-]+:\d+", "layer:LambdaAdapterLayerArm64:30")] | None = None


class ApiSettings(_Section):
    calls_per_second: Count = 100
    burst: Count = 200
    vpc_endpoints: list[Annotated[str, _ec2_id("vpce")]] = []
    access_logs: bool = False
    create_logging_role: bool = False


class KeysSettings(_Section):
    allowed: bool = True
    max_days: Count | None = None


class VpcSettings(_Section):
    id: Annotated[str, _ec2_id("vpc")] | None = None
    subnets: list[Subnet] = Field(min_length=1)
    security_groups: list[Annotated[str, _ec2_id("sg")]] = Field(min_length=1)


class DomainSettings(_Section):
    name: Annotated[str, _matches(r"([a-z0-9-]+\.)+[a-z0-9-]+", "llm.example.com")]
    certificate: CertificateArn


class ContainerSettings(_Section):
    cpu: Literal[256, 512, 1024, 2048, 4096] = 1024
    memory_mb: int = 2048
    min_tasks: Count = 2
    max_tasks: Count = 20
    certificate: CertificateArn | None = None
    """None for the domain's."""
    public_subnets: list[Subnet] = []
    allow: list[Network] = []
    drain_seconds: int = Field(default=900, ge=0, le=3600)
    base_image: Annotated[str, _matches(r"[\w][\w./:@-]+", _BASE_IMAGE)] = _BASE_IMAGE

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        least, most = max(2 * self.cpu, 1024), min(8 * self.cpu, 30720)  # As Fargate offers, with room for any body.
        if self.memory_mb not in range(least, most + 1, 1024):
            raise ValueError(f"with cpu = {self.cpu}, memory_mb must be a multiple of 1024 from {least} to {most}")
        if self.min_tasks > self.max_tasks:
            raise ValueError(f"min_tasks is more than max_tasks, which is {self.max_tasks}")
        return self


class TracingSettings(_Section):
    endpoint: Annotated[str, _matches(r"https?://\S+", "https://collector.example.com:4318", or_token=True)]
    variables: dict[Annotated[str, _matches(r"OTEL_[A-Z0-9_]+", "OTEL_SERVICE_NAME")], str] = {}


class WafSettings(_Section):
    calls_per_address: int = Field(default=30_000, ge=10)
    """The most calls from one IP address in five minutes."""
    allow: list[Network] = []


class AlarmsSettings(_Section):
    emails: list[Email] = []
    topics: list[TopicArn] = Field(default=[], max_length=4)
    cost_emails: list[Email] | None = None
    """None for the same as `emails`."""
    cost_topics: list[TopicArn] = Field(default=[], max_length=4)
    min_calls: Count = 20
    hit_rate_percent: Percent = 60
    error_percent: Percent = 5
    bedrock_throttle_percent: Percent = 10
    failover_percent: Percent = 10
    lambda_throttles: Count = 5
    first_byte_ms: Count = 30_000
    degraded_percent: Percent = 5
    net_misses: Count = 20
    outage_calls: Count = 5
    rejected_percent: Percent = 10
    lambda_errors: Count = 5
    unpriced_calls: Count = 20
    waf_blocks: Count = 20
    broken_cache_usd_a_day: float = Field(default=1, gt=0)


class Settings(_Section):
    account: Annotated[str, _matches(r"\d{12}", "111122223333")] | None = None
    region: Region
    keep_data: bool = True
    tags: dict[TagKey, Annotated[str, _matches(r"[\w .:/=+@-]{1,256}", "4200")]] = {}
    permissions_boundary: Annotated[str, _matches(r"[\w+=,.@/-]+", "policy-name")] | None = None
    bootstrap_qualifier: Annotated[str, _matches(r"[\w-]{1,10}", "hnb659fds")] | None = None
    kms_key: Annotated[str, _arn("kms", r"key/[\w-]+", "key/ID")] | None = None
    log_retention_days: Literal[1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653] = 30

    bedrock: BedrockSettings
    gateway: GatewaySettings = GatewaySettings()
    api: ApiSettings = ApiSettings()
    keys: KeysSettings = KeysSettings()
    vpc: VpcSettings | None = None
    domain: DomainSettings | None = None
    container: ContainerSettings | None = None
    waf: WafSettings | None = None
    tracing: TracingSettings | None = None
    alarms: AlarmsSettings = AlarmsSettings()

    @property
    def upstreams(self) -> list[UpstreamSettings]:
        return self.bedrock.upstreams or [UpstreamSettings(region=self.region)]

    @property
    def container_certificate(self) -> str | None:
        return (self.container and self.container.certificate) or (self.domain.certificate if self.domain else None)

    @model_validator(mode="after")
    def _check_container(self) -> Self:
        if not self.container:
            return self
        if not (self.vpc and self.vpc.id):
            raise ValueError("vpc.id: the container needs a [vpc] section with its id, subnets and security_groups")
        if not self.container_certificate:
            raise ValueError("container.certificate: the load balancer needs one, since keys go only over HTTPS")
        if len(self.vpc.security_groups) > 4:
            raise ValueError("vpc.security_groups: a task can have four, beside the one that the container adds")
        public = self.container.public_subnets
        key, subnets = ("container.public_subnets", public) if public else ("vpc.subnets", self.vpc.subnets)
        if len(set(subnets)) < 2 and not CDK_TOKEN.search(subnets[0]):
            raise ValueError(f"{key}: the load balancer needs two or more, each in another Availability Zone")
        return self

    @model_validator(mode="after")
    def _check_regions(self) -> Self:
        """Refuse an ARN in another Region, which CloudFormation would find only halfway through a deployment."""
        arns = [
            ("kms_key", self.kms_key),
            ("gateway.adapter_layer", self.gateway.adapter_layer),
            ("domain.certificate", self.domain.certificate if self.domain else None),
            ("container.certificate", self.container_certificate),
            *(("alarms.topics", topic) for topic in self.alarms.topics),
            *(("alarms.cost_topics", topic) for topic in self.alarms.cost_topics),
        ]
        for key, arn in arns:
            if arn and not CDK_TOKEN.search(arn) and arn.split(":")[3] != self.region:
                raise ValueError(f"{key}: {arn} is not in {self.region}")
        return self

    @model_validator(mode="after")
    def _check_upstreams(self) -> Self:
        places = [(one.region, one.role.split(":")[4] if one.role else self.account) for one in self.upstreams]
        for region, account in places:
            if places.count((region, account)) > 1:
                raise ValueError(f"bedrock.upstreams: {region} is listed twice for one account, which has one quota")
            if partition_prefix(region) != partition_prefix(self.region):
                raise ValueError(f"bedrock.upstreams: credentials from {self.region} do not work in {region}")
        return self

    @model_validator(mode="after")
    def _check_models_have_an_upstream(self) -> Self:
        regions = list(dict.fromkeys(one.region for one in self.upstreams))
        for model in self.bedrock.models:
            if model.startswith("arn:") and model.split(":")[3] not in regions:
                raise ValueError(f"bedrock.models: {model} is not in {' or '.join(regions)}")
            if (profile := PROFILE_ID.fullmatch(model)) and not geography.serving(
                profile["prefix"], regions, self.region
            ):
                raise ValueError(f"bedrock.upstreams: none is in the geography of {model}")
        return self

    @model_validator(mode="after")
    def _check_adapter_layer(self) -> Self:
        if partition_prefix(self.region) and not self.gateway.adapter_layer:
            raise ValueError(f"gateway.adapter_layer: {self.region} cannot use the public layer, so name a copy")
        return self

    @model_validator(mode="after")
    def _check_profile_prefix(self) -> Self:
        """Refuse a prefix that no allowed model has: IAM would deny every call that uses Anthropic's model names."""
        profiles = [match for model in self.bedrock.models if (match := PROFILE_ID.fullmatch(model))]
        prefixes = sorted({match["prefix"] for match in profiles if match["model"].startswith(("anthropic.", "*"))})
        if prefixes and self.bedrock.profile_prefix not in prefixes:
            raise ValueError(f"bedrock.profile_prefix: set it to {' or '.join(map(repr, prefixes))}, as in the models")
        return self


def partition_prefix(region: str) -> str:
    """How the names of Regions begin in this one's partition, or nothing in AWS's standard partition."""
    return next((start for start in ("us-gov-", "cn-", "eusc-") if region.startswith(start)), "")


def load(folder: Path) -> dict[str, Settings]:
    """Every environment in the folder, by name. A `NAME.models.toml` is a table of models, not an environment."""
    paths = [path for path in sorted(folder.glob("*.toml")) if not path.name.endswith("models.toml")]
    if not paths:
        raise SettingsError(f"{folder} holds no settings file, such as dev.toml")
    return {path.stem: _read(path) for path in paths}


def _read(path: Path) -> Settings:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,19}", path.stem):
        raise SettingsError(f"{path}: an environment's name is up to 20 lower-case letters, digits and hyphens")
    try:
        return Settings.model_validate(tomllib.loads(path.read_text("utf-8-sig")), context=path.parent)
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: {error}") from error
    except ValidationError as error:
        raise SettingsError("\n".join(f"{path}: {_describe(detail)}" for detail in error.errors())) from error


def _describe(error: Any) -> str:
    messages = {
        "extra_forbidden": "there is no such setting",
        "missing": "this setting is required",
        "string_type": "put the value in quotes",
        "list_type": "put the values in square brackets",
        "model_type": "this is a section, so write its name in square brackets",
    }
    problem: str = messages.get(error["type"], error["msg"].removeprefix("Value error, "))
    key = ".".join(part for part in error["loc"] if isinstance(part, str) and part != "[key]")
    return f"{key}: {problem}" if key else problem
