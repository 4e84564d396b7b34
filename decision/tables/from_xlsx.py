"""Reads an Excel sheet as the text that a CSV file would hold, with numbers at their full precision."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from decision.errors import DataError
from decision.tables.cells import SPREADSHEET_ERRORS, shown_marks
from decision.tables.formats import cause_of
from decision.tables.header import SAMPLE_ROWS, find_header, without_empty_unnamed
from decision.tables.table import DecimalMark, Table
from decision.tables.tidy import trimmed, with_totals_refused

if TYPE_CHECKING:
    from fastexcel import ExcelReader, ExcelSheet


def xlsx_sheet(path: Path) -> Table:
    import fastexcel

    try:
        book = fastexcel.read_excel(path.read_bytes())
        name, text = _only_sheet(book, path)
        numbers = _number_cells(book, name, text)
    except fastexcel.FastExcelError as error:
        raise DataError(f"cannot read {path} as an Excel workbook: {cause_of(error)}") from None
    typed_in = pl.DataFrame([cells.set(exact.is_not_null(), None) for cells, exact in zip(text, numbers, strict=True)])
    mark: DecimalMark = "," if shown_marks(typed_in) == {","} else "."
    frame = pl.DataFrame(
        [_spelt(exact, mark).fill_null(_iso(cells)) for cells, exact in zip(text, numbers, strict=True)]
    )
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))
    header, names = find_header(dict(enumerate(frame.head(SAMPLE_ROWS).rows())), path)
    frame.columns = names
    return with_totals_refused(Table(without_empty_unnamed(frame[header + 1 :]), str(path), mark))


def _only_sheet(book: "ExcelReader", path: Path) -> tuple[str, pl.DataFrame]:
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    filled = [sheet for sheet in sheets if sheet.visible == "visible" and sheet.width]
    if not filled:
        raise DataError(f"{path} is empty")
    if len(filled) > 1:
        names = ", ".join(f"'{sheet.name}'" for sheet in filled)
        raise DataError(f"{path} has data on {len(filled)} sheets ({names}): hide or delete all but the one to read")
    return filled[0].name, _text_cells(filled[0])


def _text_cells(sheet: "ExcelSheet") -> pl.DataFrame:
    batch, errors = sheet.to_arrow_with_errors()
    columns = trimmed(pl.DataFrame(batch)).get_columns()
    by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for error in errors.errors if errors else ():
        row, index = error.offset_position
        by_column[index][row] = SPREADSHEET_ERRORS.get(error.detail.rpartition("(")[2].rstrip(")'"), "#VALUE!")
    for index, spelt in by_column.items():
        columns[index] = columns[index].scatter(list(spelt), list(spelt.values()))
    return pl.DataFrame(columns)


def _number_cells(book: "ExcelReader", name: str, text: pl.DataFrame) -> list[pl.Series]:
    """Null in all other cells. As text, the library rounds numbers to nine decimals."""
    floats = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
    # It gives floats for text such as 007 too, but truths only for real numbers and truths.
    truths = book.load_sheet(name, header_row=None, dtypes="boolean").to_polars()
    return [
        number.set(truth.is_null() | cells.is_in(["true", "false"]).fill_null(False), None)
        for number, truth, cells in zip(floats, truths, text, strict=True)
    ]


def _spelt(numbers: pl.Series, mark: DecimalMark) -> pl.Series:
    whole = numbers.cast(pl.Int128, strict=False)
    is_whole = ((numbers == numbers.floor()) & whole.is_not_null()).fill_null(False)
    return whole.cast(pl.String).zip_with(is_whole, numbers.cast(pl.String).str.replace(".", mark, literal=True))


def _iso(text: pl.Series) -> pl.Series:
    """Excel keeps a date as its midnight."""
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1")
    return text.str.replace(r"^(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d(?:\.\d+)?)$", "${1}T${2}")
