import json

import pytest
from click.testing import CliRunner

from cachegate.cli.prices import command

SONNET = "global.anthropic.claude-sonnet-4-6"
SAME = {"litellm_provider": "bedrock_converse", "input_cost_per_token": 3e-6, "cache_read_input_token_cost": 3e-7}


@pytest.fixture
def prices(tmp_path):
    def run(table, *flags, encoding="utf-8"):
        (tmp_path / "table.json").write_text(table if isinstance(table, str) else json.dumps(table), encoding)
        return CliRunner().invoke(command, [str(tmp_path / "table.json"), *flags], catch_exceptions=False)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_that_agrees_passes(prices, encoding):
    others = {"sample_spec": "Text", "gpt-4.1": {"litellm_provider": "openai", "input_cost_per_token": 1}}
    result = prices({SONNET: SAME, SONNET.removeprefix("global."): SAME, **others}, encoding=encoding)
    assert (result.exit_code, result.output.split(". ")[:2]) == (0, ["Rows compared: 1", "Differences: 0"])


def test_each_rate_minimum_and_model_that_differs_is_listed(prices):
    changes = {"output_cost_per_token": 2e-5, "input_cost_per_token_flex": 1e-6, "prompt_cache_min_tokens": 512}
    table = {
        SONNET: SAME | changes,
        "bedrock/eu-south-1/amazon.nova-pro-v1:0": {"litellm_provider": "bedrock", "input_cost_per_token": 2e-6},
        "us.acme.oracle-v1": SAME,
    }
    result = prices(table, "--json")
    assert result.exit_code == 1
    assert [tuple(each.values()) for each in json.loads(result.output)["differences"]] == [
        (SONNET, None, "output", 15, 20),
        (SONNET, None, "input, flex", None, 1),
        (SONNET, None, "minimum tokens", 1024, 512),
        ("amazon.nova-pro-v1:0", "eu-south-1", "input", 1.28, 2),
        ("us.acme.oracle-v1", None, "input", None, 3),
    ]
    assert "us.acme.oracle-v1" in prices(table).output


@pytest.mark.parametrize(("name", "usd"), [("zai.glm-5.4", 1.4), ("openai.gpt-6.3-astra", 8)])
def test_the_newest_models_have_their_published_prices(prices, name, usd):
    rows = {f"{prefix}.{name}": usd * factor / 1e6 for prefix, factor in (("global", 1), ("us", 1.1))}
    table = {name: {"litellm_provider": "bedrock", "input_cost_per_token": rate} for name, rate in rows.items()}
    assert prices(table).exit_code == 0


@pytest.mark.parametrize(("text", "cause"), [("<html>", "as JSON"), ("[]", "no Bedrock model"), ("{}", "no Bedrock")])
def test_another_kind_of_file_is_refused_with_the_cause(prices, text, cause):
    result = prices(text)
    assert (result.exit_code, cause in result.output) == (2, True)
