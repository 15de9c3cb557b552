"""For each family of models, the emulator accepts what any OpenAI history translates to, and the turn after it.

The emulator's rules are its own, read from the same sources but not from the catalogue.
"""

import json
import random
import re

import pytest
from msgspec import structs

from cachegate.planning.catalogue import Catalogue
from tests.dialects.openai.calls import PATH, RESPONSES, SCHEMA, choice_of, response_of

CATALOGUE = Catalogue.load()
TEXTS = ["", " \n", "Ask tides.", "Noon. ", "Ask get-port.", "潮"]
NAMES = ["tides", "get-port", "port.list"]
IDS = ["a", "b", "functions.tides:0", "not|bedrock's"]
ARGUMENTS = ["", "{}", '{"port": "Oban"}', '{"port": "Ob', '{"": 1}', "null"]
FILES = [("a.pdf", "application/pdf"), ("潮.pdf", "application/pdf"), ("a.csv", "text/csv")]
SCHEMAS = [
    SCHEMA,
    {"type": "object", "properties": {"at": {"$ref": "#/$defs/at"}}, "$defs": {"at": SCHEMA}},
    {
        "type": "object",
        "properties": {"n": {"type": "number", "minimum": 0}, "id": {"type": "string", "pattern": "(?!a)"}},
    },
    {"type": "object", "properties": {"counts": {"type": "object"}, "ports": {"type": "array", "minItems": 2}}},
    {"type": "object", "anyOf": [SCHEMA]},
]
# No translation can give a model a kind of input that it lacks. Bedrock's refusal says which, and is passed on.
LACKS = {
    "tools": r"titan|mistral-7b|mixtral|command-.*text|deepseek.r1|llama3-(\d+b|2-[13]b)",
    "image": r"titan|nova-micro|ergo|llama3-(\d+b|1-|2-[13]b|3-)|mistral-7b|mixtral|mistral-large-2|devstral|gpt-oss"
    r"|deepseek|minimax|qwen3-(?!vl)|cohere|ai21|kimi-k2-thinking|glm-4",
    "file": r"openai.gpt-(?!oss)|ergo|qwen",
}
GUARDRAIL = {"guardrailConfig": {"guardrailIdentifier": "gr1", "guardrailVersion": "1"}}
"""Keeps a GPT model's Responses calls on Converse."""


def families():
    """One model for each distinct set of rules."""
    found = {}
    for name in CATALOGUE.entries:
        spec = CATALOGUE.model(name).spec
        if spec.price and spec.rules_from and not re.search("[*]|preview", name):
            fields = list(structs.asdict(spec).items())
            names = [name for name, _ in fields]
            found[
                repr((spec.reasoning, spec.system_messages, fields[names.index("efforts") : names.index("price")]))
            ] = name
    return sorted(found.values())


class Conversation:
    """Random, and written in Chat Completions. `as_responses` gives the same in the other protocol."""

    def __init__(self, model, seed):
        self.luck = luck = random.Random(f"{model} {seed}")
        self.kinds = [kind for kind, lacking in LACKS.items() if not re.search(lacking, model)]
        self.messages = [message for _ in range(luck.randint(1, 6)) for message in self._messages()]
        self.fields = {"model": f"us.{model}", "stream": luck.random() < 0.5}
        settings = {
            "temperature": [0, 1],
            "top_p": [0.5],
            "max_tokens": [2000],
            "stop": ["END"],
            "reasoning_effort": ["none", "minimal", "low", "medium", "high", "xhigh", "max"],
            "response_format": [{"type": "json_object"}]
            + [{"type": "json_schema", "json_schema": {"name": "a", "schema": schema}} for schema in SCHEMAS],
        }
        if "tools" in self.kinds and luck.random() < 0.7:
            functions = [{"name": n, "parameters": luck.choice(SCHEMAS), "strict": luck.random() < 0.5} for n in NAMES]
            self.fields["tools"] = [{"type": "function", "function": function} for function in functions]
            named = {"type": "function", "function": {"name": luck.choice(NAMES)}}
            settings |= {"tool_choice": ["none", "required", named], "parallel_tool_calls": [False]}
        self.fields |= {name: luck.choice(values) for name, values in settings.items() if luck.random() < 0.4}

    def _messages(self):
        luck = self.luck
        role = luck.choice(["system", "user", "user", "assistant", "tool", "calls", "calls"])
        if role == "calls":
            ids = luck.choices(IDS, k=luck.randint(1, 2))
            calls = [
                {"id": i, "function": {"name": luck.choice(NAMES), "arguments": luck.choice(ARGUMENTS)}} for i in ids
            ]
            results = [
                {"role": "tool", "tool_call_id": i, "content": self._parts()} for i in ids if luck.random() < 0.8
            ]
            return [{"role": "assistant", "content": luck.choice(TEXTS), "tool_calls": calls}, *results]
        content = self._parts() if role in ("user", "tool") else luck.choice(TEXTS)
        return [{"role": role, "content": content} | ({"tool_call_id": luck.choice(IDS)} if role == "tool" else {})]

    def _parts(self):
        name, media_type = self.luck.choice(FILES)
        media = {
            "image": {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            "file": {"type": "file", "file": {"filename": name, "file_data": f"data:{media_type};base64,AAAA"}},
        }
        parts = [{"type": "text", "text": text} for text in TEXTS] + [media[k] for k in self.kinds if k in media]
        return self.luck.sample(parts, self.luck.randint(0, 2))

    def as_responses(self):
        def flat(value, inner):
            return {"type": value["type"]} | value.get(inner, {}) if isinstance(value, dict) else value

        def part(given):
            if given["type"] == "image_url":
                return {"type": "input_image", "image_url": given["image_url"]["url"]}
            return given.get("file", given) | {"type": f"input_{given['type']}"}

        items = []
        for message in self.messages:
            content = message["content"] if isinstance(message["content"], str) else [*map(part, message["content"])]
            if message["role"] == "tool":
                items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": content})
            else:
                items.append({"role": message["role"], "content": content})
            items += [
                {"type": "function_call", "call_id": c["id"]} | c["function"] for c in message.get("tool_calls", ())
            ]
        given = self.fields.get
        return {name: given(name) for name in ("model", "stream", "temperature", "top_p", "parallel_tool_calls")} | {
            "input": items,
            "tools": [flat(tool, "function") for tool in given("tools", ())],
            "tool_choice": flat(given("tool_choice"), "function"),
            "max_output_tokens": given("max_tokens"),
            "reasoning": {"effort": given("reasoning_effort")},
            "text": {"format": flat(given("response_format", {"type": "text"}), "json_schema")},
        }


def two_turns_of_chat(client, conversation):
    body = conversation.fields | {"messages": conversation.messages}
    said = choice_of(client.http.post(PATH, json=body)).message
    results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in said.tool_calls or ()]
    body["messages"] += [json.loads(said.model_dump_json()), *(results or [{"role": "user", "content": "And?"}])]
    choice_of(client.http.post(PATH, json=body))


def two_turns_of_responses(client, conversation):
    body = conversation.as_responses() | GUARDRAIL
    output = [item.to_dict() for item in response_of(client.http.post(RESPONSES, json=body)).output]
    results = [
        {"type": "function_call_output", "call_id": i["call_id"], "output": ""} for i in output if "call_id" in i
    ]
    body["input"] += [*output, *(results or [{"role": "user", "content": "And?"}])]
    response_of(client.http.post(RESPONSES, json=body))


@pytest.mark.parametrize("model", families())
def test_every_request_and_the_turn_after_it_are_accepted(shared_gateway, model):
    for seed in range(4):
        (two_turns_of_chat, two_turns_of_responses)[seed % 2](shared_gateway, Conversation(model, seed))
