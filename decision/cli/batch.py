"""The command that decides a whole file."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, AsJson, ParameterChanges, PolicyPath, Store, parameters


def batch(
    policy: PolicyPath,
    data: Annotated[
        Path, Argument(help="A CSV (also .gz), Parquet, JSON Lines or xlsx file with one row per account.")
    ],
    output: Annotated[Path, Option(help="The table to write: .csv, .parquet or .jsonl.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Do not log decisions or reserve contacts. History is still read.")
    ] = False,
    store: Store = DEFAULT_STORE,
    run: Annotated[
        str | None, Option(help="A name for this run, such as the date. A run never decides a row twice.")
    ] = None,
    as_of: Annotated[str | None, Option(metavar="TIME", help="The time to decide for. By default, now.")] = None,
    subject: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of customer ids. By default, subject_id.")
    ] = None,
    account: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of account ids. By default, account_id.")
    ] = None,
    with_inputs: Annotated[bool, Option("--with-inputs", help="Copy the inputs to the output too.")] = False,
    settings: ParameterChanges = None,
    workers: Annotated[int | None, Option(min=1, help="The number of workers. By default, one per core.")] = None,
    as_json: AsJson = False,
) -> None:
    """Decide every row of a file, within the policy's limits.

    Run it again to resume after an interruption. Exits with 1 if a row failed or a limit was missed.
    """
    from decision.authoring.policy_tests import load_tested
    from decision.batches.files import batch
    from decision.cli.terminal import progress_bar, show, show_json
    from decision.pipeline.policy import load

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the draft is removed
    loaded = load(policy, parameters(settings)) if dry_run or settings else load_tested(policy)
    is_unused = dry_run and store == DEFAULT_STORE and not Path(store).exists()
    with progress_bar("Deciding") as on_progress:
        summary = batch(
            loaded,
            data,
            output,
            store=None if is_unused else store,
            dry_run=dry_run,
            run=run,
            as_of=as_of,
            subject=subject,
            account=account,
            with_inputs=with_inputs,
            workers=workers,
            on_progress=on_progress,
        )
    if is_unused and loaded.definition.history:
        print(f"There is no {store} yet, so the only history was that of the file's own rows.", file=sys.stderr)
    if as_json:
        show_json(summary)
    else:
        show(summary.sheets())
    raise typer.Exit(0 if summary.is_clean else 1)
