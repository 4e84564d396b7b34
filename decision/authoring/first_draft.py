"""Drafts a policy around a model, so that nobody types out what the model file already holds."""

import keyword
import re
from collections.abc import Collection, Mapping
from itertools import accumulate

from decision.errors import ModelError
from decision.models.features import Feature
from decision.models.model import Model

MODEL_FILE = "models/pd.json"
_RESERVED = ("option", "now", "true", "false")
_OWN_NAMES = ("gain_if_good", "loss_if_bad", "pd", "bad", "application", "earnings")

_POLICY = """\
inputs:
{inputs}

parameters:  # examples: put in your own
  {gain_if_good}: 100
  {loss_if_bad}: 500

models:
  {pd}:
    file: {file}{renamed}

chance:
  {bad}: {{probability: {pd}}}

decisions:
  {application}:
    options:
      approve: {{action: approve}}
      decline: {{action: block}}

utilities:
  {earnings}: (-{loss_if_bad} if {bad} else {gain_if_good}) if {application} == "approve" else 0

outcomes:
  defaulted: {{type: boolean, tests: {pd}}}
  profit: {{type: number, reward: true}}

tests:
  - name: a typical account can be decided
    inputs: &typical  # another test can start from it, with `<<: *typical`
{typical}
    expect: {{fallback: false}}
"""


def draft_policy(model: Model) -> tuple[str, dict[str, object]]:
    """A policy's sections, which approve or decline on the model's score, and a typical account."""
    if not _gives_probability(model):
        raise ModelError(
            f"a first policy needs a model of one event's probability, and this one's kind is {model.kind}: "
            "start from a template, and name the file under `models`"
        )
    features: dict[str, Feature] = {}
    for feature in model.features:
        others = {each.name for each in model.features} - {feature.name}
        features[_unused(_input_name(feature.name), {*features, *others})] = feature
    account = {name: _typical(feature) for name, feature in features.items()}
    renamed = {feature.name: name for name, feature in features.items() if name != feature.name}
    text = _POLICY.format(
        inputs="\n".join(f"  {as_yaml(name)}: {_declaration(feature)}" for name, feature in features.items()),
        file=MODEL_FILE,
        renamed="\n    with:\n" + _entries(renamed) if renamed else "",
        typical=_entries(account),
        **{name: _unused(name, features) for name in _OWN_NAMES},
    )
    return text, account


def as_yaml(value: object) -> str:
    """A number, a boolean, or text that YAML reads back as the same text."""
    if not isinstance(value, str):
        return str(value).lower()
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", value) and value.lower() not in ("true", "false", "null"):
        return value
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped) + '"'


def _gives_probability(model: Model) -> bool:
    if model.arms or model.kind in ("lgd", "ccf") or (model.kind == "anomaly" and not model.card.target):
        return False
    # An imported forest or graph does not say what it returns. The draft's test fails if that is outside 0..1.
    return model.link == "logistic" or (model.kind == "imported" and model.link == "identity")


def _input_name(column: str) -> str:
    """One that expressions can use, if the column's header would still match it in a batch."""
    name = re.sub(r"[\s-]+", "_", column).lower()
    if not (name.isascii() and name.isidentifier()):
        return column
    return f"{name}_" if keyword.iskeyword(name) or name in _RESERVED else name


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _declaration(feature: Feature) -> str:
    # A category gets no `values`: a model does not store rare words, so the list would refuse real accounts.
    had_gaps = feature.reference is not None and feature.reference.shares[-1] > 0
    return f"{{type: {feature.type}{', optional: true' if had_gaps else ''}}}"


def _typical(feature: Feature) -> object:
    """The commonest word, or about the median. An imported model may not say, and then any value serves."""
    spread = feature.reference
    if feature.type == "category":
        shares = dict(zip(feature.levels, spread.shares if spread else [0.0] * len(feature.levels), strict=False))
        return max(shares, key=shares.__getitem__, default="other")
    mean = (spread.mean if spread else None) or 0.0
    if feature.type == "boolean":
        return mean > 0.5
    value = mean
    if spread:
        half = sum(spread.shares[:-1]) / 2
        below = zip(spread.edges, accumulate(spread.shares), strict=False)
        value = next((edge for edge, share in below if share >= half), mean)
    value = float(f"{value:.6g}")
    return int(value) if value.is_integer() and abs(value) < 1e15 else value


def _entries(mapping: Mapping[str, object]) -> str:
    return "\n".join(f"      {as_yaml(key)}: {as_yaml(value)}" for key, value in mapping.items())
