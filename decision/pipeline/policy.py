"""The object that `decision.load` returns."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ValidationError

from decision.engine.compile.layout import CHOICE
from decision.engine.history.source import History
from decision.engine.history.stated import stated_history
from decision.errors import DecisionError, InputError
from decision.pipeline.compiled import CompiledPolicy
from decision.pipeline.decide import decide_rows
from decision.pipeline.decision import Decision, Source
from decision.policy.text.bundle import Bundle
from decision.policy.text.schema import EventSpec
from decision.times import as_of_or_now

if TYPE_CHECKING:
    import polars as pl


class Policy(CompiledPolicy):
    """A compiled policy, as `decision.load` gives it. It is safe to share between threads.

    Its methods log nothing and apply no experiment. They go by `as_of` alone, and not by the real clock.

    Example:
        >>> import decision
        >>> decision.load("policies/fraud").name
        'fraud'
    """

    def decide(
        self,
        inputs: Mapping[str, Any] | None = None,
        observed: Mapping[str, Any] | None = None,
        as_of: datetime | str | None = None,
        events: Iterable[Mapping[str, Any] | EventSpec] | None = None,
    ) -> Decision:
        """Decides one account.

        Args:
            inputs: The account's values, by the names of the policy's inputs.
            observed: For a later decision, the earlier choices and the findings so far.
            as_of: The time to decide for, with its time zone. By default, now.
            events: The subject's history, such as `[{"kind": "call", "days_ago": 1, "times": 7}]`. Give an empty
                list for a subject without any. If it is left out, the history is unknown, and rules on it forbid.

        Raises:
            InputError: An input is missing, of the wrong type or out of range, or the rules leave no option.

        Example:
            >>> import decision
            >>> policy = decision.load("policies/fraud")
            >>> purchase = {"amount": 300, "usual_amount": 50, "merchant": "electronics", "card_present": False,
            ...             "abroad": False, "new_device": True, "customer_value": 900, "reachable": True,
            ...             "reported_stolen": False}
            >>> policy.decide(purchase, events=[]).option
            'step_up'
            >>> policy.decide(purchase, observed={"screen": "step_up", "cleared": True}, events=[]).option
            'approve'
        """
        time = as_of_or_now(as_of)
        row = self.encoder.encode(inputs or {}, observed, time)
        row = self.encoder.dated(row, time, None if events is None else self._history(events, inputs or {}, time))
        stage = self.engine.usual_stages[0]
        # Building columns would take several times as long as deciding, so the usual call runs the circuit directly.
        if row.observed == stage.observed and not stage.program.calls:
            (numbers,) = stage.program.run(np.array([row.row], np.float64)).tolist()
            if numbers[CHOICE] >= 0:
                return Decision(stage.layout, numbers, row.new_words, Source(self, stage, row))
        (answer,) = decide_rows(self, [row])
        if isinstance(answer, DecisionError):
            raise answer
        return answer

    def decide_table(
        self, frame: Any, observed: Sequence[str] = (), threads: int | None = None, as_of: datetime | str | None = None
    ) -> "pl.DataFrame":
        """Decides each row of a table.

        Args:
            frame: A Polars, Arrow or pandas table with a column for each input that has no default. History values
                are read from columns of the same names. A column `as_of` gives each row its own time.
            observed: The columns that hold earlier choices and findings.
            threads: The most cores to use. By default, all.
            as_of: The time to decide for, where a row has none of its own. By default, now.

        Returns:
            A Polars table with a row for each row of `frame`. A row that cannot be decided has only its `error`.

        Raises:
            DataError: A column is missing, or the table cannot be read.

        Example:
            >>> import decision
            >>> import polars as pl
            >>> loans = pl.read_csv("policies/german-credit/loans.csv", n_rows=3)
            >>> decision.load("policies/german-credit").decide_table(loans)["option"].len()
            3
        """
        from decision.pipeline.table.decide import decide_table  # Polars is slow to import, and a server needs none

        return decide_table(self, frame, observed, threads, as_of_or_now(as_of))

    def _history(
        self, events: Iterable[Mapping[str, Any] | EventSpec], inputs: Mapping[str, Any], time: int
    ) -> History:
        try:
            stated = list(map(EventSpec.model_validate, events))
            return stated_history(self.definition.spec, self.needs, stated, inputs, time)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError.on("events", f"in an event, {'.'.join(map(str, first['loc']))} {first['msg']}") from None
        except ValueError as error:
            raise InputError.on("events", str(error)) from None


def load(path: str | PathLike[str], parameters: Mapping[str, object] | None = None) -> Policy:
    """Reads, checks and compiles a policy.

    Args:
        path: A policy file, or a folder with a policy.yaml.
        parameters: Values to use in place of the policy's own `parameters`, for a what-if.

    Raises:
        PolicyError: The policy is not valid. The message gives the file, line and column.

    Example:
        >>> import decision
        >>> usual = decision.load("policies/fraud")
        >>> what_if = decision.load("policies/fraud", {"review_cost": 12})
        >>> what_if.version == usual.version
        False
    """
    return Policy(Bundle.at(Path(path), parameters))
