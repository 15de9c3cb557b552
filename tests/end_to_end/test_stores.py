"""One suite on real `cachegate serve` processes: one on SQLite, and two that take turns on DynamoDB."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle

import pytest

from cachegate.local.emulator import Emulator
from tests.support.bodies import MANUAL, assistant, chat, filler, request, text, tool, unmarked, user
from tests.support.gateway import SONNET, Client, serving
from tests.support.tables import moto_server

TEAMS = [f"team-{uuid.uuid4().hex[:8]}" for _ in range(12)]
COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")


@pytest.fixture(scope="module")
def bedrock():
    with Emulator(keep=10) as emulator:
        yield emulator


@pytest.fixture(scope="module", params=["sqlite", "dynamodb"])
def servers(request, bedrock, tmp_path_factory):
    stores = [[]] if request.param == "sqlite" else [[f"--dynamodb={moto_server().url}"]] * 2
    keys = [f"{team}=secret-{team}" for team in TEAMS]
    with ExitStack() as stack:
        started = [
            stack.enter_context(serving(tmp_path_factory.mktemp("data"), f"--bedrock={bedrock.url}", *store, keys=keys))
            for store in stores
        ]
        yield started, iter(TEAMS)


@pytest.fixture
def turn(servers):
    """Gives a client of the next server, for a team that no other test has used."""
    started, teams = servers
    key = f"secret-{next(teams)}"
    clients = cycle([Client(server.url, key) for server in started])
    return lambda: next(clients)


def eventually(read, seconds=60):
    """A slow write lands after the reply, and a moved label takes some seconds to be seen."""
    deadline = time.monotonic() + seconds
    while not (value := read()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


def totals(client, requests, **query):
    def whole():
        rows = client.get("/v1/usage", **query)["items"]
        return rows if sum(row["requests"] for row in rows) == requests else None

    return eventually(whole)


def test_a_stored_prompt_is_built_merged_and_shared_between_users(turn, bedrock):
    moor, sound = tool("moor"), tool("sound")
    turn().http.post("/v1/tool-sets/deck/versions", json={"tools": [moor]}).raise_for_status()
    system = [MANUAL, {"text": "You are talking with {{name}}. Reply as {json}."}]
    examples = [user("Ahoy?"), assistant("Ahoy.")]
    turn().publish("pilot", system=system, variables=["name"], messages=examples, toolSet="deck@1")

    for name in ("Mina", "{{name}} Юрий"):
        body = request(system=[{"text": "Be brief."}], tools=[sound], promptVariables={"name": {"text": name}})
        reply = turn().boto3().converse(modelId=SONNET, requestMetadata={"cachegate-prompt": "pilot"}, **body)
        filled = [MANUAL, {"text": f"You are talking with {name}. Reply as {{json}}."}, {"text": "Be brief."}]
        assert unmarked(bedrock.received[-1].json) == request(
            *examples, *body["messages"], system=filled, tools=[moor, sound]
        )
    assert reply["ResponseMetadata"]["HTTPHeaders"]["x-cachegate-prompt"] == "pilot@1"
    assert reply["usage"]["cacheReadInputTokens"] > 4000


def test_the_callers_own_definition_of_a_tool_wins_and_is_reported(turn, bedrock):
    turn().http.post("/v1/tool-sets/deck/versions", json={"tools": [tool("moor"), tool("sound")]}).raise_for_status()
    turn().publish("pilot", system=[MANUAL], toolSet="deck@1")
    reply = turn().converse(request(system=(), tools=[tool("sound", 50)]), prompt="pilot")
    assert reply.headers["x-cachegate-repairs"] == "tool-drift:tools.1"
    assert unmarked(bedrock.received[-1].json["toolConfig"]["tools"]) == [tool("moor"), tool("sound", 50)]


def test_a_prompt_far_past_one_items_size_is_served_whole(turn, bedrock):
    system = [{"text": filler(100_000, f"часть {number}")} for number in range(2)]
    turn().publish("library", system=system)
    eventually(lambda: turn().converse(request(system=()), prompt="library").status_code == 200)
    assert unmarked(bedrock.received[-1].json["system"]) == system


def test_a_call_that_names_what_is_not_there_is_refused(turn, bedrock):
    turn().publish("pilot", system=[{"text": "Greet {{name}}."}], variables=["name"])
    before = bedrock.totals.calls
    for prompt, status, named in [
        ("purser", 404, "purser"),
        ("pilot@canary", 404, "canary"),
        ("pilot@7", 404, "7"),
        ("pilot", 400, "name"),
    ]:
        reply = turn().converse(request(), prompt=prompt)
        assert (reply.status_code, named in reply.json()["message"]) == (status, True), reply.text
    assert bedrock.totals.calls == before


def test_conversations_keep_their_version_when_the_label_moves(turn):
    def ask(messages, prompt="pilot", **options):
        reply = turn().converse(request(*messages, system=()), prompt=prompt, **options)
        return reply.headers.get("x-cachegate-prompt"), reply.json().get("output", {}).get("message")

    for prompt in ("pilot", "retiring"):
        turn().publish(prompt, system=[text(2000, "first")])
    anonymous, named = chat(1, "anonymous"), chat(1, "named")
    (_, answer), _ = ask(anonymous), ask(named, conversation="c-1")
    (_, retired_answer), _ = ask(anonymous, "retiring"), ask(named, "retiring")
    on_retired = [*anonymous, retired_answer, user("Still there?")]
    assert ask(on_retired, "retiring")[0] == "retiring@1"
    for prompt in ("pilot", "retiring"):
        turn().publish(prompt, system=[text(2000, "second")])
    turn().http.post("/v1/prompts/retiring/versions/1/retire").raise_for_status()
    eventually(lambda: all(ask(chat(1, uuid.uuid4().hex))[0] == "pilot@2" for _ in range(2)))

    for _ in range(3):
        anonymous += [answer, user("And then?")]
        version, answer = ask(anonymous)
        assert version == ask(chat(2, "named"), conversation="c-1")[0] == "pilot@1"
    eventually(lambda: ask(on_retired, "retiring")[0] == "retiring@2")


def test_usage_is_totalled_by_version_and_by_conversation(turn):
    for number in (1, 2):
        turn().publish("pilot", system=[text(2000 * number, "usage")])
    used = {
        reference: [
            turn().converse(request(*chat(turns), system=()), prompt=reference, conversation=reference).json()["usage"]
            for turns in (1, 2, 3)
        ]
        for reference in ("pilot@1", "pilot@2")
    }
    rows = {row["key"]: row for row in totals(turn(), 6, by="prompt-version")}
    for reference, usages in used.items():
        uncached, read, written, output = sums = [sum(usage[name] for usage in usages) for name in COUNTS]
        assert [rows[reference][name] for name in COUNTS] == sums
        assert rows[reference]["hitRate"] == pytest.approx(read / (read + written + uncached), abs=1e-4)
        assert rows[reference]["savedUsd"] == pytest.approx((2.7 * read - 0.75 * written) / 1e6)
        assert turn().get(f"/v1/conversations/{reference}")["outputTokens"] == output


def test_totals_equal_bedrocks_after_200_concurrent_calls(turn, bedrock):
    def call(number, client):
        body = request(*chat(1 + number % 3, f"chat {number % 20}"))
        if number % 2:
            return client.converse(modelId=SONNET, **body)["usage"]
        return list(client.converse_stream(modelId=SONNET, **body)["stream"])[-1]["metadata"]["usage"]

    clients = [turn().boto3(max_pool_connections=200) for _ in range(2)]
    with ThreadPoolExecutor(200) as pool:
        usages = list(pool.map(call, range(200), (clients[number // 2 % 2] for number in range(200))))
    [row] = totals(turn(), 200, by="team")
    assert [row[name] for name in COUNTS] == [sum(usage[name] for usage in usages) for name in COUNTS]
