"""Packs a column of values as a PostgreSQL array, so that one statement can insert many rows.

COPY would do the same, but no timeout ends the session of a client that freezes in the middle of it. The driver can send
lists too, but it guesses their type from the values, and is slower.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from psycopg import adapters
from psycopg.adapt import Buffer, Dumper
from psycopg.pq import Format

_pack_header = struct.Struct("!5i").pack  # dimensions, whether there may be nulls, element type, length, first index
_pack_length = struct.Struct("!i").pack
_NULL = _pack_length(-1)
_FLOAT = adapters.types["float8"].oid


@dataclass(frozen=True)
class Array:
    element_type: int  # its oid
    values: Sequence[Any]


class ArrayDumper(Dumper):
    format = Format.BINARY

    def dump(self, array: Array) -> Buffer:
        values = array.values
        header = _pack_header(1, 1, array.element_type, len(values), 1)
        # Many columns hold one value throughout. Equal floats may still differ, as 0.0 and -0.0 do.
        if array.element_type != _FLOAT and values.count(values[0]) == len(values):
            return header + _elements(array.element_type, values[:1]) * len(values)
        return header + _elements(array.element_type, values)


def _elements(element_type: int, values: Sequence[Any]) -> bytes:
    dump: Any = adapters.get_dumper_by_oid(element_type, Format.BINARY)(object).dump
    return b"".join([_NULL if each is None else _pack_length(len(data := dump(each))) + data for each in values])
