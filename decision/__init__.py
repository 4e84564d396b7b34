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
    from decision.batches.features import features
    from decision.batches.files import batch
    from decision.client.client import Client
    from decision.models.model import load_model
    from decision.pipeline.decision import Decision
    from decision.pipeline.policy import Policy, load
    from decision.training.compare import compare
    from decision.training.importers.dispatch import import_model
    from decision.training.scoring import score
    from decision.training.to_pgmpy import query, to_pgmpy
    from decision.training.train import train

# Imported on first use, so that a client loads no compiler and a server no scikit-learn.
_HOMES = {
    "Client": "client.client",
    "Decision": "pipeline.decision",
    "Policy": "pipeline.policy",
    "batch": "batches.files",
    "features": "batches.features",
    "load": "pipeline.policy",
    "load_model": "models.model",
    "score": "training.scoring",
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
    "features",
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
