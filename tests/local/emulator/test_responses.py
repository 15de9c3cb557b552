"""GPT's cache, on Bedrock's own Responses route."""

import json

import pytest

from tests.local.emulator.bodies import text

GPT = "global.openai.gpt-5.6-sol"
EXPLICIT = {"prompt_cache_options": {"mode": "explicit"}}


def message(role, tokens, letter="a", marked=False):
    marker = {"prompt_cache_breakpoint": {"mode": "explicit"}} if marked else {}
    kind = "output_text" if role == "assistant" else "input_text"
    return {"role": role, "content": [{"type": kind} | text(tokens, letter) | marker]}


def post(bedrock, *items, **fields):
    return bedrock.post("/openai/v1/responses", json.dumps({"model": GPT, "input": items} | fields).encode())


def call(bedrock, *items, **fields):
    """The whole prompt, and the tokens of it that were read and written."""
    usage = post(bedrock, *items, **fields).json()["usage"]
    return usage["input_tokens"], *usage["input_tokens_details"].values()


def test_the_default_writes_everything_and_follows_a_conversation_for_half_an_hour(bedrock):
    turns = [message("user", 2000), message("assistant", 100), message("user", 100)]
    assert call(bedrock, turns[0]) == (2000, 0, 2000)
    assert bedrock.billed.usd == pytest.approx((2000 * 1.25 * 5 + bedrock.billed.output * 30) / 1e6)
    bedrock.now = 1799
    assert call(bedrock, *turns) == (2200, 2000, 200)
    bedrock.now += 1800
    assert call(bedrock, *turns) == (2200, 0, 2200)


@pytest.mark.parametrize("finds", [True, False])
def test_whether_the_default_finds_a_system_prompt_is_a_switch(start, finds):
    bedrock = start(implicit_finds_system_prompt=finds)
    call(bedrock, message("developer", 2000), message("user", 500))
    assert call(bedrock, message("developer", 2000), message("user", 500, "b"))[1] == 2000 * finds


def test_the_explicit_mode_reads_and_writes_only_at_markers(bedrock):
    head = message("developer", 2000, marked=True)
    assert call(bedrock, head, message("user", 500), **EXPLICIT) == (2500, 0, 2000)
    assert call(bedrock, head, message("user", 500), **EXPLICIT) == (2500, 2000, 0)
    assert call(bedrock, message("developer", 2000), message("user", 500), **EXPLICIT) == (2500, 0, 0)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "openai.gpt-5.6-sol"},
        {"model": "us.openai.gpt-5.5"} | EXPLICIT,
        {"background": True},
        {"tools": [{"type": "file_search"}]},
        {"prompt_cache_options": {"ttl": "12h"}},
        {"input": [message("assistant", 5, marked=True)]},
        {"input": [{"type": "function_call_output", "call_id": "a", "output": ""}]},
    ],
)
def test_a_refusal_comes_in_openais_envelope(bedrock, fields):
    reply = post(bedrock, message("user", 5), **fields)
    assert (reply.status, bool(reply.json()["error"]["message"])) == (400, True)
