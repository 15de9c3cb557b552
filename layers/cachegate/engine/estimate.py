"""The most that a call is likely to use. A budget reserves its price, and is charged it if no counts ever come."""

import re

from cachegate.dialects.request import without
from cachegate.engine.call import Call
from cachegate.jsontext import dumps
from cachegate.planning import tokens
from cachegate.planning.prices import Usage

_PROMPT_FACTORS = {"5m": 2, "1h": 3}
"""They cover the premium for writing the whole prompt, and text that has half as many tokens again as was estimated."""
_MEDIA_BYTES_A_TOKEN = 50
"""The planner takes a PDF for one page, and a page is seldom under 100 KB."""
_USUAL_OUTPUT, _MOST_OUTPUT = 8192, 128_000
_BASE64 = re.compile(rb'"[A-Za-z0-9+/=]{1000,}"')
_OUTPUT_LIMIT = re.compile(rb'"max_?(?:\w{0,11}[tT]okens(?:_to_sample)?|TokenCount|gen_len)"\s*:\s*(\d{1,20})')
"""Each provider's format has its own name for it."""
_PROMPT_FIELDS = ("messages", "input", "system", "tools", "toolConfig")
"""A tool's own data may have a field of such a name."""


def cautious_usage(call: Call) -> Usage:
    """For a call whose body is ready to send."""
    if decision := call.decision:
        prompt = decision.built.outline.sizes[-1]
        is_for_an_hour = any(point.ttl == "1h" for point in decision.plan.points)
    else:
        prompt, is_for_an_hour = tokens.of_utf8(_BASE64.sub(b"", call.body)), b'"1h"' in call.body
    prompt = max(prompt * _PROMPT_FACTORS["1h" if is_for_an_hour else "5m"], len(call.body) // _MEDIA_BYTES_A_TOKEN)
    usual = max(call.model.spec.default_max_tokens or 0, _USUAL_OUTPUT)
    settings = dumps(without(call.plan_input.body, *_PROMPT_FIELDS)) if call.plan_input else call.body
    return Usage(input=prompt, output=min(max(map(int, _OUTPUT_LIMIT.findall(settings)), default=usual), _MOST_OUTPUT))
