"""One decision, as its callers read it. Nothing is unpacked or worked out until it is asked for."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from decision.engine.compile.layout import (
    CHOICE,
    DEGRADED,
    EXPECTED_VALUE,
    FALLBACK,
    Layout,
    OptionLayout,
    decode,
    known,
)
from decision.engine.compile.stage import Stage
from decision.engine.explain.reasons import Reason
from decision.engine.explain.sensitivity import Explanation, explain
from decision.engine.run.allocation import limit_names, limiting
from decision.engine.run.inputs import InputRow, InputRows
from decision.engine.run.plan import PlanStep
from decision.engine.run.timing import Timing
from decision.ids import stored_id
from decision.journal.payload import Payload
from decision.pipeline.compiled import CompiledPolicy
from decision.policy.expressions.expression import Value
from decision.times import DAY, to_datetime


class Alternative(msgspec.Struct, frozen=True):
    """One option of a decision. `rules` names those that removed it."""

    option: str
    action: str
    expected_value: float | None
    allowed: bool
    rules: list[str]
    terms: dict[str, Value | None]
    scores: dict[str, float | None]


class Source(NamedTuple):
    """What a decision was worked out from."""

    policy: CompiledPolicy
    stage: Stage
    row: InputRow


class LogEntry(NamedTuple):
    """What the journal holds of a decision. A dry run has one too, with an empty id."""

    id: str
    time: int
    as_of: int
    caller: str
    run: str
    payload: Payload


class Decision:
    """What to do with one account, and what each of the other options was worth.

    Example:
        >>> import decision
        >>> policy = decision.load("policies/fraud")
        >>> purchase = {"amount": 45, "usual_amount": 50, "merchant": "groceries", "card_present": True,
        ...             "abroad": False, "new_device": False, "customer_value": 900, "reachable": True,
        ...             "reported_stolen": True}
        >>> made = policy.decide(purchase, events=[])
        >>> made.option, [reason.text for reason in made.reasons]
        ('block', ['The card was reported lost or stolen'])
    """

    def __init__(
        self,
        layout: Layout,
        numbers: Sequence[float],
        new_words: Sequence[str],
        source: Source | None = None,
        entry: LogEntry | None = None,
    ) -> None:
        self.layout = layout
        self.numbers = numbers
        self.new_words = new_words
        self.chosen = layout.options[int(numbers[CHOICE])]
        self._source = source
        self._entry = entry

    # What was decided.

    @property
    def policy(self) -> str:
        """The policy's name."""
        return self.layout.policy

    @property
    def policy_version(self) -> str:
        """The hash of the policy's text, packs and models."""
        return self.layout.version

    @property
    def stage(self) -> str:
        """Which of the policy's decisions this is."""
        return self.layout.decision

    @property
    def option(self) -> str:
        """The name of the option that was chosen."""
        return self.chosen.name

    @property
    def action(self) -> str:
        """approve, review, contact, block or no_action."""
        return self.chosen.action

    @property
    def channel(self) -> str | None:
        """call, text, email or letter, if the option has one."""
        return self.chosen.channel

    @property
    def expected_value(self) -> float | None:
        """Of the chosen option. It is None only for a fallback that cannot be valued."""
        return known(self.numbers[EXPECTED_VALUE])

    @property
    def adverse(self) -> bool:
        """Whether the decision goes against the customer, and so has reasons."""
        return self.numbers[self.chosen.adverse] == 1

    @property
    def fallback(self) -> bool:
        """Whether the rules left no option, so that this is the policy's fallback."""
        return self.numbers[FALLBACK] == 1

    @property
    def degraded(self) -> bool:
        """Whether a remote model gave no score, so that this is the policy's fallback."""
        return self.numbers[DEGRADED] == 1

    @property
    def terms(self) -> dict[str, Value | None]:
        """The chosen option's terms, such as its price."""
        return self.terms_of(self.chosen)

    @property
    def scores(self) -> dict[str, float | None]:
        """Each model's score under the chosen option."""
        return self.scores_of(self.chosen)

    @property
    def limited_by(self) -> list[str]:
        """The limits that kept the account from its best option."""
        if self.layout.limited is None or not self.numbers[self.layout.limited]:
            return []
        return limit_names(self.layout, int(limiting(self.layout, np.array([self.numbers]))[0]))

    @property
    def unchecked(self) -> list[str]:
        """The rules that removed an option because they could not be checked."""
        numbers = self.numbers
        removed = (option for option in self.layout.options if not numbers[option.allowed])
        unknown = (rule for option in removed for rule, slot in option.rules.items() if numbers[slot] != numbers[slot])
        return list(dict.fromkeys(unknown))

    @property
    def alternatives(self) -> list[Alternative]:
        """Every option, the chosen one too, in the policy's order."""
        return [
            Alternative(
                option.name,
                option.action,
                known(self.numbers[option.value]),
                self.numbers[option.allowed] == 1,
                self.rules_against(option),
                self.terms_of(option) if option.terms else {},
                self.scores_of(option),
            )
            for option in self.layout.options
        ]

    def terms_of(self, option: OptionLayout) -> dict[str, Value | None]:
        return {
            name: decode(self.numbers[slot], kind, self.layout.words, self.new_words)
            for name, (slot, kind) in option.terms.items()
        }

    def scores_of(self, option: OptionLayout) -> dict[str, float | None]:
        return {name: known(self.numbers[slot]) for name, slot in option.scores.items()}

    def rules_against(self, option: OptionLayout) -> list[str]:
        numbers = self.numbers
        return [rule for rule, slot in option.rules.items() if numbers[slot]]  # NaN counts too

    def with_option(self, index: int) -> "Decision":
        """The same account, had chance or a person taken this option."""
        numbers = list(self.numbers)
        if self.layout.limited is not None:
            numbers[self.layout.limited] = 0.0
        numbers[CHOICE] = float(index)
        numbers[EXPECTED_VALUE] = numbers[self.layout.options[index].value]
        return Decision(self.layout, numbers, self.new_words, self._source)

    # What is read from the log if the decision has been logged, and is otherwise worked out.

    @cached_property
    def reasons(self) -> list[Reason]:
        """For an adverse decision, what the customer is told, most important first."""
        if self._entry:
            return self._entry.payload.reasons
        if not self.adverse:
            return []
        policy, stage, row = self.source
        return list(policy.reasoner(stage).reasons(InputRows.of([row]), np.array([self.numbers]))[0])

    @cached_property
    def plan(self) -> list[PlanStep]:
        """The next decision for each finding that a review may bring."""
        if self._entry:
            return self._entry.payload.plan
        policy, stage, row = self.source
        return policy.planner(stage).plans(InputRows.of([row]), np.array([self.numbers]))[0]

    @cached_property
    def timing(self) -> Timing:
        if self._entry:
            return self._entry.payload.timing
        policy, stage, row = self.source
        return policy.timer(stage).timings(InputRows.of([row]), np.array([self.numbers]))[0]

    @property
    def valid_until(self) -> datetime | None:
        """For a contact, the time from which it may no longer be made."""
        return None if self.timing.valid_until is None else to_datetime(self.timing.valid_until)

    @property
    def opens_at(self) -> dict[str, datetime]:
        """For each option that only time forbids, when it will be allowed if nothing else happens."""
        return {option: to_datetime(time) for option, time in self.timing.opens_at.items()}

    @property
    def history(self) -> dict[str, Value | None]:
        """The history values that were used."""
        kinds = self.layout.history
        first = len(self.layout.inputs)
        numbers = self._entry.payload.history if self._entry else self.source.row.row[first : first + len(kinds)]
        return {name: decode(number, kind, (), ()) for (name, kind), number in zip(kinds.items(), numbers, strict=True)}

    # What needs the policy. A logged decision gets it back from `Archive.rebuild_decision`.

    @property
    def source(self) -> Source:
        assert self._source is not None
        return self._source

    @cached_property
    def utilities(self) -> dict[str, dict[str, float | None]]:
        """For each option, what each utility adds to its value."""
        policy, stage, row = self.source
        return policy.engine.utilities(stage, row)

    def explain(self) -> Explanation:
        """Says how close the decision was.

        Returns:
            The break-even scores, what a review's findings are worth, and the smallest changes of
            `changeable` inputs that would alter the outcome.

        Example:
            >>> import json, pathlib, decision
            >>> account = json.loads(pathlib.Path("policies/fraud/account.json").read_text())
            >>> explanation = decision.load("policies/fraud").decide(**account).explain()
            >>> [(each.model, each.then) for each in explanation.break_evens][0]
            ('fraud', 'approve')
        """
        policy, stage, row = self.source
        return explain(policy.reasoner(stage), policy.planner(stage), policy.engine, stage, row, self.numbers)

    # What only a decision from the service or the journal has.

    @property
    def is_logged(self) -> bool:
        return self._entry is not None

    @property
    def entry(self) -> LogEntry:
        assert self._entry is not None
        return self._entry

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def payload(self) -> Payload:
        return self.entry.payload

    @property
    def subject_id(self) -> str:
        return stored_id(self.payload.subject_id)

    @property
    def account_id(self) -> str:
        return stored_id(self.payload.account_id)

    @property
    def ids(self) -> dict[str, str]:
        return self.layout.ids_in(self.payload.inputs)

    @property
    def inputs(self) -> dict[str, Any]:
        pairs = zip(self.layout.inputs, self.payload.inputs, strict=True)
        return {name: value for name, value in pairs if value is not None}

    @property
    def clock(self) -> int | None:
        """The real time that its rules went by, beside `as_of`."""
        return self.entry.time if self.payload.on_both_clocks else None

    @property
    def propensity(self) -> float:
        trial = self.payload.trial
        return trial.chances.get(self.option, 1.0) if trial else 1.0

    @property
    def lifetime(self) -> int:
        """How long it can be followed up or overridden."""
        return round(self.layout.expires_after_days * DAY)

    def __repr__(self) -> str:
        return f"<Decision {self.option!r} ({self.action}), expected value {self.expected_value}>"
