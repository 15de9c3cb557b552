import re

import pytest

from cachegate.errors import Invalid
from cachegate.planning.catalogue import Catalogue

CATALOGUE = Catalogue.load()
SONNET = "anthropic.claude-sonnet-4-6"


@pytest.mark.parametrize(
    ("model_id", "profile"),
    [
        (SONNET, None),
        *[(f"{prefix}.{SONNET}", prefix) for prefix in ("us", "eu", "jp", "apac", "global", "us-gov")],
        (f"arn:aws:bedrock:eu-west-1:111122223333:inference-profile/eu.{SONNET}", "eu"),
        (f"arn:aws-us-gov:bedrock:us-gov-west-1::foundation-model/{SONNET}", None),
    ],
)
def test_every_way_of_naming_a_model_finds_it(model_id, profile):
    model = CATALOGUE.model(model_id)
    assert (model.id, model.name, model.profile, model.spec.minimum) == (model_id, SONNET, profile, 1024)


@pytest.mark.parametrize("name", CATALOGUE.entries)
def test_every_fact_has_a_source(name):
    spec = CATALOGUE.model(name).spec
    assert spec.caching == "unknown" or spec.limits_from in CATALOGUE.sources
    assert spec.price is None or spec.prices_from in CATALOGUE.sources
    assert set(spec.rules_from) <= CATALOGUE.sources.keys()


def test_every_priced_model_that_converses_has_its_family_s_rules():
    names = [name for name in CATALOGUE.entries if not re.search(r"embed|rerank|stability|canvas|image|[*]", name)]

    assert [name for name in names if (spec := CATALOGUE.model(name).spec).price and not spec.rules_from] == []


def test_only_an_unlisted_claude_is_assumed_to_cache():
    claude, other = CATALOGUE.model("us.anthropic.claude-opus-11"), CATALOGUE.model("acme.oracle-v1")
    assert (claude.spec.caching, claude.rates()) == ("points", None)
    assert (other.spec.caching, other.rates()) == ("unknown", None)


def test_a_long_prompt_pays_the_higher_tier_for_all_of_it():
    model = CATALOGUE.model("global.anthropic.claude-sonnet-4-5-20250929-v1:0")
    short, long = model.rates(200_000), model.rates(200_001)
    assert (short.input, short.output) == (3, 15)
    assert (long.input, long.read, long.write_5m, long.output) == (6, 0.6, 7.5, 22.5)


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_an_operator_adds_and_overrides_key_by_key(tmp_path, start, ending):
    lines = [f'[models."{SONNET}"]', "minimum = 512", '[models."acme.oracle-v1"]', f'like = "{SONNET}"']
    (tmp_path / "models.toml").write_bytes((start + ending.join(lines)).encode())
    catalogue = Catalogue.load(tmp_path / "models.toml")
    for model in (catalogue.model(f"global.{SONNET}"), catalogue.model("global.acme.oracle-v1")):
        assert (model.spec.minimum, model.spec.caching, model.rates().input) == (512, "points", 3)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[models.x]\nminimun = 1", "minimun"),
        ('[models.x]\nminimum = "big"', "minimum"),
        ('[models.x]\nlike = "y"', "like"),
        ("[models.x\n", "line 1"),
        (f'[models."global.{SONNET}"]', f'Use "{SONNET}"'),
        (f'[models."arn:aws:bedrock:us-east-1::foundation-model/{SONNET}"]', f'Use "{SONNET}"'),
        ("[models.nova-prro]", "amazon.nova-pro-v1:0"),
        *[(f"[models.x]\nprice = {{input = {bad}, output = 1}}", "price.input") for bad in ("-1", "nan", "inf")],
        ("[models.x]\ntiers = {flex = -0.5}", "tiers"),
        ("[models.x]\nregions.Milan = [1, 2]", "regions"),
    ],
)
def test_a_mistake_in_an_operators_file_is_named(tmp_path, text, named):
    (tmp_path / "models.toml").write_text(text)
    with pytest.raises(Invalid, match=rf"models\.toml.*{named}"):
        Catalogue.load(tmp_path / "models.toml")


def load(tmp_path, text):
    (tmp_path / "models.toml").write_text(text)
    return Catalogue.load(tmp_path / "models.toml")


@pytest.mark.parametrize("name", [SONNET, "claude-sonnet-4-6", "Claude-Sonnet-4-6", "anthropic.claude-*", "claude-*"])
def test_an_override_applies_under_any_of_a_models_names_and_keeps_its_cache_ratios(tmp_path, name):
    model = load(tmp_path, f'[models."{name}"]\nprice = {{input = 1.5, output = 7.5}}').model(f"global.{SONNET}")
    rates = model.rates()
    assert (rates.input, rates.output, rates.read, rates.write_5m, rates.write_1h) == pytest.approx(
        (1.5, 7.5, 0.15, 1.875, 3)
    )
    assert model.ratios().read == pytest.approx(0.1)
    assert (
        CATALOGUE.model(f"global.{SONNET}").rates().input
        == Catalogue.load().model(f"global.{SONNET}").rates().input
        == 3
    )


def test_an_operators_price_holds_in_every_region(tmp_path):
    model = load(tmp_path, "[models.nova-pro]\nprice = {input = 1, output = 4}").model("eu.amazon.nova-pro-v1:0")
    assert (model.rates(region="eu-south-1").input, model.rates().read) == (1, 0.25)


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("nova-pro", "amazon.nova-pro-v1:0"),
        ("amazon.nova-pro", "amazon.nova-pro-v1:0"),
        ("eu.nova-pro", "eu.amazon.nova-pro-v1:0"),
        ("gpt-5.4", "openai.gpt-5.4"),
        ("claude-haiku-4-5", "anthropic.claude-haiku-4-5-20251001-v1:0"),
        ("claude-*", "anthropic.claude-*"),
        ("nova-*", "amazon.nova-*"),
        *[(kept, kept) for kept in ("*", "us.*", "*haiku*", "meta.*", f"us.{SONNET}", "acme.oracle-v1")],
    ],
)
def test_a_name_as_an_operator_writes_it_is_made_whole(name, full):
    assert CATALOGUE.full_id(name) == full
