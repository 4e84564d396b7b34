"""What a model file says about where the model came from and how good it is."""

from decision.models.features import ModelPart


class Metric(ModelPart, frozen=True):
    value: float
    low: float | None = None  # its 95% interval
    high: float | None = None


class Grade(ModelPart, frozen=True):
    name: str
    up_to: float  # the highest score in the grade
    pd: float
    observed: float
    share: float


class Card(ModelPart, frozen=True, kw_only=True):
    data: str = ""
    simulated: bool = False
    target: str = ""
    rows: int = 0
    split: str = ""
    settings: list[str] = []
    metrics: dict[str, Metric] = {}  # on rows that the model was not fitted on
    calibration: list[tuple[int, float, Metric]] = []  # rows, predicted and actual, by rising score
    warnings: list[str] = []
    limits: list[str] = []
