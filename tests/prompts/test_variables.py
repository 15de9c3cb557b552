"""Defaults, and the rule that a label does not come to need a variable that its callers may not send."""

import hashlib
import json

import pytest

from cachegate.local import sqlite
from cachegate.prompts import items
from tests.admin.events import Api
from tests.support.gateway import KEY, running
from tests.support.terminal import Terminal

PROD = "PUT /v1/prompts/support/labels/prod"
NAME, BOTH = {"variables": ["name"]}, {"variables": ["name", "locale"]}


@pytest.fixture
def api(clock):
    """Version 1 needs a name, 2 a locale too, 3 has a default for that, and 4 needs nothing."""
    api = Api(sqlite.open_tables(None, clock), clock)
    for fields in (NAME, BOTH, BOTH | {"defaults": {"locale": "en"}}, {}):
        api.publish("{{name}} {{locale}}", **fields)
    return api


def canary(version, percent=10):
    return {"canary": {"version": version, "percent": percent}}


@pytest.mark.parametrize(
    ("before", "move"),
    [
        ([{"version": 1}], {"version": 2}),
        ([{"version": 1}], {"version": 2, "unattended": True}),
        ([{"version": 1}], canary(2)),
        ([{"version": 1}], {"version": 3, **canary(2)}),
        ([{"version": 1, **canary(3)}], canary(2)),
        ([{"version": 1, **canary(2)}], {"version": 2}),
        ([{"version": 2}, {"version": 1}], {"version": 2}),
        ([{"version": 3}], canary(2)),
        ([], {"version": 1, **canary(2)}),
    ],
)
def test_no_request_adds_a_needed_variable_unless_it_is_forced(api, before, move):
    for step in before:
        assert api(PROD, step | {"force": True}).status == 200
    state = api("GET /v1/prompts/support").json
    refused = api(PROD, move)
    assert (refused.status, api("GET /v1/prompts/support").json) == (409, state)
    for words in ("support@2 needs a value for locale,", "`defaults`", "--force"):
        assert words in refused.json["detail"]
    assert api(PROD, move | {"force": True}).json["newVariables"] == ["locale"]


@pytest.mark.parametrize(
    ("before", "move", "new"),
    [
        ([], {"version": 2}, None),
        ([{"version": 1}], {"version": 3}, None),
        ([{"version": 2}], {"version": 4}, None),
        ([{"version": 1, **canary(2)}], canary(2, 5), None),
        ([{"version": 1, **canary(2)}], {"version": 1}, None),
        ([{"version": 4}], {"version": 2}, ["locale", "name"]),
    ],
)
def test_other_moves_and_every_rollback_are_made(api, before, move, new):
    for step in before:
        api(PROD, step | {"force": True})
    moved = api(PROD, move)
    assert (moved.status, moved.json.get("newVariables")) == (200, new)


@pytest.mark.parametrize(("first", "status"), [(2, 200), (1, 409)])
def test_content_that_the_label_once_served_is_a_rollback_under_a_new_number_too(api, first, status):
    for version in (first, 3):
        api(PROD, {"version": version})
    without_the_default = api.publish("{{name}} {{locale}}", **BOTH).json["version"]
    assert api(PROD, {"version": without_the_default, "unattended": True}).status == status


def test_adding_a_default_is_the_fix_of_what_was_rolled_back(api):
    for version in (2, 1):
        api(PROD, {"version": version})
    assert api(PROD, {"version": 3, "unattended": True}).json["version"] == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"defaults": {"local": "en"}}, "defaults.local is not one of the variables"),
        ({"defaults": {"locale": 3}}, "defaults.locale must be text"),
        ({"defaults": ["locale"]}, "defaults must be an object"),
        ({"defaults": {"name": ""}, "messages": [{"role": "user", "content": [{"text": "{{name}}"}]}]}, "blank"),
    ],
)
def test_a_bad_default_is_named(api, fields, cause):
    refused = api.publish("{{name}}", **BOTH, **fields)
    assert (refused.status, cause in refused.json["detail"]) == (400, True)


def test_a_prompt_without_defaults_has_the_hashes_that_earlier_releases_gave_it(api):
    assert api.publish("{{name}} {{locale}}", defaults={}).json["version"] == 4
    item = items.read_version(api.tables.registry, items.Resource("prompt", "shop", "support"), 1)
    content = {"system": [{"text": "{{name}} {{locale}}"}], "variables": ["name"], "messages": []}
    texts = (json.dumps(value, separators=(",", ":")) for value in (content, list(content.values())))
    assert [item["digest"], item["textDigest"]] == [hashlib.sha256(text.encode()).hexdigest() for text in texts]


def test_from_files_to_calls_and_back(tmp_path):
    def write(name, text):
        (tmp_path / f"{name}.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    def system_sent(**values):
        gateway.clock.advance(10)
        body = {"messages": [{"role": "user", "content": [{"text": "Hello"}]}], "promptVariables": values}
        gateway.converse(body, prompt="support").raise_for_status()
        return gateway.sent["system"][0]["text"]

    with running() as gateway:
        run, needs_a_locale = Terminal(gateway.url, KEY), "variables: [locale]\nsystem: Answer in {{locale}}.\n"
        write("support", "system: Answer.\n")
        run("prompts push --label prod", tmp_path)

        write("support", needs_a_locale)
        write("triage", "system: Sort.\n")
        output = run("prompts push --label prod", tmp_path, exit_code=1)
        for words in ("new, not labelled", "new, labelled prod", "support@2 needs a value for locale"):
            assert words in output
        for options in ("", "--percent 5"):
            assert "--force" in run(f"prompts promote support {options}", exit_code=1)
        assert system_sent() == "Answer."

        write("support", needs_a_locale + "defaults: {locale: no}\n")
        run("prompts push --label prod", tmp_path)
        assert [system_sent(), system_sent(locale="fr"), system_sent(locale="")] == [
            "Answer in no.",
            "Answer in fr.",
            "Answer in .",
        ]
        assert '+defaults.locale: "no"' in run("prompts diff support@2")
        for source in (tmp_path / "support.yaml", "support@prod"):
            assert "Answer in no." in run("prompts render", source)

        run("prompts pull", tmp_path / "pulled")
        assert [each["created"] for each in run.json("prompts push", tmp_path / "pulled")] == [False, False]
        write("support", needs_a_locale + "defaults: {locale: de}\n")
        assert "would lose local changes" in run("prompts pull", tmp_path, exit_code=1)

        write("support", needs_a_locale)
        assert "calls must now send locale" in run("prompts push --label prod --force", tmp_path)
        run("prompts promote support@1")
        assert "Calls must now send locale." in run("prompts promote support@2 --force")
