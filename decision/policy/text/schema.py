"""The shape of a policy file."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from decision.errors import suggest

Action = Literal["approve", "review", "contact", "block", "no_action"]
Channel = Literal["call", "text", "email", "letter"]
ACTIONS: tuple[str, ...] = get_args(Action)
CHANNELS: tuple[str, ...] = get_args(Channel)
CallResult = Literal["unanswered", "voicemail", "busy", "out_of_service", "talked"]
CALL_RESULTS: tuple[str, ...] = get_args(CallResult)


def as_text(value: object) -> object:
    """YAML reads `1` and `true` as a number and a boolean, but here they are words or expressions."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(as_text, json_schema_input_type=str | float | bool)]
Names = Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Number = Annotated[float, Field(allow_inf_nan=False)]


class StrictSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key, value in data.items():
            if value is None and re.search(r"[ ()\]]", key):
                cause = f"stray text '{key}': inside {{...}}, quote any text that holds a comma"
            elif key not in known and cls.model_config["extra"] == "forbid":
                cause = f"unknown key '{key}'{suggest(key, known)}"
            else:
                continue
            raise PydanticCustomError("unknown_key", "{cause}", {"key": key, "cause": cause})
        # A section that is left empty, such as `rules:`, is the same as none.
        empty = [name for name, field in cls.model_fields.items() if field.default in ({}, [])]
        return {key: value for key, value in data.items() if value is not None or key not in empty}


class WordedSpec(StrictSpec):
    """Something that can count against an account, with the words that the customer is then given."""

    reason: str = ""
    """What a customer is told when it counts against them, where none of the keys below applies."""
    reason_if_high: str = ""
    """For a number that is above its typical value, when a lower one would help."""
    reason_if_low: str = ""
    """For a number that is below its typical value, when a higher one would help."""
    reason_if_true: str = ""
    reason_if_false: str = ""
    reason_if_missing: str = ""
    internal: bool = False
    """It is the company's own business, and is never given to a customer as a reason."""


class InputSpec(WordedSpec):
    type: Literal["number", "integer", "boolean", "category", "date", "timestamp", "time_zones", "id"]
    """An `id`, such as a card or a device, is a key for history. It never reaches a model as a value."""
    description: str = ""
    min: Number | None = None
    max: Number | None = None
    values: list[Text] | None = Field(None, min_length=1)
    """The words that a category may hold. Without it, any word is accepted."""
    optional: bool = False
    default: Any = None
    protected: bool = False
    """Rules may read it. Models, probabilities, terms and utilities may not."""
    typical: Any = None
    """The value that reasons compare it with. By default, it comes from a model's training data."""
    changeable: bool | Literal["up", "down"] = False
    """The customer could change it, so Explain may suggest that."""
    holds_for: Literal["account", "subject"] | None = None
    """A later decision of any policy on the same account, or subject, brings this fact up to date for CheckContact."""


class ValueSpec(WordedSpec):
    value: Text


class RemoteSpec(StrictSpec):
    """A model behind the Open Inference Protocol's gRPC API. It is sent one matrix, with a row for each account."""

    address: str
    model: str
    version: Text = ""
    features: list[str] = Field(min_length=1)
    levels: dict[str, list[Text]] = {}
    """A category is sent as the index of its value in this list."""
    input: str = "input-0"
    datatype: Literal["FP32", "FP64"] = "FP64"
    output: str
    column: int | None = Field(None, ge=0)
    """Which column of the output is the score, if it has several."""
    deadline_ms: Number = Field(250, gt=0, le=60_000)
    tls: bool = False


class ModelSpec(StrictSpec):
    file: str | None = None
    remote: RemoteSpec | None = None
    with_: dict[str, Text] = Field({}, alias="with")
    """Expressions for features that have no input or value of the same name."""


class ChanceSpec(WordedSpec):
    description: str = ""
    probability: Text | None = None
    states: list[Any] | None = Field(None, min_length=1)
    given: Names = []
    table: Any = None


class OptionSpec(StrictSpec):
    """Any other key is a term: an expression that is returned to the caller."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Text]
    action: Action
    channel: Channel | None = None
    adverse: Text | None = None
    grid: str | None = None
    """Repeats the option for every point of this grid."""


class DecisionSpec(StrictSpec):
    description: str = ""
    options: dict[str, OptionSpec] = Field(min_length=1)
    observes: Names = []
    when: Text | None = None
    fallback: str | None = None
    asked: Names = []
    """The options that reasons are measured against. By default, the approvals that are not adverse."""
    expires_after_days: Number = Field(30, gt=0, le=36_500)
    """How long it can be followed up or overridden."""
    contact_valid_hours: Number = Field(24, gt=0, le=24 * 30)
    """How long a recommended contact holds at most."""

    @field_validator("options", mode="before", json_schema_input_type=list[Action] | dict[str, OptionSpec])
    @classmethod
    def _from_actions(cls, options: Any) -> Any:
        if not isinstance(options, list):
            return options
        for index, action in enumerate(options):
            if action not in ACTIONS or action in options[:index]:
                fault = "appears twice" if action in ACTIONS else f"is not an action{suggest(str(action), ACTIONS)}"
                context = {"key": index, "cause": f"'{action}' {fault}"}
                raise PydanticCustomError("unknown_key", "{cause}", context)
        return {action: {"action": action} for action in options}


class TableSpec(StrictSpec):
    given: Names = []
    table: Any


def _short_for(section: type[StrictSpec], key: str) -> BeforeValidator:
    """Lets a bare expression stand for a mapping with only this key."""
    return BeforeValidator(
        lambda value: value if isinstance(value, dict) else {key: value},
        json_schema_input_type=section | str | float | bool,
    )


class RuleSpec(StrictSpec):
    when: Text = "true"
    forbid: Names = []
    require: Names = []
    adverse_only_if_best_with: Names = []
    """Forbids each adverse option that would not be chosen if these options, actions or channels were all open."""
    decision: Names = []
    reason: str = ""
    internal: bool | None = None
    """True keeps it out of a customer's reasons. By default, that holds for score cutoffs and routing rules."""
    source: Text = ""
    legal: bool = True
    """False marks a house rule, which a person may override."""
    from_: str | None = Field(None, alias="from")
    """The first date on which it is in force."""
    until: str | None = None
    """The last date on which it is in force."""


class HistorySpec(WordedSpec):
    """One measure, such as `count` or `sum`, with the kinds of event or the outcomes that it reads."""

    count: Names = []
    sum: Names = []
    """The kinds of event whose amounts are added up. With `of`, the value to add up. So too for `mean` and `max`."""
    mean: Names = []
    max: Names = []
    distinct: Names = []
    """The id or the value whose different forms are counted."""
    latest: Names = []
    """The value to take from the latest event."""
    last: Names = []
    days_since: Names = []
    hours_since: Names = []
    listed: str = ""
    """The name of a list. The value is true while the id is on it."""
    linked: Names = []
    """Counts the other subjects who share an id with this one, and who had one of these events."""
    triangles: Names = []
    """Counts the pairs of linked subjects who are linked to each other too, and of whom one had such an event."""
    of: Names = []
    """The kinds of event that carry the value. For links, those that count as using an id."""
    where: Text | None = None
    """Only the events whose amount and values meet this condition count."""
    days: Number = Field(0, ge=0, le=36_500)
    hours: Number = Field(0, ge=0, le=876_000)
    ends_days_ago: Number = Field(0, ge=0, le=36_500)
    per: str = "subject"
    """`subject`, `account`, or an input of type `id`."""
    through: Names = []
    """The ids that link subjects."""
    hops: Literal[1, 2] = 1
    most_shared: int = Field(100, ge=1, le=1000)
    """An id that more other subjects than this used in the window links nobody."""
    reset_by: Names = []
    """Events before the latest of these kinds no longer count."""
    except_results: list[CallResult] = []
    """Calls with one of these results do not count."""


class GeneratedEventSpec(StrictSpec):
    options: Names = []
    """Only when one of these options, actions or channels is taken. Otherwise, for every first decision."""
    decision: Names = []
    """Only at these decisions of the policy."""
    amount: str | None = None
    """The input that `sum` adds up."""
    values: Names = []
    """Other inputs that the event carries, for history to read."""


def _without_values(kinds: object) -> object:
    """A list of kinds is short for a mapping in which none has any values."""
    listed = _as_list(kinds)
    return {str(as_text(kind)): {} for kind in listed} if isinstance(listed, list) else kinds


_ValueTypes = dict[str, Literal["number", "integer", "boolean", "category", "date", "timestamp"]]
ReportedEvents = Annotated[
    dict[str, _ValueTypes],
    BeforeValidator(_without_values, json_schema_input_type=dict[str, _ValueTypes] | list[str] | str),
]


class EventSpec(StrictSpec):
    kind: str
    time: Any = None
    days_ago: Number = Field(0, ge=-36_500, le=36_500)
    hours_ago: Number = Field(0, ge=-876_000, le=876_000)
    times: int = Field(1, ge=0, le=10_000)
    amount: Number = 0
    other_account: bool = False
    result: CallResult | None = None
    values: dict[str, Any] = {}
    subject: Text | None = None
    """Another customer, whose event it is."""
    ids: dict[str, Text | None] = {}
    """Those that differ from the request's."""


class OutcomeSpec(StrictSpec):
    type: Literal["boolean", "number"]
    description: str = ""
    tests: str | None = None
    """The model or input that predicts this outcome."""
    after_days: Number = Field(0, ge=0)
    """How long after a decision the outcome is final."""
    reward: bool = False
    """This is the realised counterpart of the expected value."""
    weight: bool = False
    """How many accounts this one stands for, where outcomes come from a sample."""
    unaffected: bool = False
    """It is known, and the same, whatever is done: blocked and contacted accounts may be judged too."""
    adds_up: bool = False
    """Each report, such as a payment, adds to those observed at other times."""
    if_unreported: bool | Number | None = None
    """Its value if nothing has been reported by `after_days`, such as false where only frauds are reported."""


Factors = Annotated[
    list[str | Number],
    BeforeValidator(
        lambda value: value if isinstance(value, list) else [value],
        json_schema_input_type=list[str | float] | str | float,
    ),
]


class RiskSpec(StrictSpec):
    """For the book's expected loss and capital. Each is a product of numbers, models, terms and inputs."""

    pd: Factors
    lgd: Factors
    ead: Factors
    pd_months: str | None = None
    """The term or input that says how long the PD covers, if not a year."""
    asset_class: Literal["other", "mortgage", "revolving"] = "other"

    def names(self) -> list[str]:
        return list(
            dict.fromkeys(each for each in (*self.pd, *self.lgd, *self.ead, self.pd_months) if isinstance(each, str))
        )


class LimitSpec(StrictSpec):
    """One of `count`, `share`, `sum` and `mean` over a run's decisions, and `at_most` or `at_least`."""

    count: Names = []
    """The accounts that get one of these options, actions or channels."""
    share: Names = []
    """The same, as a share of all."""
    sum: Text | None = None
    """An expression. Where it depends on chance or a later decision, its expected value counts."""
    mean: Text | None = None
    over: Names = []
    """For `sum` and `mean`: only the accounts that get one of these."""
    per: Text | None = None
    """A category. The limit applies to each of its values separately."""
    at_most: Text | dict[str, Text] | None = None
    at_least: Text | dict[str, Text] | None = None
    price: Text | dict[str, Text] | None = None
    """The shadow price that a batch reported. Decisions made one at a time pay it."""
    reason: str = ""
    """What a customer is told when this limit makes a decision adverse. Without it, the limit is not named."""
    internal: bool = False
    """It is never given to a customer as a reason."""


class VariantSpec(StrictSpec):
    file: str | None = None
    parameters: dict[str, Any] = {}


class ChallengerSpec(VariantSpec):
    share: Number = Field(gt=0, le=1)


class HoldoutSpec(StrictSpec):
    share: Number = Field(gt=0, le=1)
    option: str


class ExploreSpec(StrictSpec):
    share: Number = Field(gt=0, le=1)
    within: Number = Field(ge=0)
    """The most expected value that one decision may give up."""
    options: Names = []
    """By default, those that are not adverse."""


class ExperimentSpec(StrictSpec):
    name: Text
    """With the subject, it fixes the arm. A new name assigns every subject afresh."""
    challengers: dict[str, ChallengerSpec] = {}
    shadows: dict[str, VariantSpec] = {}
    holdout: HoldoutSpec | None = None
    explore: ExploreSpec | None = None


class Expectation(StrictSpec):
    option: Text | None = None
    action: Action | None = None
    adverse: bool | None = None
    expected_value: float | None = None
    terms: dict[str, Any] = {}
    alternatives: dict[str, float | None] = {}
    forbidden: Names | None = None
    fallback: bool | None = None
    reasons: list[Text] | None = None
    """The codes of the first reasons, in order."""
    valid_until: str | None = None
    opens_at: dict[str, str | None] = {}
    error: Text | None = None


class TestSpec(StrictSpec):
    name: Text
    inputs: dict[str, Any] = {}
    observed: dict[str, Any] = {}
    as_of: str | None = None
    events: list[EventSpec] = []
    expect: Expectation


class RetentionSpec(StrictSpec):
    """How long `decision erase` and `decision prune` must leave a decision's personal data."""

    days: Number = Field(ge=0, le=36_500)
    since: Literal["decision", "last_decision"] = "decision"
    """With `last_decision`, the days count from the subject's latest decision under this policy."""
    source: str = ""


class _Shared(StrictSpec):
    description: str = ""
    retention: RetentionSpec | None = None
    include: Names = []
    """Rule packs: shipped ones by name, or YAML files in the policy's folder."""
    inputs: dict[str, InputSpec] = {}
    parameters: dict[str, Any] = {}
    history: dict[str, HistorySpec] = {}
    values: dict[str, Annotated[ValueSpec, _short_for(ValueSpec, "value")]] = {}
    rules: dict[str, RuleSpec] = {}


class PackSpec(_Shared):
    pack: str
    protects: Names = []
    """Any input with one of these names is protected."""
    needs_terms: dict[Action | Channel, Names] = {}
    needs_reasons: bool = False
    """`decision check` fails if a reason could reach a customer without words of the policy's own."""
    prohibited_bases: bool = False
    """`decision check` fails if a rule of the policy's own reads what this pack protects."""


class PolicySpec(_Shared):
    policy: Text = Field(min_length=1, max_length=200)
    currency: str = ""
    ranked_reasons: int = Field(4, ge=0)
    """Inputs are named until an adverse decision has this many reasons. Regulation B finds more than four unhelpful."""
    events: dict[str, GeneratedEventSpec] = {}
    """Events that this policy's own decisions add to the subject's history."""
    reported_events: ReportedEvents = {}
    """Kinds of event of your own, which callers send to RecordEvents. A mapping also gives the types of their values."""
    grids: dict[str, dict[str, Annotated[list[Number], Field(min_length=1)]]] = {}
    models: dict[str, ModelSpec] = {}
    chance: dict[str, ChanceSpec] = {}
    decisions: dict[str, DecisionSpec] = Field(min_length=1)
    utilities: dict[str, Annotated[TableSpec, _short_for(TableSpec, "table")]] = {}
    outcomes: dict[str, OutcomeSpec] = {}
    tests_as_of: str | None = None
    """The clock for tests that do not set their own."""
    tests: list[TestSpec] = []
    limits: dict[str, LimitSpec] = Field({}, max_length=30)
    risk: RiskSpec | None = None
    experiment: ExperimentSpec | None = None

    @property
    def ids(self) -> list[str]:
        """The names of the inputs that are ids."""
        return [name for name, each in self.inputs.items() if each.type == "id"]

    def outcome_amount(self) -> tuple[str, float] | None:
        """An outcome's event has the amount of the first event that has one. Returns that input and its default."""
        name = next((each.amount for each in self.events.values() if each.amount), None)
        return None if name is None else (name, float(self.inputs[name].default or 0))

    def approval_terms(self) -> list[str]:
        options = [
            each
            for decision in self.decisions.values()
            for each in decision.options.values()
            if each.action == "approve"
        ]
        return list(
            dict.fromkeys(
                name for each in options for name in (*self.grids.get(each.grid or "", ()), *(each.model_extra or ()))
            )
        )
