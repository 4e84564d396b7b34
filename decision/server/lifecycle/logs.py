"""Log lines as JSON, without account data."""

import json
import logging
import traceback
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if record.exc_info and record.exc_info[0]:  # its text may quote an account, so only its type and place are kept
            frames = traceback.extract_tb(record.exc_info[2])
            line |= {
                "exception": record.exc_info[0].__name__,
                "stack": [f"{each.filename}:{each.lineno} {each.name}" for each in frames],
            }
        return json.dumps(line, default=str)


def _is_not_a_lost_reply(record: logging.LogRecord) -> bool:
    """gRPC logs an error when it cannot send a reply because the client has gone or has refused it. That is no fault."""
    return not (record.exc_info and record.exc_info[0] and record.exc_info[0].__name__ == "ExecuteBatchError")


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("decision").setLevel(logging.INFO)
    logging.getLogger("grpc._cython.cygrpc").addFilter(_is_not_a_lost_reply)
    logging.captureWarnings(True)
