from cachegate.dialects.openai.chat_request import ChatRequest
from cachegate.dialects.openai.request import Translation
from cachegate.dialects.openai.tools import with_called_tools
from cachegate.jsontext import Json
from cachegate.planning.model import Model

__all__ = ["translate_request", "with_called_tools"]


def translate_request(request: Json, model: Model, *, has_stored_prompt: bool = False) -> Translation:
    return ChatRequest(request, model, has_stored_prompt=has_stored_prompt).translate()
