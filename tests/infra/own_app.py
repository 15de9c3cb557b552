"""Cachegate in a CDK app that has no cdk.json, with ids that only the deployment will know. Run it with a folder."""

import sys

from aws_cdk import App, CfnOutput, Fn, Stack, Validations
from cdk_nag import AwsSolutionsChecks

from infra.settings import Settings
from infra.stage import Cachegate

imported = Fn.import_value
settings = Settings.model_validate(
    {
        "region": "us-east-1",
        "kms_key": imported("key"),
        "bedrock": {"models": ["global.anthropic.claude-*"], "guardrails": [imported("guardrail")]},
        "gateway": {"snap_start": True, "adapter_layer": imported("adapter"), "policies": [imported("policy")]},
        "api": {"vpc_endpoints": [imported("endpoint")]},
        "container": {},
        "vpc": {
            "id": imported("vpc"),
            "subnets": Fn.split(",", imported("subnets")),
            "security_groups": [imported("group")],
        },
        "domain": {"name": "llm.example.com", "certificate": imported("certificate")},
        "alarms": {"topics": [imported("pager")]},
    }
)

app = App(outdir=sys.argv[1])
cachegate = Cachegate(app, "own", settings)
cachegate.gateway_function.add_environment("HTTPS_PROXY", "http://proxy.example.com")

reports = Stack(cachegate, "Reports")
for name, value in {
    "Api": cachegate.api.rest_api_id,
    "Url": cachegate.url,
    "Registry": cachegate.registry_table.table_name,
    "Activity": cachegate.activity_table.table_name,
    "Admin": cachegate.admin_function.function_arn,
    "Topic": cachegate.alarm_topic.topic_arn,
}.items():
    CfnOutput(reports, name, value=value)

Validations.of(app).add_plugins(AwsSolutionsChecks(app))
app.synth()
