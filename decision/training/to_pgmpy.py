"""Hands a fitted Bayesian network to pgmpy, for export and for queries with partial evidence."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from decision.errors import DataError, ModelError, suggest
from decision.extras import need
from decision.files import replacing
from decision.models.bayesnet import BayesNet
from decision.models.model import Model
from decision.tables.table import Table
from decision.training.kinds.binning import Bins
from decision.training.scoring import feature_matrix

CLASS = "class"


def to_pgmpy(model: Model) -> Any:
    """Converts a Bayesian network to pgmpy's form. It needs the extra `pgmpy`.

    Args:
        model: A model of the kind `bayesnet`.

    Returns:
        A `DiscreteBayesianNetwork` with the probabilities before calibration. The target is the node `class`, whose
        states are `other` and `event`.

    Raises:
        ModelError: The model is not a Bayesian network.

    Example:
        >>> import decision
        >>> model = decision.train("policies/german-credit/loans.csv", "creditability", "bayesnet", positive="bad")
        >>> decision.to_pgmpy(model).has_edge("class", "credit_history")
        True
    """
    network = _network(model)
    names, states = _names(model)
    table = need("pgmpy.factors.discrete", "pgmpy").TabularCPD
    result = need("pgmpy.models", "pgmpy").DiscreteBayesianNetwork()
    labels = {CLASS: ["other", "event"], **dict(zip(names, states, strict=True))}
    result.add_nodes_from(labels)
    result.add_cpds(table(CLASS, 2, [[1 - network.prior], [network.prior]], state_names={CLASS: labels[CLASS]}))
    for name, field in zip(names, network.fields, strict=True):
        given = [CLASS, *(names[parent] for parent in field.parents)]
        values = np.array([field.given_other, field.given_event]).reshape(-1, len(field.states)).T
        result.add_edges_from((parent, name) for parent in given)
        named = {each: labels[each] for each in (name, *given)}
        result.add_cpds(table(name, len(field.states), values, given, [len(labels[each]) for each in given], named))
    return result


def save_bif(model: Model, path: Path) -> None:
    text = str(need("pgmpy.readwrite", "pgmpy").BIFWriter(to_pgmpy(model)))
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def query(model: Model, evidence: Mapping[str, Any]) -> float:
    """Asks a Bayesian network for the probability of the event when only some fields are known.

    It needs the extra `pgmpy`.

    Args:
        model: A model of the kind `bayesnet`.
        evidence: The known values, by the names of the model's features. The result averages over the other fields.

    Returns:
        The calibrated probability of the event.

    Raises:
        DataError: The network has no such field, or a value has the wrong type.
        ModelError: The model is not a Bayesian network.

    Example:
        >>> import decision
        >>> model = decision.train("policies/german-credit/loans.csv", "creditability", "bayesnet", positive="bad")
        >>> overdrawn = decision.query(model, {"status_of_existing_checking_account": "... < 0 DM"})
        >>> overdrawn > decision.query(model, {})
        True
    """
    network = _network(model)
    names, states = _names(model)
    column_of = {feature.name: column for column, feature in enumerate(model.features)}
    known = {}
    for name, value in evidence.items():
        if name not in column_of:
            raise DataError(f"the network has no field '{name}'{suggest(name, column_of)}")
        column = column_of[name]
        feature = model.features[column]
        binning = network.fields[column].binning
        values = feature_matrix([feature], Table.of({name: [value]}))[:, 0]
        known[names[column]] = states[column][Bins(binning, []).index(feature, values)[0]]
    # A new network each time: pgmpy's are not safe to share between threads.
    inference = need("pgmpy.inference", "pgmpy").VariableElimination(to_pgmpy(model))
    posterior = inference.query([CLASS], known, show_progress=False).values[1]
    return float(expit(model.slope * logit(posterior) + model.shift))


def _network(model: Model) -> BayesNet:
    if not isinstance(model.predictor, BayesNet):
        raise ModelError(f"this is a {model.kind} model, not a Bayesian network")
    return model.predictor


def _names(model: Model) -> tuple[list[str], list[list[str]]]:
    names = _words([CLASS, *(feature.name for feature in model.features)])[1:]
    return names, [_words(field.states) for field in _network(model).fields]


def _words(labels: Sequence[str]) -> list[str]:
    """BIF allows only plain words as names."""
    words: dict[str, None] = {}
    for label in labels:
        word = re.sub(r"[^\w.-]+", "_", label, flags=re.ASCII).strip("_") or "_"
        while word in words:
            word += "_"
        words[word] = None
    return list(words)
