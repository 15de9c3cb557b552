"""`cachegate prices`."""

import json
from pathlib import Path

import click

from cachegate.advice.price_table import bedrock_rows, differences
from cachegate.cli.local_options import models_option
from cachegate.cli.output import inert, json_option, print_json, print_table
from cachegate.planning.catalogue import Catalogue


@click.command("prices")
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@models_option
@json_option
def command(table: Path, catalogue: Catalogue, as_json: bool) -> None:
    """List where the model catalogue differs from a public price table.

    TABLE is a copy of LiteLLM's model_prices_and_context_window.json. It exits with 1 if anything differs.
    """
    try:
        rows = bedrock_rows(json.loads(table.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        raise click.BadParameter(inert(f"it cannot be read as JSON: {error}"), param_hint="TABLE") from None
    if not rows:
        raise click.BadParameter("it lists no Bedrock model in the way that LiteLLM's table does.", param_hint="TABLE")
    found = [each for (name, region), row in rows.items() for each in differences(catalogue.model(name), region, row)]
    if as_json:
        print_json({"compared": len(rows), "differences": [each._asdict() for each in found]})
    else:
        if found:
            print_table(("Model", "Region", "What", "Catalogue", "Table"), found)
        click.echo(f"Rows compared: {len(rows):,}. Differences: {len(found):,}. Rates are dollars a million tokens.")
    if found:
        raise click.exceptions.Exit(1)
