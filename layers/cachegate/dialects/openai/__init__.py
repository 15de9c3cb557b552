"""OpenAI's Chat Completions and Responses. A request is translated to Converse, and the reply back again.

Both protocols share one translation. The `chat_` and `responses_` modules only know where each keeps its fields:

    request.py   the steps, using `tools`, `history`, `content`, `schemas` and `settings`
    reply.py     Converse's reply, whole or streamed, as a sequence of parts

A client sends its history again on every turn, so one block that the model refuses would end the conversation for
good. What each model accepts is in the catalogue, and every change made to fit it is reported as a repair.
"""
