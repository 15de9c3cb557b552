"""One conversation of four calls, with two uses of a tool, through each protocol."""

from itertools import pairwise

from tests.dialects.openai.calls import FUNCTION, MODEL, TOOL, TOOL_SPEC, request, result, sdk, system, user
from tests.support import bodies

QUESTIONS = ["Ask tides about today.", "Ask tides about tomorrow."]


def chat_loop(client, prompts, stream=False, **fields):
    """Four calls. Like most clients, it sends back only the fields that OpenAI defines."""
    messages, replies = [], []
    for question, prompt in zip(QUESTIONS, prompts, strict=True):
        messages.append(user(question))
        while messages[-1]["role"] != "assistant":
            body = request(system(prompt), *messages, tools=[TOOL], **fields)
            if stream:
                with sdk(client).chat.completions.stream(**body, stream_options={"include_usage": True}) as chunks:
                    replies.append(chunks.get_final_completion())
            else:
                replies.append(sdk(client).chat.completions.create(**body))
            said = replies[-1].choices[0].message
            calls = [
                {"id": c.id, "type": "function", "function": c.function.model_dump(include={"name", "arguments"})}
                for c in said.tool_calls or ()
            ]
            messages += [{"role": "assistant", "content": said.content, "tool_calls": calls}]
            messages += [result(call["id"]) for call in calls]
    assert len(replies) == 4
    return replies


def responses_loop(client, prompts, stream=False, **fields):
    items, replies = [], []
    for question, prompt in zip(QUESTIONS, prompts, strict=True):
        items.append(user(question))
        while items[-1].get("role") != "assistant":
            body = {"model": MODEL, "instructions": prompt, "input": items, "tools": [FUNCTION]} | fields
            if stream:
                with sdk(client).responses.stream(**body) as events:
                    replies.append(events.get_final_response())
            else:
                replies.append(sdk(client).responses.create(**body))
            items += [item.to_dict() for item in replies[-1].output]
            if call_id := items[-1].get("call_id"):
                items.append({"type": "function_call_output", "call_id": call_id, "output": "Noon"})
    assert len(replies) == 4
    return replies


def converse_loop(client, prompts, model):
    messages = []
    for question, prompt in zip(QUESTIONS, prompts, strict=True):
        messages.append(bodies.user(question))
        while messages[-1]["role"] == "user":
            reply = client.converse(bodies.request(*messages, system=[{"text": prompt}], tools=[TOOL_SPEC]), model)
            messages.append(reply.json()["output"]["message"])
            if use := messages[-1]["content"][-1].get("toolUse"):
                answer = {"toolUseId": use["toolUseId"], "content": [{"text": "Noon"}]}
                messages.append(bodies.user({"toolResult": answer}))


def assert_each_reads_the_one_before(replies):
    usages = [reply.usage.to_dict() for reply in replies]
    for before, after in pairwise(each.get("prompt_tokens_details") or each["input_tokens_details"] for each in usages):
        assert after["cached_tokens"] == before["cached_tokens"] + before["cache_write_tokens"] > 3000
