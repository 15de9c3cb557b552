"""Where points go on a first call: marks, modes, repairs and the cap."""

import pytest

from cachegate.local.emulator import Fault
from tests.support.bodies import (
    HOUR,
    MANUAL,
    POINT,
    REASONING,
    assistant,
    chat,
    document,
    points,
    request,
    text,
    tool,
    tool_result,
    tool_use,
    unmarked,
    user,
)
from tests.support.gateway import SONNET

NOVA, SONNET_4 = "us.amazon.nova-pro-v1:0", "us.anthropic.claude-sonnet-4-20250514-v1:0"
TOOLS = [tool("moor"), tool("cast_off")]


@pytest.fixture
def send(gateway):
    """The points that Bedrock received and accepted, and the repairs that were reported."""

    def send(body, model=SONNET, **options):
        reply = gateway.converse(body, model, **options)
        assert reply.status_code == 200, reply.text
        placed = points(gateway.sent)
        assert reply.headers["x-cachegate-points"] == ",".join(f"{place}={ttl}" for place, ttl in placed.items())
        return placed, set(filter(None, reply.headers.get("x-cachegate-repairs", "").split(",")))

    return send


def test_an_unmarked_request_is_cached_to_its_end_for_five_minutes(send):
    placed, repairs = send(request(*chat(3), tools=TOOLS))
    assert {"system.0", "messages.4.0"} <= set(placed)
    assert (set(placed.values()), repairs) == ({"5m"}, set())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (request(tools=[*TOOLS, HOUR]), {"tools.1": "1h"}),
        (request(system=[MANUAL, POINT]), {"system.0": "5m"}),
        (request(system=[MANUAL, {"cachePoint": {"type": "default", "ttl": "5m"}}]), {"system.0": "5m"}),
        (request(user("A", HOUR, "B")), {"messages.0.0": "1h"}),
        (request(user("A", "B") | {"cache_write": True}), {"messages.0.1": "5m"}),
        (request(user("A") | {"cache_write": False}), {}),
        (request(cache_control={"type": "ephemeral", "ttl": "1h"}), {"messages.0.0": "1h"}),
        (request(additionalModelRequestFields={"cache_control": {"type": "ephemeral"}}), {"messages.0.0": "5m"}),
    ],
)
def test_manual_mode_sends_each_kind_of_mark_and_no_other(gateway, send, body, expected):
    assert send(body, cache="manual") == (expected, set())
    assert "cache_" not in gateway.bedrock.received[-1].body.decode()


def test_off_sends_none(send):
    assert send(request(system=[MANUAL, POINT]), cache="off")[0] == {}


def test_the_ttl_option_sets_every_point(send):
    assert set(send(request(*chat(2)), ttl="1h")[0].values()) == {"1h"}
    assert set(send(request(system=[MANUAL, HOUR]), ttl="5m")[0].values()) == {"5m"}


def test_an_option_in_the_body_wins_over_the_header(send):
    assert send(request(requestMetadata={"cachegate-cache": "off"}), cache="auto")[0] == {}


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_past_four_points_the_head_and_the_newest_stay(send, mode):
    messages = [message | {"content": [*message["content"], POINT]} for message in chat(4)]
    placed, repairs = send(request(*messages, system=[MANUAL, POINT]), cache=mode)
    assert set(placed) == {"system.0", "messages.4.0", "messages.5.0", "messages.6.0"}
    assert repairs == {f"point-dropped:messages.{index}.0" for index in range(4)}


def test_a_request_level_mark_takes_one_of_the_four_slots(send):
    system = [block for number in range(4) for block in (text(1200, f"part {number}"), POINT)]
    placed, repairs = send(request(system=system, cache_control={"type": "ephemeral"}), cache="manual")
    assert (len(placed), len(repairs)) == (4, 1)
    assert {"system.3", "messages.0.0"} <= set(placed)


def test_ttls_never_increase(send):
    placed, repairs = send(request(user(text(500), HOUR), system=[MANUAL, POINT]), cache="manual")
    assert (placed, repairs) == ({"system.0": "1h", "messages.0.0": "1h"}, {"ttl-raised:system.0"})


def test_our_points_ahead_of_a_callers_hour_last_an_hour_too(send):
    placed, _ = send(request(system=[MANUAL, HOUR], tools=TOOLS))
    assert placed == {"tools.1": "1h", "system.0": "1h", "messages.0.0": "5m"}


@pytest.mark.parametrize("model", [SONNET_4, NOVA])
def test_a_ttl_that_the_model_lacks_is_removed(gateway, send, model):
    assert "ttl-removed:system.0" in send(request(system=[MANUAL, HOUR]), model)[1]
    assert b'"ttl"' not in gateway.bedrock.received[-1].body


@pytest.mark.parametrize(
    ("messages", "place"),
    [
        ([user("A"), assistant("B", REASONING, POINT), user("C")], "messages.1.0"),
        ([user("A", document("md"), POINT)], "messages.0.0"),
        ([user("A"), assistant(POINT, "B"), user("C")], "messages.0.0"),
    ],
)
def test_an_illegal_point_moves_back(send, messages, place):
    assert send(request(*messages), cache="manual") == ({place: "5m"}, {f"point-moved:{place}"})


@pytest.mark.parametrize("kind", ["md", "txt", "csv", "docx"])
def test_no_point_of_ours_shares_a_message_with_a_closing_document(gateway, send, kind):
    body = request(user("Read this.", document(kind)))
    assert send(body)[0] == {"system.0": "5m"}
    assert unmarked(gateway.sent) == body


def test_a_pdf_takes_a_point_of_ours_only_with_text_beside_it(send):
    assert send(request(user(document("pdf"))))[0] == {"system.0": "5m"}
    assert "messages.0.0" in send(request(user(document("pdf"), "Sum it up.")))[0]


def test_a_message_of_nothing_but_a_point_is_dropped(gateway, send):
    assert "message-dropped:messages.1" in send(request(user("A"), assistant(POINT), user("B")))[1]
    assert unmarked(gateway.sent) == request(user("A"), user("B"))


def test_a_point_inside_a_tool_result_follows_it_instead(gateway, send):
    result = tool_result(1)
    marked = {"toolResult": result["toolResult"] | {"content": [*result["toolResult"]["content"], POINT]}}
    assert send(request(user("A"), assistant(tool_use(1)), user(marked), tools=TOOLS), cache="manual") == (
        {"messages.2.0": "5m"},
        {"point-hoisted:messages.2.content.0"},
    )
    assert gateway.sent["messages"][2]["content"] == [result, POINT]


def test_a_block_that_is_both_text_and_point_is_split(gateway, send):
    send(request(user({"text": "A"} | POINT)), cache="manual")
    assert gateway.sent["messages"] == [user("A", POINT)]


def test_leading_system_messages_and_strings_become_blocks(gateway, send):
    body = {"messages": [{"role": "system", "content": MANUAL["text"]}, {"role": "user", "content": "Hi"}]}
    assert {"moved-to-system:messages.0", "string-to-block:messages.1.content"} <= send(body)[1]
    assert unmarked(gateway.sent) == request(user("Hi"))


def test_the_billing_line_is_removed_only_when_it_is_the_whole_block(gateway, send):
    line = {"text": "x-anthropic-billing-header: cc_version=1; cch=abc;"}
    assert send(request(system=[line, MANUAL]))[1] == {"billing-header-removed:system.0"}
    assert unmarked(gateway.sent) == request()
    more = {"text": line["text"] + "\nAnswer in Dutch."}
    gateway.converse(request(system=[more]))
    assert gateway.sent["system"][0] == more


def test_nova_takes_no_point_on_tools_or_tool_blocks(send):
    body = request(user("A"), assistant(tool_use(1)), user(tool_result(1), POINT), tools=[*TOOLS, POINT])
    assert set(send(body, NOVA)[0]) == {"system.0", "messages.0.0"}


@pytest.mark.parametrize(
    "model", ["meta.llama3-70b-instruct-v1:0", "anthropic.claude-3-haiku-20240307-v1:0", "us.openai.gpt-5.6-luna"]
)
def test_a_model_without_points_is_sent_none(gateway, send, model):
    assert send(request(system=[MANUAL, POINT]), model) == ({}, {"point-dropped:system.0"})
    assert len(gateway.bedrock.received) == 1


def test_refused_points_are_retried_without_and_then_left_out(gateway, send):
    gateway.bedrock.inject(Fault("refuse-points"))
    assert send(request()) == ({}, {"points-refused:all"})
    assert send(request())[0] == {}
    assert [call.status for call in gateway.bedrock.received] == [400, 200, 200]
    gateway.clock.advance(3600)
    assert send(request())[0]
