"""What a call is said to cost and save. Rates here are dollars per million tokens, from the price lists."""

import pytest

from cachegate.advice.logs import Logged
from cachegate.advice.replay import CACHEGATE, Replay
from cachegate.local.emulator import Fault, Rules
from cachegate.planning.catalogue import Catalogue
from cachegate.teams.quota import spent_usd
from tests.support.bodies import HOUR, MANUAL, POINT, points, request, text, user
from tests.support.gateway import SONNET, running
from tests.support.teams import Team

PROFILE = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/tides"


def second_call(gateway, model, operation="converse"):
    gateway.converse(request(), model)
    return gateway.record(gateway.converse(request(), model, operation))


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
@pytest.mark.parametrize(
    ("model", "uncached", "read", "output"),
    [
        ("global.anthropic.claude-sonnet-4-6", 3, 0.3, 15),
        ("us.anthropic.claude-sonnet-4-6", 3.3, 0.33, 16.5),
        ("us.amazon.nova-pro-v1:0", 0.8, 0.2, 3.2),
    ],
)
def test_a_hit_is_priced_at_the_models_own_rates(gateway, model, uncached, read, output, operation):
    record = second_call(gateway, model, operation)
    usage = gateway.bedrock.received[-1].usage
    assert record["usage"]["cacheReadInputTokens"] == usage.read > 3000
    assert record["costUsd"] == pytest.approx(
        (usage.input * uncached + usage.read * read + usage.output * output) / 1e6
    )
    assert record["savedUsd"] == pytest.approx(usage.read * (uncached - read) / 1e6)


def test_each_ttls_writes_are_priced_apart_and_count_against_the_saving(gateway):
    reply = gateway.converse(request(user(text(2000), POINT), system=[MANUAL, HOUR]))
    written = {part["ttl"]: part["inputTokens"] for part in reply.json()["usage"]["cacheDetails"]}
    assert float(reply.headers["x-cachegate-saved-usd"]) == pytest.approx(
        -(written["1h"] * 3 + written["5m"] * 0.75) / 1e6
    )


def test_an_unlisted_claude_gets_points_and_no_price(gateway):
    record = second_call(gateway, "global.anthropic.claude-sonnet-12")
    assert (record["outcome"], record["costUsd"], record["savedUsd"]) == ("hit", None, None)
    assert "SavedUSD" not in gateway.metrics[-1]


def test_usage_that_counts_cached_tokens_twice_is_flagged(gateway):
    gateway.converse(request(), "us.openai.gpt-5.6-luna")
    gateway.bedrock.inject(Fault("usage-inclusive"))
    assert gateway.converse(request(), "us.openai.gpt-5.6-luna").headers["x-cachegate-usage"] == "uncertain"


def test_an_application_profile_is_looked_up_once():
    with running(profiles={PROFILE: "us.anthropic.claude-sonnet-4-6"}) as gateway:
        record = second_call(gateway, PROFILE)
        assert record["savedUsd"] == pytest.approx(record["usage"]["cacheReadInputTokens"] * 2.97e-6)
        assert sum("/inference-profiles/" in call.path for call in gateway.bedrock.received) == 1


def test_a_profile_that_cannot_be_looked_up_keeps_the_callers_points_and_gets_none_of_ours(gateway):
    gateway.converse(request(system=[MANUAL, HOUR]), PROFILE)
    assert points(gateway.sent) == {"system.0": "1h"}


def test_an_operators_file_names_a_profiles_model_and_its_price(tmp_path):
    (tmp_path / "models.toml").write_text(f"""
        profiles = {{ "{PROFILE}" = "global.anthropic.claude-sonnet-4-6" }}
        [models."anthropic.claude-sonnet-4-6"]
        price = {{ input = 2, output = 10, read = 0.5 }}
    """)
    with running(catalogue=Catalogue.load(tmp_path / "models.toml")) as gateway:
        record = second_call(gateway, PROFILE)
    assert record["savedUsd"] == pytest.approx(record["usage"]["cacheReadInputTokens"] * 1.5e-6)


NOVA = "us.amazon.nova-pro-v1:0"


def spent(gateway, team="acme"):
    return spent_usd(gateway.services.tables.activity, team, gateway.clock())


def test_every_report_has_one_figure_at_the_tier_that_served_each_call(gateway):
    tiers = []
    for operation in ("converse", "converse-stream"):
        for asked, fault in (("priority", None), ("flex", None), ("priority", Fault("tier-full"))):
            gateway.bedrock.inject(*filter(None, [fault]))
            tiers.append(
                gateway.record(gateway.converse(request(serviceTier={"type": asked}), NOVA, operation))["tier"]
            )
    tiers.append(gateway.record(gateway.converse(request(performanceConfig={"latency": "optimized"}), NOVA))["tier"])
    path, flex = f"/model/{NOVA}/invoke-with-response-stream", {"x-amzn-bedrock-service-tier": "flex"}
    streamed = gateway.record(gateway.http.post(path, json={"messages": []}, headers=flex))

    assert tiers == ["priority", "flex", "default"] * 2 + ["optimized"]
    assert (streamed["tier"], streamed["usage"]["uncertain"]) == ("flex", False)
    [totals] = gateway.get("/v1/usage", by="team")["items"]
    figures = totals["costUsd"], totals["chargedUsd"], spent(gateway), sum(line["CostUSD"] for line in gateway.metrics)
    assert figures == pytest.approx([gateway.bedrock.billed.usd] * 4, abs=1e-8)


def test_the_gateways_region_decides_the_price(gateway):
    gateway.services.upstreams.shared[0].client.region = "eu-south-1"
    record = gateway.record(gateway.converse(request(system=[text(10)]), "eu.amazon.nova-pro-v1:0"))
    usage = gateway.bedrock.received[-1].usage
    assert record["costUsd"] == pytest.approx((usage.input * 1.28 + usage.output * 5.21) / 1e6)


@pytest.mark.parametrize(("last_point", "uncertain"), [(HOUR, False), (POINT, True)])
def test_writes_whose_ttl_is_not_reported_are_priced_by_the_points_that_were_sent(gateway, last_point, uncertain):
    gateway.bedrock.inject(Fault("usage-without-ttls"))
    reply = gateway.converse(request(user(text(2000), last_point), system=[MANUAL, HOUR]), cache="manual")
    record, usage = gateway.record(reply), gateway.bedrock.received[-1].usage
    assert "cacheDetails" not in reply.json()["usage"]
    assert record["costUsd"] == pytest.approx((usage.input * 3 + usage.write * 6 + usage.output * 15) / 1e6)
    assert record["usage"]["uncertain"] == uncertain


def test_a_stream_that_breaks_is_priced_by_the_counts_that_came_and_charged_its_estimate(gateway):
    gateway.bedrock.inject(Fault("stream-error"))
    with Team(gateway) as team:
        record = team.record(team.ask("messages-stream"))
        assert (record["usage"]["incomplete"], team.totals()["incompleteRequests"]) == (True, 1)
    assert record["costUsd"] == pytest.approx(team.sent[-1].usage.usd, rel=0.05)
    assert spent(gateway, team.name) == pytest.approx(record["chargedUsd"])
    assert record["chargedUsd"] > team.sent[-1].usage.usd, "the output that was never counted is charged too"


def test_a_model_of_unknown_price_is_no_way_round_the_budget(gateway):
    with Team(gateway, monthly_budget_usd=0.01) as team:
        results = [team.ask("converse", model="global.anthropic.claude-sonnet-12") for _ in range(3)]
        totals, line = team.totals(), gateway.metrics[-3]
    usage = team.sent[0].usage
    cautious = (usage.input * 15 + usage.write * 18.75 + usage.output * 75) / 1e6
    assert [result.error for result in results] == [None, *["ServiceQuotaExceededException"] * 2]
    assert (totals["costUsd"], totals["unknownCostRequests"], totals["chargedUsd"]) == (
        None,
        1,
        pytest.approx(cautious),
    )
    assert (line["UnpricedRequests"], line["UnpricedChargeUSD"]) == (1, pytest.approx(cautious))


def test_an_embedding_has_a_price_and_is_no_miss(gateway):
    reply = gateway.http.post("/model/amazon.titan-embed-text-v2:0/invoke", json={"inputText": "High water " * 50})
    [totals] = gateway.get("/v1/usage", by="team")["items"]
    assert (reply.headers["x-cachegate-outcome"], totals["misses"], totals["uncacheableRequests"]) == (
        "uncacheable",
        0,
        1,
    )
    assert totals["costUsd"] == pytest.approx(gateway.bedrock.billed.usd, rel=1e-3)
    assert "Misses" not in gateway.metrics[-1]


def test_replay_forecasts_what_the_gateway_records_under_an_operators_price(tmp_path):
    (tmp_path / "models.toml").write_text('[models."claude-sonnet-4-6"]\nprice = {input = 1.5, output = 0}')
    replay = Replay(catalogue := Catalogue.load(tmp_path / "models.toml"))
    with running(catalogue=catalogue, rules=Rules(overheads=False)) as gateway:
        for _ in range(5):
            gateway.converse(request())
            replay.feed(Logged(gateway.clock(), "acme", SONNET, request(), line=1))
            gateway.clock.advance(10)
        assert replay.bills[CACHEGATE].usd == pytest.approx(spent(gateway), rel=0.02)
