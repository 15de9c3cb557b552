"""Embeddings and rerank through InvokeModel. A vector counts a text's words, so texts that share words are near."""

import re
from collections import Counter
from math import hypot, log
from operator import mul
from zlib import crc32

from cachegate.jsontext import Json
from cachegate.local.emulator.errors import BedrockError
from cachegate.local.emulator.prompt import Block, Prompt, count_tokens

# From AWS's guide: the sizes of vector, the default first, and the most characters in a text.
_EMBEDDERS = {
    "amazon.titan-embed-text-v2:0": ((1024, 512, 256), 50_000),
    "amazon.titan-embed-text-v1": ((1536,), 50_000),
    "amazon.titan-embed-g1-text-02": ((1536,), 50_000),
    "cohere.embed-english-v3": ((1024,), 2048),
    "cohere.embed-multilingual-v3": ((1024,), 2048),
    "cohere.embed-v4:0": ((1536, 1024, 512, 256), 512_000),
}
_INPUT_TYPES = ("search_document", "search_query", "classification", "clustering")
_MOST_TEXTS = 96
_STEM_CHARACTERS = 5


def serves(model: str, operation: str) -> bool:
    found = model in _EMBEDDERS or ".rerank-" in model
    if found and operation != "invoke":
        raise BedrockError("The model is unsupported for streaming.")
    return found


def run(model: str, request: Json) -> tuple[Prompt, Json]:
    """What the model reads, and the reply's body. A malformed request raises ValueError or LookupError."""
    texts, body = _embed(model, request) if model in _EMBEDDERS else _rerank(request)
    return Prompt([Block("messages", "body", "text", text) for text in texts]), body


def _embed(model: str, request: Json) -> tuple[list[str], Json]:
    (sizes, longest), is_titan = _EMBEDDERS[model], model.startswith("amazon")
    texts = [request["inputText"]] if is_titan else request["texts"]
    size_field = "dimensions" if is_titan else "output_dimension"
    if (size := request.get(size_field, sizes[0])) not in sizes or (size_field in request and len(sizes) == 1):
        raise ValueError(f"#/{size_field}: {size} is not permitted")
    if not 0 < len(texts) <= _MOST_TEXTS or not all(0 < len(text) <= longest for text in texts):
        raise ValueError(f"expected 1 to {_MOST_TEXTS} texts, with minLength: 1 and maxLength: {longest}")
    vectors = [_vector(text, size) for text in texts]
    if is_titan:
        return texts, {"embedding": vectors[0], "inputTextTokenCount": round(count_tokens("text", texts[0]))}
    if request["input_type"] not in _INPUT_TYPES:
        raise ValueError("#/input_type: not a valid enum value")
    by_type = "embedding_types" in request or "v4" in model
    kind, embeddings = ("by_type", {"float": vectors}) if by_type else ("floats", vectors)
    return texts, {"id": "emulated", "response_type": f"embeddings_{kind}", "embeddings": embeddings, "texts": texts}


def _rerank(request: Json) -> tuple[list[str], Json]:
    query = _vector(request["query"])
    documents = [each if isinstance(each, str) else " ".join(map(str, each.values())) for each in request["documents"]]
    scores = [max(sum(map(mul, query, _vector(document))), 0) for document in documents]
    best = sorted(range(len(scores)), key=lambda index: -scores[index])[: request.get("top_n")]
    results = [{"index": index, "relevance_score": scores[index]} for index in best]
    return [request["query"], *documents], {"results": results}


def _vector(text: str, size: int = 1024) -> list[float]:
    vector = [0.0] * size
    # A word's start stands for its other forms, and a Chinese or Japanese character for a word.
    words = re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()) or [text]
    for stem, count in Counter(word[:_STEM_CHARACTERS] for word in words).items():
        vector[crc32(stem.encode()) % size] += (1 + log(count)) * len(stem)
    length = hypot(*vector) or 1
    return [round(value / length, 8) for value in vector]
