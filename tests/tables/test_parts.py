import csv
import gzip
import io
import json
import random
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from decision import DataError
from decision.tables import cells
from decision.tables.read import read_parts, read_table


def saved(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def joined(path, rows=1000):
    """All rows, and the problems by row of the file."""
    parts = list(read_parts(path, rows))
    assert all(0 < len(part.frame) <= rows for part in parts)
    assert all(
        (part.frame.schema, part.decimal_mark) == (parts[0].frame.schema, parts[0].decimal_mark) for part in parts
    )
    progress = [part.progress for part in parts]
    assert progress == sorted(progress) and progress[0] > 0 and progress[-1] == 1
    found, problems = [], {}
    for part in parts:
        problems |= {len(found) + row: problem for row, problem in part.problems.items()}
        found += part.frame.rows()
    return found, problems


def numbers(path, name, rows=1000):
    """Each row's number, or what is wrong with it."""
    read = [cells.numbers(part.column(name), part.decimal_mark) for part in read_parts(path, rows)]
    return [each.problems.get(row, value) for each in read for row, value in enumerate(each.values)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("decision.tables.blocks._BLOCK_CHARACTERS", 150)
    monkeypatch.setattr("decision.tables.from_csv._MOST_LINES_IN_A_ROW", 6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.ndjson.gz", "a.parquet", "a.xlsx"])
def test_parts_equal_the_whole(tmp_path, small_blocks, name, seed):
    chance, path, names = random.Random(seed), tmp_path / name, ["id", "amount", "note"]
    amounts, notes = (
        ["1.5", "1,234", "1,5", "inf", "NaN", "lots", "$3", None],
        ["a,b;c", 'x\n\n"y"', '5"', "é\u2028z", None],
    )
    rows = [(f"{row:03}", chance.choice(amounts) if row else "2.5", chance.choice(notes)) for row in range(60)]
    frame = pl.DataFrame(rows, names, orient="row")
    if "csv" in name:
        csv.writer(text := io.StringIO(), delimiter=",;\t|"[seed]).writerows([names, *rows])
        saved(path, text.getvalue())
    elif "json" in name:
        saved(path, frame.write_ndjson())
    elif "parquet" in name:
        frame.write_parquet(path, row_group_size=25)
    else:
        workbook(path, [names, *rows])
    size = chance.randint(1, 20)
    assert joined(path, size) == (rows, {})
    whole = read_table(path)
    assert whole.frame.equals(frame)
    read = cells.numbers(whole.frame["amount"], whole.decimal_mark)
    assert numbers(path, "amount", size) == [read.problems.get(row, value) for row, value in enumerate(read.values)]


def test_a_header_alone_is_one_empty_part(tmp_path):
    pl.DataFrame(schema={"id": pl.String, "n": pl.Int8}).write_parquet(tmp_path / "a.parquet")
    for path in tmp_path / "a.parquet", saved(tmp_path / "a.csv", "id,n"), workbook(tmp_path / "a.xlsx", [["id", "n"]]):
        [part] = read_parts(path, 5)
        assert (part.frame.columns, len(part.frame), part.progress) == (["id", "n"], 0, 1)


@pytest.mark.parametrize("rows", [1, 3, 100])
def test_a_bad_csv_row_keeps_its_place(tmp_path, rows):
    text = 'Title\na,b,c\n1,2,3\n\n4,5\n6,"two\nlines",7\n8,"stray,9\n1,2,3,4,5,6,7\n2,5" pipe, "x,y"\n3,"open,4\n5,6,7,\n8,9,0'
    found, problems = joined(saved(tmp_path / "a.csv", text), rows)
    assert problems == {
        1: "line 5: 2 cells under a header of 3",
        3: "line 8: a quote is not closed where its cell ends",
        4: "line 9: 7 cells under a header of 3",
        6: "line 11: a quote is not closed where its cell ends",
    }
    assert [row for index, row in enumerate(found) if index not in problems] == [
        ("1", "2", "3"),
        ("6", "two\nlines", "7"),
        ("2", '5" pipe', "x,y"),
        ("5", "6", "7"),
        ("8", "9", "0"),
    ]
    assert {found[row] for row in problems} == {(None, None, None)}


def test_a_stray_quote_costs_one_row(tmp_path, small_blocks):
    lines = [f'{row},"x' if row == 100 else f"{row},x" for row in range(300)]
    found, problems = joined(saved(tmp_path / "a.csv", "\n".join(["n,note", *lines])))
    assert problems == {100: "line 102: a quote is not closed where its cell ends"}
    assert [row[0] for row in found] == [None if row == 100 else str(row) for row in range(300)]


def test_one_column_with_blank_lines(tmp_path):
    assert joined(saved(tmp_path / "a.csv", "id\n\n01\n\n\n02\n\n")) == ([("01",), ("02",)], {})


def test_a_decimal_mark_that_shows_late_holds_from_the_start(tmp_path, small_blocks):
    path = saved(tmp_path / "a.csv", "id;n\n1;1.234\n" + "2;5\n" * 200 + "3;1,5\n")
    assert numbers(path, "n", 7) == [1234, *[5] * 200, 1.5]


def test_the_other_decimal_mark_is_a_bad_cell(tmp_path):
    path = saved(tmp_path / "a.csv", "id;n\n1;1,5\n2;2,5\n3;3.5\n")
    assert numbers(path, "n", 1) == [
        1.5,
        2.5,
        "n must be a number with a decimal comma, the mark this table is read with, not '3.5'",
    ]


def test_columns_with_different_marks_leave_only_the_unclear_cells_bad(tmp_path):
    path = saved(tmp_path / "a.csv", "a;b\n1,5;2.5\n1,234;3\n")
    assert numbers(path, "b") == [2.5, 3]
    assert numbers(path, "a")[0] == 1.5 and "decimal mark is clear" in numbers(path, "a")[1]


@pytest.mark.parametrize("column", [[1.5, float("nan")], ["1.5", "NaN"], ["$1.5", "nan"]])
def test_nan_is_missing(column):
    read = cells.numbers(pl.Series(column), ".")
    assert (read.values.to_list(), read.problems) == ([1.5, None], {})


def test_json_lines_whose_keys_and_types_show_late(tmp_path, small_blocks):
    first = {"n": 1, "flag": None, "rate": 1, "zones": [], "some": "UTC"}
    last = {
        "n": "lots",
        "flag": True,
        "rate": 0.5,
        "zones": ["UTC", "Asia/Baku"],
        "some": ["UTC", "Asia/Baku"],
        "id": 10**20 + 1,
    }
    path = saved(tmp_path / "a.jsonl", "\ufeff" + "\r\n".join(map(json.dumps, [*[first] * 20, {"n": True}, last])))
    found, problems = joined(path, 4)
    assert (found[0], problems) == (("1", None, 1.0, [], "UTC", None), {})
    assert found[-1] == ("lots", True, 0.5, ["UTC", "Asia/Baku"], "UTC|Asia/Baku", "100000000000000000001")
    assert numbers(path, "n", 4) == [*[1] * 20, "n must be a number, not 'true'", "n must be a number, not 'lots'"]


def test_a_bad_json_line_keeps_its_place(tmp_path, small_blocks):
    path = saved(tmp_path / "a.jsonl", '{"n": 1}\n' * 40 + '\n[1]\n{"n": \nnull\n{}\n{"n": 2}\n')
    found, problems = joined(path, 3)
    assert found == [*[(1,)] * 40, *[(None,)] * 4, (2,)]
    assert {row: problem.split(" (")[0] for row, problem in problems.items()} == {
        row: f"line {row + 2}: not one JSON object" for row in (40, 41, 42)
    }
    with pytest.raises(DataError, match=r"a\.jsonl, line 42: not one JSON object"):
        read_table(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"\n", "is empty"),
        ("a.jsonl", b'[{"n": 1}]', "line 1: not one JSON object"),
        ("a.jsonl", json.dumps(dict.fromkeys(range(2001))).encode(), "2,000 different keys"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2\n")[:-9], "ended before"),
        ("a.parquet", b"a,b\n1,2\n3,4\n", "not a parquet file"),
        ("a.xlsx", b"a,b\n", "as an Excel workbook"),
        ("a.xls", b"", "save it as"),
        *[(name, None, "No such file") for name in ("a.csv", "a.jsonl", "a.parquet", "a.xlsx")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        list(read_parts(tmp_path / name, 5))


def workbook(path, rows, other_sheet=None):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Loans")
        for row, values in enumerate(rows):
            for column, value in enumerate(values):
                if isinstance(value, str) and value.startswith("#"):
                    sheet.write_formula(row + 1, column + 1, "=1/0", None, value)
                else:
                    sheet.write(row + 1, column + 1, value)
        if other_sheet:
            notes = book.add_worksheet("Notes")
            notes.write(0, 0, "note")
            if other_sheet == "hidden":
                notes.hide()
    return path


def test_a_workbook_as_people_save_it(tmp_path):
    rows = [
        ["Loans in March"],
        [],
        [" Loan ID ", "amount", "open", "when"],
        ["007", 12.0, True, date(2026, 1, 31)],
        [],
        [1.2e15, "1,234.50", "Yes", datetime(2026, 1, 31, 9, 30)],
        ["12345678901234567890", 1.23456789012345e-7, 0, None],
        ["#REF!", "#DIV/0!", False, None],
        [5, "#N/A", None, None],
    ]
    path = workbook(tmp_path / "a.xlsx", rows, "hidden")
    table = read_table(path)
    ids = cells.words(table.column("loan_id"))
    assert ids.values.to_list() == ["007", "1200000000000000", "12345678901234567890", None, "5"]
    assert ids.problems == {3: "Loan ID must be text, not '#REF!'"}
    bad = [f"amount must be a number, not '{error}'" for error in ("#DIV/0!", "#N/A!")]
    assert numbers(path, "amount", 2) == [12, 1234.5, 1.23456789012345e-7, *bad]
    assert cells.truths(table.column("open")).values.to_list() == [True, True, False, False, None]
    assert table.column("when").to_list() == ["2026-01-31", "2026-01-31T09:30:00", None, None, None]


def test_decimal_commas_typed_among_real_numbers(tmp_path):
    assert numbers(workbook(tmp_path / "a.xlsx", [["n"], [1.234], ["2,5"], ["1.234"]]), "n") == [1.234, 2.5, 1234]


def test_data_on_two_sheets_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"2 sheets \('Loans', 'Notes'\)"):
        read_table(workbook(tmp_path / "a.xlsx", [["n"], [1]], "visible"))


def sheet_or_csv(path, rows):
    return workbook(path, rows) if path.suffix == ".xlsx" else saved(path, "\n".join(map(",".join, rows)) + "\n\n")


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_no_break_space_is_a_space(tmp_path, name):
    path = sheet_or_csv(tmp_path / name, [["city", "n"], ["New\xa0York\xa0", "1"]])
    assert joined(path) == ([("New York", "1")], {})


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.xlsx"])
def test_a_last_row_of_totals_is_a_bad_row(tmp_path, small_blocks, name):
    path = sheet_or_csv(tmp_path / name, [["id", "kind", "n"], *[["1", "car", "2"]] * 50, ["Total", "", "100"]])
    found, problems = joined(path, 7)
    assert found == [*[("1", "car", "2")] * 50, (None, None, None)]
    assert problems == {50: "last row: 'Total' marks a row of totals; delete it"}


@pytest.mark.parametrize("text", ["loss,n\ntotal,1\npartial,2\ntotal,3", "name,trade\nShell,oil\nTotal,oil"])
def test_total_can_be_an_ordinary_word(tmp_path, text):
    assert joined(saved(tmp_path / "a.csv", text)) == ([tuple(line.split(",")) for line in text.split()[1:]], {})
