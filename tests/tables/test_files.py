import gzip

import polars as pl
import pytest

from decision import DataError
from decision.tables import cells
from decision.tables.read import read_table
from decision.tables.write import write_table


def amounts(path):
    table = read_table(path)
    return cells.numbers(table.column("loan_amount"), table.decimal_mark).or_raise(table).to_list()


@pytest.mark.parametrize(
    "text",
    [
        "id,loan_amount\n007,1234.5\n008,\n009,-2",
        "\ufeffid,loan_amount\r\n007,1234.5\r\n008,NA\r\n009,-2\r\n",
        "id;loan_amount\n007;1.234,5\n008;\n009;-2\n",
        "id\tloan_amount\n007\t1 234,50\n008\t\n009\t\u22122\n",
        'Loans in March\n\nid, Loan Amount \n007,"$1,234.50"\n\n008, \n,\n009,(2)\n',
        "Loans,,\nid,loan_amount,\n007,1234.5,\n008,,\n009,-200%,\n",
        "sep=;\nid;loan_amount\n007;1234.5\n008;\n009;-2\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert amounts(tmp_path / "a.csv") == amounts(tmp_path / "a.csv.gz") == [1234.5, None, -2]
    assert read_table(tmp_path / "a.csv").frame["id"].to_list() == ["007", "008", "009"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"id;loan_amount\n1;1.234\n", "decimal mark"),
        (b"id,loan_amount\n1,2\n2,1,234\n3,4\n", "line 3: 3 cells"),
        (b"id,x,loan_amount\n1,2,3\n4,5,6\n2,1\n", "line 4: 2 cells"),
        (b"id,loan_amount\n1,2\n2,lots\n", "data row 2: loan_amount must be a number, not 'lots'"),
        (b"loan_amount,loan_amount\n1,2\n", "2 columns named"),
        (b"id,loan_amont\n1,2\n", "did you mean 'loan_amont'"),
        ("id,loan_amount\né,2\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_says_why(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        amounts(tmp_path / "a.csv")


def test_text_written_to_csv_is_no_formula(tmp_path):
    write_table(pl.DataFrame({"=name": ["=1+1", "@x", "-5.5", "-5+A1", "plain"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["'=name", "'=1+1", "'@x", "-5.5", "'-5+A1", "plain"]


def test_no_formula_starts_where_a_spreadsheet_could_split_a_cell(tmp_path):
    write_table(pl.DataFrame({"note": ["a;=1+1", "a\t@x", 'a\n"=1', "a;b-c"]}), tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["note"].to_list() == ["a;'=1+1", "a\t'@x", "a\n'\"=1", "a;b-c"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(DataError, match="cannot write"):
        write_table(pl.DataFrame({"nested": [[1]]}), tmp_path / "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_read_in_parts_is_the_same(tmp_path, monkeypatch):
    rows = pl.DataFrame(
        {"late_text": [*map(str, range(299)), "x"], "code": ["1"] * 299 + ["01"], "note": 'two\n"lines"', "n": 1.5}
    )
    rows.write_csv(tmp_path / "a.csv")
    monkeypatch.setattr("decision.tables.blocks._BLOCK_CHARACTERS", 500)
    monkeypatch.setattr("decision.tables.from_csv._MOST_LINES_IN_A_ROW", 10)
    compact = read_table(tmp_path / "a.csv", compact=True).frame
    assert compact.cast({pl.Categorical: pl.String}).equals(rows)
    assert read_table(tmp_path / "a.csv").frame.equals(rows.cast(pl.String))
