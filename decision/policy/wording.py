"""The words that a policy gives a customer for an input, a value or a finding."""

from dataclasses import dataclass

from decision.policy.expressions.expression import Kind
from decision.policy.text.document import Place
from decision.policy.text.schema import WordedSpec


@dataclass(frozen=True)
class Wording:
    """An empty text means that the policy has no words for that case. True counts as high, and false as low."""

    either: str = ""  # holds on both sides
    high: str = ""
    low: str = ""
    missing: str = ""
    internal: bool = False

    @property
    def has_words(self) -> bool:
        return bool(self.either or self.high or self.low)


NO_WORDING = Wording()


def wording_of(spec: WordedSpec, kind: Kind, place: Place, changeable: bool | str = False) -> Wording:
    for key in ("reason_if_high", "reason_if_low"):
        if getattr(spec, key) and kind not in ("number", "integer"):
            raise (place / key).key_error(f"only a number or an integer has `{key}`")
    for key in ("reason_if_true", "reason_if_false"):
        if getattr(spec, key) and kind != "boolean":
            raise (place / key).key_error(f"only something that is true or false has `{key}`")
    high = spec.reason_if_high or spec.reason_if_true
    low = spec.reason_if_low or spec.reason_if_false
    either = spec.reason
    if either and kind in ("number", "integer", "boolean"):
        # A plain `reason` may well have a direction, so it is kept to one side wherever the policy shows which.
        if not high and (low or changeable == "down"):
            high = either
            either = ""
        elif not low and (high or changeable == "up"):
            low = either
            either = ""
    return Wording(either, high, low, spec.reason_if_missing, spec.internal)
