import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cachegate.local.emulator import Fault, Rules
from tests.local.emulator.bodies import (
    CACHED,
    HAIKU,
    HELLO,
    IMAGE,
    NEWEST,
    NOVA,
    POINT,
    POINT_1H,
    POINT_5M,
    REASONING,
    SONNET,
    THINKING,
    TOOLS,
    assistant,
    document,
    text,
    tool,
    tool_result,
    tool_use,
    user,
)

HEAD = text(2000)
TAIL = text(500, "b")


def test_a_point_writes_its_prefix_and_the_next_call_reads_it(bedrock):
    first, second = (bedrock.client.converse(**CACHED)["usage"] for _ in range(2))
    assert first == second | {
        "cacheReadInputTokens": 0,
        "cacheWriteInputTokens": 2000,
        "cacheDetails": [{"ttl": "5m", "inputTokens": 2000}],
    }
    assert (second["inputTokens"], second["cacheReadInputTokens"], second["cacheWriteInputTokens"]) == (10, 2000, 0)
    assert second["totalTokens"] == 2010 + second["outputTokens"]
    assert "cacheDetails" not in second


def test_claude_caches_nothing_without_a_point(bedrock):
    bedrock.call(user(HEAD, POINT))
    assert bedrock.call(user(HEAD)) == (0, 0)


def test_unchanged_text_is_not_read_unless_an_entry_ends_there(bedrock):
    bedrock.call(user(HEAD, TAIL, POINT))
    assert bedrock.call(user(HEAD, text(500, "c"), POINT)) == (0, 2500)


@pytest.mark.parametrize(
    ("model", "minimum"),
    [(SONNET, 1024), (HAIKU, 4096), (NEWEST, 512), ("global.anthropic.claude-sonnet-9", 512), (NOVA, 1000)],
)
def test_the_minimum_counts_the_whole_prefix(bedrock, model, minimum):
    assert bedrock.call(user(text(minimum - 101), POINT), system=[text(100)], model=model) == (0, 0)
    assert bedrock.call(user(text(minimum - 100), POINT), system=[text(100)], model=model) == (0, minimum)


@pytest.mark.parametrize(
    ("rules", "added", "read"),
    [(None, 21, 2000), (None, 22, 0), (Rules.unfavourable(), 19, 2000), (Rules.unfavourable(), 20, 0)],
)
def test_lookback(start, rules, added, read):
    bedrock = start(rules)
    bedrock.call(user(HEAD, POINT))
    assert bedrock.call(user(HEAD, *[text(5)] * added, POINT))[0] == read


@pytest.mark.parametrize(("collapse", "texts", "read"), [(True, 18, 2000), (True, 19, 0), (False, 0, 0)])
def test_runs_of_tool_blocks_count_once_and_reasoning_not_at_all(start, collapse, texts, read):
    bedrock = start(collapse_runs=collapse)
    written = bedrock.call(user(HEAD, POINT), toolConfig=TOOLS)[1]
    calls = assistant(REASONING, *[text(5)] * texts, *map(tool_use, range(12)))
    results = user(*map(tool_result, range(12)), POINT)
    assert bedrock.call(user(HEAD), calls, results, toolConfig=TOOLS)[0] == (written if read else 0)


@pytest.mark.parametrize(("point", "ttl"), [(POINT, 300), (POINT_5M, 300), (POINT_1H, 3600)])
def test_each_hit_restarts_the_ttl(bedrock, point, ttl):
    results = []
    for gap in (0, ttl - 1, ttl - 1, ttl):
        bedrock.now += gap
        results.append(bedrock.call(user(HEAD, point)))
    assert results == [(0, 2000), (2000, 0), (2000, 0), (0, 2000)]


def test_an_entry_found_by_lookback_keeps_its_own_ttl_and_is_refreshed(bedrock):
    bedrock.call(user(HEAD, POINT_1H))
    bedrock.now = 3000
    bedrock.call(user(HEAD, TAIL, POINT))
    bedrock.now = 6000
    assert bedrock.call(user(HEAD, TAIL, POINT)) == (2000, 500)


def test_mixed_billing(bedrock):
    bedrock.call(user(HEAD, POINT_1H))
    request = HELLO | {"messages": [user(HEAD, TAIL, POINT_1H, text(300), POINT, text(40))]}
    usage = bedrock.client.converse(**request)["usage"]
    assert (usage["cacheReadInputTokens"], usage["cacheWriteInputTokens"], usage["inputTokens"]) == (2000, 800, 40)
    assert usage["cacheDetails"] == [{"ttl": "1h", "inputTokens": 500}, {"ttl": "5m", "inputTokens": 300}]


@pytest.mark.parametrize(("rules", "now", "later"), [(None, 2000, 0), (Rules.unfavourable(), 0, 2000)])
def test_a_long_point_on_a_short_entry_never_gets_the_hour_for_free(start, rules, now, later):
    bedrock = start(rules)
    bedrock.call(user(HEAD, POINT))
    assert bedrock.call(user(HEAD, POINT_1H))[0] == now
    bedrock.now = 600
    assert bedrock.call(user(HEAD, POINT_1H))[0] == later


@pytest.mark.parametrize(("rules", "read"), [(None, 2500), (Rules.unfavourable(), 0)])
def test_an_entry_built_on_a_short_one(start, rules, read):
    bedrock = start(rules)
    bedrock.call(user(HEAD, POINT))
    assert bedrock.call(user(HEAD, TAIL, POINT_1H, text(10), POINT)) == (2000, 510)
    bedrock.now = 600
    assert bedrock.call(user(HEAD, TAIL, POINT))[0] == read


@pytest.mark.parametrize(
    ("rules", "read"), [(Rules.unfavourable(), 2000), (Rules(points_inside_a_read_make_entries=False), 0)]
)
def test_a_point_inside_the_prefix_that_was_read(start, rules, read):
    bedrock = start(rules, overheads=False)
    bedrock.call(user(HEAD, TAIL, POINT))
    assert bedrock.call(user(HEAD, POINT, TAIL, POINT)) == (2500, 0)
    assert bedrock.call(user(HEAD, POINT))[0] == read


@pytest.mark.parametrize(("refreshes", "read"), [(False, 0), (True, 2000)])
def test_shorter_entries_under_a_hit(start, refreshes, read):
    bedrock = start(hit_refreshes_shorter_entries=refreshes)
    bedrock.call(user(HEAD, POINT, TAIL, POINT))
    bedrock.now = 200
    bedrock.call(user(HEAD, TAIL, POINT))
    bedrock.now = 400
    assert bedrock.call(user(HEAD, POINT))[0] == read


def test_an_entry_is_readable_once_its_writer_responds_and_ages_from_the_request(bedrock):
    release = threading.Event()
    bedrock.inject(Fault("hang", until=release), Fault("hang", until=release))
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(bedrock.call, user(HEAD, POINT)) for _ in range(2)]
        while not all(each.done() for each in writers) and sum(bool(each.usage) for each in bedrock.received) < 2:
            time.sleep(0.005)
        bedrock.now = 200
        release.set()
    assert [each.result() for each in writers] == [(0, 2000), (0, 2000)]
    bedrock.now = 301
    assert bedrock.call(user(HEAD, POINT)) == (0, 2000)


def test_an_entry_is_readable_while_its_writer_is_still_streaming(bedrock):
    bedrock.inject(Fault("hang", after=1))
    stream = bedrock.client.converse_stream(**CACHED)["stream"]
    assert "messageStart" in next(iter(stream))
    assert bedrock.client.converse(**CACHED)["usage"]["cacheReadInputTokens"] == 2000


SCHEMA = {"type": "object", "properties": {}}
BIG_TOOLS = [tool("find_part", 1500, SCHEMA), tool("order_part"), POINT]
BASE = {"toolConfig": {"tools": BIG_TOOLS}, "system": [HEAD, POINT], "messages": [user(TAIL, POINT)]}
GUARDRAIL = {"guardrailConfig": {"guardrailIdentifier": "abc", "guardrailVersion": "1"}}
FORMAT = {"type": "json_schema", "structure": {"jsonSchema": {"schema": '{"type": "string"}'}}}


@pytest.mark.parametrize(
    ("change", "switches", "kept"),
    [
        ({"modelId": "us.anthropic.claude-sonnet-5"}, {}, "nothing"),
        ({"modelId": "global.anthropic.claude-sonnet-4-6"}, {}, "nothing"),
        ({"modelId": "global.anthropic.claude-sonnet-4-6"}, {"profiles_share_entries": True}, "all"),
        ({"modelId": f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/{SONNET}"}, {}, "all"),
        ({"toolConfig": {"tools": [BIG_TOOLS[1], BIG_TOOLS[0], POINT]}}, {}, "nothing"),
        (
            {"toolConfig": {"tools": [tool("find_part", 1500, dict(sorted(SCHEMA.items()))), *BIG_TOOLS[1:]]}},
            {},
            "nothing",
        ),
        ({"system": [text(2000, "z"), POINT]}, {}, "tools"),
        ({"performanceConfig": {"latency": "optimized"}}, {}, "tools"),
        ({"outputConfig": {"textFormat": FORMAT}}, {}, "tools"),
        ({"messages": [user(TAIL, POINT, document("pdf", citations={"enabled": True}))]}, {}, "tools"),
        ({"additionalModelRequestFields": THINKING}, {}, "tools"),
        ({"additionalModelRequestFields": THINKING}, {"thinking_voids_system": False}, "system"),
        ({"outputConfig": {"effort": "low"}}, {"thinking_voids_system": False}, "system"),
        ({"messages": [user(TAIL, POINT, IMAGE)]}, {}, "system"),
        ({"toolConfig": {"tools": BIG_TOOLS, "toolChoice": {"any": {}}}}, {}, "system"),
        (GUARDRAIL, {"guardrail_voids_messages": True}, "system"),
        (GUARDRAIL, {}, "all"),
        ({"toolConfig": {"tools": BIG_TOOLS, "toolChoice": {"auto": {}}}}, {}, "all"),
        ({"outputConfig": {"effort": "high"}}, {}, "all"),
        ({"additionalModelRequestFields": {"thinking": {"type": "disabled"}}}, {}, "all"),
        ({"inferenceConfig": {"temperature": 0.5, "maxTokens": 99}}, {}, "all"),
    ],
)
def test_what_a_change_invalidates(start, change, switches, kept):
    bedrock = start(**switches)
    written = bedrock.client.converse(**HELLO | BASE)["usage"]["cacheWriteInputTokens"]
    read = bedrock.client.converse(**HELLO | BASE | change)["usage"]["cacheReadInputTokens"]
    assert read == {"nothing": 0, "tools": written - 2500, "system": written - 500, "all": written}[kept]


def test_key_order_counts_in_a_tool_input_but_not_in_the_block_around_it(bedrock):
    def read(call):
        return bedrock.call(user(HEAD), assistant(call), user(tool_result(), POINT), toolConfig=TOOLS)[0]

    read(tool_use(a=1, b=2))
    assert read({"toolUse": dict(sorted(tool_use(a=1, b=2)["toolUse"].items()))}) > 2000
    assert read(tool_use(b=2, a=1)) == 0


@pytest.mark.parametrize(("model", "kept"), [(SONNET, True), (HAIKU, False)])
def test_older_models_drop_thinking_at_a_new_user_turn(bedrock, model, kept):
    loop = [user(text(5000)), assistant(REASONING, tool_use())]
    written = bedrock.call(*loop, user(tool_result(), POINT), toolConfig=TOOLS, model=model)[1]
    later = [user(tool_result()), assistant(text(5)), user(text(5), POINT)]
    assert bedrock.call(*loop, *later, toolConfig=TOOLS, model=model)[0] == (written if kept else 0)


@pytest.mark.parametrize(("moves", "read"), [(True, 0), (False, 2000)])
def test_a_text_document_moves_to_the_front_once_no_point_precedes_it(start, moves, read):
    bedrock = start(documents_move_to_front=moves)
    bedrock.call(user(HEAD, POINT, document("csv")))
    assert bedrock.call(user(HEAD, document("csv")), assistant(text(5)), user(text(5), POINT))[0] == read


def test_request_level_cache_control_marks_the_last_block(bedrock):
    automatic = {"cache_control": {"type": "ephemeral"}}
    assert bedrock.call(user(HEAD), additionalModelRequestFields=automatic) == (0, 2000)
    assert bedrock.call(user(HEAD, TAIL), additionalModelRequestFields=automatic) == (2000, 500)


def test_nova_reads_only_where_an_earlier_call_marked(bedrock):
    usage = bedrock.client.converse(modelId=NOVA, messages=[user(HEAD, POINT)])["usage"]
    assert "cacheDetails" not in usage
    assert bedrock.call(user(HEAD, TAIL, POINT), model=NOVA) == (0, 2500)
    assert bedrock.call(user(HEAD, POINT, text(100), POINT), model=NOVA) == (2000, 100)


def test_nova_loses_everything_when_the_tool_choice_changes(bedrock):
    for choice in ("auto", "any"):
        tools = TOOLS | {"toolChoice": {choice: {}}}
        assert bedrock.call(user(TAIL), system=[HEAD, POINT], toolConfig=tools, model=NOVA)[0] == 0


@pytest.mark.parametrize(("up_to_cap", "cached"), [(True, 20_000), (False, 0)])
def test_nova_past_its_cap(start, up_to_cap, cached):
    bedrock = start(caches_up_to_cap=up_to_cap)
    assert [bedrock.call(user(text(25_000), POINT), model=NOVA) for _ in range(2)] == [(0, cached), (cached, 0)]


@pytest.mark.parametrize(("model", "write"), [("us.openai.gpt-5.6-luna", 500), ("openai.gpt-5.5", 0)])
def test_gpt_models_cache_without_points_for_half_an_hour(bedrock, model, write):
    bedrock.call(user(text(10)), system=[HEAD], model=model)
    bedrock.now = 1799
    assert bedrock.call(user(TAIL), system=[HEAD], model=model) == (2000, write)
    bedrock.now += 1800
    assert bedrock.call(user(TAIL), system=[HEAD], model=model)[0] == 0


def test_provider_misses_are_seeded(start):
    def misses(seed):
        bedrock = start(miss_rate=0.3, seed=seed)
        return [bedrock.call(user(HEAD, POINT)) == (0, 2000) for _ in range(40)]

    first = misses(1)
    assert first == misses(1) != misses(2)
    assert 5 < sum(first) < 20


def test_expired_entries_are_purged(bedrock):
    for letter in "abc":
        bedrock.call(user(text(2000, letter), POINT))
    assert bedrock.entries == 3
    bedrock.now = 300
    bedrock.call(user(text(10)))
    assert bedrock.entries == 0


def test_a_full_cache_drops_the_entry_used_longest_ago(bedrock, monkeypatch):
    monkeypatch.setattr("cachegate.local.emulator.cache._CAPACITY", 2)
    assert [bedrock.call(user(text(2000, letter), POINT))[0] for letter in "abacab"] == [0, 0, 2000, 0, 2000, 0]


def test_tokens_are_characters_over_a_ratio_plus_the_templates_own(start):
    request = {"modelId": SONNET, "messages": [user({"text": "한" * 440})], "toolConfig": TOOLS}
    compact = '{"toolSpec":{"name":"find_part","description":"%s","inputSchema":{"json":{"type":"object"}}}}'
    bare = round(100 + len(compact.replace("%s", "d" * 30)) / 3)
    assert start().client.converse(**request)["usage"]["inputTokens"] == bare
    assert start(overheads=True).client.converse(**request)["usage"]["inputTokens"] == bare + 507


def test_a_write_cannot_be_read_during_the_first_byte_delay(start):
    bedrock = start(first_byte_delay=3600)
    with ThreadPoolExecutor() as pool:
        for arrived in (1, 2):
            pool.submit(bedrock.call, user(HEAD, POINT))
            while sum(bool(each.usage) for each in bedrock.received) < arrived:
                time.sleep(0.005)
        waiting = [(each.status, each.usage.write) for each in bedrock.received]
        bedrock.__exit__()
    assert waiting == [(None, 2000), (None, 2000)]


def test_the_unread_premium_is_what_writes_cost_above_input_until_they_are_read(bedrock):
    per_token = 3 * 1.1 / 1e6
    bedrock.call(user(HEAD, POINT_1H, TAIL, POINT))
    assert bedrock.unread_premium == pytest.approx((2000 + 500 * 0.25) * per_token)
    bedrock.call(user(HEAD, POINT))
    assert bedrock.unread_premium == pytest.approx(500 * 0.25 * per_token)
    bedrock.now = 400
    for _ in range(2):  # The tail is written again, and only that write is read.
        bedrock.call(user(HEAD, POINT_1H, TAIL, POINT))
    assert bedrock.unread_premium == pytest.approx(500 * 0.25 * per_token)
