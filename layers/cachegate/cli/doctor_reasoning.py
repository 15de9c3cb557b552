"""Checks that the model can be told to drop reasoning that no longer fits, which OpenAI's routes rely on."""

from botocore.exceptions import ClientError

from cachegate.cli.doctor_client import SHORT_REPLY_TOKENS, DoctorClient
from cachegate.cli.doctor_results import CheckSkipped, Warned, code_and_message
from cachegate.dialects.openai.settings import BINDING_FIELDS, with_binding
from cachegate.planning.model import Model

_GREETING = {
    "messages": [{"role": "user", "content": [{"text": "Hello"}]}],
    "inferenceConfig": {"maxTokens": SHORT_REPLY_TOKENS},
}


def bound_reasoning(runtime: DoctorClient, model: Model) -> str:
    """At most one call is billed: a refused one is free."""
    if not model.spec.binds_reasoning:
        raise CheckSkipped("This model does not bind its reasoning to the text before it.")
    for spelling in BINDING_FIELDS:
        try:
            runtime.send(with_binding(_GREETING, spelling))
        except ClientError as error:
            code, message = code_and_message(error)
            if code != "ValidationException":
                raise
        else:
            return f"Bedrock takes thinking.block_binding.{spelling}."
    raise Warned(
        f"Bedrock refused both spellings of thinking.block_binding: {message}",
        "OpenAI clients of this model must not change their system prompt, tools or history within a conversation.",
    )
