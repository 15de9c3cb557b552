"""`cachegate-split`, over HTTP, with two instances taking turns on one table."""

import re
import uuid
from contextlib import contextmanager
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachegate.teams import directory
from tests.support.bodies import POINT, assistant, filler, points, request, unmarked, user
from tests.support.gateway import SONNET

TAKES_PREFILL = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
BINDS_REASONING = "global.anthropic.claude-sonnet-5-5"


def lines(tokens, label):
    return re.sub(r"(.{79}).", "\\1\n", filler(tokens, label)).rstrip() + "\n"


def texts(blocks):
    return [block["text"] for block in blocks if "text" in block]


class Pair:
    def __init__(self, gateways, activity):
        self.first, self.activity, self._turns = gateways[0], activity, cycle(gateways)
        self.workload = ""

    def lines(self, tokens, label=""):
        """Text that no other test sends."""
        return lines(tokens, f"{label} {self.workload}")

    def call(self, body, model=SONNET, **options):
        """The call's record."""
        self.first.clock.advance(15)
        options = {"split": "auto", "workload": self.workload} | options
        return self.first.record(next(self._turns).converse(body, model, **options).raise_for_status())

    def ask(self, text, **options):
        """The pieces that one user text was sent in, and the tokens read."""
        record = self.call(request(user(text), system=()), **options)
        return texts(self.first.sent["messages"][0]["content"]), record["usage"]["cacheReadInputTokens"]

    def instruct(self, text, *messages, **options):
        record = self.call(request(*messages, system=[{"text": text}]), **options)
        return texts(self.first.sent["system"]), record["usage"]["cacheReadInputTokens"]


@pytest.fixture(scope="module")
def instances(two_instances):
    return Pair(*two_instances)


@pytest.fixture
def pair(instances):
    instances.workload, instances.activity.down = uuid.uuid4().hex, False
    return instances


@contextmanager
def planning(gateway, *, on):
    """Sets the operator's switch, and moves the clock on until an instance must have read it."""

    def switch(on):
        directory.switch_planning(gateway.services.tables.registry, on)
        gateway.clock.advance(61)

    switch(on)
    try:
        yield
    finally:
        switch(True)


def about(tokens):
    return pytest.approx(tokens, rel=0.05)


@pytest.mark.parametrize("after", ["", "\nBe brief.\nBe kind."])
def test_a_changing_line_costs_one_seam_and_one_more_write(pair, after):
    rules = pair.lines(3000)
    sent = [pair.instruct(f"{rules}It is 9:0{minute}.{after}") for minute in range(4)]
    assert [read for _, read in sent] == [0, 0, about(3000), about(3000)]
    assert [pieces for pieces, _ in sent[1:]] == [[rules, f"It is 9:0{minute}.{after}"] for minute in (1, 2, 3)]


def test_a_new_document_is_written_on_its_first_use(pair):
    for name in "ab":
        document = pair.lines(3000, name)
        assert pair.ask(f"{document}Who?") == ([document, "Who?"], 0)
        assert pair.ask(f"{document}Why?") == ([document, "Why?"], about(3000))


def test_questions_of_several_lines_are_learned_from_the_first_document(pair):
    first, second = (f"{pair.lines(3000, name)}</document>\n" for name in "ab")
    pair.ask(f"{first}Who?\nAnd why?")
    pair.ask(f"{first}Where?\nAnd when?\nAnd how?")
    assert pair.ask(f"{second}One\nTwo\nThree\nFour") == ([second, "One\nTwo\nThree\nFour"], 0)
    assert pair.ask(f"{second}Five") == ([second, "Five"], about(3000))


def test_each_level_of_nested_sharing_is_read(pair):
    persona, tenants = pair.lines(2000), [pair.lines(1000, name) for name in "abcd"]
    for number, tenant in enumerate(tenants[:3] * 3):
        sent = pair.instruct(f"{persona}{tenant}The user is {number}.")
    assert sent == ([persona, tenants[2], "The user is 8."], about(3000))
    pieces, read = pair.instruct(f"{persona}{tenants[3]}The user is new.")
    assert (pieces[0], read) == (persona, about(2000))


def test_a_transcript_that_grows_in_one_message_keeps_its_cuts(pair):
    steps = [pair.lines(2000)]
    for number in range(6):
        sent = pair.ask("".join(steps) + "Thought:")
        assert sent == ([*steps, "Thought:"], about(1700 + 300 * number) if number else 0)
        steps.append(pair.lines(300, number))


def test_a_text_keeps_its_cuts_through_a_conversation_whatever_is_learned_meanwhile(pair):
    rules = pair.lines(3000)
    assert pair.instruct(f"{rules}The user is Mina.", user("Hello"))[0] == [f"{rules}The user is Mina."]
    assert pair.instruct(f"{rules}The user is Oleg.", user("Hello"))[0] == [rules, "The user is Oleg."]
    for name, count in (("Mina", 1), ("Oleg", 2)):
        pieces, read = pair.instruct(f"{rules}The user is {name}.", user("Hello"), assistant("Yes?"), user("Help"))
        assert (len(pieces), read) == (count, about(3000))


def test_a_question_keeps_its_cuts_once_it_is_history(pair):
    document = pair.lines(3000)
    pair.ask(f"{document}Who?")
    record = pair.call(request(user(f"{document}Who?"), assistant("Mina."), user("Why?"), system=()))
    assert texts(pair.first.sent["messages"][0]["content"]) == [document, "Who?"]
    assert (record["outcome"], record["repairs"]) == ("hit", ["text-split:messages.0.0"])


def test_texts_that_share_nothing_soon_go_uncut(pair):
    assert [len(pair.ask(f"{pair.lines(1500, number)}Sum it up.")[0]) for number in range(10)] == [2] * 8 + [1] * 2


def test_a_callers_point_stays_at_the_end_of_its_text(pair):
    pair.call(request(user(f"{pair.lines(3000)}Who?", POINT, "Be brief."), system=()), BINDS_REASONING)
    content = pair.first.sent["messages"][0]["content"]
    assert content[content.index({"text": "Who?"}) + 1] == POINT


@pytest.mark.parametrize("fault", ["table", "planner", "switch", "mode"])
def test_where_reasoning_is_bound_to_its_prefix_no_fault_moves_a_cut(pair, monkeypatch, fault):
    thinking = {"additionalModelRequestFields": {"thinking": {"type": "adaptive"}}}
    system, question = [{"text": f"{pair.lines(2000)}The user is Mina."}], user(f"{pair.lines(2000, 'b')}Who?")
    reply = pair.first.converse(request(question, system=system, **thinking), BINDS_REASONING, split="auto").json()
    first = unmarked(pair.first.sent)
    assert "reasoningContent" in reply["output"]["message"]["content"][0]
    second = request(question, reply["output"]["message"], user("Why?"), system=system, **thinking)
    assert "bound to a different conversation" in pair.first.converse(second, BINDS_REASONING).text

    pair.activity.down = fault == "table"
    if fault == "planner":
        monkeypatch.setattr("cachegate.engine.decide.plan", None)
    with planning(pair.first, on=fault != "switch"):
        mode = "off" if fault == "mode" else "auto"
        assert pair.first.converse(second, BINDS_REASONING, split="auto", cache=mode).is_success
    assert bool(points(pair.first.sent)) == (fault == "table")
    sent = unmarked(pair.first.sent)
    assert (sent["system"], sent["messages"][0]) == (first["system"], first["messages"][0])


def test_fixed_cuts_do_not_put_a_callers_own_entry_out_of_reach(pair):
    first, long = pair.lines(2000), pair.lines(8000, "more")
    pair.call(request(user(first, POINT), system=()), BINDS_REASONING, cache="manual")
    second = request(user(first), assistant("Yes?"), user(long, POINT), system=())
    record = pair.call(second, BINDS_REASONING, cache="manual")
    assert (record["usage"]["cacheReadInputTokens"], record["savedVsAsSentUsd"]) == (
        about(2000),
        pytest.approx(0, abs=1e-4),
    )


def test_a_miss_names_the_block_as_the_caller_sent_it(pair):
    for time in ("9:00", "9:01"):
        record = pair.call(
            request(system=[{"text": pair.lines(2000)}, {"text": f"{pair.lines(900)}{time}"}]), BINDS_REASONING
        )
    assert (record["cause"], record["place"]) == ("system-changed", "system.1")


def test_a_reply_that_the_caller_has_begun_changes_nothing(pair):
    for split, cause, read in (("auto", None, about(3000)), ("off", "shared-inside-block", 0)):
        for question in ("Who?", "Why?"):
            body = request(user(pair.lines(3000, split) + question), assistant("{"), system=())
            record = pair.call(body, TAKES_PREFILL, split=split)
        assert (record["cause"], record["usage"]["cacheReadInputTokens"]) == (cause, read)


def test_a_text_that_went_whole_is_cut_once_its_entry_must_have_gone(pair):
    rules = pair.lines(3000)
    for name in ("Mina", "Oleg"):
        pair.instruct(f"{rules}The user is {name}.")
    pair.first.clock.advance(3900)
    assert pair.instruct(f"{rules}The user is Mina.")[0] == [rules, "The user is Mina."]


def test_a_text_that_never_changes_is_never_cut(pair):
    for _ in range(2):
        assert len(pair.instruct(f"{pair.lines(3000)}Be brief.")[0]) == 1
        pair.first.clock.advance(3900)


def test_on_nova_it_is_named_only_for_what_nova_could_have_read(pair):
    def ask(question):
        body = request(user(pair.lines(25_000) + question), system=())
        return pair.call(body, "us.amazon.nova-2-lite-v1:0", split="off")

    ask("Who?")
    assert ask("Why?")["lostTokens"] == 20_000
    pair.first.clock.advance(301)
    assert ask("When?")["cause"] != "shared-inside-block"


def test_in_manual_mode_no_cut_is_learned(pair):
    assert len(pair.ask(f"{pair.lines(3000)}Who?", cache="manual")[0]) == 1


def test_with_the_table_down_other_models_get_the_text_whole(pair):
    pair.activity.down = True
    body = request(user(f"{pair.lines(3000)}Who?"), system=())
    assert pair.first.converse(body, split="auto").is_success
    assert unmarked(pair.first.sent) == body


LONG = lines(2000, "left alone") + "Who?"
GUARDRAIL = {"guardrailIdentifier": "abc123", "guardrailVersion": "1"}
TOOL_RESULT = {"toolResult": {"toolUseId": "call_1", "content": [{"text": LONG}]}}


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (request(user({"guardContent": {"text": {"text": LONG}}}), system=()), {}),
        (request(user(LONG), system=(), guardrailConfig=GUARDRAIL), {}),
        (request(user(f"<amazon-bedrock-guardrails-guardContent_a>{LONG}"), system=()), {}),
        (request(user({"document": {"format": "txt", "name": "a", "source": {"text": LONG}}}, "Who?"), system=()), {}),
        (request(user("Who?"), assistant(LONG), user("Why?"), system=()), {}),
        (
            request(
                user("Who?"),
                assistant({"reasoningContent": {"reasoningText": {"text": LONG}}}),
                user("Why?"),
                system=(),
            ),
            {},
        ),
        (request(user(TOOL_RESULT), system=()), {}),
        (request(user({"text": LONG, "citations": []}), system=()), {}),
        (request(user(LONG), system=()), {"split": "off"}),
    ],
    ids=["guard", "guardrail", "guard tags", "document", "reply", "reasoning", "result", "citations", "off"],
)
def test_what_a_cut_could_change_is_left_alone(pair, body, options):
    pair.first.converse(body, BINDS_REASONING, **{"split": "auto"} | options)
    assert unmarked(pair.first.sent) == body


@pytest.mark.parametrize("path", ["/v1/messages", f"/model/{SONNET}/invoke"])
def test_strings_are_cut_in_the_messages_dialect_too(pair, path):
    rules, document = pair.lines(2000), pair.lines(2000, "document")
    named = {"model": SONNET} if "v1" in path else {"anthropic_version": "bedrock-2023-05-31"}
    for question in ("Who?", "Why?"):
        body = {
            **named,
            "max_tokens": 9,
            "system": rules,
            "messages": [{"role": "user", "content": document + question}],
        }
        headers = {"x-cachegate-split": "auto", "x-cachegate-workload": pair.workload}
        reply = pair.first.http.post(path, json=body, headers=headers).raise_for_status()
    assert texts(pair.first.sent["messages"][0]["content"]) == [document, "Why?"]
    assert reply.json()["usage"]["cache_read_input_tokens"] == about(4000)


def test_when_it_is_off_the_miss_names_it_with_the_loss(pair):
    document = pair.lines(3000)
    *_, record = (pair.call(request(user(document + ask), system=()), split="off") for ask in ("Who?", "Why?"))
    assert (record["cause"], record["place"], record["lostTokens"]) == (
        "shared-inside-block",
        "messages.0.0",
        about(3000),
    )
    assert record["lostUsd"] == about(3000 * (3.75 - 0.3) / 1e6)
    assert "cachegate-split" in record["fix"]


@pytest.mark.parametrize(("template", "helps"), [("{rules}It is {time}.", True), ("It is {time}.\n{rules}", False)])
def test_a_changed_system_prompt_names_it_only_if_it_would_help(pair, template, helps):
    for time in ("9:00", "9:01"):
        record = pair.call(request(system=[{"text": template.format(rules=pair.lines(3000), time=time)}]), split="off")
    assert (record["cause"], "cachegate-split" in record["fix"]) == ("system-changed", helps)


def test_a_shared_opening_that_is_too_short_to_cache_is_not_named(pair):
    for name in "ab":
        record = pair.call(request(user(pair.lines(500) + pair.lines(3000, name)), system=()), split="off")
    assert record["cause"] == "first-seen"


@pytest.mark.parametrize("split", ["auto", "off"])
def test_memory_holds_none_of_the_text(pair, split):
    pair.activity.calls.clear()
    for question in ("Who?", "Why?"):
        pair.ask("swordfish swordfish\n" * 600 + pair.workload + question, split=split)
    written = [write for method, *given in pair.activity.calls if method == "write" for write in given[0]]
    assert {write.key.pk.partition("#")[0] for write in written} & {"text", "unsplit"}
    assert "swordfish" not in repr(written)


PARTS = ["\n", "\r\n", "\n\n", " ", "\u3000\n", "漢字" * 300, "ภาษา" * 200, "word " * 400, "🙂\n" * 200]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=9).map("".join)


@pytest.mark.parametrize("model", [SONNET, BINDS_REASONING])
@settings(max_examples=20)
@given(common=TEXTS, tails=st.tuples(TEXTS, TEXTS))
def test_any_text_joins_back_has_at_most_four_points_and_is_cut_the_same_way_twice(instances, model, common, tails):
    cuts = {}
    for tail in tails * 2:
        text = f"Rules{common}{tail}"
        instances.first.converse(request(user(text), system=[{"text": text}]), model, split="auto").raise_for_status()
        sent = instances.first.sent
        pieces = texts(sent["system"]), texts(sent["messages"][0]["content"])
        assert ["".join(parts) for parts in pieces] == [text, text]
        assert all(part.strip() for parts in pieces for part in parts)
        assert len(points(sent)) <= 4
        assert cuts.setdefault(text, pieces) == pieces
