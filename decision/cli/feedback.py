"""Commands that load outcomes and use them to evaluate models and policies."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, BadParameter, Option

from decision.cli.models import Positive, Weight
from decision.cli.options import DEFAULT_STORE, AsJson, ParameterChanges, Store, opened, parameters
from decision.plurals import counted

if TYPE_CHECKING:
    from decision.analysis.results import AnalysisResult
    from decision.journal.journal import Journal

PolicyName = Annotated[str, Argument(metavar="POLICY_NAME", help="The policy's name, or its file or folder.")]
Page = Annotated[Path | None, Option(help="Write the full report to this .html or .json file.")]


def _is_policy(path: Path) -> bool:
    return (path / "policy.yaml").is_file() or (path.suffix in (".yaml", ".yml") and path.is_file())


def _logged_name(journal: "Journal", policy: str) -> str:
    """Other commands take a policy's path, so these do too. A name in the journal comes first."""
    from decision.policy.text.bundle import Bundle
    from decision.policy.text.includes import read_policy

    if any(name == policy for name, _ in journal.versions()) or not _is_policy(Path(policy)):
        return policy
    return read_policy(Bundle.at(Path(policy))).spec.policy


def _present(result: "AnalysisResult", output: Path | None, as_json: bool) -> None:
    from decision.analysis import report
    from decision.cli.terminal import show, show_json

    if output:
        if output.suffix not in (".html", ".htm", ".json"):
            raise BadParameter("its name must end in .html or .json", param_hint="--output")
        report.save(result, output)
    if as_json:
        show_json(result)
    else:
        show(report.sheets(result))


def outcomes(
    file: Annotated[
        Path, Argument(help="A table with a column per outcome, and decision_id, request_id, or subject_id and date.")
    ],
    policy: Annotated[
        str | None, Option(help="The policy whose decisions or past requests to match, by name or path.")
    ] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Load the outcomes of logged decisions from a file. Exits with 1 if some rows could not be stored."""
    from decision.cases.reports.outcome_file import load_outcomes
    from decision.pipeline.decider import Decider
    from decision.policy.text.bundle import Bundle
    from decision.policy.text.includes import read_policy
    from decision.tables.read import read_table

    with opened(store) as journal:
        name = policy and _logged_name(journal, policy)
        unserved = read_policy(Bundle.at(Path(policy))).spec if policy and _is_policy(Path(policy)) else None
        added, problems = load_outcomes(Decider([], journal), read_table(file), name, unserved)
    print(f"Recorded {counted(added, 'new value')}; {counted(len(problems), 'row')} could not be stored")
    for row, cause in list(problems.items())[:20]:
        print(f"data row {row}: {cause}")
    raise typer.Exit(1 if problems else 0)


def export(
    policy: PolicyName,
    output: Annotated[Path, Option(help="The table to write, such as cases.parquet.")],
    outcome: Annotated[
        str | None, Option(help="Keep only the rows and columns needed to train a model of this outcome.")
    ] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Export logged decisions with their mature outcomes."""
    from decision.analysis.export import export
    from decision.analysis.portfolio import load_portfolio
    from decision.tables.write import write_table
    from decision.times import now

    with opened(store) as journal:
        cases = export(load_portfolio(journal, _logged_name(journal, policy), now(), all_inputs=True), outcome)
    write_table(cases, output)
    print(f"Wrote {counted(len(cases), 'case')} to {output}")


def backtest(
    source: Annotated[
        str,
        Argument(
            metavar="POLICY_NAME|FILE", help="A policy's name or path. With --outcome, a file of scores and outcomes."
        ),
    ],
    store: Store = DEFAULT_STORE,
    output: Page = None,
    as_json: AsJson = False,
    period: Annotated[
        Literal["month", "quarter", "year"], Option(help="The length of the periods to compare.")
    ] = "quarter",
    segment: Annotated[
        list[str] | None, Option(help="An input or column to break results down by. May be repeated.")
    ] = None,
    fail_on: Annotated[
        Literal["red", "yellow", "grey"] | None,
        Option(help="Exit with 3 if the overall traffic light is this colour or worse."),
    ] = None,
    outcome: Annotated[str | None, Option(help="For a file: the column of outcomes.")] = None,
    score: Annotated[str, Option(help="For a file: the column of scores.")] = "score",
    positive: Positive = None,
    weight: Weight = None,
    time: Annotated[str | None, Option(help="For a file: the column of decision dates.")] = None,
    after_days: Annotated[float, Option(help="For a file: the days that an outcome takes to mature.")] = 0,
    model: Annotated[
        Path | None, Option(help="For a file: the model that scored it, to test for drift since training.")
    ] = None,
) -> None:
    """Test whether the models and the policy still work."""
    from decision.analysis.backtest import run as analysis
    from decision.analysis.portfolio import load_portfolio
    from decision.analysis.results import SEVERITY
    from decision.models.model import load_model
    from decision.tables.read import read_table
    from decision.times import now

    segments = segment or []
    if outcome is not None:
        result = analysis.backtest_file(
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
            portfolio = load_portfolio(journal, _logged_name(journal, source), now(), segments)
            result = analysis.backtest(portfolio, period, segments)
    _present(result, output, as_json)
    if fail_on and SEVERITY.index(result.light or "grey") >= SEVERITY.index(fail_on):
        raise typer.Exit(3)


def replay(
    policy: PolicyName,
    store: Store = DEFAULT_STORE,
    candidate: Annotated[
        Path | None, Option("--policy", help="A candidate policy to evaluate on the logged decisions.")
    ] = None,
    settings: ParameterChanges = None,
    sweep: Annotated[
        str | None,
        Option(
            metavar="NAME=FROM:TO:STEPS",
            help="Try a range of values for a parameter, or of cutoffs on a model's score.",
        ),
    ] = None,
    output: Page = None,
    as_json: AsJson = False,
) -> None:
    """Run logged decisions again, to check them or to try a change.

    Without --policy, --set or --sweep, each decision runs under the policy version that made it, and the command exits
    with 1 if any result differs.
    """
    from decision.analysis import replay, valuation
    from decision.analysis.portfolio import load_portfolio
    from decision.pipeline.archive import Archive
    from decision.pipeline.policy import Policy
    from decision.policy.text.bundle import Bundle
    from decision.times import now

    changes = parameters(settings)
    with opened(store) as journal:
        policy = _logged_name(journal, policy)
        if not (candidate or changes or sweep):
            _present(result := replay.check(journal, policy), output, as_json)
            raise typer.Exit(1 if result.light == "red" else 0)
        portfolio = load_portfolio(journal, policy, now())

        def chooser(more: dict[str, float]) -> valuation.Chooser:
            base = Bundle.at(candidate) if candidate else journal.bundle(portfolio.version)
            return partial(
                replay.rerun_candidate,
                Archive(journal),
                Policy(Bundle(base.label, base.files, base.folder, {**base.parameters, **changes, **more})),
            )

        if sweep is None:
            result = valuation.what_if(portfolio, chooser({}))
        else:
            name, values = _range(sweep)
            is_score = name in portfolio.spec.models
            result = valuation.sweep(
                portfolio,
                name,
                {each: valuation.cutoff(name, each) if is_score else chooser({name: each}) for each in values},
            )
    _present(result, output, as_json)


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
    """Recalibrate a model to the logged outcomes."""
    from decision.analysis.portfolio import load_portfolio
    from decision.analysis.recalibration import recalibrate
    from decision.times import now

    with opened(store) as journal:
        renewed = recalibrate(load_portfolio(journal, _logged_name(journal, policy), now()), model)
    renewed.save(output)
    print(f"Wrote {output}. The model was {renewed.card.split}.")
