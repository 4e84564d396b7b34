"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

from decision.errors import ModelError


def need(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ModelError(f"this needs {module.split('.')[0]}: install decision with its extra [{extra}]") from None
