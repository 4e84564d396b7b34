"""Something that can be named as a reason, and the forms that its words can take."""

import math
from dataclasses import dataclass

from decision.policy.expressions.expression import Expression, Kind
from decision.policy.wording import Wording

EITHER, HIGH, LOW, MISSING = range(4)
FORMS = 4
NOT_NAMED = -1


@dataclass(frozen=True)
class ReasonFactor:
    """An input, feature or finding that can be a reason. Its values are encoded as in an account's row."""

    name: str
    section: str  # of the policy: inputs, history, values or chance
    kind: Kind
    wording: Wording
    typical: float = math.nan
    by_average_points: bool = False  # only scorecards read it, and it has no declared typical value
    minimum: float = -math.inf
    maximum: float = math.inf
    default: float = math.nan
    states: tuple[float, ...] = ()  # all that it can be, where those are listed
    protected: bool = False
    is_feature: bool = False  # a model reads it
    expressions: tuple[Expression, ...] = ()  # for a feature of several inputs

    @property
    def is_number(self) -> bool:
        return self.kind in ("number", "integer") and self.section != "chance"

    def texts(self, needs_own_words: bool) -> list[str]:
        """The text for each form. The factor is never named in a form whose text is empty."""
        wording = self.wording
        if self.protected or wording.internal:
            return ["", "", "", wording.missing]
        plain = self.name.replace("_", " ")
        plain = plain[:1].upper() + plain[1:]
        # A history is not the customer's to provide. A value can be unknown with nothing missing, as after a division
        # by zero, which `check` cannot foresee.
        by_section = {"inputs": f"{plain} was not provided", "values": "" if needs_own_words else f"{plain} is unknown"}
        missing = wording.missing or by_section.get(self.section, "")
        if wording.has_words:
            return [wording.either, wording.high, wording.low, missing]
        if self.section == "chance":
            return [f"Result of the review: {plain}", "", "", ""]
        is_flag = self.kind == "boolean" and not self.is_feature
        return ["" if is_flag else plain, "", "", missing]
