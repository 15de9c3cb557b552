"""The tables: an upgrade never replaces them, `keep_data` keeps them, and the manual's restore brings one back."""

import json
import re
import shlex
from pathlib import Path

import boto3
import pytest

from cachegate.local import sqlite
from cachegate.storage import dynamodb
from cachegate.storage.table import Tables
from infra.assets import ROOT
from tests.support.bodies import request
from tests.support.gateway import running
from tests.support.tables import moto_server

# The state stacks as d54f780, the first release, synthesized them. Never regenerate this file.
RELEASED = json.loads(Path(__file__).with_name("released_state.json").read_text())
REGISTRY, ACTIVITY = "StateRegistryF6BE5E6B", "StateActivity4BE4E872"
POLICIES = ("DeletionPolicy", "UpdateReplacePolicy")
KEPT = {"DeletionProtectionEnabled": True, "PointInTimeRecoverySpecification": {"PointInTimeRecoveryEnabled": True}}


@pytest.mark.parametrize("name", RELEASED)
def test_an_upgrade_changes_nothing_but_the_activity_tables_protection(stages, name):
    """CloudFormation replaces a table whose logical id, name or keys change, and refuses to drop a used export."""
    stage, expected = stages[name], dict(RELEASED[name]["Resources"])
    if name != "dev":
        activity = expected[ACTIVITY]
        expected[ACTIVITY] = (
            activity | dict.fromkeys(POLICIES, "Retain") | {"Properties": activity["Properties"] | KEPT}
        )
    template = stage.templates["State"]
    resources = template["Resources"].items()
    assert {id: {key: one[key] for key in one if key != "Metadata"} for id, one in resources} == expected
    assert {output["Export"]["Name"] for output in template["Outputs"].values()} >= set(RELEASED[name]["Exports"])
    assert stage.stacks["State"]["properties"]["stackName"] == f"cachegate-{name}-state"


def test_both_tables_are_kept_except_in_dev(stage):
    kept = stage.name != "dev"
    assert stage.stacks["State"]["properties"]["terminationProtection"] == kept
    tables = stage.all("DynamoDB::Table")
    assert tables.keys() == {REGISTRY, ACTIVITY}
    for name, table in tables.items():
        assert {stage.raw[name][policy] for policy in POLICIES} == {"Retain" if kept else "Delete"}
        assert table["DeletionProtectionEnabled"] == kept
        assert table["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"] == kept


def test_what_a_destroy_leaves_can_be_imported_by_its_name(stage):
    """`--import-existing-resources` takes only resources that the template names, and a secret's id is its ARN."""
    retained = [one for one in stage.templates["State"]["Resources"].values() if one["DeletionPolicy"] == "Retain"]
    assert all(isinstance(one["Properties"].get("TableName"), str) for one in retained)


def restore_commands():
    """The `aws dynamodb` commands of the manual's section, each as boto3's method and its arguments."""
    manual = (ROOT / "docs/how-to/operating.md").read_text(encoding="utf-8")
    script = manual.partition("## Restoring a table")[2].split("```")[1].replace("\\\n", "")
    for command in re.findall(r"aws dynamodb (?!wait)([^\n)#]+)", script):
        operation, *words = shlex.split(command)
        options = dict(option.partition(" ")[::2] for option in f" {' '.join(words)}".split(" --")[1:])
        yield operation.replace("-", "_"), options


def as_arguments(options, variables):
    arguments = {}
    for flag, text in options.items():
        value = re.sub(r"\$(\w+)", lambda match: variables[match[1]], text) or not flag.startswith("no-")
        if "=" in text:  # The command line's shorthand for a structure.
            value = {key: item == "true" or item for key, item in (pair.split("=") for pair in value.split(","))}
        arguments[flag.removeprefix("no-").title().replace("-", "")] = value
    return {name: value for name, value in arguments.items() if name not in ("Query", "Output")}


def test_the_manuals_restore_brings_back_totals_and_spending(stages):
    """On moto, which restores a table only as it is now, so the damage is done after the first command."""
    url = moto_server().url
    client, deployed = boto3.client("dynamodb", endpoint_url=url), stages["prod"].all("DynamoDB::Table")[ACTIVITY]
    name = deployed["TableName"]
    shape = ("TableName", "KeySchema", "AttributeDefinitions", "BillingMode", "DeletionProtectionEnabled")
    client.create_table(**{key: deployed[key] for key in shape})
    tables = Tables(sqlite.open_tables(None).registry, dynamodb.open_tables(name, name, endpoint=url).activity)

    def items():
        return {(item["pk"]["S"], item["sk"]["S"]): item for item in client.scan(TableName=name)["Items"]}

    with running(tables=tables) as gateway:
        gateway.converse(request()).raise_for_status()
        usage, saved = gateway.get("/v1/usage"), items()
        assert any(pk.startswith("spend#") for pk, _ in saved)

        variables = {"TABLE": name, "TIME": "2026-12-25T12:00:00Z"}
        for step, (operation, options) in enumerate(restore_commands()):
            reply = getattr(client, operation)(**as_arguments(options, variables))
            if "BackupDetails" in reply:
                variables["BACKUP"] = reply["BackupDetails"]["BackupArn"]
            if step == 0:
                for pk, sk in saved:
                    client.delete_item(TableName=name, Key={"pk": {"S": pk}, "sk": {"S": sk}})
                assert gateway.get("/v1/usage") != usage
        assert (gateway.get("/v1/usage"), items()) == (usage, saved)

    assert client.describe_table(TableName=name)["Table"]["DeletionProtectionEnabled"]
    ttl = client.describe_time_to_live(TableName=name)["TimeToLiveDescription"]
    assert ttl == {"TimeToLiveStatus": "ENABLED", "AttributeName": deployed["TimeToLiveSpecification"]["AttributeName"]}
    backups = client.describe_continuous_backups(TableName=name)["ContinuousBackupsDescription"]
    assert backups["PointInTimeRecoveryDescription"]["PointInTimeRecoveryStatus"] == "ENABLED"
    assert [table for table in client.list_tables()["TableNames"] if table.startswith(name)] == [name]
