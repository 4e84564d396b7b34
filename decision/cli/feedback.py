"""Commands that close the loop, from outcomes to the next model and the next policy."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

from decision.cli.models import Positive, Weight
from decision.cli.options import DEFAULT_STORE, AsJson, Settings, Store, opened, parameters

if TYPE_CHECKING:
    from decision.analysis.findings import Findings
    from decision.journal.journal import Journal

PolicyName = Annotated[str, Argument(metavar="POLICY_NAME", help="Or the policy's file or folder.")]
Page = Annotated[Path | None, Option(help="A report to write: .html or .json.")]


def _is_policy(path: Path) -> bool:
    return (path / "policy.yaml").is_file() or (path.suffix in (".yaml", ".yml") and path.is_file())


def _logged_name(journal: "Journal", policy: str) -> str:
    """Other commands take a policy's path, so these do too. A name in the journal comes first."""
    from decision.policy.text.bundle import Bundle
    from decision.policy.text.includes import read_policy

    if any(name == policy for name, _ in journal.versions()) or not _is_policy(Path(policy)):
        return policy
    return read_policy(Bundle.at(Path(policy))).spec.policy


def _present(findings: "Findings", output: Path | None, as_json: bool) -> None:
    from decision.analysis import report
    from decision.cli.terminal import show, show_json

    if output:
        if output.suffix not in (".html", ".htm", ".json"):
            raise BadParameter("its name must end in .html or .json", param_hint="--output")
        report.save(findings, output)
    if as_json:
        show_json(findings)
    else:
        show(report.sheets(findings))


def outcomes(
    file: Annotated[Path, Argument(help="A column for each outcome, and decision_id, or subject_id and date.")],
    policy: Annotated[str | None, Option(help="Whose decisions to match, when the file has no decision_id.")] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Load outcomes in bulk. Exits with 1 if some rows could not be stored."""
    from decision.cases.outcome_file import load_outcomes
    from decision.pipeline.decider import Decider
    from decision.tables.read import read_table

    with opened(store) as journal:
        name = policy and _logged_name(journal, policy)
        added, problems = load_outcomes(Decider([], journal), read_table(file), name)
    print(f"Recorded {added:,} new values; {len(problems):,} rows could not be stored")
    for row, cause in list(problems.items())[:20]:
        print(f"data row {row}: {cause}")
    raise typer.Exit(1 if problems else 0)


def export(
    policy: PolicyName,
    output: Annotated[Path, Option(help="The table to write, such as cases.parquet.")],
    outcome: Annotated[
        str | None, Option(help="Keep only the rows and columns that are fit to train on for this.")
    ] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Write decisions joined to their mature outcomes."""
    from decision.analysis.book import load_book
    from decision.analysis.export import export
    from decision.tables.write import write_table
    from decision.times import now

    with opened(store) as journal:
        cases = export(load_book(journal, _logged_name(journal, policy), now(), all_inputs=True), outcome)
    write_table(cases, output)
    print(f"Wrote {len(cases):,} cases to {output}")


def backtest(
    source: Annotated[
        str, Argument(metavar="POLICY_NAME|FILE", help="A policy's name or path. With --outcome, a scored file.")
    ],
    store: Store = DEFAULT_STORE,
    output: Page = None,
    as_json: AsJson = False,
    period: Literal["month", "quarter", "year"] = "quarter",
    segment: Annotated[
        list[str] | None, Option(help="An input or column to break results down by. Repeatable.")
    ] = None,
    fail_on: Annotated[
        Literal["red", "yellow", "grey"] | None, Option(help="Exit with 3 on this light or worse.")
    ] = None,
    outcome: Annotated[str | None, Option(help="A file's column of outcomes.")] = None,
    score: Annotated[str, Option(help="A file's column of scores.")] = "score",
    positive: Positive = None,
    weight: Weight = None,
    time: Annotated[str | None, Option(help="A file's column of decision dates.")] = None,
    after_days: Annotated[float, Option(help="How long a file's outcomes take to mature.")] = 0,
    model: Annotated[Path | None, Option(help="The model that scored the file, to compare with its training.")] = None,
) -> None:
    """Test whether the models and the policy still work."""
    from decision.analysis.backtest import run as analysis
    from decision.analysis.book import load_book
    from decision.analysis.findings import SEVERITY
    from decision.models.model import load_model
    from decision.tables.read import read_table
    from decision.times import now

    segments = segment or []
    if outcome is not None:
        findings = analysis.backtest_file(
            read_table(Path(source)),
            score,
            outcome,
            now(),
            positive=positive,
            model=load_model(model) if model else None,
            time=time,
            after_days=after_days,
            weight=weight,
            period=period,
            segments=segments,
        )
    elif (Path(source).is_file() and not _is_policy(Path(source))) or positive or weight or time or after_days or model:
        raise BadParameter("to backtest a file, name its column of outcomes", param_hint="--outcome")
    else:
        with opened(store) as journal:
            book = load_book(journal, _logged_name(journal, source), now(), segments)
            findings = analysis.backtest(book, period, segments)
    _present(findings, output, as_json)
    if fail_on and SEVERITY.index(findings.light or "grey") >= SEVERITY.index(fail_on):
        raise typer.Exit(3)


def replay(
    policy: PolicyName,
    store: Store = DEFAULT_STORE,
    candidate: Annotated[Path | None, Option("--policy", help="A candidate policy to value on the log.")] = None,
    settings: Settings = None,
    sweep: Annotated[
        str | None, Option(metavar="NAME=FROM:TO:STEPS", help="A parameter, or a model to cut off on.")
    ] = None,
    output: Page = None,
    as_json: AsJson = False,
) -> None:
    """Run logged decisions again. Exits with 1 if, under their own versions, any differs."""
    from decision.analysis import replay, valuation
    from decision.analysis.book import load_book
    from decision.pipeline.policy import Policy
    from decision.policy.text.bundle import Bundle
    from decision.times import now

    changes = parameters(settings)
    with opened(store) as journal:
        policy = _logged_name(journal, policy)
        if not (candidate or changes or sweep):
            _present(findings := replay.check(journal, policy), output, as_json)
            raise typer.Exit(1 if findings.light == "red" else 0)
        book = load_book(journal, policy, now())

        def chooser(more: dict[str, float]) -> valuation.Chooser:
            base = Bundle.at(candidate) if candidate else journal.bundle(book.version)
            return partial(
                replay.rerun,
                Policy(Bundle(base.label, base.files, base.folder, {**base.parameters, **changes, **more})),
            )

        if sweep is None:
            findings = valuation.what_if(book, chooser({}))
        else:
            name, values = _range(sweep)
            is_score = name in book.spec.models
            findings = valuation.sweep(
                book,
                name,
                {each: valuation.cutoff(name, each) if is_score else chooser({name: each}) for each in values},
            )
    _present(findings, output, as_json)


def _range(text: str) -> tuple[str, list[float]]:
    name, _, limits = text.partition("=")
    with suppress(ValueError):
        low, high, steps = map(float, limits.split(":"))
        if 2 <= steps <= 100:
            return name, [low + (high - low) * step / (int(steps) - 1) for step in range(int(steps))]
    raise BadParameter("write NAME=FROM:TO:STEPS, with 2 to 100 steps", param_hint="--sweep")


def recalibrate(
    policy: PolicyName,
    model: Annotated[str, Option(help="The model's name in the policy, such as pd.")],
    output: Annotated[Path, Option(help="The model file to write.")],
    store: Store = DEFAULT_STORE,
) -> None:
    """Write a new version of a model, with its level set by logged outcomes."""
    from decision.analysis.book import load_book
    from decision.analysis.recalibration import recalibrate
    from decision.times import now

    with opened(store) as journal:
        renewed = recalibrate(load_book(journal, _logged_name(journal, policy), now()), model)
    renewed.save(output)
    print(f"Wrote {output}: {renewed.card.split}")
