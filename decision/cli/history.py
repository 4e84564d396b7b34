"""Commands for events, lists and the history values that come of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from decision.cli.options import DEFAULT_STORE, PolicyPath, Store, listed, opened, operator
from decision.plurals import counted

if TYPE_CHECKING:
    from decision.cases.reports.event_kinds import EventKinds
    from decision.journal.journal import Journal
    from decision.tables.table import Table

ReadingPolicy = Annotated[
    Path | None, Option("--policy", help="A policy that reads these events, if it has not been served yet.")
]


def _kinds(journal: "Journal", policy: Path | None, more: str = "") -> "EventKinds":
    from decision.cases.reports.event_kinds import EventKinds, stored_policies
    from decision.policy.names import Namespace
    from decision.policy.text.bundle import Bundle

    named = [Namespace.of(Bundle.at(policy))] if policy else []
    return EventKinds([*stored_policies(journal), *named], listed(more))


def events(
    file: Annotated[
        Path,
        Argument(
            help="A table with subject_id, kind and time, or one of past requests as `decision features` reads it."
        ),
    ],
    store: Store = DEFAULT_STORE,
    policy: ReadingPolicy = None,
    kinds: Annotated[str, Option(metavar="A,B", help="Kinds of event in the file that no policy reads yet.")] = "",
) -> None:
    """Load past events, such as calls or transactions, into the journal. Loading a file again adds nothing."""
    from decision.cases.reports.event_file import load_events, unused_columns
    from decision.pipeline.decider import Decider
    from decision.tables.read import read_table

    table = read_table(file)
    if table.find("kind") is None and table.find("as_of") is not None:
        _load_past_requests(table, store, policy)
        return
    with opened(store, create=True) as journal:
        known = _kinds(journal, policy, kinds)
        added = load_events(Decider([], journal), table, known, operator())
    there = len(table.frame) - added
    print(f"Added {counted(added, 'event')} to {journal.name}; {counted(there, 'was', 'were')} there already")
    if unused := unused_columns(table, known):
        print(f"No policy declares these columns as ids or values, so they were not stored: {', '.join(unused)}")


def _load_past_requests(table: "Table", store: str, policy: Path | None) -> None:
    from decision.batches.past_events import load_past_requests
    from decision.policy.names import Namespace
    from decision.policy.text.bundle import Bundle

    if policy is None:
        raise BadParameter(
            "a file of past requests needs the policy that says which events they add", param_hint="--policy"
        )
    names = Namespace.of(Bundle.at(policy))
    with opened(store, create=True) as journal:
        added, outcomes = load_past_requests(journal, names, table, operator())
    print(f"Added {counted(added, 'past request')} and {counted(outcomes, 'report')} of outcomes to {journal.name}")
    if skipped := len(table.frame) - added:
        print(f"{counted(skipped, 'request was', 'requests were')} there already, or added no event")


def list_(
    name: Annotated[str, Argument(help="The list, as a policy's history names it under `listed`.")],
    add: Annotated[Path | None, Option(help="A table of ids to put on the list.")] = None,
    remove: Annotated[Path | None, Option(help="A table of ids to take off the list.")] = None,
    find: Annotated[str | None, Option(metavar="ID", help="Show who added or removed this id, and when.")] = None,
    output: Annotated[Path | None, Option(help="Write the whole list to this table.")] = None,
    store: Store = DEFAULT_STORE,
    policy: ReadingPolicy = None,
) -> None:
    """Change or read a block or allow list. A server sees a change at once."""
    from decision.cases.reports import lists
    from decision.pipeline.decider import Decider
    from decision.tables.read import read_table
    from decision.tables.write import write_table
    from decision.times import to_datetime

    if not (add or remove or find or output):
        raise BadParameter("give at least one of --add, --remove, --find and --output")
    with opened(store, create=bool(add)) as journal:
        kinds = _kinds(journal, policy)
        for file, is_removal in ((remove, True), (add, False)):
            if file:
                count, absent = lists.change_list(
                    Decider([], journal), name, read_table(file), is_removal, kinds, operator()
                )
                print(f"{'Removed' if is_removal else 'Added'} {counted(count, 'id')}")
                if absent:
                    print(f"{counted(len(absent), 'id was', 'ids were')} not on the list: {', '.join(absent[:10])}")
        if find:
            changes = lists.changes_to(journal, name, kinds, find)
            for event in changes:
                what = event.kind.removeprefix(f"{name}_")
                print(
                    f"{to_datetime(event.time):%Y-%m-%d %H:%M:%S} UTC: {what} by {event.caller or 'an unnamed caller'}"
                )
            if not changes:
                print("That id has never been on the list")
        if output:
            members = lists.members(journal, name, kinds)
            write_table(members, output)
            print(f"Wrote {counted(len(members), 'id')} to {output}")


def features(
    policy: PolicyPath,
    data: Annotated[Path, Argument(help="A table of past requests, with subject_id, as_of and the inputs.")],
    output: Annotated[Path, Option(help="The table to write: .csv, .parquet or .jsonl.")],
    events: Annotated[Path | None, Option(help="A table of other events, as `decision events` reads it.")] = None,
    values: Annotated[str, Option(metavar="A,B", help="The policy's values to add as well.")] = "",
    outcome: Annotated[
        str | None, Option(help="Keep only the rows and columns needed to train a model of this outcome.")
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Write only the rows from this time on.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Write only the rows before this time.")] = None,
    subject: Annotated[str | None, Option(metavar="COLUMN", help="The customers' ids, if not subject_id.")] = None,
    account: Annotated[str | None, Option(metavar="COLUMN", help="The accounts' ids, if not account_id.")] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="The rows' times, if not as_of.")] = None,
) -> None:
    """Add each row's history values to a file of past requests, as they stood at the time."""
    from decision.batches.features import features
    from decision.tables.write import write_table

    if output.resolve() in (data.resolve(), events and events.resolve()):
        raise BadParameter("it would replace a file that is read: give it another name", param_hint="--output")
    table = features(
        policy,
        data,
        events=events,
        values=listed(values),
        outcome=outcome,
        since=since,
        until=until,
        subject=subject,
        account=account,
        time=time,
    )
    write_table(table, output)
    print(f"Wrote {counted(len(table), 'row')} to {output}")
