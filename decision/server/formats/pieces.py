"""Converts a long list of items a piece at a time, and lets other calls run between the pieces.

A thread would not do, because the libraries keep the GIL for the whole of one message.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from decision.server.api import check_count
from decision.server.formats import fast_protobuf, replies

_PIECE_ITEMS = 50  # a millisecond or two of work
_PIECE_BYTES = 128 * 2**10
_Item = TypeVar("_Item")
_long_replies = ThreadPoolExecutor(1, "reply")


async def read_protobuf(field: str, read: Callable[[bytes], list[_Item]], body: bytes) -> list[_Item]:
    """For a message whose only field is a list. Cut between two items, it makes two such messages."""
    ends, count = fast_protobuf.piece_ends(body, _PIECE_ITEMS, _PIECE_BYTES)
    check_count(field, count)
    items: list[_Item] = []
    start = 0
    for end in ends:
        if start:
            await asyncio.sleep(0)
        items += read(body[start:end])
        start = end
    check_count(field, len(items))  # the items after an unusual one were not counted
    return items


async def write_protobuf(write: Callable[[Sequence[_Item]], bytes], results: Sequence[_Item]) -> bytes:
    return b"".join(await _write_each(write, results))


async def write_json(describe: Callable[[Sequence[_Item]], replies.Fields], results: Sequence[_Item]) -> bytes:
    def without_brackets(some: Sequence[_Item]) -> bytes:
        return msgspec.json.encode(describe(some)["results"])[1:-1]

    pieces = await _write_each(without_brackets, results) or [b""]
    # The ends are added to the pieces, because joining is the one way to copy many bytes without the GIL.
    pieces[0] = b'{"results":[' + pieces[0]
    pieces[-1] += b"]}"
    return b",".join(pieces)


async def write_long_reply(write: Callable[[_Item], bytes], reply: _Item) -> bytes:
    """For a page or an explanation. They share one thread, because each busy thread slows all the others."""
    return await asyncio.get_running_loop().run_in_executor(_long_replies, write, reply)


async def _write_each(write: Callable[[Sequence[_Item]], bytes], results: Sequence[_Item]) -> list[bytes]:
    pieces = []
    for start in range(0, len(results), _PIECE_ITEMS):
        if start:
            await asyncio.sleep(0)
        pieces.append(write(results[start : start + _PIECE_ITEMS]))
    return pieces
