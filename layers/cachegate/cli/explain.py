"""`cachegate explain`."""

from collections.abc import Iterator

import click

from cachegate.cli.client import Client, CommandError, as_floats
from cachegate.cli.output import dollars, inert, json_option, moment, print_json
from cachegate.jsontext import Json

_OUTCOMES = {
    "hit": "A hit: everything that earlier calls had cached was read.",
    "partial": "A partial hit: only some of the prompt was read from the cache.",
    "miss": "A miss: nothing was read from the cache.",
    "uncacheable": "Neither a hit nor a miss: this call could not have been cached.",
}
_TTLS = {"5m": "5 minutes", "1h": "1 hour"}


@click.command("explain")
@click.argument("request_id", metavar="[ID]", required=False)
@click.option("--last", is_flag=True, help="Explain the team's latest call.")
@click.option("--outcome", type=click.Choice(list(_OUTCOMES), case_sensitive=False), help="With --last: of this kind.")
@click.option("--conversation", metavar="ID", help="With --last: in this conversation.")
@click.option("--workload", metavar="NAME", help="With --last: of this workload.")
@click.option("--cause", metavar="NAME", help="With --last: with this cause.")
@click.option("--key", metavar="ID", help="With --last: made with the key of this id, or by this subject.")
@click.option("--tag", metavar="NAME=VALUE", help="With --last: with this tag.")
@json_option
def command(request_id: str | None, last: bool, as_json: bool, **filters: str | None) -> None:
    """Say why a call hit or missed the cache, and what to do about it.

    ID is the reply's x-cachegate-request-id header.
    """
    if last == bool(request_id):
        raise click.UsageError("Give either a request's id or --last.")
    if request_id and any(filters.values()):
        raise click.UsageError(
            "--outcome and --conversation go with --last, as do --workload, --cause, --key and --tag."
        )
    client = Client.from_environment()
    latest = client.pages("requests", member="items", **filters, limit=1)
    if last and not (request_id := next((call["id"] for call in latest), None)):
        raise CommandError(f"This team has no {'such ' if any(filters.values()) else ''}call on record.")

    call = client.get("requests", request_id)
    if as_json:
        print_json(call)
    else:
        print_call(as_floats(call))


def print_call(call: Json) -> None:
    click.secho(inert(_headline(call)), bold=True)
    for sentence in filter(None, [call["failure"], call["explanation"]]):
        click.echo(inert(sentence))
    click.echo()
    for title, text in _details(call):
        if text:
            click.echo(f"{title:<14}{inert(text)}")


def _headline(call: Json) -> str:
    if call["error"] or call["status"] >= 400:
        return f"The call failed with {call['error'] or 'an error'} ({call['status']})."
    return _OUTCOMES.get(call["outcome"], "The outcome is unknown.")


def _details(call: Json) -> Iterator[tuple[str, str | None]]:
    yield "Fix", call["fix"]
    yield "Cause", " at ".join(filter(None, [call["cause"], call["place"]]))
    if call["lostTokens"]:
        worth = "" if call["lostUsd"] is None else f", worth {dollars(call['lostUsd'])}"
        yield "Lost", f"{call['lostTokens']:,} tokens that could have been read{worth}"
    yield "Tokens", _tokens(call["usage"])
    yield "Cost", _cost(call["costUsd"], call["savedUsd"])
    if (saved := call["savedVsAsSentUsd"]) is not None:
        yield "As sent", f"about {dollars(call['costUsd'] + saved)} with only the caller's own points (an estimate)"
    yield "Fees left out", ", ".join(call["feesLeftOut"])
    if attempts := call["unknownAttempts"]:
        yield "Unknown", f"{attempts} of its attempts may have been billed, and gave no counts"
    if (call["chargedUsd"] or 0) > (call["costUsd"] or 0):
        yield "Charged", f"{dollars(call['chargedUsd'])} to the budget, at a cautious rate"
    if call["tier"] not in (None, "default"):
        yield "Tier", call["tier"]
    yield "Cache points", ", ".join(map(_point, filter(None, call["points"].split(",")))) or "none"
    yield "Repairs", ", ".join(call["repairs"])
    if call["degraded"]:
        yield "Planning", "degraded: a part of Cachegate failed, so its memory was not used"
    if call["firstByteMs"] is not None:
        yield "First byte", f"{call['firstByteMs']:,.0f} ms"
    if held := call["heldMs"]:
        yield "Held", f"{held:,.0f} ms, waiting for another call that was writing the same prefix"
    yield "Model", call["model"]
    yield "Prompt", call["prompt"] and "@".join(map(str, filter(None, [call["prompt"], call["version"]])))
    yield "Workload", call["workload"]
    yield "Conversation", call["conversation"]
    yield "Tags", ", ".join(f"{name}={value}" for name, value in call["tags"].items())
    yield "Scores", ", ".join(f"{name}={value:g}" for name, value in call["scores"].items())
    yield "Key", call["keyId"]
    yield "Arm", call["arm"]
    yield "Upstream", call["upstream"]
    yield "Failed first", ", ".join(call["failovers"])
    yield "Request", f"{call['id']} at {moment(call['time'])}"
    yield "Bedrock's id", call["bedrockRequestId"]
    yield "Trace", call["traceId"]


def _tokens(usage: Json | None) -> str:
    if usage is None:
        return "unknown: Bedrock reported no usage"
    return (
        f"{usage['cacheReadInputTokens']:,} read, {usage['cacheWriteInputTokens']:,} written, "
        f"{usage['inputTokens']:,} uncached, {usage['outputTokens']:,} output"
        + (" (uncertain: the counts contradict each other, or their rate was assumed)" if usage["uncertain"] else "")
        + (" (incomplete: the reply broke off)" if usage["incomplete"] else "")
    )


def _cost(cost: float | None, saved: float | None) -> str:
    if cost is None or saved is None:
        return dollars(cost)
    comparison = f"{dollars(abs(saved))} {'less' if saved > 0 else 'more'} than" if saved else "the same as"
    return f"{dollars(cost)}, {comparison} with no caching"


def _point(point: str) -> str:
    place, _, ttl = point.partition("=")
    return f"after {place} for {_TTLS.get(ttl, ttl)}"
