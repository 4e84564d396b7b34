"""Reads Parquet with Arrow, which streams within a row group, where Polars holds all of the group's bytes."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from decision.errors import DataError
from decision.tables.formats import cause_of
from decision.tables.table import Table


def parquet_pieces(path: Path, rows: int) -> Iterator[Table]:
    from pyarrow import ArrowException, parquet

    try:
        path.open("rb").close()  # for the system's short message, if it cannot be opened
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            done = 0
            total = file.metadata.num_rows
            if not total:
                yield Table(pl.DataFrame(file.read()), str(path))
                return
            for batch in file.iter_batches(rows):
                done += len(batch)
                yield Table(pl.DataFrame(batch), str(path), progress=done / total)
    except ArrowException as error:
        raise DataError(f"cannot read {path}: {cause_of(error)}") from None
