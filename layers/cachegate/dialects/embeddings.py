"""Translates OpenAI's Embeddings API to the InvokeModel bodies of Titan and Cohere, and their replies back."""

import struct
from base64 import b64encode
from typing import Annotated, Any, Literal

import msgspec

from cachegate.errors import Invalid, Unavailable
from cachegate.jsontext import Json, dumps
from cachegate.planning.model import Model

MAX_INPUTS = 2048
"""OpenAI's own limit."""
_TEXTS_A_REQUEST = {"titan": 1, "cohere": 96}

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class _Fields(msgspec.Struct):
    model: str
    input: _Text | Annotated[list[_Text], msgspec.Meta(min_length=1, max_length=MAX_INPUTS)]
    dimensions: int | None = None
    encoding_format: Literal["float", "base64"] | None = None
    input_type: Literal["search_document", "search_query", "classification", "clustering"] = "search_document"
    """Cohere's own field, which OpenAI's API lacks."""


class _Reply(msgspec.Struct):
    embedding: list[float] | None = None
    embeddings: list[list[float]] | dict[str, list[list[float]]] = []


class EmbeddingRequest:
    def __init__(self, body: Json, model: Model) -> None:
        self._fields = fields = _read(body)
        self._form, sizes = model.spec.embeddings, model.spec.dimensions
        if self._form is None:
            raise Invalid("model: this route serves Titan's and Cohere's text embeddings. For others, use InvokeModel.")
        if fields.dimensions is not None and fields.dimensions not in sizes:
            raise Invalid(f"dimensions must be {' or '.join(map(str, sizes))} for this model.")
        self._size = fields.dimensions if len(sizes) > 1 else None  # A model with one size refuses the field.
        texts, step = [fields.input] if isinstance(fields.input, str) else fields.input, _TEXTS_A_REQUEST[self._form]
        self.parts = [texts[start : start + step] for start in range(0, len(texts), step)]
        """The texts of each request to Bedrock."""
        self.numbers = len(texts) * (fields.dimensions or sizes[0])
        """How many the reply will have."""

    def body(self, part: int) -> bytes:
        if self._form == "titan":
            fields: Json = {"inputText": self.parts[part][0], "dimensions": self._size}
        else:  # As at OpenAI, a text that is too long is refused, and not cut.
            fields = {"texts": self.parts[part], "input_type": self._fields.input_type, "truncate": "NONE"}
            fields["output_dimension"] = self._size
        return dumps({name: value for name, value in fields.items() if value is not None})

    def vectors(self, part: int, raw: bytes) -> list[msgspec.Raw]:
        """Encoded at once, because a whole batch of Python floats can take 100 MB."""
        try:
            reply = msgspec.json.decode(raw, type=_Reply)
            listed = reply.embeddings["float"] if isinstance(reply.embeddings, dict) else reply.embeddings
            vectors = [reply.embedding] if reply.embedding else listed
            if len(vectors) == len(self.parts[part]):
                return [msgspec.Raw(dumps(self._encoded(vector))) for vector in vectors]
        except (ValueError, LookupError, OverflowError, RecursionError):
            pass
        raise Unavailable("Bedrock's reply did not have a vector for each text.")

    def reply(self, vectors: list[msgspec.Raw], tokens: int | None) -> bytes:
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        usage = None if tokens is None else {"prompt_tokens": tokens, "total_tokens": tokens}
        return dumps({"object": "list", "data": data, "model": self._fields.model, "usage": usage})

    def _encoded(self, vector: list[float]) -> Any:
        if self._fields.encoding_format == "base64":
            return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        return vector


def _read(body: Json) -> _Fields:
    match body.get("input"):
        case [int() | list(), *_]:
            raise Invalid(
                "input must be text, since these models cannot read OpenAI's token ids. "
                "In LangChain, set check_embedding_ctx_length=False."
            )
    try:
        return msgspec.convert(body, _Fields)
    except msgspec.ValidationError as error:
        reason, _, path = str(error).rpartition(" - at `$.")
        raise Invalid(f"{path.rstrip('`')}: {reason[:200]}." if reason else f"{error}.") from None
