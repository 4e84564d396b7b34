"""What a team would otherwise use: ONNX Runtime for the models and pyAgrum for the diagram."""

import math

import numpy as np
import onnxruntime
import pyagrum
from onnx import TensorProto, helper

from decision.circuit.forest import LEAF
from decision.models.ensemble import Ensemble


def onnx_model(ensemble: Ensemble, features: int) -> bytes:
    """The trees as one float32 operator with one kind of split and one output, which is its fastest form."""
    nodes = [(index, node, tree) for index, tree in enumerate(ensemble.trees) for node in range(len(tree.feature))]
    leaves = [(index, node, tree) for index, node, tree in nodes if tree.feature[node] == LEAF]
    trees = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["log_odds"],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[ensemble.base],
        nodes_treeids=[index for index, _, _ in nodes],
        nodes_nodeids=[node for _, node, _ in nodes],
        nodes_featureids=[max(tree.feature[node], 0) for _, node, tree in nodes],
        nodes_modes=["LEAF" if tree.feature[node] == LEAF else "BRANCH_LEQ" for _, node, tree in nodes],
        nodes_values=[tree.value[node] for _, node, tree in nodes],
        nodes_truenodeids=[tree.left[node] for _, node, tree in nodes],
        nodes_falsenodeids=[tree.right[node] for _, node, tree in nodes],
        target_treeids=[index for index, _, _ in leaves],
        target_nodeids=[node for _, node, _ in leaves],
        target_ids=[0] * len(leaves),
        target_weights=[tree.value[node] for _, node, tree in leaves],
    )
    graph = helper.make_graph(
        [trees, helper.make_node("Sigmoid", ["log_odds"], ["score"])],
        "trees",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, features])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, [None, 1])],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def onnx_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle sessions fight the busy one
    return onnxruntime.InferenceSession(model, options)


class AgrumDiagram:
    """The reference diagram without its rules. It is built once, and refilled for each account."""

    OPTIONS = ("approve", "review", "contact", "block")

    def __init__(self) -> None:
        self.diagram = pyagrum.fastID(
            "fraudulent->bad->flagged<-*treatment[4];flagged->*after;treatment->after;treatment->leaves<-after;"
            "treatment->$loss<-after;bad->loss;bad->$margin<-leaves;treatment->$handling"
        )
        self._fill(
            "flagged",
            lambda bad, treatment, flagged: _yes((0.85 if bad else 0.05) * (treatment == 1), flagged),
        )
        self._fill("handling", lambda treatment, handling: [0, -120, -15, 0][treatment])
        self._loss = self._fill(
            "loss",
            lambda bad, treatment, after, loss: (
                -bad * (0 if _blocked(treatment, after) else 0.7 if treatment == 2 else 1)
            ),
        )
        self._margin = self._fill("margin", lambda bad, leaves, margin: not (bad or leaves))
        self._leaves = [
            self._fill(
                "leaves",
                lambda treatment, after, leaves, churn=churn: _yes(
                    0.9 if _blocked(treatment, after) else churn + 0.05 * (1 - churn) * (treatment == 2),
                    leaves,
                ),
            )
            for churn in (0, 1)
        ]

    def solve(self, account, pd: float, lgd: float, fraud: float, churn: float) -> tuple[str, float]:
        diagram = self.diagram
        diagram.cpt("fraudulent").fillWith([1 - fraud, fraud])
        diagram.cpt("bad").fillWith([1 - pd, pd, 0, 1])
        diagram.cpt("leaves").fillWith((self._leaves[0] * (1 - churn) + self._leaves[1] * churn).tolist())
        diagram.utility("loss").fillWith((self._loss * 2000 * math.exp(0.5 * account[0]) * lgd).tolist())
        diagram.utility("margin").fillWith((self._margin * 900 * math.exp(0.3 * account[1])).tolist())
        inference = pyagrum.ShaferShenoyLIMIDInference(diagram)
        inference.addNoForgettingAssumption(["treatment", "after"])
        inference.makeInference()
        return self.OPTIONS[int(inference.optimalDecision("treatment").toarray().argmax())], inference.MEU()["mean"]

    def _fill(self, name, cell) -> np.ndarray:
        table = (self.diagram.utility if self.diagram.isUtilityNode(name) else self.diagram.cpt)(name)
        cells = np.array([float(cell(**states.todict())) for states in table.loopIn()])
        table.fillWith(cells.tolist())
        return cells


def _blocked(treatment: int, after: int) -> bool:
    return treatment == 3 or (treatment == 1 and after == 1)


def _yes(probability: float, state: int) -> float:
    return probability if state else 1 - probability
