"""Checks every record against the hash chains, while servers may still be writing."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from heapq import merge
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from decision.cases.audit.erasure import ERASURES, tally
from decision.errors import DataError
from decision.files import read_text, replacing
from decision.garbage import rarely_collected
from decision.ids import stored_id
from decision.journal.journal import EVENT_COLUMNS, Journal
from decision.journal.payload import unpack_payload
from decision.journal.records import ENVELOPE, AuditEvent, Event, Outcome, next_link, override_key, salted_digest
from decision.pipeline.requests import Request, run_prefix

_MOST_SHOWN = 100
_ENTRIES = {"decisions": ENVELOPE, "outcomes": ("decision_id", "number", "digest"), "acts": AuditEvent._fields}
_EVENT_TABLES = ("events", "former_events")


class Head(msgspec.Struct, frozen=True):
    """The end of one writer's chain. Kept elsewhere, it shows if that chain is ever cut short or rewritten."""

    commits: int
    chain: str


@dataclass
class Verification:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)  # the first hundred
    heads: dict[str, Head] = field(default_factory=dict)


def read_heads(path: Path) -> dict[str, Head]:
    try:
        return msgspec.json.decode(read_text(path, DataError), type=dict[str, Head])
    except msgspec.DecodeError as error:
        raise DataError(f"{path} does not hold exported heads: {error}") from None


def write_heads(heads: Mapping[str, Head], path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(heads)))


@rarely_collected()
def verify(journal: Journal, earlier: Mapping[str, Head]) -> Verification:
    verdict = Verification()
    for check in (
        _chains(journal, verdict, earlier),
        _payloads(journal, verdict),
        _outcomes(journal),
        _former_events(journal),
        _successors(journal),
        _policies(journal),
    ):
        for fault in check:
            verdict.counts["faults"] += 1
            verdict.faults += [fault][: _MOST_SHOWN - len(verdict.faults)]
    return verdict


def _chains(journal: Journal, verdict: Verification, earlier: Mapping[str, Head]) -> Iterator[str]:
    store = journal.store
    # What is committed from here on may show in one table and not yet in another, so it is left for the next time.
    ends = dict(store.execute("SELECT writer, max(number) FROM commits GROUP BY writer"))

    def rows(table: str, number: str, columns: tuple[str, ...]) -> Iterator[tuple[str, int, str, Any]]:
        query = f"SELECT coalesce(writer, ''), coalesce({number}, 0), {', '.join(columns)} FROM {table} ORDER BY 1, 2"
        return ((str(row[0]), row[1] if type(row[1]) is int else 0, table, row[2:]) for row in store.stream(query))

    streams = [rows("commits", "number", ("records", "chain"))]
    streams += [rows(table, "commit_number", columns) for table, columns in _ENTRIES.items()]
    streams.append(_event_entries(journal))
    later, unmatched = set(), dict(earlier)
    for (writer, number), group in groupby(merge(*streams, key=lambda row: row[:2]), lambda row: row[:2]):
        found: dict[str, list[Any]] = {table: [] for table in ("commits", *_ENTRIES, *_EVENT_TABLES)}
        for _, _, table, row in group:
            found[table].append(row)
        if number > ends.get(writer, 0):
            later.add((writer, number))
            continue
        entries = [row for table in (*_ENTRIES, *_EVENT_TABLES) for row in found[table]]
        name, before = f"commit {number} of writer {writer}", verdict.heads.get(writer, Head(0, ""))
        named = _named(found)
        if not found["commits"]:
            yield f"{name} does not exist, but records claim it: {named}"
            continue
        (count, chain), decisions = found["commits"][0], len(found["decisions"])
        verdict.heads[writer] = head = Head(number, chain.hex() if type(chain) is bytes else "")
        verdict.counts.update({table: len(each) for table, each in found.items()})
        if number != before.commits + 1:
            yield f"commits {before.commits + 1} to {number - 1} of writer {writer} were removed"
        elif decisions != count:
            how = "inserted" if decisions > count else "removed"
            yield f"{name} had {count} decisions and now has {decisions}: some were {how}"
        elif _link_or_none(before, entries) != chain:
            yield f"{name} does not match its hash, so a record was altered, inserted or removed: {named}"
        if unmatched.get(writer) == head:
            del unmatched[writer]
    now_ends = dict(store.execute("SELECT writer, max(number) FROM commits GROUP BY writer"))
    for writer, number in sorted(later):
        if number > now_ends.get(writer, 0):
            yield f"commit {number} of writer {writer} does not exist, but records claim it"
    for writer, head in unmatched.items():
        yield f"the exported head of writer {writer}, at commit {head.commits}, is gone: its chain was cut short or rewritten"


def _event_entries(journal: Journal) -> Iterator[tuple[str, int, str, Any]]:
    """In one query, as an event that changes moves from one table to the other."""
    link = "coalesce(writer, ''), coalesce(commit_number, 0), replaces"
    query = (
        f"SELECT {link}, NULL, salt, {EVENT_COLUMNS} FROM events UNION ALL "
        f"SELECT {link}, digest, NULL{', NULL' * len(Event._fields)} FROM former_events ORDER BY 1, 2"
    )
    for writer, number, replaces, digest, salt, *event in journal.store.stream(query):
        table = "events" if digest is None else "former_events"
        if digest is None:
            digest = salted_digest(event, salt if type(salt) is bytes else b"")
        yield str(writer), number if type(number) is int else 0, table, (digest, replaces)


def _named(found: dict[str, list[Any]]) -> str:
    """What a commit holds, for a message."""
    ids = [str(row[0]) for table in _ENTRIES for row in found[table]]
    if not ids:
        return f"it now holds {sum(len(found[table]) for table in _EVENT_TABLES)} events and nothing else"
    return ", ".join(ids if len(ids) <= 3 else [*ids[:3], "..."])


def _former_events(journal: Journal) -> Iterator[str]:
    """An event may leave its table only for a changed one, or by an erasure. Either names it in the chain."""
    query = (
        "SELECT digest FROM former_events WHERE length(digest) > 0 "
        "EXCEPT SELECT replaces FROM events EXCEPT SELECT replaces FROM former_events"
    )
    for _ in journal.store.stream(query):
        yield "an event was removed, and no change or erasure is logged for it"


def _successors(journal: Journal) -> Iterator[str]:
    listed = "SELECT previous_id, id FROM successors"
    made = "SELECT previous_id, min(id) FROM decisions WHERE previous_id IS NOT NULL GROUP BY previous_id"
    for first, second in ((listed, made), (made, listed)):
        for previous_id, _ in journal.store.stream(f"{first} EXCEPT {second}"):
            yield f"the successor of decision {previous_id} was altered"


def _link_or_none(before: Head, entries: list[Any]) -> bytes | None:
    try:
        return next_link(bytes.fromhex(before.chain), entries)
    except TypeError:  # a value of another type has been put in
        return None


def _payloads(journal: Journal, verdict: Verification) -> Iterator[str]:
    done = {act.id for act in journal.acts(*ERASURES)}
    erased: Counter[str] = Counter()
    policies = "(SELECT policy FROM versions WHERE versions.version = decisions.version)"
    columns = "id, digest, payload, erased_by, subject_id, account_id, previous_id, request_key, caller, run"
    query = f"SELECT {columns}, {policies} FROM decisions"
    for decision_id, digest, packed, erased_by, subject, account, *links in journal.store.stream(query):
        if packed is None:
            erased[erased_by] += tally([decision_id])
            verdict.counts["erased"] += 1
            if erased_by is None or subject or account:
                yield f"decision {decision_id} has lost its payload, and no erasure is logged for it"
        elif type(packed) is not bytes or hashlib.sha256(packed).digest() != digest:
            yield f"the payload of decision {decision_id} was altered"
        elif not _agrees(packed, subject, account, *links) or erased_by:
            yield f"the subject, account or links of decision {decision_id} were altered"
    acts = {act.id: act for act in journal.acts(*ERASURES)}
    for act_id in sorted((done | erased.keys()) - {None}):
        if act_id not in acts or f'"tally": "{erased[act_id]:x}"' not in acts[act_id].detail:
            yield f"the decisions erased under {act_id} are not those of a logged erasure"


def _agrees(
    packed: bytes, subject: Any, account: Any, previous: Any, key: Any, caller: str, run: str, policy: str
) -> bool:
    """Whether the columns that are searched by say what the payload says."""
    try:
        payload = unpack_payload(packed)
    except msgspec.DecodeError:
        return False
    if (stored_id(payload.subject_id), payload.account_id, payload.previous_decision_id) != (
        subject or "",
        account or "",
        previous or "",
    ):
        return False
    if payload.override:
        return bool(key == override_key(previous))
    if run and not payload.request_id:
        return type(key) is bytes and key.startswith(run_prefix(run))
    # A follow-up need not name its policy.
    return any(key == Request(name, {}, request_id=payload.request_id, caller=caller).key() for name in (policy, ""))


def _outcomes(journal: Journal) -> Iterator[str]:
    columns = ", ".join(f"outcomes.{name}" for name in (*Outcome._fields, "salt", "digest"))
    query = f"SELECT {columns}, erased_by FROM outcomes LEFT JOIN decisions ON decisions.id = decision_id"
    for *outcome, salt, digest, erased_by in journal.store.stream(query):
        if not (erased_by and salt is None) and (type(salt) is not bytes or salted_digest(outcome, salt) != digest):
            yield f"outcome {outcome[1]} of decision {outcome[0]} was altered"


def _policies(journal: Journal) -> Iterator[str]:
    """A version and a layout are named by their hash."""
    used = set(journal.store.execute("SELECT DISTINCT version, layout FROM decisions"))
    stored = {version: name for name, version in journal.versions()}
    layouts = dict(journal.store.execute("SELECT layout, content FROM layouts"))
    for version in sorted(stored.keys() | {version for version, _ in used}):
        try:
            is_whole = version in stored and journal.bundle(version).version() == version
        except (KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            yield f"the files of policy version {version} were altered or removed"
    for version, key in sorted(used):
        if hashlib.sha256(str(layouts.get(key)).encode()).hexdigest()[:16] != key:
            yield f"the layout {key} was altered or removed"
        elif version in stored and json.loads(layouts[key])["policy"] != stored[version]:
            yield f"the name of policy version {version} was altered"
