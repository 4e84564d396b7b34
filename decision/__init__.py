"""Decide what to do with an account, from its risk, its costs of error and the rules that bind it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from decision.errors import (
    AccessError,
    ConflictError,
    DataError,
    DecisionError,
    ForbiddenError,
    InputError,
    JournalError,
    LimitError,
    ModelError,
    NotFoundError,
    PolicyError,
    ServiceError,
)

if TYPE_CHECKING:
    from decision.models.model import load_model
    from decision.portfolio.batch import batch
    from decision.runtime.policy import Decision, Policy, load
    from decision.runtime.scoring import score
    from decision.service.client import Client
    from decision.training.compare import compare
    from decision.training.importers.dispatch import import_model
    from decision.training.to_pgmpy import query, to_pgmpy
    from decision.training.train import train

# Imported on first use, so that a client loads no compiler and a server no scikit-learn.
_HOMES = {
    "Client": "service.client",
    "Decision": "runtime.policy",
    "Policy": "runtime.policy",
    "batch": "portfolio.batch",
    "load": "runtime.policy",
    "load_model": "models.model",
    "score": "runtime.scoring",
    "compare": "training.compare",
    "import_model": "training.importers.dispatch",
    "query": "training.to_pgmpy",
    "to_pgmpy": "training.to_pgmpy",
    "train": "training.train",
}
__all__ = [
    "AccessError",
    "Client",
    "ConflictError",
    "DataError",
    "Decision",
    "DecisionError",
    "ForbiddenError",
    "InputError",
    "JournalError",
    "LimitError",
    "ModelError",
    "NotFoundError",
    "Policy",
    "PolicyError",
    "ServiceError",
    "batch",
    "compare",
    "import_model",
    "load",
    "load_model",
    "query",
    "score",
    "to_pgmpy",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'decision' has no attribute '{name}'")
    globals()[name] = getattr(import_module(f"decision.{_HOMES[name]}"), name)
    return globals()[name]
