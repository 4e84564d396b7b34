"""Reads Decide's requests and writes its replies several times as fast as the protobuf library can from Python.

A request is translated to MessagePack by compiled code, for msgspec to decode. Only the usual encoding is
translated: the library reads anything else, and so it alone decides what is malformed.

A reply is filled into a template. The library writes the template once for each layout and pattern of flags, with a
marker in place of each number.
"""

import math
import re
import secrets
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import numba
import numpy as np
from numpy.typing import NDArray

from decision.client.requests import MOST_ITEM_BYTES
from decision.client.structs import MOST_LIST_ITEMS
from decision.engine.compile.layout import CHOICE, DEGRADED, EXPECTED_VALUE, FALLBACK, Layout
from decision.engine.run.plan import PlanStep
from decision.errors import DecisionError, TooLargeError
from decision.pipeline.decide import Answer
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server.api import MOST_ITEMS
from decision.server.formats import protobuf, replies
from decision.times import to_datetime
from decision.v1 import decision_pb2 as pb

_Bytes = NDArray[np.uint8]
_UNUSUAL = -1  # in place of a position: the library must read this message

# A protobuf tag is a field's number times 8, plus its wire type.
_VARINT = 0
_FIXED_64 = 1
_DELIMITED = 2
_FIELD_1 = 1 << 3 | _DELIMITED
_FIELD_2 = 2 << 3 | _DELIMITED
_SECONDS = 1 << 3 | _VARINT
_NANOS = 2 << 3 | _VARINT
_NULL_VALUE = 1 << 3 | _VARINT
_NUMBER_VALUE = 2 << 3 | _FIXED_64
_STRING_VALUE = 3 << 3 | _DELIMITED
_BOOL_VALUE = 4 << 3 | _VARINT
_LIST_VALUE = 6 << 3 | _DELIMITED

# The numbers of DecideRequest's fields. Its others, from 1 to 9, are strings.
_INPUTS = 5
_OBSERVED = 6
_AS_OF = 7
_DRY_RUN = 9

# MessagePack's type bytes.
_NIL = 0xC0
_FALSE = 0xC2
_TRUE = 0xC3
_FLOAT_64 = 0xCB
_INT_64 = 0xD3
_STR_32 = 0xDB
_ARRAY_32 = 0xDD
_MAP_32 = 0xDF
_HEADER_BYTES = 5
_BYTES_OF_AN_EMPTY_REQUEST = 64  # at most, in MessagePack. What a request holds grows less than twofold

_RequestFields = tuple[str, str, str, str, dict[str, Any], dict[str, Any], int | None, str, bool]
_decode_requests = msgspec.msgpack.Decoder(list[_RequestFields]).decode
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _checked_jit() -> Callable[[_Function], _Function]:
    """This code reads what callers send, so every index is checked. It is too brief to be worth releasing the GIL."""
    return cast(Callable[[_Function], _Function], numba.njit(cache=True, boundscheck=True, forceinline=True))


def load_kernels() -> None:
    """Loads the compiled code now, so that the first call does not wait for it."""
    read_decide(b"")
    piece_ends(b"\0", 1, 1)


def read_decide(body: bytes) -> Request:
    requests = _read_usual(body, is_batch=False)
    return requests[0] if requests else protobuf.read_decide(body)


def read_decide_batch(body: bytes) -> list[Request]:
    return _read_usual(body, is_batch=True) or protobuf.read_decide_batch(body)


def piece_ends(body: bytes, most_items: int, most_bytes: int) -> tuple[list[int], int]:
    """Where a message of repeated field 1 can be cut into pieces of about this size, and how many items were seen."""
    wire = np.frombuffer(body, np.uint8)
    ends = []
    end = 0
    total = 0
    while end < len(body) and total <= MOST_ITEMS:
        end, count, last_bytes = _piece_end(wire, end, most_items, most_bytes)
        if last_bytes > MOST_ITEM_BYTES:  # so large an item always ends its piece
            raise TooLargeError(MOST_ITEM_BYTES)
        ends.append(end)
        total += count
    if end < len(body):  # the message will be refused, and its error says how many items it has
        total += _piece_end(wire, end, len(body), len(body))[1]
    return ends, total


def _read_usual(body: bytes, is_batch: bool) -> list[Request] | None:
    most_requests = min(len(body) // 2, MOST_ITEMS) if is_batch else 0
    packed = np.empty(2 * len(body) + _BYTES_OF_AN_EMPTY_REQUEST * (most_requests + 1), np.uint8)
    size = _pack_requests(np.frombuffer(body, np.uint8), is_batch, packed)
    if size == _UNUSUAL:
        return None
    try:
        decoded = _decode_requests(packed.data[:size])
    except (UnicodeDecodeError, msgspec.DecodeError):  # a string is not UTF-8
        return None
    return [
        Request(policy, inputs, observed, request_id, subject_id, account_id, as_of, previous_id, dry_run)
        for request_id, policy, subject_id, account_id, inputs, observed, as_of, previous_id, dry_run in decoded
    ]


# Each `_pack` function reads `wire[start:end]`, writes to `packed` from `at` on, and returns where it stopped writing.


@_checked_jit()
def _varint(wire: _Bytes, start: int, end: int, most_bytes: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = 0
    for index in range(min(most_bytes, end - start)):
        byte = np.int64(wire[start + index])
        number |= int(byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    return 0, _UNUSUAL


@_checked_jit()
def _delimited(wire: _Bytes, start: int, end: int, tag: int) -> tuple[int, int]:
    """Where the content starts and ends, if a field with this tag and a length comes next."""
    if start < end and wire[start] == tag:
        size, first = _varint(wire, start + 1, end, 4)
        if first != _UNUSUAL and first + size <= end:
            return first, first + size
    return _UNUSUAL, _UNUSUAL


@_checked_jit()
def _piece_end(wire: _Bytes, start: int, most_items: int, most_bytes: int) -> tuple[int, int, int]:
    """Where the piece ends, its number of items, and the size of its last item.

    After anything unusual, the rest of the message is one piece.
    """
    first = start
    end = start
    count = 0
    while end < len(wire) and count < most_items and end - start < most_bytes:
        first, end = _delimited(wire, end, len(wire), _FIELD_1)
        if end == _UNUSUAL:
            return len(wire), count, 0
        count += 1
    return end, count, end - first


@_checked_jit()
def _pack_number(kind: int, number: int, size: int, packed: _Bytes, at: int) -> int:
    packed[at] = kind
    for index in range(size):
        packed[at + size - index] = number >> 8 * index & 0xFF
    return at + 1 + size


@_checked_jit()
def _pack_string(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    at = _pack_number(_STR_32, end - start, 4, packed, at)
    for index in range(end - start):
        packed[at + index] = wire[start + index]
    return at + end - start


@_checked_jit()
def _pack_string_list(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    header = at
    at += _HEADER_BYTES
    count = 0
    while start < end:
        item, start = _delimited(wire, start, end, _FIELD_1)
        first, last = _delimited(wire, item, start, _STRING_VALUE)
        if first == _UNUSUAL or last != start or count == MOST_LIST_ITEMS:
            return _UNUSUAL
        at = _pack_string(wire, first, last, packed, at)
        count += 1
    _pack_number(_ARRAY_32, count, 4, packed, header)
    return at


@_checked_jit()
def _pack_value(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    if end - start < 2:
        return _UNUSUAL
    tag = wire[start]
    if tag == _NUMBER_VALUE and end - start == 9:
        packed[at] = _FLOAT_64
        for index in range(1, 9):  # the two formats order a float's bytes in opposite ways
            packed[at + index] = wire[end - index]
        return at + 9
    if tag in (_BOOL_VALUE, _NULL_VALUE) and end - start == 2 and wire[start + 1] <= 1:
        packed[at] = _NIL if tag == _NULL_VALUE else _TRUE if wire[start + 1] else _FALSE
        return at + 1
    first, last = _delimited(wire, start, end, tag)
    if tag == _STRING_VALUE and last == end:
        return _pack_string(wire, first, last, packed, at)
    if tag == _LIST_VALUE and last == end:
        return _pack_string_list(wire, first, last, packed, at)
    return _UNUSUAL


@_checked_jit()
def _pack_struct(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    header = at
    at += _HEADER_BYTES
    count = 0
    while start < end:
        entry, start = _delimited(wire, start, end, _FIELD_1)
        key, key_end = _delimited(wire, entry, start, _FIELD_1)
        if key == _UNUSUAL or count == MOST_ITEMS:
            return _UNUSUAL
        value, value_end = _delimited(wire, key_end, start, _FIELD_2)
        if value_end != start:
            return _UNUSUAL
        at = _pack_string(wire, key, key_end, packed, at)
        at = _pack_value(wire, value, value_end, packed, at)
        if at == _UNUSUAL:
            return _UNUSUAL
        count += 1
    _pack_number(_MAP_32, count, 4, packed, header)
    return at


@_checked_jit()
def _pack_time(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    seconds = nanos = 0
    if start < end and wire[start] == _SECONDS:
        seconds, start = _varint(wire, start + 1, end, 5)
    if 0 <= start < end and wire[start] == _NANOS:
        nanos, start = _varint(wire, start + 1, end, 5)
    if start != end or nanos >= 1_000_000_000:
        return _UNUSUAL
    return _pack_number(_INT_64, seconds * 1_000_000 + nanos // 1000, 8, packed, at)


@_checked_jit()
def _pack_request(wire: _Bytes, start: int, end: int, packed: _Bytes, at: int) -> int:
    """As an array of the fields in the order of their numbers."""
    spans = np.zeros((_DRY_RUN, 2), np.int64)  # where each field's content starts and ends, or 0 if it is absent
    dry_run = False
    while start < end:
        number = wire[start] >> 3
        if wire[start] == _DRY_RUN << 3 | _VARINT and start + 1 < end and wire[start + 1] <= 1:
            dry_run = wire[start + 1] == 1
            start += 2
            continue
        first, start = _delimited(wire, start, end, number << 3 | _DELIMITED)
        if first == _UNUSUAL or not 1 <= number < _DRY_RUN or spans[number, 0]:
            return _UNUSUAL
        spans[number, 0] = first
        spans[number, 1] = start
    at = _pack_number(_ARRAY_32, _DRY_RUN, 4, packed, at)
    for number in range(1, _DRY_RUN):
        first = spans[number, 0]
        last = spans[number, 1]
        if number in (_INPUTS, _OBSERVED):
            at = _pack_struct(wire, first, last, packed, at)
        elif number == _AS_OF:
            at = _pack_time(wire, first, last, packed, at) if first else _pack_number(_NIL, 0, 0, packed, at)
        else:
            at = _pack_string(wire, first, last, packed, at)
        if at == _UNUSUAL:
            return _UNUSUAL
    packed[at] = _TRUE if dry_run else _FALSE
    return at + 1


@_checked_jit()
def _pack_requests(wire: _Bytes, is_batch: bool, packed: _Bytes) -> int:
    end = len(wire)
    at = _HEADER_BYTES
    start = count = 0
    if not is_batch:
        _pack_number(_ARRAY_32, 1, 4, packed, 0)
        return _pack_request(wire, start, end, packed, at)
    while start < end:
        first, start = _delimited(wire, start, end, _FIELD_1)
        if first == _UNUSUAL or count == MOST_ITEMS:
            return _UNUSUAL
        at = _pack_request(wire, first, start, packed, at)
        if at == _UNUSUAL:
            return _UNUSUAL
        count += 1
    _pack_number(_ARRAY_32, count, 4, packed, 0)
    return at


class _ReplySlots(NamedTuple):
    """The slots of a layout's row that a reply shows. Flags decide a reply's shape, and values are only copied."""

    flags: list[int]
    values: list[int]
    flag_format: struct.Struct
    pick_flags: Callable[[Sequence[float]], tuple[float, ...]]
    pick_values: Callable[[Sequence[float]], tuple[float, ...]]


class _ReplyTemplate(NamedTuple):
    constants: tuple[bytes, ...]  # what stands between the numbers
    arrange: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # puts the values and the constants in their order
    pack: Callable[..., bytes]

    @classmethod
    def of(cls, fields: replies.Fields, count: int) -> "_ReplyTemplate":
        """From a Decision's fields, which hold markers in place of `count` values."""
        parts = _MARKER.split(pb.Decision(**fields).SerializeToString())
        constants = parts[::2]
        order = [count]
        for place, index_bytes in enumerate(parts[1::2], 1):
            order += [int.from_bytes(index_bytes), count + place]
        order.append(count + len(constants))  # an empty constant, so that `itemgetter` always gives a tuple
        byte_format = struct.Struct("<" + "d".join(f"{len(each)}s" for each in constants) + "0s")
        return cls((*constants, b""), itemgetter(*order), byte_format.pack)

    def fill(self, values: tuple[float | None, ...]) -> bytes:
        return self.pack(*self.arrange(values + self.constants))


# A marker is a finite float whose bytes hold this prefix and an index. It is random, so no caller's value imitates it.
_MARKER_PREFIX = secrets.token_bytes(4)
_MARKER = re.compile(re.escape(_MARKER_PREFIX) + b"(...)\x40", re.DOTALL)


def write_decide_batch(answers: Sequence[Answer]) -> bytes:
    return b"".join([_as_field_1(write_decide_result(answer)) for answer in answers])


def write_decide_result(answer: Answer) -> bytes:
    """A DecideResult. One that holds a decision is also a valid DecideResponse."""
    if isinstance(answer, DecisionError) or answer.new_words or (answer.layout.limits and answer.limited_by):
        return protobuf.write_decide_result(answer)
    entry = answer.entry
    slots = _slots_of(answer.layout)
    flags = slots.flag_format.pack(*slots.pick_flags(answer.numbers))
    values = slots.pick_values(answer.numbers)
    unknown = tuple(map(math.isnan, values)) if math.isnan(sum(values)) else ()
    template = _template(answer.layout, flags, unknown, *entry.payload.timing.opens_at.items())
    # Protobuf reads messages that follow one another as one message with the fields of all.
    message = _as_field_1(entry.id.encode()) + template.fill(values) + _time_field("as_of", entry.as_of)
    if entry.payload.plan:
        for step in entry.payload.plan:
            names = (step.stage, step.option, step.action)
            template = _plan_template(answer.layout, names, step.expected_value is not None, *step.observed.items())
            message += template.fill((step.probability, step.expected_value))
        message += _time_field("expires_at", entry.as_of + answer.lifetime)
    payload = entry.payload
    if (
        payload.reasons
        or payload.timing.valid_until is not None
        or payload.trial
        or payload.amended
        or payload.override
    ):
        message += pb.Decision(**replies.occasional_fields(answer)).SerializeToString()
    return _as_field_1(message)


def _as_field_1(content: bytes) -> bytes:
    return _field_1_header(len(content)) + content


@lru_cache(4096)
def _field_1_header(size: int) -> bytes:
    header = bytearray([_FIELD_1])
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


@lru_cache(64)
def _time_field(name: str, moment: int) -> bytes:
    fields: replies.Fields = {name: to_datetime(moment)}
    return pb.Decision(**fields).SerializeToString()


@lru_cache(1024)
def _slots_of(layout: Layout) -> _ReplySlots:
    flags = {CHOICE, FALLBACK, DEGRADED}
    shown = {EXPECTED_VALUE}
    for option in layout.options:
        flags |= {option.allowed, option.adverse, *option.rules.values()}
        flags |= {slot for slot, kind in option.terms.values() if kind != "number"}
        shown |= {option.value, *option.scores.values(), *(slot for slot, _ in option.terms.values())}
    # The expected value is listed twice, because with a single slot `itemgetter` would give no tuple.
    values = [EXPECTED_VALUE, *(shown - flags)]
    flag_format = struct.Struct(f"{len(flags)}d")
    return _ReplySlots(list(flags), values, flag_format, itemgetter(*flags), itemgetter(*values))


@lru_cache(4096)
def _template(layout: Layout, flags: bytes, unknown: tuple[bool, ...], *opens_at: tuple[str, int]) -> _ReplyTemplate:
    """It is made from its arguments alone, so it cannot carry anything of one account into another's reply."""
    slots = _slots_of(layout)
    numbers = [0.0] * (max(*slots.flags, *slots.values, layout.limited or 0) + 1)
    for slot, flag in zip(slots.flags, slots.flag_format.unpack(flags), strict=True):
        numbers[slot] = flag
    for index, slot in enumerate(slots.values):
        numbers[slot] = math.nan if unknown and unknown[index] else _marker(index)
    return _ReplyTemplate.of(replies.choice_fields(Decision(layout, numbers, ()), dict(opens_at)), len(slots.values))


@lru_cache(4096)
def _plan_template(
    _: Layout, names: tuple[str, str, str], has_value: bool, *observed: tuple[str, Any]
) -> _ReplyTemplate:
    """The layout is part of the cache's key, because True equals 1 and two policies may observe either by one name."""
    step = PlanStep(dict(observed), _marker(0), *names, _marker(1) if has_value else None)
    return _ReplyTemplate.of({"plan": [replies.plan_step_fields(step)]}, 2)


def _marker(index: int) -> float:
    return float(struct.unpack("<d", _MARKER_PREFIX + index.to_bytes(3) + b"\x40")[0])
