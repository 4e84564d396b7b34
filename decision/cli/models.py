"""Commands that make and use model files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from decision.errors import DataError

Data = Annotated[Path, Argument(help="A CSV (also .gz), Parquet or JSON Lines file.")]


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def train(
    data: Data,
    target: Annotated[str, Option(help="The column to predict.")],
    output: Annotated[Path, Option(help="The model file to write.")],
    kind: Annotated[str, Option(help="scorecard or boosted.")] = "boosted",
    positive: Annotated[str | None, Option(help="The target's value for the event, such as bad.")] = None,
    exclude: Annotated[str, Option(metavar="A,B", help="Columns not to learn from.")] = "",
    categories: Annotated[str, Option(metavar="A,B", help="Columns of numbers that are really codes.")] = "",
    weight: Annotated[str | None, Option(help="A column of sample weights.")] = None,
    population_rate: Annotated[float | None, Option(help="The true event rate, if the data were sampled.")] = None,
    seed: int = 0,
) -> None:
    """Fit a calibrated model to a table."""
    from decision.cli.terminal import progress_bar
    from decision.training.train import train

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
            seed=seed,
            progress=progress,
        )
    model.save(output)
    print(
        *model.training["notes"],
        f"AUC on rows not fitted on: {model.training['auc']['value']:.4f}",
        f"Wrote {output}",
        sep="\n",
    )


def score(
    model: Annotated[Path, Argument(help="A model file.")],
    data: Data,
    output: Annotated[Path, Option(help="The table to write: .csv, .csv.gz, .parquet or .jsonl.")],
) -> None:
    """Copy a table and add the column `score`."""
    from decision.runtime.scoring import score
    from decision.tables.read import read_table
    from decision.tables.write import write_table

    table = read_table(data)
    if "score" in table.frame.columns:
        raise DataError(f"{data} already has a column 'score', which would be lost: rename it first")
    write_table(table.frame.with_columns(score=score(model, table)), output)
    print(f"Scored {len(table.frame):,} rows into {output}")
