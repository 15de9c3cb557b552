"""Every message, block and tool type in Anthropic's SDK and botocore's service model, through the dialects.

The cases are generated from those models, so a new type in either fails here until it has been classified.
"""

import collections.abc
import types
import typing

import botocore.session
import pytest
from anthropic.types import beta
from typing_extensions import get_type_hints, is_typeddict

from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.messages import MESSAGES
from cachegate.errors import Invalid
from cachegate.jsontext import dumps
from cachegate.planning.catalogue import Catalogue
from cachegate.planning.points import AllowedPositions, Point
from tests.support.bodies import POINT, unmarked
from tests.support.gateway import SONNET

CLAUDE = Catalogue.load().model(SONNET)
BEDROCK = botocore.session.get_session().get_service_model("bedrock-runtime")
TEXT, MARK = {"type": "text", "text": "Hello"}, {"type": "ephemeral"}


def examples(hint):
    """Values of one of the SDK's types with every field set: between them, they take every branch of every union."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [example for argument in arguments if argument is not type(None) for example in examples(argument)]
    if origin is typing.Literal:
        return [arguments[0]]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return [[example] for example in examples(arguments[0])]
    if hint is beta.BetaCacheControlEphemeralParam:
        return [MARK]
    if is_typeddict(hint):
        fields = {name: examples(field) or [{}] for name, field in get_type_hints(hint).items()}
        fields |= {"defer_loading": [False]} if "defer_loading" in fields else {}
        count = max(map(len, fields.values()), default=1)
        return [{name: values[index % len(values)] for name, values in fields.items()} for index in range(count)]
    return {str: ["some text"], int: [1], float: [1], bool: [True]}.get(hint, [])


def each_type_of(union):
    members = [member for member in typing.get_args(union) if is_typeddict(member)]
    assert members
    return pytest.mark.parametrize("hint", members, ids=lambda member: member.__name__)


def example_of(shape):
    """A value of one of botocore's shapes, with every member set, or the first of a union."""
    if shape.type_name == "list":
        return [example_of(shape.member)]
    if shape.type_name != "structure":
        return {"integer": 1, "boolean": True}.get(shape.type_name) or next(iter(shape.metadata.get("enum", "x")))
    members = list(shape.members.items())[: 1 if shape.is_tagged_union else None]
    return {name: example_of(member) for name, member in members}


def blocks_of(union):
    members = BEDROCK.shape_for(union).members
    return {name: {name: example_of(shape)} for name, shape in members.items() if name != "cachePoint"}


def resent(dialect, body):
    """The body as it is sent on with no points, and the number of marks that were found in it."""
    request = dialect.read(body)
    return dialect.write(request, []), len(request.marks())


def allowed_in(dialect, body):
    outline = dialect.outline(dialect.read(body), CLAUDE, b"key")
    return AllowedPositions(outline, CLAUDE.spec, len(outline))


def assert_only_marks_are_removed(body):
    sent, marks = resent(MESSAGES, body)

    assert dumps(sent) == dumps(unmarked(body))
    assert bool(marks) == (b"cache_control" in dumps(body))
    assert dumps(resent(MESSAGES, sent)[0]) == dumps(sent)


@each_type_of(beta.BetaContentBlockParam)
def test_a_messages_block_passes_through_and_no_nested_mark_is_missed(hint):
    for block in examples(hint):
        assert_only_marks_are_removed({"messages": [{"role": "user", "content": [TEXT, block]}]})


@each_type_of(beta.BetaToolUnionParam)
def test_a_messages_tool_passes_through_and_takes_a_point(hint):
    for tool in examples(hint):
        body = {"tools": [tool], "messages": [{"role": "user", "content": "Hello"}]}
        assert_only_marks_are_removed(body)
        assert allowed_in(MESSAGES, body).safe(1) == 1


@pytest.mark.parametrize("before", [[], [{"role": "user", "content": "Hello"}]], ids=["first", "later"])
@each_type_of(beta.BetaMessageParam)
def test_a_message_passes_through_with_all_its_fields(hint, before):
    for message in examples(hint):
        assert_only_marks_are_removed({"messages": [*before, message]})


@each_type_of(beta.BetaContentBlockParam)
def test_a_point_may_follow_exactly_the_messages_blocks_that_take_cache_control(hint):
    block = unmarked(examples(hint)[0])
    body = {"messages": [{"role": "user", "content": [TEXT, block]}]}
    allowed, takes_mark = allowed_in(MESSAGES, body), "cache_control" in get_type_hints(hint)

    assert (allowed.legal(2), allowed.safe(2)) == ((2, 2) if takes_mark else (1, 1))
    if takes_mark:
        sent = MESSAGES.write(MESSAGES.read(body), [Point(2, "5m")])
        assert sent["messages"][0]["content"][1] == block | {"cache_control": MARK}


def converse_bodies():
    hello = {"role": "user", "content": [{"text": "Hello"}]}
    for name, block in blocks_of("ContentBlock").items():
        for role in BEDROCK.shape_for("ConversationRole").enum:
            yield pytest.param({"messages": [hello, {"role": role, "content": [block]}]}, id=f"{role}-{name}")
    for name, block in blocks_of("ToolResultContentBlock").items():
        result = {"toolResult": {"toolUseId": "a", "content": [block]}}
        yield pytest.param({"messages": [{"role": "user", "content": [result]}]}, id=f"result-{name}")
    for name, block in blocks_of("SystemContentBlock").items():
        yield pytest.param({"system": [block], "messages": [hello]}, id=f"prompt-{name}")
    for name, tool in blocks_of("Tool").items():
        yield pytest.param({"toolConfig": {"tools": [tool]}, "messages": [hello]}, id=name)


@pytest.mark.parametrize("body", list(converse_bodies()))
def test_a_converse_block_passes_through(body):
    assert dumps(resent(CONVERSE, body)[0]) == dumps(body)


def test_where_a_point_may_stand_in_converse():
    """botocore does not say, so this is from users' reports. Where there are none, only a caller's point is kept."""
    verdicts = collections.defaultdict(set)
    for name, block in blocks_of("ContentBlock").items():
        allowed = allowed_in(CONVERSE, {"messages": [{"role": "user", "content": [{"text": "Hello"}, block]}]})
        verdicts["ours" if allowed.safe(2) == 2 else "the caller's" if allowed.legal(2) == 2 else "none"].add(name)

    assert verdicts == {
        "ours": {"text", "image", "document", "toolUse", "toolResult", "guardContent"},
        "the caller's": {"video", "audio", "citationsContent", "searchResult", "toolAddition", "toolRemoval"},
        "none": {"reasoningContent"},
    }


def test_a_leading_system_message_that_changes_tools_is_not_moved_into_the_system_prompt():
    body = {"messages": [{"role": "system", "content": [blocks_of("ContentBlock")["toolAddition"]]}]}

    assert resent(CONVERSE, body)[0] == body


def test_null_members_of_a_converse_block_are_absent_ones():
    """Some serializers write every member of a union."""
    image, nulls = blocks_of("ContentBlock")["image"], {"text": None, "cachePoint": None}
    body = {"messages": [{"role": "user", "content": [nulls | image, nulls | POINT]}]}

    assert resent(CONVERSE, body) == ({"messages": [{"role": "user", "content": [image]}]}, 1)


@pytest.mark.parametrize(("dialect", "block"), [(CONVERSE, {"text": None}), (MESSAGES, TEXT | {"text": None})])
def test_a_text_block_with_no_text_is_refused_before_it_is_planned(dialect, block):
    with pytest.raises(Invalid, match=r"system\.0\.text must be a string"):
        dialect.read({"system": [block]})
