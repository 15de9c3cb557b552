"""What each family of models refuses on Converse, as of 2026-12-30.

`features.of` names everything in a request that some model refuses, and the first row whose two patterns match the
model and one of those names decides. A row gives its source: botocore 1.45.8's service model, AWS's guide, or a
rejection that pydantic-ai 2.84.0, Strands 1.70.0, LiteLLM 1.115.1 or langchain-aws 1.10.4 works around. Where they
disagree, the request is accepted.
"""

import re
from functools import lru_cache

from cachegate.jsontext import Json
from cachegate.local.emulator import features
from cachegate.local.emulator.errors import BedrockError

_ALL = ""
_CLAUDE, _NOT_CLAUDE = "anthropic", "(?!anthropic)"
_CLAUDE_TO_4_5 = r"anthropic.claude-(3|v2|instant|\w+-4-[1-5])"
_CLAUDE_4_6 = r"anthropic.claude-\w+-4-6"
_CLAUDE_FROM_4_7 = r"anthropic.claude-[a-z]+-(4-[7-9]|[5-9])"
_ALWAYS_THINKS = "anthropic.claude-(fable|mythos|opus-5-[5-9]|sonnet-5-[6-9])"
_GPT, _ERGO = "openai.gpt-(?!oss)", "amazon.ergo"
_OLD_MISTRAL = "mistral.(mistral-7b|mixtral|mistral-small|mistral-large-2|pixtral)"
_NO_SYSTEM_PROMPT = "amazon.titan|mistral.(mistral-7b|mixtral)|cohere.command-(light-)?text"
_NO_STRUCTURED_OUTPUT = (
    rf"anthropic.claude-(3-[57]|v2|instant|fable|\w+-4-[12])|amazon.(nova|titan)|meta|{_OLD_MISTRAL}|cohere|ai21|writer"
    "|deepseek.r1|xai.grok-4.6"
)
_TEXT_ONLY = (
    r"amazon.(titan|nova-micro|ergo)|meta.llama3-(\d+b|1-|2-[13]b|3-)|mistral.(mistral-7b|mixtral|mistral-large-2"
    "|devstral)|openai.gpt-oss|deepseek|minimax|qwen.qwen3-(?!vl)|cohere|ai21|moonshot.kimi-k2-thinking|zai.glm-4"
)

_UNSUPPORTED = "This model doesn't support the {} field. Remove it and try again."
_UNSUPPORTED_BLOCK = "This model doesn't support the {} content block that you provided. Update it and try again."
_CONSTRAINT = "1 validation error detected: Value at '{}' failed to satisfy constraint."
_FROM_MODEL = "The model returned the following errors: "
_INVALID = _FROM_MODEL + "{} is not supported for this model."
_MIXED_TURN = "Conversation blocks and tool result blocks cannot be provided in the same turn."

# The start of the model's id, the feature's whole name, and Bedrock's words or a likeness of them.
_ROWS = [
    # botocore and AWS's guide
    (_ALL, r"invalid:(.+)", _CONSTRAINT),
    (_ALL, "repeated:tool", "The tool is already defined at toolConfig.tools."),
    (_ALL, "repeated:document", "Messages can not contain duplicate document names."),
    (_ALL, "repeated:(toolUse|toolResult)", "The {} blocks contain duplicate Ids."),
    (_ALL, "too-many:(image|document)", "A message has too many {} blocks."),
    (_ALL, "assistant:(image|document|video|toolResult)", "Assistant messages cannot contain {} blocks."),
    (_ALL, "user:(toolUse|reasoningContent)", "User messages cannot contain {} blocks."),
    (_NOT_CLAUDE, "document-without-text", "A text block must be included when using documents."),
    (_ALL, "choice-of-unknown-tool", "The tool named in toolChoice is not in toolConfig.tools."),
    (_NO_SYSTEM_PROMPT, "system-prompt", "This model doesn't support system messages."),
    (rf"{_NO_SYSTEM_PROMPT}|deepseek.r1|meta.llama3-(\d+b|2-[13]b)", "tools", "This model doesn't support tool use."),
    # LiteLLM and Strands
    (_ALL, "blank-text", "The text field in the ContentBlock object is blank. Add text to it, and try again."),
    (_ALL, "unanswered-call", "Expected toolResult blocks for the Ids of the previous turn's toolUse blocks."),
    (_ALL, "result-without-call", "The number of toolResult blocks exceeds the toolUse blocks of previous turn."),
    (_ALL, "malformed:(.+)", "The format of the value at {} is invalid. Provide a json object and try again."),
    (_CLAUDE, "text-after-call|content-before-result", _FROM_MODEL + "`tool_use` ids need `tool_result` blocks next."),
    (_CLAUDE, "top-level-alternatives", _FROM_MODEL + "input_schema does not support oneOf, allOf, or anyOf there."),
    (_CLAUDE, "last:whitespace", _FROM_MODEL + "final assistant content cannot end with trailing whitespace"),
    (f"{_CLAUDE_4_6}|{_CLAUDE_FROM_4_7}", "last:assistant", _FROM_MODEL + "assistant prefill is not supported."),
    (_CLAUDE, "empty-result:error", "The content field of a toolResult cannot be empty when status value is error."),
    ("nvidia", "empty-result:.*", "The content field of a toolResult is empty."),
    (_CLAUDE, "reasoning:unsigned", _FROM_MODEL + "thinking.signature: Field required"),
    (_NOT_CLAUDE, "reasoning:signed", _UNSUPPORTED.format("reasoningContent.reasoningText.signature")),
    ("deepseek", "reasoning:.*", "User messages cannot contain reasoning content."),
    (
        f"amazon.nova-(lite|pro)|google|meta|mistral.(devstral|ministral|mistral-large)|{_GPT}|writer|xai"
        "|nvidia.nemotron-(nano-9b|super)|qwen.qwen3-(235b|coder)",
        "reasoning:unsigned",
        "User messages cannot contain reasoning content.",
    ),
    (_TEXT_ONLY, "(?:user|in-result):(image)", _UNSUPPORTED_BLOCK),
    # langchain-aws and Strands
    (f"meta|{_OLD_MISTRAL}", "streamed-tools", "This model doesn't support tool use in streaming mode."),
    ("meta|cohere|ai21|writer|mistral.pixtral", "(toolChoice.(?:any|tool))", _UNSUPPORTED),
    (_OLD_MISTRAL, "(toolChoice.tool)", _UNSUPPORTED),
    # pydantic-ai: turns and tool results
    (
        f"amazon.(nova|titan)|meta|{_OLD_MISTRAL}|cohere|ai21|writer",
        "first:assistant",
        "A conversation must start with a user message. Try again with a conversation that does.",
    ),
    (_NOT_CLAUDE, "system:.*", "This model doesn't support system messages among the turns."),
    (f"meta|{_OLD_MISTRAL}|writer", "beside-result:.*", _MIXED_TURN),
    (_CLAUDE, "beside-result:text-document", _MIXED_TURN),
    ("mistral", "beside-result:document", _MIXED_TURN),
    (f"mistral|qwen|moonshot|{_GPT}", "in-result:(image)", _UNSUPPORTED_BLOCK),
    (f"qwen|moonshot|{_GPT}", "in-result:(document)", _UNSUPPORTED_BLOCK),
    ("amazon.nova", "in-result:(pdf|docx?|xlsx?)", _UNSUPPORTED_BLOCK),
    (f"{_GPT}|{_ERGO}|qwen", "user:(document)", _UNSUPPORTED_BLOCK),
    (f"{_CLAUDE}|meta|mistral", "(?:user|in-result):(video)", _UNSUPPORTED_BLOCK),
    ("writer", "result-(status)", _UNSUPPORTED),
    (_NOT_CLAUDE, "citations", "This model doesn't support citations."),
    # pydantic-ai: schemas
    (_NO_STRUCTURED_OUTPUT, "(outputConfig.textFormat|strict)", _UNSUPPORTED),
    (
        f"(?!{_ERGO}|{_GPT}|anthropic.claude-3)",
        "schema:(?!contains)(.+)",
        _FROM_MODEL + "a strict schema cannot have {}.",
    ),
    (f"{_ERGO}|{_GPT}", "schema:(open objects)", _FROM_MODEL + "a strict schema cannot have {}."),
    (f"{_CLAUDE}|zai|qwen|google", "schema:(contains)", _FROM_MODEL + "a strict schema cannot have {}."),
    (_CLAUDE, "too-many:strict", _FROM_MODEL + "Too many strict tools. The maximum is 20."),
    # pydantic-ai and LiteLLM: sampling and reasoning
    (
        "openai|amazon.ergo|xai|qwen|google|zai|moonshot|minimax|nvidia|deepseek.v3.2|writer.palmyra-vision"
        "|mistral.(devstral|magistral|ministral|mistral-large-3|voxtral)",
        "(stopSequences)",
        _UNSUPPORTED,
    ),
    (f"{_CLAUDE_FROM_4_7}|{_ERGO}", r"(temperature|topP|top_k)=(?!(?:1|1\.0|0\.99)$).*", _UNSUPPORTED),
    (f"{_GPT}|xai", "(temperature|topP|top_k)=.*", _UNSUPPORTED),
    (r"anthropic.claude-\w+-4-[56]", "(temperature with topP)", _INVALID),
    (_CLAUDE, "(thinking with (?:a temperature|a budget under 1024))", _INVALID),
    (f"{_CLAUDE_TO_4_5}|{_CLAUDE_4_6}", "(thinking with a forced tool)", _INVALID),
    (r"anthropic.claude-((fable|mythos)-5-|(opus|sonnet)-5-[5-9])", "(toolChoice.(?:any|tool))", _INVALID),
    (_CLAUDE_TO_4_5, "(thinking.type=adaptive)", _INVALID),
    (_CLAUDE_FROM_4_7, "(thinking.type=enabled)", _INVALID),
    (f"{_ALWAYS_THINKS}|anthropic.claude-sonnet-5-5", "(thinking.type=disabled)", _INVALID),
    ("anthropic.claude-(?!sonnet-5-5)", "(thinking.type=between_tools)", _INVALID),
    (_CLAUDE, r"(output_?[cC]onfig.effort=(?!low|medium|high|xhigh|max).*)", _INVALID),
    (f"{_CLAUDE_TO_4_5}|{_CLAUDE_4_6}", "(output_?[cC]onfig.effort=xhigh)", _INVALID),
    (f"{_GPT}|{_ERGO}|deepseek.r1|amazon.nova|meta", "(reasoning_effort|thinking.type)=.*", _INVALID),
    (f"{_GPT}|{_ERGO}|xai", "(reasoning.effort=minimal)", _INVALID),
    (rf"openai.gpt-6([.\d]*-astra|\.\d-sol)|{_ERGO}|xai", "(reasoning.effort=none)", _INVALID),
    ("openai.gpt-oss", "(reasoning_effort=(?!low|medium|high).*)", _INVALID),
    ("zai.glm-5.[3-9]", "(reasoning_effort=(?:none|minimal))", _INVALID),
    ("amazon.nova-(?!2)", r"(reasoningConfig)\..*", _INVALID),
]
# The most that `maxTokens` may be, from LiteLLM and pydantic-ai.
_MAX_OUTPUT = {
    "anthropic.claude-(3-(haiku|sonnet|opus)|v2|instant)": 4096,
    "anthropic.claude-3-5|meta|writer|amazon.titan": 8192,
    "amazon.nova-(micro|lite|pro)": 10_000,
    "anthropic.claude-opus-4-[12]": 32_000,
    r"anthropic.claude-\w+-4-[25]": 64_000,
    "amazon.nova-2": 65_535,
    _CLAUDE: 128_000,
    "openai|amazon.ergo": 131_072,
}


def check(body: Json, model: str, *, streams: bool = False) -> None:
    names = features.of(body, streams=streams)
    for feature, message in _rows_of(model):
        if found := next(filter(None, map(feature.fullmatch, names)), None):
            raise BedrockError(message.format(*found.groups()))
    most = next((tokens for models, tokens in _MAX_OUTPUT.items() if re.match(models, model)), None)
    if most and ((body.get("inferenceConfig") or {}).get("maxTokens") or 0) > most:
        raise BedrockError(f"The maximum tokens you requested exceeds the model limit of {most}.")


@lru_cache
def _rows_of(model: str) -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(feature), message) for models, feature, message in _ROWS if re.match(models, model)]
