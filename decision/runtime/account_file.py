"""One account, written as JSON."""

import json
from collections import Counter
from typing import Any

from decision.errors import InputError, shown


def parse_account(content: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and what was observed, from a bare object of inputs or from the body of a `Decide` call."""
    try:
        account = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError.on("inputs", f"the account is not valid JSON: {error}") from None
    if not isinstance(account, dict):
        raise InputError.on("inputs", 'the account must be one JSON object, such as {"amount": 9000}')
    if not any(isinstance(account.get(part), dict) for part in ("inputs", "observed")):
        return account, {}
    for key, value in account.items():
        if not (
            isinstance(value, dict)
            if key in ("inputs", "observed")
            else key in ("policy", "request_id", "subject_id", "account_id")
        ):
            raise InputError.on(key, f"{shown(key)} cannot stand beside the objects `inputs` and `observed`")
    return account.get("inputs", {}), account.get("observed", {})


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{shown(key)} appears twice")
    return dict(pairs)
