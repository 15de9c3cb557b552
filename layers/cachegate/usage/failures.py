"""Why a call failed, from its status and its error's type. No message is stored, since it may quote the caller."""

from cachegate.usage.record import Record

_REFUSED_BY_THE_GATEWAY: dict[str | int | None, str] = {
    "ServiceQuotaExceededException": "the team's or the key's monthly budget was spent",
    "RateLimited": "the team was at its limit of calls a minute, or of calls under way",
    400: "an option, a stored prompt's variable or the body was missing or not valid",
    403: "the team may not call this model or use what the request names, or the key had just been revoked",
    404: "the stored prompt, its label or the model was not found, or the version is retired",
    413: "the request was too large",
    503: "it was full, or could not read its tables",
}
_AFTER_SENDING = {
    400: "Bedrock refused the request as not valid. The reply to the caller said why.",
    401: "Bedrock did not accept the gateway's credentials.",
    403: "Bedrock denied the gateway access to this model, or to something that the request names.",
    404: "Bedrock did not find the model, or something that the request names.",
    408: "The model did not answer in time.",
    424: "The model failed while it was answering.",
    429: "Bedrock throttled the call, on every upstream that could take it.",
    499: "The caller hung up before the reply was complete.",
}


def in_words(record: Record) -> str | None:
    if not record.failed:
        return None
    if record.upstream is None and record.status != 499:
        reason = _REFUSED_BY_THE_GATEWAY.get(record.error) or _REFUSED_BY_THE_GATEWAY.get(record.status)
        # The first release stored no upstream, nor any key, for a call that Bedrock refused.
        return f"The gateway refused the call: {reason}." if reason and record.key_id else None
    return _AFTER_SENDING.get(record.status, "Bedrock failed, or could not be reached.")
