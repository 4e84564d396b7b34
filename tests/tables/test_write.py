import gzip
from datetime import UTC, datetime

import polars as pl
import pytest

from decision import DataError
from decision.tables.read import read_table
from decision.tables.write import table_writer

NAMES = ["a.csv", "a.csv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet"]
ROWS = pl.DataFrame(
    {
        "id": ["01", "02"],
        "at": [datetime(2026, 1, 31, 9, 30, tzinfo=UTC), None],
        "reasons": [["=x", "y"], None],
        "action": pl.Series(["lend", "refuse"], dtype=pl.Enum(["refuse", "lend"])),
    }
)
CSV = "id,at,reasons,action\n01,2026-01-31T09:30:00+00:00,'=x|y,lend\n02,,,refuse\n"
JSONL = (
    '{"id":"01","at":"2026-01-31T09:30:00+00:00","reasons":["=x","y"],"action":"lend"}\n'
    '{"id":"02","at":null,"reasons":null,"action":"refuse"}\n'
)


@pytest.mark.parametrize("name", NAMES)
def test_frames_in_turn_make_one_file(tmp_path, name):
    path = tmp_path / name
    with table_writer(path) as append:
        for frame in ROWS[:0], ROWS[:1], ROWS[1:]:
            append(frame)
        assert not path.exists()
    assert list(tmp_path.iterdir()) == [path]
    if name == "a.parquet":
        assert pl.read_parquet(path).rows() == read_table(path).frame.rows() == ROWS.rows()
    else:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert content.decode() == (CSV if "csv" in name else JSONL)


@pytest.mark.parametrize("name", NAMES)
def test_an_interrupted_write_leaves_nothing(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), table_writer(tmp_path / name) as append:
        append(ROWS)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"), [("a.xlsx", "must end in"), ("folder.csv", "it is a folder"), ("file/a.csv", "cannot write")]
)
def test_a_bad_path_is_refused_on_entry(tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match=cause), table_writer(tmp_path / name):
        pytest.fail("it was accepted")


def test_frames_must_share_a_schema(tmp_path):
    with pytest.raises(ValueError, match="schema changed"), table_writer(tmp_path / "a.csv") as append:
        append(ROWS)
        append(ROWS.drop("id"))


def test_parquet_with_no_frames_can_be_read(tmp_path):
    with table_writer(tmp_path / "a.parquet"):
        pass
    assert read_table(tmp_path / "a.parquet").frame.shape == (0, 0)
