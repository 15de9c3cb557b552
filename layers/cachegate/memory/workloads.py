"""Tells one kind of traffic from another when the caller has not named it."""

import re
from collections.abc import Sequence
from itertools import islice

from cachegate.planning.outline import Outline

_OPENING_WORDS = 12
_OPENING_CHARACTERS = 600
# Thai, Lao, Tibetan, Myanmar, Khmer, kana, and Chinese characters with their punctuation.
_UNSPACED = re.compile(r"(?:(?!\d)[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff0f\uff1a-\uff9f])+")
_WORD_CHARACTERS = 2
_NUMBERED = re.compile(r"[\d@]").search
_WEEKDAYS = re.compile("[月火水木金土日]曜日?|(星期|周|週)[一二三四五六日天]|（[月火水木金土日]）|午[前後]|[上下]午")
_CALENDAR = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|[ap]m|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may"
    r"|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)


def opening(system_texts: Sequence[str]) -> bytes:
    """The system prompt's first words, without those that a date, a time or an id is made of."""
    texts = (text[:_OPENING_CHARACTERS].lower() for text in system_texts)
    spaced = (text if text.isascii() else _UNSPACED.sub(_in_words, text) for text in texts)
    words = (word.strip(".,:;()") for text in spaced for word in text.split())
    steady = (word for word in words if not _NUMBERED(word) and not _CALENDAR.fullmatch(word))
    return " ".join(islice(steady, _OPENING_WORDS)).encode()


def _in_words(run: re.Match[str]) -> str:
    """Text without spaces would be one word, and a single digit in it would drop it all."""
    text = _WEEKDAYS.sub("", run[0])
    return "".join(f" {text[at : at + _WORD_CHARACTERS]} " for at in range(0, len(text), _WORD_CHARACTERS))


def signature(outline: Outline, model: str, tool_names: bytes, system_opening: bytes) -> str:
    return "auto-" + outline.digest(model.encode(), b"\0", tool_names, b"\0", system_opening)[:5].hex()
