"""`cachegate replay`, on logs as people really have them."""

import gzip
import json
from datetime import UTC, datetime

import pytest

from tests.support.bodies import HOUR, MANUAL, POINT, chat, points, request, text, unmarked, user
from tests.support.gateway import SONNET
from tests.support.terminal import Terminal

START = 1_796_115_600
BODIES = [request(*chat(turns)) for turns in (1, 2, 3)]
cachegate = Terminal(None, None)


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat()


def ours(time, body, spell=iso, team="acme"):
    return json.dumps({"time": spell(time), "team": team, "modelId": SONNET, "request": body}, ensure_ascii=False)


def bedrocks(time, body):
    entry = {"schemaType": "ModelInvocationLog", "timestamp": iso(time), "modelId": SONNET}
    identity = {"arn": f"arn:aws:sts::111122223333:assumed-role/acme/{time}"}
    return json.dumps(entry | {"identity": identity, "input": {"inputBodyJson": body}})


def lines(write=ours, **how):
    return [write(START + 60 * number, body, **how) for number, body in enumerate(BODIES)]


@pytest.fixture
def replay(tmp_path):
    def replay(content, *arguments, exit_code=0):
        (tmp_path / "log").write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        return cachegate("replay", tmp_path / "log", *arguments, exit_code=exit_code)

    return replay


def shares(output):
    return {row["policy"]: row["shareOfUncached"] for row in json.loads(output)["policies"]}


def test_each_policy_is_priced_as_by_hand(replay):
    # The same 3,000-token head and a new 1,000-token question, twice, ten minutes apart.
    log = [ours(START + 600 * number, request(user(text(1000, str(number))))) for number in range(2)]
    priced = shares(replay(log, "--json"))
    assert priced["No caching"] == priced["As sent"] == 1
    assert priced["Strands, 5m"] == pytest.approx(1.25)
    assert priced["Strands, 1h"] == pytest.approx((4000 * 2 + 3000 * 0.1 + 1000 * 2) / 8000)
    assert priced["Strands, mixed"] == pytest.approx((3000 * 2.1 + 2000 * 1.25) / 8000)
    assert priced["Floor"] == 1  # One read does not pay for an hour.


def test_a_call_with_no_input_is_no_hit(replay):
    assert json.loads(replay([ours(START, {"messages": []})], "--json"))["outcomes"] == {"miss": 1}


def test_teams_share_no_cache(replay):
    log = [ours(START, request(), team=team) for team in ("acme", "globex")]
    assert shares(replay(log, "--json"))["Cachegate"] == pytest.approx(1.25)


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + "\r\n\r\n".join(lines()) + "\r\n").encode(),
        gzip.compress("\n".join(lines()).encode()),
        lines(spell=int),
        lines(spell=lambda time: time * 1000.0),
        lines(spell=lambda time: iso(time).replace("T", " ").replace("+00:00", " utc")),
        lines(bedrocks),
        [f"2026-12-01T09:00:00.000Z {line}" for line in lines(bedrocks)],
    ],
    ids=["windows", "gzip", "seconds", "milliseconds", "typed", "bedrock", "exported"],
)
def test_every_form_of_a_log_gives_the_same_result(replay, content):
    assert replay(content, "--json") == replay(lines(), "--json")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("{oops", "JSON"),
        (ours(START, request(), spell=lambda _: "01/12/2026"), "time"),
        (json.dumps({"time": START, "request": request()}), "modelId"),
        (ours(START, {"messages": [{"role": "robot"}]}), "messages.0.role"),
    ],
    ids=["json", "time", "model", "body"],
)
def test_a_bad_line_is_reported_by_number_and_the_rest_are_priced(replay, line, named):
    output = replay([*lines()[:2], line, *lines()[2:]], exit_code=1)
    assert [named in row for row in output.splitlines() if "line 3" in row] == [True]
    assert "3 calls" in output


def test_a_cut_gzip_file_and_an_empty_log_are_named(replay):
    assert "gzip" in replay(gzip.compress("\n".join(lines()).encode())[:-20], exit_code=1)
    assert "no call" in replay(b"\n", exit_code=1)


def test_the_log_is_written_back_line_for_line_with_points(replay, tmp_path):
    given = [*lines(), "", ours(START + 200, request(user("안녕\u2028하세요"), system=[MANUAL]))]
    replay(given, "--out", tmp_path / "out")
    written = (tmp_path / "out").read_bytes().splitlines()
    assert [line and unmarked(json.loads(line)) for line in written] == [
        json.loads(line) if line else b"" for line in given
    ]
    assert "messages.4.0" in points(json.loads(written[2])["request"])
    priced = shares(replay(b"\n".join(written), "--json"))
    assert priced["As sent"] == priced["Cachegate"] < 1


def test_the_log_cannot_be_overwritten(replay, tmp_path):
    assert "overwrite" in replay(lines(), "--out", tmp_path / "log", exit_code=2)


def test_each_teams_month_is_net_of_the_gateway(replay):
    # Three calls of 3,000 + 100 tokens, a minute apart, are three minutes of traffic: a month is 14,400 times that.
    calls = [(0, "acme"), (60, "acme"), (120, "globex")]
    log = [ours(START + time, request(user(text(100, str(time)))), team=team) for time, team in calls]
    report = json.loads(replay(log, "--json", "--call-seconds", "3"))
    acme, globex = report["month"]["teams"]
    assert (acme["team"], acme["calls"], globex["calls"]) == ("acme", 28_800, 14_400)
    assert acme["uncachedUsd"] == acme["asSentUsd"] == pytest.approx(28_800 * 3100 * 3 / 1e6)
    assert acme["gatewayUsd"] == pytest.approx(28_800 * (16 + 3 * 6.67) / 1e6)
    assert acme["netSavedUsd"] == pytest.approx(acme["uncachedUsd"] - acme["cachegateUsd"] - acme["gatewayUsd"])
    assert acme["netSavedVsAsSentUsd"] > 0 > globex["netSavedVsAsSentUsd"]  # Nothing read what globex wrote.
    (paid,) = (row["costUsd"] for row in report["policies"] if row["policy"] == "Cachegate")
    assert acme["cachegateUsd"] + globex["cachegateUsd"] == pytest.approx(14_400 * paid)
    assert "the log's 3 minutes scaled to 30 days" in replay(log)


def test_a_month_takes_bedrocks_latency_and_leaves_an_unknown_price_unknown(replay):
    more = {"modelId": "acme.new-v1", "output": {"outputBodyJson": {"metrics": {"latencyMs": 2000}}}}
    log = [json.dumps(json.loads(line) | more) for line in lines(bedrocks)]
    month = json.loads(replay(log, "--json"))["month"]
    (team,) = month["teams"]
    assert (month["assumedDurations"], team["netSavedUsd"]) == (0, None)
    assert team["gatewayUsd"] == pytest.approx(team["calls"] * (16 + 2 * 6.67) / 1e6)
    assert json.loads(replay(lines()[:1], "--json"))["month"] is None


def billed(line, read, write, *, in_reply=True):
    """Of 4,000 tokens. A record has its counts in its reply, unless that was a stream."""
    record, uncached = json.loads(line), 4000 - read - write
    if in_reply:
        usage = {
            "inputTokens": uncached,
            "outputTokens": 9,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": write,
        }
        return json.dumps(record | {"output": {"outputBodyJson": {"usage": usage}}})
    record["input"] |= {
        "inputTokenCount": uncached,
        "cacheReadInputTokenCount": read,
        "cacheWriteInputTokenCount": write,
    }
    return json.dumps(record)


@pytest.mark.parametrize("in_reply", [True, False])
@pytest.mark.parametrize(
    ("mark", "second", "share", "verdict"),
    [
        # Both sides: 3,000 tokens written and then read, and 1,000 twice in full.
        (POINT, (3000, 0), (3750 + 300 + 2000) / 8000, "They agree"),
        (HOUR, (3000, 0), (6000 + 300 + 2000) / 8000, "They agree"),
        (POINT, (0, 3000), (3750 * 2 + 2000) / 8000, "They disagree: Bedrock missed"),
    ],
)
def test_billed_counts_stand_beside_the_simulation(replay, tmp_path, in_reply, mark, second, share, verdict):
    bodies = [request(user(text(1000, str(number))), system=[MANUAL, mark]) for number in range(3)]
    log = [bedrocks(START + 60 * number, body) for number, body in enumerate(bodies)]
    log[:2] = billed(log[0], 0, 3000, in_reply=in_reply), billed(log[1], *second, in_reply=in_reply)
    check = json.loads(replay(log, "--json"))["billed"]
    assert (check["calls"], check["shareOfUncached"]) == (2, pytest.approx(share))
    for said in (replay(log), cachegate("strategy", tmp_path / "log")):
        assert f"Bedrock billed {share:.1%}" in said
        assert verdict in said
        assert "from 3 minutes of log" in said


def test_a_log_without_counts_has_no_check(replay):
    assert json.loads(replay(lines(), "--json"))["billed"] is None


def test_the_floor_caches_nothing_under_the_models_minimum(replay):
    """All that the calls share is 900 tokens, and Claude Sonnet 4.6 caches from 1,024."""
    bodies = (request(user(text(500, str(number))), system=[text(900)]) for number in range(5))
    assert shares(replay([ours(START + 10 * at, body) for at, body in enumerate(bodies)], "--json"))["Floor"] == 1


def test_a_teams_name_is_one_however_it_is_typed(replay):
    log = [ours(START + 60 * at, BODIES[at], team=name) for at, name in enumerate(["search", "SEARCH", " search "])]
    report = json.loads(replay(log, "--json"))
    assert ([team["team"] for team in report["month"]["teams"]], report["outcomes"]["hit"]) == (["search"], 2)
