"""Keeps a gRPC batch from logging decisions that its caller could never get.

A generated client refuses a reply of over 4 MB, and the server cannot know whether that limit was raised. Decisions with
request ids can then be fetched in smaller batches. Those without would be lost to their caller, and made again by a retry.
"""

from collections.abc import Sequence

import msgspec

from decision.errors import DecisionError, InputError
from decision.pipeline.requests import Request
from decision.server.admission import ApiCall
from decision.server.api import Api
from decision.server.formats import fast_protobuf

_MOST_REPLY_BYTES = 3_800_000  # a tenth below the client's limit, because the size is an estimate
_MOST_UNCHECKED_REQUESTS = 500
_SAMPLE_REQUESTS = 16


async def require_recoverable(api: Api, call: ApiCall, requests: Sequence[Request]) -> None:
    """Estimates the size of the reply from a dry run of a few of the requests."""
    if len(requests) <= _MOST_UNCHECKED_REQUESTS or all(each.request_id or each.dry_run for each in requests):
        return
    sample = [requests[index * len(requests) // _SAMPLE_REQUESTS] for index in range(_SAMPLE_REQUESTS)]
    answers = await api.decide_streamed(call, [msgspec.structs.replace(each, dry_run=True) for each in sample])
    if all(isinstance(answer, DecisionError) for answer in answers):
        return
    bytes_each = len(fast_protobuf.write_decide_batch(answers)) // len(answers)
    if bytes_each * len(requests) > _MOST_REPLY_BYTES:
        raise InputError.on(
            "requests",
            f"nothing was decided, because the reply would be about {bytes_each * len(requests) / 1e6:.1f} MB and a gRPC "
            f"client usually refuses more than 4 MB. Send at most {_MOST_REPLY_BYTES // bytes_each:,} requests in a call, "
            "or raise your client's limit and give every request a request_id",
        )
