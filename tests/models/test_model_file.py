import gzip
import json
from pathlib import Path

import pytest

import decision

STUMP = {
    "feature": [0, -1, -1],
    "value": [1, 2, 3],
    "left": [1, 0, 0],
    "right": [2, 0, 0],
    "missing_left": [True] * 3,
    "cover": [2, 1, 1],
}


def write(path, tree=STUMP, **header):
    predictor = {"type": "trees", "base": 10, "trees": [tree]}
    model = {
        "kind": "imported",
        "link": "identity",
        "features": [{"name": "x", "type": "number"}],
        "predictor": predictor,
    }
    path.write_text(json.dumps({"format": "decision-model", "format_version": 1, "model": model} | header))
    return path


def test_a_model_file_is_plain_json(tmp_path):
    assert decision.score(write(tmp_path / "m.json"), {"x": [1.0, 1.5, None]}).tolist() == [12, 13, 12]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "upgrade decision"),
        ({"format": "other"}, "not a model file"),
        ({"tree": STUMP | {"left": [0, 0, 0]}}, "must have exactly one parent"),
        ({"tree": STUMP | {"right": [7, 0, 0]}}, "must have exactly one parent"),
        ({"tree": STUMP | {"feature": [3, -1, -1]}}, "feature that the model does not have"),
        ({"tree": STUMP | {"value": [1]}}, "one entry for each node"),
        ({"tree": STUMP | {"levels_left": {"0": [1]}}}, "does not fit its type"),
    ],
)
def test_a_damaged_file_is_refused_before_it_reaches_the_kernel(tmp_path, change, cause):
    with pytest.raises(decision.ModelError, match=cause):
        decision.load_model(write(tmp_path / "m.json", **change))


def test_files_of_every_released_format_score_as_they_did(tmp_path):
    folder = Path(__file__).parent / "stored"
    stored = json.loads((folder / "scores.json").read_text())
    for path in folder.glob("*.gz"):
        (tmp_path / "m.json").write_bytes(gzip.decompress(path.read_bytes()))
        scores = decision.score(tmp_path / "m.json", stored["rows"]).tolist()
        assert scores == pytest.approx(stored["scores"].pop(path.name), rel=1e-12)
    assert stored["scores"] == {}
