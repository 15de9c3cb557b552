import shlex
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from cachegate.cli.local_options import BedrockChoice, bedrock_option, models_option, open_bedrock
from cachegate.deployment import assemble
from cachegate.gateway.app import tune_heap
from cachegate.gateway.capacity import OPEN_FILES
from cachegate.local import sqlite
from cachegate.local.server import REGION, Server, shared_secret
from cachegate.local.tls import TRUST_VARIABLES, bundle_with
from cachegate.planning.catalogue import Catalogue
from cachegate.routes import CONSOLE_PATH
from cachegate.storage.table import Tables
from cachegate.usage.tracing import open_tracer


def _keys(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(team and secret for team, _, secret in pairs):
        raise click.BadParameter("write it as TEAM=SECRET.")
    keys = {secret: team for team, _, secret in pairs}
    if len(keys) < len(set(pairs)):
        raise click.BadParameter("two teams have the same secret.")
    return keys


@click.command("serve")
@click.option("--port", type=click.IntRange(0, 65535), default=8443, show_default=True, help="0 picks a free one.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=".cachegate",
    show_default=True,
    help="Where the database and the certificate are kept.",
)
@click.option(
    "--key", "keys", multiple=True, metavar="TEAM=SECRET", callback=_keys, help="May invoke and manage. Repeatable."
)
@click.option("--no-tls", is_flag=True, help="Serve plain HTTP. boto3 will not send a key over it.")
@bedrock_option
@click.option("--dynamodb", metavar="URL", help="Use this DynamoDB, not SQLite. Missing tables are made.")
@models_option
@click.option("--profile-prefix", default="global", show_default=True, help="The profile for Anthropic's model names.")
def command(
    port: int,
    data: Path,
    keys: dict[str, str],
    no_tls: bool,
    bedrock: list[BedrockChoice],
    dynamodb: str | None,
    catalogue: Catalogue,
    profile_prefix: str,
) -> None:
    """Serve the whole API on loopback.

    Prints the lines that point a client at it, and then one line of metrics for each call.
    """
    with ExitStack() as stack:
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            tables = _dynamodb_tables(dynamodb) if dynamodb else sqlite.open_tables(data)
            keys = keys or {shared_secret(tables.registry, "key"): "local"}
            services = assemble(
                "local",
                tables,
                open_bedrock(bedrock, stack, catalogue),
                shared_secret(tables.registry, "hash").encode(),
                remote_tables=bool(dynamodb),
                catalogue=catalogue,
                profile_prefix=profile_prefix,
                fixed_keys=keys,
                tracer=open_tracer(frozen_between_calls=False),
            )
            server = Server(services, port, None if no_tls else data)
        except OSError as error:
            raise click.ClickException(f"{error}. Try another --port or --data.") from None
        given = click.get_current_context().params["keys"]
        click.echo(_greeting(server, bedrock, None if given else next(iter(keys))))
        _allow_open_files()
        tune_heap()
        server.run()


def _allow_open_files() -> None:
    """A shell's usual limit, 256 or 1,024, is too few sockets for the calls that the server takes."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _dynamodb_tables(url: str) -> Tables:
    from cachegate.storage import dynamodb  # boto3 takes longer to import than all the rest.

    return dynamodb.open_tables(dynamodb.LOCAL_REGISTRY, dynamodb.LOCAL_ACTIVITY, endpoint=url, create=True)


def _greeting(server: Server, bedrock: list[BedrockChoice], made_key: str | None) -> str:
    """A key that was given on the command line is not repeated, since this output may be kept in a log."""
    # Anthropic's Bedrock clients ignore AWS's setting, and without their own would take the key to AWS.
    url_names = ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL")
    settings = dict.fromkeys((*url_names, "CACHEGATE_URL"), server.url)
    settings["OPENAI_BASE_URL"] = f"{server.url}/v1"
    key_names = ("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CACHEGATE_KEY")
    if made_key:
        settings |= dict.fromkeys(key_names, made_key)
    known = {"emulator": "an emulated Bedrock", "aws": "Amazon Bedrock"}
    upstream = ", then ".join(
        known.get(target, target) + (f" in {region}" if region else "") for region, target in bedrock
    )
    lines = [f"# Cachegate is listening on {server.url}, in front of {upstream}. In the client's shell:"]
    if server.ca_bundle:
        bundle = str(bundle_with(server.ca_bundle))
        lines.append(_keep_trust(shlex.quote(bundle)))
        settings |= dict.fromkeys(TRUST_VARIABLES, bundle)
    lines += [f"export {name}={shlex.quote(value)}" for name, value in settings.items()]
    lines.append(f"export AWS_DEFAULT_REGION=${{AWS_DEFAULT_REGION:-{REGION}}}")
    lines.append(f"# The web console is at {server.url}{CONSOLE_PATH}")
    if not made_key:
        lines.append(f"# Set {', '.join(key_names)} to a secret that you gave with --key.")
    return "\n".join(lines)


def _keep_trust(bundle: str) -> str:
    """A line that adds the client shell's own authorities to the bundle, since that shell may not be the server's."""
    files = " ".join(f'"${{{name}-}}"' for name in TRUST_VARIABLES)
    append = f'(cat "$pem"; echo) >> {bundle}'
    return f'for pem in {files}; do if [ -f "$pem" ] && [ ! "$pem" -ef {bundle} ]; then {append}; fi; done'
