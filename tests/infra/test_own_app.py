"""The stage in a CDK app of the user's own."""

import json
import os
import re
import subprocess
import sys

from infra.alarm_texts import ABOUT_COST
from infra.assets import ROOT
from tests.infra.assembly import Stage


def test_it_synthesizes_without_feature_flags_and_with_tokens_for_ids(assembly, tmp_path):
    """cdk-nag runs in it. The CDK's own validator, which takes twice as long as the rest, ran for `assembly`."""
    environment = os.environ | {"CDK_VALIDATION": "false", "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION": "20"}
    subprocess.run([sys.executable, "-m", "tests.infra.own_app", tmp_path], cwd=ROOT, env=environment, check=True)
    stage = Stage(tmp_path, "own")

    imports = set(re.findall(r'"Fn::ImportValue": "(\w+)"', json.dumps(stage.templates)))
    assert imports == {
        "key",
        "guardrail",
        "adapter",
        "policy",
        "endpoint",
        "vpc",
        "subnets",
        "group",
        "certificate",
        "pager",
    }
    assert stage.templates["Reports"]["Outputs"].keys() == {"Api", "Url", "Registry", "Activity", "Admin", "Topic"}
    assert "HTTPS_PROXY" in json.dumps(stage.templates["Service"])
    # It sets no cost_topics, so an alarm about cost pages nobody.
    resources = stage.templates["Monitoring"]["Resources"].values()
    alarms = [one["Properties"] for one in resources if one["Type"] == "AWS::CloudWatch::Alarm"]
    for alarm in alarms:
        about_cost = alarm["AlarmName"].removeprefix("cachegate-own-") in ABOUT_COST
        assert alarm["AlarmActions"][1:] == ([] if about_cost else [{"Fn::ImportValue": "pager"}])
    # The same ids as under cdk.json, so moving a deployment into such an app replaces no table.
    assert (
        stage.templates["State"]["Resources"].keys() == Stage(assembly, "prod").templates["State"]["Resources"].keys()
    )
