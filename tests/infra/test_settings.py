import codecs
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from infra import settings

ROOT = Path(__file__).parents[2]
EVERYTHING = Path(__file__).with_name("environments") / "everything.toml"
LEAST = 'region = "us-east-1"\nbedrock.models = ["global.anthropic.claude-*"]\n'
VPC = 'vpc = {id = "vpc-1", subnets = ["subnet-1", "subnet-2"], security_groups = ["sg-1"]}\n'
CONTAINER = VPC + '[container]\ncertificate = "arn:aws:acm:us-east-1:111122223333:certificate/a"\n'


def keys(section=settings.Settings, prefix=""):
    for name, field in section.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel) and not prefix]
        yield from keys(inner[0], f"{name}.") if inner else [prefix + name]


def complaint(folder, content, name="dev.toml"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(settings.SettingsError) as raised:
        settings.load(folder)
    assert all(line.startswith(f"{folder / name}: ") for line in str(raised.value).splitlines())
    return str(raised.value).replace(f"{folder / name}: ", "")


def test_every_setting_is_synthesized():
    given = tomllib.loads(EVERYTHING.read_text())
    assert len(list(keys())) > 30
    for key in keys():
        section, _, name = key.rpartition(".")
        assert (given[section] if section else given)[name], key


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("regoin = 1", "regoin: there is no such setting"),
        ("account = 111122223333", "account: put the value in quotes"),
        ('account = "1111-2222-3333"', "account: '1111-2222-3333' should look like '111122223333'"),
        ('keep_data = "no"', "keep_data: Input should be a valid boolean"),
        ("log_retention_days = 10", "log_retention_days: Input should be 1, 3, 5, 7, 14"),
        ('tags."aws:owner" = "me"', "tags.aws:owner: 'aws:owner' should look like"),
        ("tags.cost-centre = 4200", "tags.cost-centre: put the value in quotes"),
        ('kms_key = "alias/ours"', "kms_key: 'alias/ours' should look like 'arn:aws:kms:"),
        ('kms_key = "arn:aws:kms:eu-west-1:111122223333:key/a"', "kms_key: arn:aws:kms:eu-west-1:"),
        ('bedrock.profile_prefix = "eu"', "bedrock.profile_prefix: set it to 'global'"),
        ('bedrock.media = ["s3://bucket/half-a-na"]', "bedrock.media: 's3://bucket/half-a-na' should look like"),
        ('bedrock.models_file = "missing.models.toml"', "bedrock.models_file: "),
        (
            'bedrock.system_tools = ["amazon.nova_grounding"]',
            "bedrock.system_tools: 'amazon.nova_grounding' should look",
        ),
        ('bedrock.media = ["s3://${Token[TOKEN.1]}/"]', "bedrock.media: synthesis needs this value"),
        ('bedrock.upstreams = [{region = "Oregon"}]', "bedrock.upstreams.region: 'Oregon' should look like"),
        ('bedrock.upstreams = [{region = "us-west-2", role = "ours"}]', "bedrock.upstreams.role: 'ours' should look"),
        (
            'bedrock.upstreams = [{region = "us-west-2"}, {region = "us-west-2"}]',
            "bedrock.upstreams: us-west-2 is listed",
        ),
        ('bedrock.upstreams = [{region = "us-gov-west-1"}]', "bedrock.upstreams: credentials from us-east-1 do not"),
        ('[bedrock.upstreams]\nregion = "us-west-2"', "bedrock.upstreams: put the values in square brackets"),
        ('bedrock.team_roles = ["*"]', "bedrock.team_roles: '*' should look like"),
        ('gateway.policies = ["ours"]', "gateway.policies: 'ours' should look like 'arn:aws:iam::"),
        ("gateway.memory_mb = 64", "gateway.memory_mb: Input should be greater than or equal to 256"),
        ("gateway.reserved_concurrency = 0", "gateway.reserved_concurrency: Input should be greater than 0"),
        ('domain.name = "llm.example.com"', "domain.certificate: this setting is required"),
        ("[container]", "vpc.id: the container needs a [vpc] section"),
        (VPC + "[container]", "container.certificate: the load balancer needs one"),
        (CONTAINER.replace(', "subnet-2"', ""), "vpc.subnets: the load balancer needs two or more"),
        (CONTAINER + 'public_subnets = ["subnet-3"]', "container.public_subnets: the load balancer needs two"),
        (CONTAINER.replace("us-east-1", "eu-west-1"), "container.certificate: arn:aws:acm:eu-west-1:"),
        (CONTAINER + "cpu = 2048", "container: with cpu = 2048, memory_mb must be a multiple of 1024 from 4096"),
        (CONTAINER + "min_tasks = 30", "container: min_tasks is more than max_tasks"),
        (CONTAINER + 'base_image = "python\\nRUN id"', "container.base_image: "),
        (
            'bedrock.team_media = {a = ["s3://bucket/"], b = ["s3://bucket/b/"]}',
            "bedrock.team_media: s3://bucket/b/ would",
        ),
        ('tracing = {endpoint = "https://a", variables = {PATH = "/"}}', "tracing.variables.PATH: 'PATH' should look"),
        ("waf = true", "waf: this is a section"),
        ('waf.allow = ["10.0.0.1/8"]', "waf.allow: Input is not a valid IPv4 network"),
        ('alarms.emails = "a@example.com"', "alarms.emails: put the values in square brackets"),
        ('alarms.emails = ["a@example.com", "b"]', "alarms.emails: 'b' should look like"),
        ("alarms.hit_rate_percent = 800", "alarms.hit_rate_percent: Input should be less than or equal to 100"),
        ("account = “111122223333”", "Invalid value (at line 3, column 11)"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, line, expected):
    assert complaint(tmp_path, LEAST + line).startswith(expected)


def test_all_mistakes_are_told_at_once(tmp_path):
    assert complaint(tmp_path, 'region = "Virginia"\n[bedrock]\nmodels = ["claude-sonnet-4-6"]').splitlines() == [
        "region: 'Virginia' should look like 'us-east-1'",
        "bedrock.models: 'claude-sonnet-4-6' should look like 'global.anthropic.claude-*'",
    ]


def test_a_model_that_no_upstream_may_serve(tmp_path):
    text = LEAST.replace("global.anthropic.claude", "us.amazon.nova") + 'bedrock.upstreams = [{region = "eu-west-1"}]'
    assert complaint(tmp_path, text) == "bedrock.upstreams: none is in the geography of us.amazon.nova-*"


def test_another_partition_needs_its_own_adapter(tmp_path):
    assert complaint(tmp_path, LEAST.replace("us-east-1", "us-gov-west-1")).startswith("gateway.adapter_layer: ")


def test_a_name_that_cannot_be_a_stacks(tmp_path):
    assert "lower-case letters" in complaint(tmp_path, LEAST, "Prod copy.toml")


def test_a_folder_without_settings(tmp_path):
    with pytest.raises(settings.SettingsError, match="holds no settings file"):
        settings.load(tmp_path)


def test_a_file_saved_on_windows(tmp_path):
    text = (ROOT / "environments" / "prod.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "prod.toml").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert settings.load(tmp_path)["prod"] == settings.load(ROOT / "environments")["prod"]
    assert complaint(tmp_path, text.encode("utf-16"), "prod.toml") == "save it as UTF-8"
