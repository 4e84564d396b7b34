"""How far each feature moves a model's margin from what is usual."""

from collections.abc import Callable

import numpy as np

from decision.circuit.graph import Graph
from decision.circuit.kernel import Reals
from decision.circuit.program import assemble
from decision.models.bayesnet import BayesNet
from decision.models.ensemble import Ensemble
from decision.models.model import Model
from decision.models.scorecard import Scorecard

Attribution = Callable[[Reals], Reals]  # from a feature matrix to one of the same shape


def attribution(model: Model) -> Attribution | None:
    """Shapley values for trees, the shortfall against average points for a scorecard, and a network's evidence."""
    predictor = model.predictor
    count = len(model.features)
    if isinstance(predictor, Ensemble):
        shapley = predictor.shapley(model.features)
        return lambda matrix: model.slope * shapley(matrix)
    if not isinstance(predictor, Scorecard | BayesNet):
        return None
    graph = Graph()
    parts = assemble(graph, predictor.parts(graph, model.features, [graph.input(i) for i in range(count)]), count)
    usual = np.array([each.average for each in predictor.characteristics] if isinstance(predictor, Scorecard) else 0.0)
    return lambda matrix: model.slope * (parts.run(matrix) - usual)
