"""Builds the services that requests use, once a process."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cachegate.bedrock.client import BedrockClient, Endpoints
from cachegate.bedrock.models import ModelResolver
from cachegate.bedrock.roles import Roles
from cachegate.bedrock.upstreams import Upstreams
from cachegate.engine.call import Engine
from cachegate.errors import Invalid
from cachegate.hosts import LOCAL, Host
from cachegate.jsontext import loads
from cachegate.planning.catalogue import Catalogue
from cachegate.prompts.cache import PromptCache
from cachegate.storage.background_table import BackgroundTable
from cachegate.storage.table import Clock, Tables
from cachegate.teams import keys
from cachegate.teams.authenticator import Authenticator
from cachegate.teams.quota import Quota
from cachegate.usage.items import FrequentWorkloads
from cachegate.usage.tags import TagValues
from cachegate.usage.tracing import open_tracer

if TYPE_CHECKING:
    import boto3

    from cachegate.usage.spans import Tracer


@dataclass(frozen=True)
class Services:
    environment: str
    tables: Tables
    activity: BackgroundTable
    """The activity table, for a model call, which may wait only so long for it."""
    authenticator: Authenticator
    quota: Quota
    engine: Engine
    upstreams: Upstreams
    models: ModelResolver
    allowed_models: tuple[str, ...]
    """The ids and patterns that the gateway's IAM role may call. Only for listing them: IAM does the enforcing."""
    frequent_workloads: FrequentWorkloads
    tag_values: TagValues
    emit: Callable[[str], None]
    """Takes one line of metrics."""
    clock: Clock
    host: Host
    team_media: Mapping[str, Sequence[str]]
    """The S3 locations that only one team may name, by team."""
    tracer: "Tracer | None"

    def flush(self, seconds: float) -> None:
        """Writes what is still waiting, before the process ends."""
        deadline = time.monotonic() + seconds
        self.activity.drain(seconds)
        if self.tracer:
            self.tracer.drain(max(deadline - time.monotonic(), 0))


def print_line(line: str) -> None:
    # One write, so that lines from several threads do not interleave.
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def assemble(
    environment: str,
    tables: Tables,
    bedrock: BedrockClient | Upstreams,
    secret: bytes,
    *,
    remote_tables: bool,
    catalogue: Catalogue | None = None,
    profile_prefix: str = "global",
    allowed_models: tuple[str, ...] = ("*",),
    fixed_keys: Mapping[str, str] | None = None,
    emit: Callable[[str], None] = print_line,
    clock: Clock = time.time,
    host: Host = LOCAL,
    team_media: Mapping[str, Sequence[str]] | None = None,
    tracer: "Tracer | None" = None,
) -> Services:
    activity = BackgroundTable(tables.activity, remote=remote_tables)
    upstreams = bedrock if isinstance(bedrock, Upstreams) else Upstreams.of(bedrock)
    models = ModelResolver(catalogue or Catalogue.load(), upstreams, profile_prefix)
    return Services(
        environment=environment,
        tables=tables,
        activity=activity,
        authenticator=Authenticator(
            tables.registry,
            clock,
            fixed_keys or {},
            max_key_days=keys.max_days(os.environ),
            loopback_issuers=host.name == "local",
        ),
        quota=Quota(tables.activity, clock),
        engine=Engine(activity, PromptCache(tables.registry, clock), secret, clock),
        upstreams=upstreams,
        models=models,
        allowed_models=allowed_models,
        frequent_workloads=FrequentWorkloads(),
        tag_values=TagValues(),
        emit=emit,
        clock=clock,
        host=host,
        team_media=team_media or loads(os.environ.get("CACHEGATE_TEAM_MEDIA", "{}")),
        tracer=tracer,
    )


def aws_upstreams(
    environment: str,
    places: Sequence[tuple[str | None, str | None]],
    host: Host = LOCAL,
    session: "boto3.Session | None" = None,
) -> Upstreams:
    """Real Bedrock, at the endpoints and with the credentials that any AWS SDK would use.

    Each place is a Region, or None for the SDK's own, and any role to assume there.
    """
    import boto3  # Slow to import, and the local server does without it.

    session = session or boto3.Session(region_name=os.environ.get("AWS_REGION"))
    credentials, home = session.get_credentials(), session.region_name or places[0][0]
    if credentials is None or home is None:
        raise Invalid("Bedrock needs AWS credentials and a Region. Set AWS_PROFILE, or the keys and AWS_REGION.")

    def client(region: str) -> BedrockClient:
        urls = (session.client(name, region).meta.endpoint_url.rstrip("/") for name in ("bedrock-runtime", "bedrock"))
        runtime, control = urls
        endpoints = Endpoints(region, runtime, control, os.environ.get("AWS_CA_BUNDLE"))
        return BedrockClient(endpoints, credentials, host.silence_seconds)

    clients = [(client(region or home), role) for region, role in places]
    return Upstreams(clients, home, Roles(session, environment), os.environ.get("CACHEGATE_MAX_RETENTION"))


def from_environment(host: Host) -> Services:
    """As the CDK stacks set up a function or a task."""
    import boto3
    from botocore.config import Config

    from cachegate.storage import dynamodb

    env, session = os.environ, boto3.Session()
    # Lambda allows ten seconds to start. With no route to the service, the defaults would end in a silent timeout.
    short_timeouts = Config(connect_timeout=2, read_timeout=3, retries={"mode": "standard", "total_max_attempts": 3})
    secrets = session.client("secretsmanager", config=short_timeouts)
    secret = secrets.get_secret_value(SecretId=env["CACHEGATE_SECRET_NAME"])["SecretString"]
    places = [(one.get("region"), one.get("role")) for one in loads(env.get("CACHEGATE_UPSTREAMS", "[{}]").encode())]
    return assemble(
        env["CACHEGATE_ENVIRONMENT"],
        dynamodb.open_tables(env["CACHEGATE_REGISTRY_TABLE"], env["CACHEGATE_ACTIVITY_TABLE"]),
        aws_upstreams(env["CACHEGATE_ENVIRONMENT"], places, host, session),
        secret.encode(),
        remote_tables=True,
        catalogue=Catalogue.load(env.get("CACHEGATE_MODELS")),
        profile_prefix=env.get("CACHEGATE_PROFILE_PREFIX", "global"),
        allowed_models=tuple(env.get("CACHEGATE_ALLOWED_MODELS", "*").split(",")),
        host=host,
        tracer=open_tracer(frozen_between_calls=host.name == "lambda"),
    )
