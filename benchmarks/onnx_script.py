"""The least that a nightly job could do: read Parquet, score four ONNX models on every core, and write the scores."""

import sys
from pathlib import Path

import onnxruntime
import polars as pl

folder, source, output = Path(sys.argv[1]), *sys.argv[2:]
frame = pl.read_parquet(source)
coded = pl.col(r"^c\d$").cast(pl.Enum([f"v{index}" for index in range(8)])).to_physical()
feed = {"x": frame.select(pl.col(r"^x\d+$"), coded).cast(pl.Float32).to_numpy(order="c")}
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.force_spinning_stop", "1")
scores = {
    path.stem: onnxruntime.InferenceSession(path, options).run(None, feed)[0][:, 0] for path in folder.glob("*.onnx")
}
frame.select("subject_id", **scores).write_parquet(output)
