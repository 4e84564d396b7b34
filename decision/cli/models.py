"""Commands that make and use model files."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from decision.cli.options import AsJson
from decision.errors import DataError, suggest

Data = Annotated[Path, Argument(help="A CSV (also .gz), Parquet, JSON Lines or xlsx file.")]
ModelFile = Annotated[Path, Argument(help="A model file.")]
Output = Annotated[Path, Option(help="The model file to write.")]
Positive = Annotated[str | None, Option(help="The value that means the event, such as bad.")]
Exclude = Annotated[str, Option(metavar="A,B", help="Columns not to learn from.")]
Categories = Annotated[str, Option(metavar="A,B", help="Columns of numbers that are really codes.")]
Weight = Annotated[str | None, Option(help="A column of sample weights.")]
PopulationRate = Annotated[float | None, Option(help="The true event rate, if the data were undersampled.")]
Time = Annotated[str | None, Option(help="A column of dates or years. The latest fifth is held out to test on.")]
TestFrom = Annotated[str | None, Option(help="Hold out the rows from this time on instead.")]


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _numbers(listed: str, option: str) -> list[float]:
    try:
        return list(map(float, _names(listed)))
    except ValueError:
        raise BadParameter("numbers are needed, with commas between", param_hint=option) from None


def _spare(source: Path, output: Path | None) -> None:
    if output and output.resolve() == source.resolve():
        raise DataError(f"--output would overwrite {source}")


def train(
    data: Data,
    output: Output,
    target: Annotated[str | None, Option(help="The column to predict. Optional for anomaly.")] = None,
    kind: Annotated[
        str, Option(help="scorecard, boosted, bayesnet, lgd, ccf, regression, uplift or anomaly.")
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
    special: Annotated[str, Option(metavar="96,98", help="scorecard: codes that get bins of their own.")] = "",
    field_share: Annotated[float | None, Option(help="bayesnet: APRI's T_pf. [default: 0.95]")] = None,
    arc_share: Annotated[float | None, Option(help="bayesnet: APRI's T_ff. [default: 0.4]")] = None,
    window: Annotated[int, Option(help="Also learn from this many earlier records of each account.")] = 0,
    account: Annotated[str | None, Option(help="The column that ties an account's records together.")] = None,
    drawn: Annotated[str | None, Option(help="ccf: the drawn amount. The target is then the EAD.")] = None,
    limit: Annotated[str | None, Option(help="ccf: the credit limit.")] = None,
    arm: Annotated[str | None, Option(help="uplift: the column with each row's randomised arm.")] = None,
    control: Annotated[str | None, Option(help="uplift: the untreated arm.")] = None,
    seed: int = 0,
) -> None:
    """Fit a calibrated model to a table, and print the head of its card."""
    from decision.cli.terminal import progress_bar, show
    from decision.training.card import summary
    from decision.training.train import train

    _spare(data, output)
    with progress_bar("Training") as progress:
        model = train(
            data,
            target,
            kind,
            positive=positive,
            exclude=_names(exclude),
            categories=_names(categories),
            weight=weight,
            population_rate=population_rate,
            time=time,
            test_from=test_from,
            monotone=dict.fromkeys(_names(increasing), 1) | dict.fromkeys(_names(decreasing), -1),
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
    print(f"Wrote {output}. `decision card` shows the rest of its card.")


def card(
    model: ModelFile,
    points: Annotated[Path | None, Option(help="Write a scorecard's points table to this file.")] = None,
    bif: Annotated[Path | None, Option(help="Write a Bayesian network to this BIF file.")] = None,
) -> None:
    """Print a model's card: its data, split, metrics, features and limits."""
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
        str, Option(metavar="FP,FN[,TP]", help="Columns or numbers: a false alarm, a miss, a catch.")
    ] = "",
    candidates: Annotated[str, Option(metavar="A,B", help="Only these.")] = "",
    output: Annotated[Path | None, Option(help="Write the model with the best AUC to this file.")] = None,
    keep: Annotated[str | None, Option(help="Write this candidate instead.")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Fit twelve kinds of classifier on one split, and say which is best and by how much."""
    from decision.cli.terminal import progress_bar, show, show_json
    from decision.training.compare import compare, sheets

    _spare(data, output)
    with progress_bar("Comparing") as progress:
        comparison, models = compare(
            data,
            target,
            _names(candidates),
            _names(costs),
            positive=positive,
            exclude=_names(exclude),
            categories=_names(categories),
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
    sample: Annotated[Path | None, Option(help="A table whose rows are checked against the library too.")] = None,
    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Open a pickle, which can run any code.")] = False,
    scale: Annotated[str, Option(metavar="POINTS,ODDS,DOUBLE", help="A points table's scale.")] = "600,50,20",
) -> None:
    """Turn a model that you have into a model file. It is refused unless its scores match."""
    from decision.cli.terminal import show
    from decision.training.card import summary
    from decision.training.importers.dispatch import import_model

    _spare(source, output)
    match _numbers(scale, "--scale"):
        case [points, odds, to_double]:
            model = import_model(source, _names(features), positive, sample, allow_pickle, (points, odds, to_double))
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
    """Copy a table and add the column `score`."""
    from decision.models.model import load_model
    from decision.tables.read import read_table
    from decision.tables.write import write_table
    from decision.training.scoring import score_columns

    table = read_table(data)
    added, notes = score_columns(load_model(model), table, grades)
    for name in set(added.columns) & set(table.frame.columns):
        raise DataError(f"{data} already has a column '{name}', which would be lost: rename it first")
    write_table(table.frame.hstack(added), output)
    print(*notes, f"Scored {len(added):,} rows into {output}", sep="\n")
