"""Commands that run the service or read its journal."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, AsJson, PolicyPaths, Store


def demo(
    directory: Annotated[Path | None, Option(help="A new folder for its files. By default, a temporary one.")] = None,
) -> None:
    """Train on real loans, serve, decide, record outcomes and backtest."""
    from decision.cli.terminal import show
    from decision.demo.run import run

    show(run(directory))


def serve(
    paths: PolicyPaths,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Port 0 takes a free one.")] = "127.0.0.1:50051",
    store: Store = DEFAULT_STORE,
) -> None:
    """Serve policies over gRPC. Each must pass its own tests first."""
    from decision.runtime.experiment import without_variants
    from decision.runtime.policy import find_policies
    from decision.runtime.policy_tests import load_tested
    from decision.service.server import serve

    policies = without_variants([load_tested(path) for path in find_policies(paths)])
    names = ", ".join(policy.name for policy in policies)
    serve(policies, listen, store, lambda address: print(f"Serving {names} on {address}", flush=True))


def events(
    file: Annotated[Path, Argument(help="Columns: subject_id, kind, time; perhaps account_id, amount, event_id.")],
    store: Store = DEFAULT_STORE,
    kinds: Annotated[str, Option(metavar="A,B", help="Kinds of your own that the file holds.")] = "",
) -> None:
    """Load existing history. Loading a file again adds nothing."""
    from decision.journal.journal import Journal
    from decision.runtime.decider import Decider
    from decision.runtime.event_file import load_events
    from decision.tables.read import read_table

    table = read_table(file)
    with closing(Journal(store)) as journal:
        added = load_events(Decider([], journal), table, [kind.strip() for kind in kinds.split(",") if kind.strip()])
    print(f"Added {added:,} events to {journal.name}; {len(table.frame) - added:,} were there already")


def explain(
    decision_id: Annotated[str, Argument(metavar="ID")], store: Store = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """Explain a logged decision, and say how close it was."""
    from decision.cli.terminal import show, show_json
    from decision.journal.journal import Journal
    from decision.runtime import explanation
    from decision.runtime.decider import Decider

    with closing(Journal(store, create=False)) as journal:
        decider = Decider([], journal)
        logged = decider.archive.get(decision_id)
        decision = decider.revive(logged)
    decision.reasons = logged.payload.reasons  # as the customer was given them
    if as_json:
        show_json(explanation.as_data(decision) | vars(decision.explain()))
    else:
        show([*explanation.as_sheets(decision), *explanation.closeness(decision.explain())])
