"""The errors that users are meant to read. Anything else that is raised is a fault of ours."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache


class DecisionError(Exception):
    """The base of every error that has a message fit to show."""


@dataclass(frozen=True)
class Position:
    """A place in a policy file. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class PolicyError(DecisionError):
    """A policy cannot be loaded."""

    def __init__(self, cause: str, position: Position | None = None) -> None:
        super().__init__(f"{position}: {cause}" if position else cause)
        self.cause = cause
        self.position = position


@dataclass(frozen=True)
class Violation:
    """What is wrong with one field of a request, such as `inputs.amount`."""

    field: str
    description: str


class InputError(DecisionError):
    """One account cannot be decided, or one request is malformed."""

    def __init__(self, *violations: Violation) -> None:
        super().__init__(*violations)
        self.violations = violations

    def __str__(self) -> str:
        return "; ".join(violation.description for violation in self.violations)

    @classmethod
    def on(cls, field: str, description: str) -> "InputError":
        return cls(Violation(field, description))


class DataError(DecisionError):
    """A table cannot be read, written or learnt from."""


class ModelError(DecisionError):
    """A model file cannot be used."""


class NotFoundError(DecisionError):
    """No policy or decision goes by that name."""


class ConflictError(DecisionError):
    """A request id was used before, for other content."""


class ForbiddenError(DecisionError):
    """The request is well formed, but a legal rule or an expiry stands against it."""


class LimitError(DecisionError):
    """A run's limits cannot all be met."""


class JournalError(DecisionError):
    """The journal cannot be opened, read or written."""


class ServiceError(DecisionError):
    """A server, ours or a remote model's, cannot start or cannot be reached."""


class AccessError(DecisionError):
    """The caller may not do this."""


class UnknownCallerError(AccessError):
    """The caller has not shown who it is."""


class OverloadError(ServiceError):
    def __str__(self) -> str:
        return "the server is overloaded; try again shortly"


class TooLargeError(ServiceError):
    def __str__(self) -> str:
        return f"the message is larger than the limit of {self.args[0]:,} bytes"


class DeadlineError(ServiceError):
    def __str__(self) -> str:
        return "the deadline passed before the call's turn came"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that names the nearest known name. It is empty if no name is near."""
    return _did_you_mean(word[:100].casefold(), tuple(known))


@lru_cache(1024)  # a batch repeats its misspellings in every row, and the search costs more than a decision
def _did_you_mean(word: str, known: tuple[str, ...]) -> str:
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word, by_folded, n=1)
    return f" (did you mean '{by_folded[nearest[0]]}'?)" if nearest else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a name that does not exist: the nearest one, or a short list."""
    names = list(known)
    if nearest := did_you_mean(word, names):
        return nearest
    return f" (expected one of: {', '.join(names)})" if 0 < len(names) <= 12 else ""


def shown(value: object) -> str:
    """A user's value as a message quotes it: short, and on one line."""
    text = f"{value:.12g}" if isinstance(value, float) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
