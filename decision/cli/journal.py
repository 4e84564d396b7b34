"""Commands that read and look after the journal."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from decision.cli.options import DEFAULT_STORE, AsJson, Store, opened, operator
from decision.plurals import counted

if TYPE_CHECKING:
    from decision.cases.audit.erasure import Erasure

Subject = Annotated[str, Argument(help="The customer's subject_id.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only say what would be erased.")]


def explain(
    decision_id: Annotated[str, Argument(metavar="ID", help="The id of a logged decision.")],
    store: Store = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Explain a logged decision. This shows its history, its reasons and what would have changed it."""
    from decision.cases import case_record, explanation
    from decision.cli.terminal import show, show_json
    from decision.pipeline.decider import Decider

    with opened(store) as journal:
        decider = Decider([], journal)
        logged = decider.archive.get(decision_id)
        decision = decider.archive.rebuild_decision(logged)
        record = case_record.read_case(decider.archive, logged, decision.source.policy)
    if as_json:
        own = case_record.step_as_data(logged, record) | explanation.as_data(decision)
        show_json(own | vars(decision.explain()) | case_record.as_data(record))
    else:
        show(case_record.as_sheets(record, logged.id))
        show(explanation.as_sheets(decision, with_terms_and_reasons=False))  # its step has shown them
        show(explanation.closeness(decision))


def migrate(store: Store = DEFAULT_STORE) -> None:
    """Create the journal's tables, or bring them up to date. A server does the same when it starts."""
    with opened(store, create=True) as journal:
        print(f"{journal.name} has schema version {journal.schema_version()}")


def backup(
    output: Annotated[Path, Argument(help="The file to write. It must not exist yet.")], store: Store = DEFAULT_STORE
) -> None:
    """Copy a SQLite journal, even while it is in use. For PostgreSQL, use pg_dump."""
    with opened(store) as journal:
        journal.back_up(output)
    print(f"Wrote {output}")


def verify(
    store: Store = DEFAULT_STORE,
    heads: Annotated[
        Path | None,
        Option(help="A file from an earlier --export-heads. Each record in it must still be in the journal."),
    ] = None,
    export_heads: Annotated[
        Path | None, Option(help="If the check passes, write the latest hash of each chain to this JSON file.")
    ] = None,
) -> None:
    """Check that the journal has not been tampered with. Exits with 1 if a record was altered, inserted or removed."""
    from decision.cases.audit.verify import read_heads, verify, write_heads

    with opened(store) as journal:
        verification = verify(journal, read_heads(heads) if heads else {})
    counts = verification.counts
    if verification.faults:
        print(f"FAILED: {counted(counts['faults'], 'fault')} in {journal.name}", *verification.faults, sep="\n")
        raise typer.Exit(1)
    print(
        f"ok: {counted(counts['decisions'], 'decision')} ({counts['erased']:,} erased), "
        f"{counted(counts['outcomes'], 'outcome')}, {counted(counts['events'], 'event')} "
        f"and {counted(counts['acts'], 'audit event')}, in {counted(len(verification.heads), 'hash chain')}"
    )
    if export_heads:
        write_heads(verification.heads, export_heads)


def acts(store: Store = DEFAULT_STORE) -> None:
    """Print the audit log as JSON Lines. It lists activations, outages, legal holds and erasures, oldest first."""
    import json

    from decision.times import to_datetime

    with opened(store) as journal:
        for act in journal.acts():
            print(
                json.dumps(
                    {"time": to_datetime(act.time).isoformat(), "kind": act.kind, "who": act.who}
                    | json.loads(act.detail)
                )
            )


def hold(
    subject: Subject,
    why: Annotated[str, Option(help="The reason, such as a case number. It is never erased, so leave out names.")],
    release: Annotated[bool, Option("--release", help="End the hold.")] = False,
    store: Store = DEFAULT_STORE,
) -> None:
    """Place a legal hold on a customer's data. Nothing of theirs is erased or pruned until the hold is released."""
    from decision.cases.audit.retention import set_hold

    with opened(store) as journal:
        changed = set_hold(journal, subject, operator(), why, release)
    if release and not changed:
        sys.exit("error: that subject is not under a legal hold")
    print("The hold is released" if release else "The hold is placed" if changed else "There is a hold already")


def erase(
    subject: Annotated[str, Argument(help="The customer's subject_id, or with --id, the id itself.")],
    store: Store = DEFAULT_STORE,
    id_name: Annotated[
        str | None, Option("--id", metavar="NAME", help="Erase the list entries of an id of this name, such as card.")
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Erase a customer's personal data. Exits with 1 if a retention period or a legal hold prevents part of it."""
    from decision.cases.audit.erasure import erase, erase_id

    with opened(store) as journal:
        who = operator()
        result = erase_id(journal, id_name, subject, who, dry_run) if id_name else erase(journal, subject, who, dry_run)
    _report(result, dry_run, as_json)
    raise typer.Exit(1 if result.kept else 0)


def prune(
    older_than: Annotated[
        float,
        Option(
            min=0,
            max=36_500,
            metavar="DAYS",
            help="Erase decisions that were logged, and events that happened, more than this many days ago.",
        ),
    ],
    store: Store = DEFAULT_STORE,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Erase the personal data of old decisions. Data under a policy's retention period or a legal hold is kept."""
    from decision.cases.audit.erasure import prune

    with opened(store) as journal:
        _report(prune(journal, older_than, operator(), dry_run), dry_run, as_json)


def _report(result: "Erasure", dry_run: bool, as_json: bool) -> None:
    from decision.cli.terminal import show_json

    if as_json:
        return show_json(result)
    verb = "Would erase" if dry_run else "Erased"
    print(f"{verb} {counted(result.decisions, 'decision')} and {counted(result.events, 'event')}")
    if result.pseudonymised:
        print(f"Kept {counted(result.pseudonymised, 'event')} under a pseudonym, for limits, opt-outs or lists")
    for why, count in result.kept.items():
        print(f"Kept {count:,}: {why}")
    return None
