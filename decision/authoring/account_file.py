"""One account, written as JSON."""

import json
from collections import Counter
from typing import Any

from decision.errors import InputError, shown

_PARTS = {"inputs": dict, "observed": dict, "as_of": str, "events": list}
_IGNORED = ("policy", "request_id", "subject_id", "account_id")


def parse_account(content: bytes) -> dict[str, Any]:
    """The arguments of `Policy.decide`, from a bare object of inputs or one like the body of a `Decide` call."""
    try:
        account = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError.on("inputs", f"the account is not valid JSON: {error}") from None
    if not isinstance(account, dict):
        raise InputError.on("inputs", 'the account must be one JSON object, such as {"amount": 9000}')
    if not any(isinstance(account.get(part), dict) for part in ("inputs", "observed")):
        return {"inputs": account}
    for key, value in account.items():
        if key not in _IGNORED and not isinstance(value, _PARTS.get(key, ())):
            cause = "`inputs` and `observed` are objects, `as_of` is text and `events` is a list"
            raise InputError.on(key, f"{shown(key)} is not a known key, or has the wrong type: {cause}")
    return {key: value for key, value in account.items() if key in _PARTS}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{shown(key)} appears twice")
    return dict(pairs)
