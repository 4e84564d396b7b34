"""The kinds of event, and the names of what an event can carry."""

from dataclasses import dataclass

from decision.policy.fields import Field
from decision.policy.text.schema import CHANNELS

# What a customer or a court has told the collector, each with the kind that ends it. A policy may add these itself.
_NOTICES = {"bankruptcy": "bankruptcy_dismissed", "attorney": "attorney_withdrawn", "dispute": "dispute_verified"}
NOTICE_KINDS = (*_NOTICES, *_NOTICES.values())
# The kinds that let contact begin again.
LIFTING_KINDS = ("cease_lifted", "consent_given", *(f"allow_{channel}" for channel in CHANNELS), *_NOTICES.values())
BUILT_IN_KINDS = (
    *CHANNELS,
    *NOTICE_KINDS,
    *("conversation", "cease", "cease_lifted", "consent_withdrawn", "consent_given", "do_not_call"),
    *(f"{verb}_{channel}" for verb in ("stop", "allow") for channel in CHANNELS),
)
_OUTCOME = "outcome "

# A column is one thing that events carry. Its first word keeps an id apart from a value of the same name.
SUBJECT = "subject"
ACCOUNT = "account"
AMOUNT = "number amount"


def id_column(name: str) -> str:
    return f"id {name}"


def id_name(column: str) -> str:
    return column.removeprefix("id ")


def value_column(name: str, is_word: bool) -> str:
    return f"word {name}" if is_word else f"number {name}"


def holds_numbers(column: str) -> bool:
    """Any other column holds the codes of texts."""
    return column.startswith("number ")


def outcome_kind(name: str) -> str:
    """The kind of the events that a true outcome makes. It cannot clash with a reported event of the same name."""
    return _OUTCOME + name


def is_outcome(kind: str) -> bool:
    return kind.startswith(_OUTCOME)


def list_kinds(name: str) -> tuple[str, str]:
    """The kinds of event that put an id on a list, and that take it off."""
    return f"{name}_added", f"{name}_removed"


@dataclass(frozen=True, eq=False)
class GeneratedEvent:
    """An event that a decision adds to its subject's history."""

    kind: str
    options: frozenset[tuple[str, str]] = frozenset()  # of a decision and its option. Empty for every first decision
    amount: Field | None = None  # the input that it is read from
    values: tuple[Field, ...] = ()  # the other inputs that it carries

    @property
    def is_on_the_real_clock(self) -> bool:
        """A contact counts from when it can really be made, however old the decision's `as_of` is."""
        return self.kind in CHANNELS or self.kind == "conversation"


CONTACT_EVENTS = {channel: GeneratedEvent(channel) for channel in CHANNELS}
