"""Uses a release as a team would, and saves its tables and its answers as the upgrade test's fixture.

A fixture stands for data that users already have, so it is never written again by later code. Each was made with its
own release's code and dependencies:

    git worktree add ../release 4b798a4 && make -C ../release setup
    PYTHONPATH=../release ../release/.venv/bin/python tests/upgrade/write_fixture.py tests/upgrade/4b798a4
"""

import base64
import json
import sqlite3
import sys
import tempfile
import time
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import time_machine

from cachegate.local import sqlite
from tests.support.gateway import Client, running, serving
from tests.support.terminal import Terminal

START = 1_796_205_600  # 2026-12-02 10:00 UTC
DAY = 86_400
TIMETABLE = "Ferries leave the north quay on the hour. " * 200
TOOL = {
    "toolSpec": {"name": "find_order", "description": "Finds an order.", "inputSchema": {"json": {"type": "object"}}}
}
FIRST_RELEASE = "d54f780"
NEWS = """
[teams.news]
holdout = 50

[[teams.news.identities]]
issuer = "https://issuer.example.com"
audience = "cachegate"
subject = "arn:aws:iam::111122223333:role/news-*"
defaults = { cachegate-ttl = "1h" }

[teams.billed]
role = "arn:aws:iam::444455556666:role/bedrock"
"""
VARIABLES = {"name": {"text": "Mina"}}


def conversation(*texts, system=()):
    """A Converse body whose messages are the user's and the assistant's in turn."""
    roles = ("user", "assistant") * len(texts)
    messages = [{"role": role, "content": [{"text": text}]} for role, text in zip(roles, texts, strict=False)]
    return {"messages": messages} | ({"system": [{"text": text} for text in system]} if system else {})


def support_chat(*texts):
    return conversation(*texts) | {"promptVariables": VARIABLES}


def one_off_document(number):
    return conversation(f"Document {number}. {TIMETABLE}")


def reply_text(response):
    return response.raise_for_status().json()["output"]["message"]["content"][0]["text"]


def make_teams(operator):
    operator("teams create shop --model claude-sonnet-4-6 --rate 600 --budget 500")
    operator("teams create lab --planning off --budget 0.001")
    operator("teams set --all --planning on")
    flags = {
        "active": "shop --scope invoke --scope manage --note 'Störe nicht'",
        "with defaults": "shop --default cachegate-cache=off --default cachegate-workload=batch",
        "expiring": "shop --expires 30d",
        "revoked": "shop",
        "rotated": "shop",
        "observer": "lab --scope observe",
        "over budget": "lab",
    }
    keys = {
        name: json.loads(operator(f"keys create {line} --json").partition("once.")[2]) for name, line in flags.items()
    }
    operator("keys revoke", keys["revoked"]["id"])
    operator("keys rotate --overlap 1h", keys["rotated"]["id"])
    return {name: key["secret"] for name, key in keys.items()}


def publish(shop, text, label="prod"):
    system = [{"text": text}, {"text": "You are talking with {{name}}."}]
    examples = conversation("Ahoy?", "Ahoy. 안녕하세요.")["messages"]
    shop.publish("support", label, system=system, variables=["name"], messages=examples, toolSet="orders@1", note=text)


def make_traffic(shop, lab, clock):
    """Returns the first replies of two conversations that began before `prod` moved from version 2 to 3."""
    for number in range(12):
        shop.converse(one_off_document(number), workload="summaries").raise_for_status()
        clock.shift(120)
    clock.shift(15 * DAY)  # Those calls' records expire. Their totals, and what the planner learned, do not.

    for tools in ([TOOL], [TOOL, {"toolSpec": TOOL["toolSpec"] | {"name": "find_parcel"}}]):
        shop.http.post("/v1/tool-sets/orders/versions", json={"tools": tools}).raise_for_status()
    publish(shop, "Be curt.")
    publish(shop, "Be kind.")
    shop.http.post("/v1/prompts/support/versions/1/retire").raise_for_status()
    clock.shift(60)
    replies = {
        "named": reply_text(shop.converse(support_chat(TIMETABLE), prompt="support", conversation="c-1")),
        "unnamed": reply_text(shop.converse(support_chat("Book me a cabin."), prompt="support")),
    }
    clock.shift(20)
    second_turn = support_chat(TIMETABLE, replies["named"], "And on Sundays?")
    shop.converse(second_turn, operation="converse-stream", prompt="support", conversation="c-1").raise_for_status()
    publish(shop, "Be brief.")
    publish(shop, "Be bold.", "canary")

    for hour in ("nine", "ten"):
        clock.shift(20)
        shop.converse(conversation(f"Is {hour} too late?", system=[TIMETABLE, f"It is {hour}."])).raise_for_status()
    clock.shift(20)
    assert shop.converse({"messages": [{"role": "captain", "content": [{"text": "Ahoy?"}]}]}).status_code == 400
    lab.converse(conversation(TIMETABLE)).raise_for_status()
    clock.shift(20)
    return replies


def long_page(question):
    """One text whose last line varies, which `cachegate-split` learns to cut."""
    return conversation(TIMETABLE.replace(". ", ".\n") + question)


def use_later_features(operator, url, data, clock):
    """Stores what 4b798a4 added, for a team that took a deleted one's name. Returns its key, and its answers."""
    operator("teams create news")
    operator("teams delete news --yes")
    (data / "teams.toml").write_text(NEWS)
    operator("teams apply", data / "teams.toml")
    created = operator("keys create news --scope invoke --scope manage --note Newsroom --json")
    news = Client(url, json.loads(created.partition("once.")[2])["secret"])
    for text in ("A secret.", "Be fair.", "Be quick."):
        news.publish("digest", "prod" if text == "Be fair." else None, system=[{"text": text}])
    news.http.delete("/v1/prompts/digest/versions/1").raise_for_status()
    news.http.put("/v1/prompts/digest/labels/prod", json={"canary": {"version": 3, "percent": 50}}).raise_for_status()
    for number in range(4):
        clock.shift(5)
        news.converse(conversation("What is new?"), prompt="digest", conversation=f"n-{number}").raise_for_status()
    for number in range(8):
        clock.shift(5)
        news.converse(long_page(f"Is {number} late?"), split="auto", conversation=f"p-{number}").raise_for_status()
    paths = ["/v1/caller", "/v1/prompts/digest", "/v1/prompts/digest/versions/3", "/v1/requests", "/v1/budget"]
    paths += ["/v1/holdout", *(f"/v1/usage?by={by}" for by in ("hour", "key,arm,upstream", "workload,cause", "month"))]
    return news.key, {path: news.http.get(path).raise_for_status().json() for path in paths}


def read_routes(shop, observer):
    """Every answer that is made from stored items, by the name of the key that asked."""
    paths = ["/v1/prompts", "/v1/prompts/support", *(f"/v1/prompts/support/versions/{n}" for n in (1, 2, 3, 4))]
    paths += ["/v1/tool-sets", "/v1/tool-sets/orders", *(f"/v1/tool-sets/orders/versions/{n}" for n in (1, 2))]
    paths += ["/v1/requests", "/v1/requests?conversation=c-1", "/v1/requests?outcome=partial", "/v1/conversations/c-1"]
    paths += [f"/v1/requests/{shop.get('/v1/requests')['items'][1]['id']}"]
    paths += [f"/v1/usage?by={group}" for group in ("prompt-version", "workload", "model", "cause", "day", "team")]
    return {
        name: {path: client.http.get(path).raise_for_status().json() for path in asked}
        for name, client, asked in [("active", shop, paths), ("observer", observer, ["/v1/usage?by=team"])]
    }


def dump_table(path):
    """One line of JSON for each item that has not expired. Bytes are `{"utf8": ...}` or `{"base64": ...}`."""

    def readable(value):
        try:
            return {"utf8": value.decode()}
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}

    with closing(sqlite3.connect(path)) as db:
        rows = db.execute(
            "SELECT * FROM items WHERE coalesce(expires > ?, 1) ORDER BY pk, sk", [time.time()]
        ).fetchall()
    items = ({"pk": pk, "sk": sk, "expires": end, "item": msgspec.msgpack.decode(item)} for pk, sk, end, item in rows)
    return "".join(json.dumps(item, default=readable, ensure_ascii=False) + "\n" for item in items)


def write_fixture(data, out):
    with serving(data, keys=()) as server:
        local_key = server.output.read_text().partition("CACHEGATE_KEY=")[2].split()[0]

    def operator(line, *more):
        return Terminal("", "")(line, *more, f"--data={data}")

    with (
        time_machine.travel(START, tick=False) as clock,
        running(tables=sqlite.open_tables(data), clock=time.time, fixed_keys={}) as gateway,
    ):
        keys = make_teams(operator)
        shop, lab, observer = (Client(gateway.url, keys[name]) for name in ("active", "over budget", "observer"))
        replies, commands, later = make_traffic(shop, lab, clock), ["teams list", "keys list"], {}
        if out.name != FIRST_RELEASE:
            keys["news"], later["news"] = use_later_features(operator, gateway.url, data, clock)
            commands.append("teams history")
        answers = {
            "time": time.time(),
            "keys": keys | {"local": local_key},
            "replies": replies,
            "commands": {line: json.loads(operator(line, "--json")) for line in commands},
            "routes": read_routes(shop, observer) | later,
        }
        if later:
            answers["teams file"] = tomllib.loads(operator("teams export"))
        out.mkdir(exist_ok=True)
        (out / "answers.json").write_text(json.dumps(answers, indent=1, ensure_ascii=False) + "\n", "utf-8")
        for table in ("registry", "activity"):
            (out / f"{table}.jsonl").write_text(dump_table(data / f"{table}.sqlite"), "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_fixture(Path(folder), Path(sys.argv[1]))
