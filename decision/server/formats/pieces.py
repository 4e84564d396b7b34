"""Converts a long list of items a piece at a time, and lets other calls run between the pieces.

A thread would not do, because the libraries keep the GIL for the whole of one message.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from decision.server.api import check_count
from decision.server.formats import fast_protobuf, replies
from decision.server.work.slices import Slicer

_PIECE_BYTES = 128 * 2**10
_LONG_JOIN_BYTES = 2 * 2**20
_Item = TypeVar("_Item")


async def read_protobuf(slicer: Slicer, field: str, read: Callable[[bytes], list[_Item]], body: bytes) -> list[_Item]:
    """For a message whose only field is a list. Cut between two items, it makes two such messages."""
    ends, count = fast_protobuf.piece_ends(body, slicer.piece_items, _PIECE_BYTES)
    check_count(field, count)
    items: list[_Item] = []
    start = 0
    for end in ends:
        if start:
            await slicer.give_way()
        items += read(body[start:end])
        start = end
    check_count(field, len(items))  # the items after an unusual one were not counted
    return items


async def write_protobuf(
    slicer: Slicer, write: Callable[[Sequence[_Item]], bytes], results: list[_Item], requests: list[Any]
) -> bytes:
    """This and `write_json` empty both lists as they go, because freeing them all at once would be a long pause too."""
    return await _join(b"", await _write_each(slicer, write, results, requests))


async def write_json(
    slicer: Slicer, describe: Callable[[Sequence[_Item]], replies.Fields], results: list[_Item], requests: list[Any]
) -> bytes:
    def without_brackets(some: Sequence[_Item]) -> bytes:
        return msgspec.json.encode(describe(some)["results"])[1:-1]

    pieces = await _write_each(slicer, without_brackets, results, requests) or [b""]
    # The ends are added to the pieces, because joining is the one way to copy many bytes without the GIL.
    pieces[0] = b'{"results":[' + pieces[0]
    pieces[-1] += b"]}"
    return await _join(b",", pieces)


async def _write_each(
    slicer: Slicer, write: Callable[[Sequence[_Item]], bytes], results: list[_Item], requests: list[Any]
) -> list[bytes]:
    pieces: list[bytes] = []
    while results:
        if pieces:
            await slicer.give_way()
        count = slicer.piece_items
        pieces.append(write(results[:count]))
        del results[:count]
        del requests[:count]
    return pieces


async def _join(separator: bytes, pieces: list[bytes]) -> bytes:
    if sum(map(len, pieces)) < _LONG_JOIN_BYTES:
        return separator.join(pieces)
    return await asyncio.to_thread(separator.join, pieces)
