"""The command that decides a whole file."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, AsJson, PolicyPath, Settings, Store, parameters


def batch(
    policy: PolicyPath,
    data: Annotated[Path, Argument(help="CSV (also .gz), Parquet, JSON Lines or xlsx, with a row an account.")],
    output: Annotated[Path, Option(help="The table to write: .csv, .parquet or .jsonl.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Log and reserve nothing. History is still read.")] = False,
    store: Store = DEFAULT_STORE,
    run: Annotated[str | None, Option(help="A name, such as the date. No row is decided twice under one name.")] = None,
    as_of: Annotated[str | None, Option(metavar="TIME", help="The time to decide for. By default, now.")] = None,
    subject: Annotated[str | None, Option(metavar="COLUMN", help="The person's id, if not subject_id.")] = None,
    account: Annotated[str | None, Option(metavar="COLUMN", help="The account's id, if not account_id.")] = None,
    with_inputs: Annotated[bool, Option("--with-inputs", help="Copy the inputs to the output too.")] = False,
    settings: Settings = None,
    workers: Annotated[int | None, Option(min=1, help="By default, one a core.")] = None,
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
    if is_unused and loaded.horizons:
        print(f"There is no {store} yet, so nobody has a history", file=sys.stderr)
    if as_json:
        show_json(summary)
    else:
        show(summary.sheets())
    raise typer.Exit(0 if summary.is_clean else 1)
