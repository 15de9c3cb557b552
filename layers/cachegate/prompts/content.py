"""What may be published: Converse's own shapes, checked now because a version can never be corrected.

The shapes only validate. What is stored is the author's JSON, with its key order and its digits.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails, PydanticCustomError
from typing_extensions import TypedDict

from cachegate import jsontext
from cachegate.errors import Invalid, TooLarge
from cachegate.jsontext import Json
from cachegate.prompts.items import LABEL, NAME
from cachegate.prompts.template import Prompt, required_variables

MAX_PROMPT_BYTES = 3 * 2**20
MAX_TOOL_SET_BYTES = 2**20
MAX_BLOCKS = 2000
MAX_SCHEMA_OBJECTS = 10_000
"""Checking a schema takes time for each object in it, and API Gateway waits 29 seconds."""
_MAX_PROBLEMS = 3

# Python counts U+001C to U+001F as white space too.
_NOT_BLANK = r"[^\s\x1c-\x1f]"
_VARIABLE = r"^[^\s{},]{1,64}$"
_TOOL_NAME = "^[a-zA-Z0-9_-]{1,64}$"
_TOOL_SET = f"^{NAME}@[1-9][0-9]{{0,8}}$"
_PATTERNS_IN_WORDS = {
    _NOT_BLANK: "must not be blank",
    f"^{NAME}$": "is not valid: a name is 1 to 64 letters, digits, dots, dashes and underscores, with no @VERSION",
    f"^{LABEL}$": "is not valid: a label is a letter, then up to 63 letters, digits, dots, dashes and underscores",
    _VARIABLE: "must be 1 to 64 characters, without spaces, braces or commas",
    _TOOL_NAME: "must be 1 to 64 letters, digits, dashes and underscores",
    _TOOL_SET: "must be NAME@VERSION, such as orders@2",
}
_ERRORS_IN_WORDS = {
    "missing": "is missing",
    "extra_forbidden": "is not a known field",
    "dict_type": "must be an object",
    "list_type": "must be a list",
    "string_type": "must be text: put it in quotes",
    "one_member": "must have exactly one member, which says what kind of block it is",
}

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)

closed = with_config(ConfigDict(extra="forbid", strict=True))
"""Makes a TypedDict refuse unknown fields, and values that would need converting."""
Text = Annotated[str, Field(pattern=_NOT_BLANK)]
Note = Annotated[str, Field(max_length=1000, description="Why the change was made, for the history.")]
Source = Annotated[str, Field(max_length=200, description="Where the change came from, such as a git commit.")]


def _one_member(block: Json) -> Json:
    if len(block) != 1:
        raise PydanticCustomError("one_member", "one member")
    return block


_Block = TypeVar("_Block")
OneOf = Annotated[
    _Block, AfterValidator(_one_member), Field(json_schema_extra={"minProperties": 1, "maxProperties": 1})
]
"""A union as Converse spells it: an object with one member, whose name says which kind it is."""


@closed
class CachePoint(TypedDict):
    type: Literal["default"]
    ttl: NotRequired[Literal["5m", "1h"]]


@closed
class GuardedText(TypedDict):
    text: Text
    qualifiers: NotRequired[list[str]]


@closed
class GuardContent(TypedDict, total=False):
    text: GuardedText
    image: Json


@closed
class SystemBlock(TypedDict, total=False):
    text: Text
    guardContent: OneOf[GuardContent]
    cachePoint: CachePoint


@closed
class ContentBlock(SystemBlock, total=False):
    image: Json
    document: Json
    video: Json
    audio: Json
    toolUse: Json
    toolResult: Json
    reasoningContent: Json
    citationsContent: Json
    searchResult: Json


@closed
class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: Annotated[list[OneOf[ContentBlock]], Field(min_length=1, max_length=MAX_BLOCKS)]


@closed
class InputSchema(TypedDict):
    json: Annotated[Json, Field(description='A JSON Schema whose type is "object".')]


@closed
class ToolSpec(TypedDict):
    name: Annotated[str, Field(pattern=_TOOL_NAME)]
    description: NotRequired[Text]
    inputSchema: InputSchema
    strict: NotRequired[bool]


@closed
class SystemTool(TypedDict):
    name: Annotated[str, Field(pattern=_TOOL_NAME)]


@closed
class Tool(TypedDict, total=False):
    toolSpec: ToolSpec
    systemTool: SystemTool
    cachePoint: CachePoint


@closed
class NewPrompt(TypedDict):
    system: Annotated[list[OneOf[SystemBlock]], Field(max_length=MAX_BLOCKS)]
    variables: NotRequired[Annotated[list[Annotated[str, Field(pattern=_VARIABLE)]], Field(max_length=100)]]
    defaults: NotRequired[Annotated[dict[str, str], Field(description="Values for calls that send none, by variable.")]]
    messages: NotRequired[Annotated[list[Message], Field(max_length=MAX_BLOCKS)]]
    toolSet: NotRequired[Annotated[str, Field(pattern=_TOOL_SET)]]
    note: NotRequired[Note]
    source: NotRequired[Source]


@closed
class NewToolSet(TypedDict):
    tools: Annotated[list[OneOf[Tool]], Field(min_length=1, max_length=MAX_BLOCKS)]
    note: NotRequired[Note]
    source: NotRequired[Source]


def prompt_content(body: Any) -> Json:
    """The part of a `NewPrompt` that makes a version, normalised so that equal prompts have equal hashes."""
    validate(NewPrompt, body)
    content = {
        "system": body["system"],
        "variables": sorted(set(body.get("variables", ()))),
        "messages": [{"role": message["role"], "content": message["content"]} for message in body.get("messages", ())],
    }
    if defaults := body.get("defaults"):  # Left out when empty, or no version stored before them would match its file.
        content["defaults"] = dict(sorted(defaults.items()))
    if "toolSet" in body:
        content["toolSet"] = body["toolSet"]
    elif not content["system"] and not content["messages"]:
        raise Invalid("The prompt is empty: it needs system blocks, example messages or a tool set.")
    if content["messages"] and content["messages"][0]["role"] != "user":
        raise Invalid("messages.0.role must be user: a conversation cannot open with a reply.")
    _check_first_block("system", content["system"])
    for index, message in enumerate(content["messages"]):
        _check_first_block(f"messages.{index}.content", message["content"])
    _check_size("prompt", content, MAX_PROMPT_BYTES)
    if defaults:
        _check_defaults(content)
    return content


def tool_set_content(body: Any) -> Json:
    validate(NewToolSet, body)
    tools = body["tools"]
    _check_size("tool set", tools, MAX_TOOL_SET_BYTES)
    _check_first_block("tools", tools)
    names = Counter(definition["name"] for tool in tools for definition in tool.values() if "name" in definition)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise Invalid(f"More than one tool is named {repeated[0]}.")
    _check_schemas(tools)
    return {"tools": tools}


def validate(shape: Any, value: Any) -> Any:
    """Raises Invalid, naming the first places at fault and quoting none of the values."""
    try:
        return _adapter(shape).validate_python(value)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
        raise Invalid(" ".join(map(_in_words, problems))) from None


def _in_words(problem: ErrorDetails) -> str:
    known = _PATTERNS_IN_WORDS.get(problem.get("ctx", {}).get("pattern", "")) or _ERRORS_IN_WORDS.get(problem["type"])
    reason = known or f"is not valid: {problem['msg'][0].lower()}{problem['msg'][1:]}"
    return f"{_place(problem['loc']) or 'The body'} {reason}."


def _place(path: Iterable[str | int]) -> str:
    return ".".join(str(step)[:64] for step in path)


def _check_first_block(place: str, blocks: list[Json]) -> None:
    if blocks and "cachePoint" in blocks[0]:
        raise Invalid(f"{place}.0 is a cache point, which must follow the block that it caches.")


def _check_defaults(content: Json) -> None:
    if unknown := [name for name in content["defaults"] if name not in content["variables"]]:
        raise Invalid(f"{_place(['defaults', unknown[0]])} is not one of the variables. Add it to them.")
    try:
        Prompt("", 0, content).render(dict.fromkeys(required_variables(content), "text"))
    except Invalid:
        raise Invalid("The defaults leave an example message blank, so calls that rely on them would fail.") from None


def _check_size(what: str, content: object, limit: int) -> None:
    if (size := len(jsontext.dumps(content))) > limit:
        raise TooLarge(f"The {what} is {size:,} bytes as JSON. The limit is {limit:,}.")


def _check_schemas(tools: list[Json]) -> None:
    # Slow to import, and only a tool set needs it.
    from jsonschema import Draft202012Validator, SchemaError, validators

    objects: list[Json] = []

    def count(found: Json) -> Json:
        objects.append(found)
        return found

    # `jsontext` keeps a fraction as its text, and the validator needs a float.
    plain = json.loads(jsontext.dumps(tools), object_hook=count)
    if len(objects) > MAX_SCHEMA_OBJECTS:
        raise TooLarge(f"The tool set has {len(objects):,} JSON objects. The limit is {MAX_SCHEMA_OBJECTS:,}.")

    for index, tool in enumerate(plain):
        if "toolSpec" not in tool:
            continue
        schema = tool["toolSpec"]["inputSchema"]["json"]
        what = f"The schema of the tool {tool['toolSpec']['name']} (tools.{index})"
        if schema.get("type") != "object":
            raise Invalid(f'{what} must have "type": "object".')
        try:
            dialect = validators.validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
            # Formats go unchecked, because Python would refuse patterns that are valid in JSON Schema.
            dialect.check_schema(schema, format_checker=None)  # type: ignore[call-arg]
        except SchemaError as error:
            raise Invalid(f"{what} is not valid JSON Schema at {_place(error.absolute_path)}.") from None
        except ValueError:
            raise Invalid(f"{what} is not valid JSON Schema at $schema.") from None
        except RecursionError:
            raise Invalid(f"{what} is nested too deeply.") from None
