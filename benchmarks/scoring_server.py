"""What a team would write by hand: grpcio, ONNX Runtime, and a row committed to SQLite for each call."""

import asyncio
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.echo import serve
from benchmarks.peers import onnx_session
from decision.inference.v1 import inference_pb2 as pb

folder = Path(sys.argv[1])
sessions = [onnx_session(path.read_bytes(), threads=1) for path in sorted(folder.glob("*.onnx"))]
log, writer = (
    sqlite3.connect(folder / "scores.db", isolation_level=None, check_same_thread=False),
    ThreadPoolExecutor(1),
)
log.executescript(
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS calls (request, response)"
)


async def score(body: bytes, context: object) -> bytes:
    feed, response = (
        {"x": np.array([pb.InferRequest.FromString(body).inputs[0].contents.fp32_contents], np.float32)},
        pb.InferResponse(),
    )
    response.outputs.add().contents.fp32_contents.extend(session.run(None, feed)[0].item() for session in sessions)
    answer = response.SerializeToString()
    await asyncio.get_running_loop().run_in_executor(
        writer, log.execute, "INSERT INTO calls VALUES (?, ?)", (body, answer)
    )
    return answer


uvloop.run(serve(score))
