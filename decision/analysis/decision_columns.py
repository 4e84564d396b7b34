"""Reads a policy's logged decisions into columns, a chunk at a time. Ids and subjects become hashes, to save memory."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from decision.circuit.kernel import Reals
from decision.engine.compile.layout import CHOICE, EXPECTED_VALUE, FALLBACK, Layout, of_choice
from decision.journal.payload import Payload
from decision.journal.records import StoredDecision
from decision.pipeline.archive import Archive
from decision.policy.expressions.expression import NUMERIC

_CHUNK = 20_000
_pack = msgspec.msgpack.Encoder().encode
# What no backtest reads stays undecoded. The fields keep their places, as they override those of the base.
_UNREAD = [(name, msgspec.Raw) for name in ("observed", "new_words", "plan", "reasons", "timing", "amended")]
_PartialPayload: Any = msgspec.defstruct("_PartialPayload", _UNREAD, bases=(Payload,))
_decode_payload: Callable[[bytes], Payload] = msgspec.msgpack.Decoder(_PartialPayload).decode


class DecisionColumns:
    """`rows` has one row a decision. `sample` has all the inputs of every `stride`-th."""

    def __init__(
        self, archive: Archive, policy: str, names: Collection[str], kinds: dict[str, str], stride: int
    ) -> None:
        """`names` are the scores, terms and inputs to keep for every decision, and `kinds` the inputs' types."""
        self._names = names
        self._kinds = kinds
        self.rules: dict[str, Counter[str]] = defaultdict(Counter)
        self.shadows: Counter[tuple[str, str, str | None]] = Counter()
        self.by_option: set[str] = set()
        self.scores: set[str] = set()
        rows = []
        samples = []
        self._pairs = list[tuple[Any, ...]]()
        records = archive.journal.decisions_of(policy)
        while chunk := list(islice(records, _CHUNK)):
            groups: dict[str, list[StoredDecision]] = defaultdict(list)
            for record in chunk:
                groups[record.layout].append(record)
            for key, group in groups.items():
                layout = archive.journal.layout(key)
                payloads = [_decode_payload(record.payload) for record in group]
                rows.append(self._columns(layout, group, payloads))
                samples.append(self._inputs(layout, group[::stride], payloads[::stride]))
        self.rows, self.sample = (
            pl.concat(each, how="diagonal_relaxed", rechunk=False) if each else pl.DataFrame()
            for each in (rows, samples)
        )
        self.pairs = pl.DataFrame(self._pairs, ["id", "model", "option", "treated", "uplift", "chance"], orient="row")

    def _columns(self, layout: Layout, records: list[StoredDecision], payloads: list[Payload]) -> pl.DataFrame:
        numbers = np.array([each.numbers for each in payloads])
        options = layout.options
        choice = numbers[:, CHOICE].astype(np.int64)
        ids = [hash(each.id) for each in records]
        by_a_person = np.array([each.override is not None for each in payloads])
        self.by_option.update(layout.scores_by_option)
        self.scores.update(name for each in options for name in each.scores)
        self._count_rules(layout, numbers[~by_a_person])
        for key, payload in zip(ids, payloads, strict=True):
            if payload.trial:
                self._note_trial(layout, key, payload)

        chosen = partial(of_choice, numbers, choice)

        def of_option(values: list[Any]) -> pl.Series:
            return pl.Series(values, dtype=pl.Categorical if isinstance(values[0], str) else None).gather(choice)

        columns = {
            "id": ids,
            "previous": pl.Series([hash(each.previous_decision_id) for each in payloads], dtype=pl.Int64),
            "account": [
                hash((each.subject_id, each.account_id)) if each.subject_id else key
                for each, key in zip(payloads, ids, strict=True)
            ],
            "time": [each.time for each in records],
            "as_of": [each.as_of for each in records],
            "version": of_option([layout.version] * len(options)),
            "stage": of_option([layout.decision] * len(options)),
            "arm": pl.Series([each.arm for each in records], dtype=pl.Categorical),
            "option": of_option([each.name for each in options]),
            "action": of_option([each.action for each in options]),
            "contact": of_option([each.is_contact for each in options]),
            "adverse": chosen([each.adverse for each in options]) == 1,
            "fallback": numbers[:, FALLBACK] == 1,
            "override": by_a_person,
            "history": pl.Series([hash(_pack(each.history)) for each in payloads], dtype=pl.Int64),
            "expected": numbers[:, EXPECTED_VALUE].copy(),
        }
        for name in self._names:
            if any(name in each.scores for each in options):
                columns[f"value:{name}"] = chosen([each.scores.get(name) for each in options])
            elif any(each.terms[name][1] in NUMERIC for each in options if name in each.terms):
                columns[f"value:{name}"] = chosen(
                    [each.terms[name][0] if name in each.terms else None for each in options]
                ).astype(np.float32)
            elif name in layout.inputs:
                column = layout.inputs.index(name)
                columns[f"value:{name}"] = self._typed(name, [each.inputs[column] for each in payloads])
        return pl.DataFrame(columns, nan_to_null=True)

    def _inputs(self, layout: Layout, records: list[StoredDecision], payloads: list[Payload]) -> pl.DataFrame:
        given = zip(layout.inputs, zip(*(each.inputs for each in payloads), strict=True), strict=True)
        history = zip(layout.history, zip(*(each.history for each in payloads), strict=True), strict=True)
        ids = [each.id for each in records]
        columns = {
            f"id:{name}" if name in layout.ids else f"input:{name}": self._typed(name, values)
            for name, values in (*given, *history)
        }
        named = {
            name: [getattr(each, name) for each in payloads] for name in ("request_id", "subject_id", "account_id")
        }
        return pl.DataFrame({"id": list(map(hash, ids)), "decision_id": ids, **named, **columns})

    def _typed(self, name: str, values: Sequence[Any]) -> pl.Series:
        kind = self._kinds.get(name, "number")
        if kind in NUMERIC:
            return pl.Series(values, dtype=pl.Boolean if kind == "boolean" else pl.Float64, strict=False)
        return pl.Series(
            [each if each is None or type(each) is str else _word(each) for each in values], dtype=pl.String
        ).cast(pl.Categorical)

    def _count_rules(self, layout: Layout, numbers: Reals) -> None:
        """A rule *binds* where it alone removed an option that was worth more than the one taken."""
        gain: dict[str, Reals] = {name: np.zeros(len(numbers)) for name in layout.rules}
        removed, unchecked = ({name: np.zeros(len(numbers), bool) for name in layout.rules} for _ in range(2))
        best = np.fmax.reduce(
            [np.where(numbers[:, each.allowed] == 1, numbers[:, each.value], np.nan) for each in layout.options]
        )
        for option in layout.options:
            against = numbers[:, list(option.rules.values())]
            lead = np.nan_to_num(numbers[:, option.value] - best) * ((against != 0).sum(1) == 1)
            for name, status in zip(option.rules, against.T, strict=True):
                removed[name] |= status != 0
                unchecked[name] |= np.isnan(status)
                gain[name] = np.maximum(gain[name], lead * (status != 0))
        for name in layout.rules:
            totals: Any = {
                "removed": int(removed[name].sum()),
                "unchecked": int(unchecked[name].sum()),
                "bound": int((gain[name] > 0).sum()),
                "cost": float(gain[name].sum()),
            }
            self.rules[name].update(totals | {"decisions": len(numbers)})

    def _note_trial(self, layout: Layout, key: int, payload: Payload) -> None:
        """Keeps the cases that were randomised between no action and another option, to test uplift models on."""
        trial = payload.trial
        taken = layout.options[int(payload.numbers[CHOICE])]
        if trial is None or payload.previous_decision_id:
            return
        self.shadows.update((name, taken.name, option) for name, option in trial.shadows.items())
        possible = [each for each in layout.options if each.name in trial.chances]
        for control in [each for each in possible if each.action == "no_action" and not each.channel][:1]:
            for other in (each for each in possible if each is not control and taken in (each, control)):
                for model in set(layout.scores_by_option) & other.scores.keys() & control.scores.keys():
                    uplift = payload.numbers[other.scores[model]] - payload.numbers[control.scores[model]]
                    self._pairs.append(
                        (key, model, other.name, float(taken is other), uplift, trial.chances[taken.name])
                    )


def _word(value: Any) -> str:
    return "|".join(value) if isinstance(value, list) else str(value).lower().removesuffix(".0")


def reported_outcomes(archive: Archive, names: Collection[str]) -> Iterator[pl.DataFrame]:
    schema = {"id": pl.Int64, "number": pl.Int32, "name": pl.Categorical, "value": pl.Float64, "observed_at": pl.Int64}
    rows = archive.journal.outcome_values()
    yield pl.DataFrame(schema=schema)
    while chunk := list(islice(rows, 10 * _CHUNK)):
        ids, *rest = zip(*chunk, strict=True)
        yield pl.DataFrame([list(map(hash, ids)), *rest], schema, orient="col").filter(
            pl.col("name").cast(pl.String).is_in(list(names))
        )
