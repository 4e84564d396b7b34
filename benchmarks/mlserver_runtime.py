"""All four models behind one MLServer endpoint, which is faster for it than four calls."""

from pathlib import Path

import joblib
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse

from benchmarks.peers import onnx_session


class FourModels(MLModel):
    async def load(self) -> bool:
        folder = Path(self.settings.parameters.uri)
        if self.name == "onnx":
            sessions = [onnx_session(path.read_bytes(), threads=1) for path in sorted(folder.glob("*.onnx"))]
            self._scorers = [lambda rows, each=each: each.run(None, {"x": rows})[0][:, 0] for each in sessions]
        else:
            estimators = joblib.load(folder / "estimators.joblib").values()
            self._scorers = [lambda rows, each=each: each.predict_proba(rows)[:, 1] for each in estimators]
        return True

    async def predict(self, payload) -> InferenceResponse:
        rows = NumpyCodec.decode_input(payload.inputs[0])
        scores = np.column_stack([score(rows) for score in self._scorers])
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("scores", scores)])
