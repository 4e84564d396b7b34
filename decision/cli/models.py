"""Commands that make and use model files."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from decision.cli.options import AsJson, listed
from decision.errors import DataError, suggest
from decision.plurals import counted

Data = Annotated[Path, Argument(help="A CSV (also .gz), Parquet, JSON Lines or xlsx file.")]
ModelFile = Annotated[Path, Argument(help="A model file.")]
Output = Annotated[Path, Option(help="The model file to write.")]
Positive = Annotated[str | None, Option(help="The value of the outcome that counts as the event, such as bad.")]
Exclude = Annotated[str, Option(metavar="A,B", help="Columns to leave out of the model.")]
Categories = Annotated[str, Option(metavar="A,B", help="Numeric columns to treat as categories, such as branch codes.")]
Weight = Annotated[str | None, Option(help="A column of sample weights.")]
PopulationRate = Annotated[float | None, Option(help="The event rate in the population, if the sample's rate differs.")]
Time = Annotated[
    str | None, Option(help="A column of dates or years. The latest 20% of rows become an out-of-time test set.")
]
TestFrom = Annotated[str | None, Option(help="With --time, start the test set at this date or year instead.")]
Seed = Annotated[int, Option(help="The random seed.")]


def _numbers(text: str, option: str) -> list[float]:
    try:
        return list(map(float, listed(text)))
    except ValueError:
        raise BadParameter("give numbers separated by commas", param_hint=option) from None


def _refuse_to_overwrite(source: Path, output: Path | None) -> None:
    if output and output.resolve() == source.resolve():
        raise DataError(f"--output would overwrite {source}")


def train(
    data: Data,
    output: Output,
    target: Annotated[str | None, Option(help="The column to predict. An anomaly model needs none.")] = None,
    kind: Annotated[
        str, Option(help="The kind of model: scorecard, boosted, bayesnet, lgd, ccf, regression, uplift or anomaly.")
    ] = "boosted",
    positive: Positive = None,
    exclude: Exclude = "",
    categories: Categories = "",
    weight: Weight = None,
    population_rate: PopulationRate = None,
    time: Time = None,
    test_from: TestFrom = None,
    increasing: Annotated[str, Option(metavar="A,B", help="The score never falls as these columns rise.")] = "",
    decreasing: Annotated[str, Option(metavar="A,B", help="The score never rises as these columns rise.")] = "",
    special: Annotated[
        str, Option(metavar="96,98", help="For a scorecard: special values that get bins of their own.")
    ] = "",
    field_share: Annotated[
        float | None,
        Option(
            help="For a bayesnet: keep the fields that hold this share of the mutual information (T_pf). [default: 0.95]"
        ),
    ] = None,
    arc_share: Annotated[
        float | None,
        Option(
            help="For a bayesnet: keep the arcs that hold this share of the mutual information (T_ff). [default: 0.4]"
        ),
    ] = None,
    window: Annotated[int, Option(help="Also learn from this many earlier records of each account.")] = 0,
    account: Annotated[str | None, Option(help="With --window, the column of account ids.")] = None,
    drawn: Annotated[
        str | None, Option(help="For ccf: the column of drawn amounts. The target is then the EAD.")
    ] = None,
    limit: Annotated[str | None, Option(help="For ccf: the column of credit limits.")] = None,
    arm: Annotated[
        str | None, Option(help="For uplift: the column with each row's randomly assigned treatment.")
    ] = None,
    control: Annotated[str | None, Option(help="For uplift: the value of --arm that marks the control group.")] = None,
    seed: Seed = 0,
) -> None:
    """Train and calibrate a model, and show how well it performs."""
    from decision.cli.terminal import progress_bar, show
    from decision.training.card import summary
    from decision.training.train import train

    _refuse_to_overwrite(data, output)
    with progress_bar("Training") as progress:
        model = train(
            data,
            target,
            kind,
            positive=positive,
            exclude=listed(exclude),
            categories=listed(categories),
            weight=weight,
            population_rate=population_rate,
            time=time,
            test_from=test_from,
            monotone=dict.fromkeys(listed(increasing), 1) | dict.fromkeys(listed(decreasing), -1),
            special=_numbers(special, "--special"),
            field_share=field_share,
            arc_share=arc_share,
            window=window,
            account=account,
            drawn=drawn,
            limit=limit,
            arm=arm,
            control=control,
            seed=seed,
            progress=progress,
        )
    model.save(output)
    show([summary(model)])
    print(f"Wrote {output}. Run `decision card` on it to see its calibration, features and limitations.")


def card(
    model: ModelFile,
    points: Annotated[Path | None, Option(help="Write a scorecard's points table to this file.")] = None,
    bif: Annotated[Path | None, Option(help="Write a Bayesian network to this BIF file.")] = None,
) -> None:
    """Describe a model. Its card shows its data, validation, metrics, features and limitations."""
    from decision.cli.terminal import show
    from decision.models.model import load_model
    from decision.tables.write import write_table
    from decision.training.card import sheets
    from decision.training.importers.points_table import points_table
    from decision.training.to_pgmpy import save_bif

    loaded = load_model(model)
    if points:
        write_table(points_table(loaded), points)
    if bif:
        save_bif(loaded, bif)
    show(sheets(loaded))


def compare(
    data: Data,
    target: Annotated[str, Option(help="The column to predict.")],
    positive: Positive = None,
    exclude: Exclude = "",
    categories: Categories = "",
    weight: Weight = None,
    population_rate: PopulationRate = None,
    time: Time = None,
    test_from: TestFrom = None,
    costs: Annotated[
        str,
        Option(
            metavar="FP,FN[,TP]",
            help="The costs of a false positive, a false negative and optionally a true positive, as columns or numbers.",
        ),
    ] = "",
    candidates: Annotated[
        str, Option(metavar="A,B", help="Fit only these candidates, such as scorecard,boosted.")
    ] = "",
    output: Annotated[Path | None, Option(help="Write the model with the best AUC to this file.")] = None,
    keep: Annotated[str | None, Option(help="With --output, write this candidate instead of the best.")] = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Compare twelve kinds of classifier on your data. All use the same training and test rows."""
    from decision.cli.terminal import progress_bar, show, show_json
    from decision.training.compare import compare, sheets

    _refuse_to_overwrite(data, output)
    with progress_bar("Comparing") as progress:
        comparison, models = compare(
            data,
            target,
            listed(candidates),
            listed(costs),
            positive=positive,
            exclude=listed(exclude),
            categories=listed(categories),
            weight=weight,
            population_rate=population_rate,
            time=time,
            test_from=test_from,
            seed=seed,
            progress=progress,
        )
    if as_json:
        show_json(comparison)
    else:
        show(sheets(comparison))
    if output:
        name = keep or comparison.entries[0].name
        if name not in models:
            raise DataError(f"no candidate '{name}' was fitted{suggest(name, models)}")
        models[name].save(output)
        print(f"Wrote {name} to {output}", file=sys.stderr)


def import_(
    source: Annotated[
        Path, Argument(help="A LightGBM, XGBoost, ONNX or pickled scikit-learn file, or a points table.")
    ],
    output: Output,
    features: Annotated[str, Option(metavar="A,B", help="Names for the features, in order.")] = "",
    positive: Positive = None,
    sample: Annotated[
        Path | None, Option(help="A table of typical rows, on which the scores must also match the original's.")
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Allow a pickle file. Opening one can run any code.")
    ] = False,
    scale: Annotated[
        str,
        Option(
            metavar="POINTS,ODDS,DOUBLE",
            help="A points table's base score, its good:bad odds, and the points to double the odds.",
        ),
    ] = "600,50,20",
) -> None:
    """Import a model that was trained elsewhere. The import is refused unless it reproduces the original's scores."""
    from decision.cli.terminal import show
    from decision.training.card import summary
    from decision.training.importers.dispatch import import_model

    _refuse_to_overwrite(source, output)
    match _numbers(scale, "--scale"):
        case [points, odds, to_double]:
            model = import_model(source, listed(features), positive, sample, allow_pickle, (points, odds, to_double))
        case _:
            raise BadParameter("three numbers are needed, such as 600,50,20", param_hint="--scale")
    model.save(output)
    show([summary(model)])
    print(f"Wrote {output}, which reads {', '.join(feature.name for feature in model.features)}")


def score(
    model: ModelFile,
    data: Data,
    output: Annotated[Path, Option(help="The table to write: .csv, .csv.gz, .parquet or .jsonl.")],
    grades: Annotated[bool, Option("--grades", help="Also add a scorecard's points and rating grade.")] = False,
) -> None:
    """Score a table with a model. The output is a copy with the column `score` added."""
    from decision.models.model import load_model
    from decision.tables.read import read_table
    from decision.tables.write import write_table
    from decision.training.scoring import score_columns

    table = read_table(data)
    added, notes = score_columns(load_model(model), table, grades)
    for name in set(added.columns) & set(table.frame.columns):
        raise DataError(f"{data} already has a column '{name}', which would be lost: rename it first")
    write_table(table.frame.hstack(added), output)
    print(*notes, f"Scored {counted(len(added), 'row')} into {output}", sep="\n")
