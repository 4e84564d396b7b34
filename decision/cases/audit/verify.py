"""Checks every record against the hash chains, while servers may still be writing."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from decision.cases.audit.erasure import ERASURES, id_checksum
from decision.errors import DataError
from decision.files import read_text, replacing
from decision.garbage import rarely_collected
from decision.ids import stored_id
from decision.journal import inspection, seals
from decision.journal.inspection import EVENT_TABLES, HASHED_COLUMNS, PayloadRow, StoredCommit
from decision.journal.journal import Journal
from decision.journal.payload import unpack_payload
from decision.journal.records import ENVELOPE, OVERRIDE_KEY_BYTES, lasting_links, next_link, override_key, salted_digest
from decision.journal.versions import key_of_layout, text_digest
from decision.pipeline.requests import Request, run_prefix

_MOST_SHOWN = 100


class ChainHead(msgspec.Struct, frozen=True):
    """The end of one writer's chain. A copy that is kept elsewhere shows if the chain is ever cut short or rewritten."""

    commits: int
    chain: str


@dataclass
class Verification:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)  # the first hundred
    heads: dict[str, ChainHead] = field(default_factory=dict)


def read_heads(path: Path) -> dict[str, ChainHead]:
    try:
        return msgspec.json.decode(read_text(path, DataError), type=dict[str, ChainHead])
    except msgspec.DecodeError as error:
        raise DataError(f"{path} does not hold exported heads, as `verify --export-heads` writes: {error}") from None


def write_heads(heads: Mapping[str, ChainHead], path: Path) -> None:
    with replacing(path) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(heads)))


@rarely_collected()
def verify(journal: Journal, earlier: Mapping[str, ChainHead]) -> Verification:
    """Checks the whole journal. Each of the `earlier` heads must still be a part of its writer's chain."""
    result = Verification()
    old_keys: dict[str, bytes] = {}  # by writer, the hash of the keys and links that its commits do not cover
    for faults in (
        _chain_faults(journal, result, earlier, old_keys),
        _seal_faults(journal, old_keys),
        _payload_faults(journal, result),
        _outcome_faults(journal),
        _removed_event_faults(journal),
        _successor_faults(journal),
        _policy_faults(journal),
    ):
        for fault in faults:
            result.counts["faults"] += 1
            if len(result.faults) < _MOST_SHOWN:
                result.faults.append(fault)
    return result


def _chain_faults(
    journal: Journal, result: Verification, earlier: Mapping[str, ChainHead], old_keys: dict[str, bytes]
) -> Iterator[str]:
    # A commit that is made from here on may show in one table and not yet in another, so its hash is not checked.
    last_at_start = inspection.last_commits(journal)
    too_new = []
    unmatched = dict(earlier)
    for commit in inspection.commits(journal):
        writer, number, rows = commit
        if number > last_at_start.get(writer, 0):
            too_new.append((writer, number))
            continue
        if not rows["commits"]:
            yield f"{_missing_commit(writer, number)}: {_contents(commit)}"
            continue
        previous = result.heads.get(writer, ChainHead(0, ""))
        _, chain = rows["commits"][0]
        result.heads[writer] = ChainHead(number, chain.hex() if type(chain) is bytes else "")
        result.counts.update({table: len(each) for table, each in rows.items()})
        yield from _commit_faults(commit, previous, old_keys)
        if unmatched.get(writer) == result.heads[writer]:
            del unmatched[writer]
    # If a running server really made those commits, they exist by now.
    last_at_end = inspection.last_commits(journal) if too_new else {}
    for writer, number in sorted(set(too_new)):
        if number > last_at_end.get(writer, 0):
            yield _missing_commit(writer, number)
    for writer, head in unmatched.items():
        yield (
            f"the exported head of writer {writer}, at commit {head.commits}, is gone: "
            "its chain was cut short or rewritten"
        )


def _commit_faults(commit: StoredCommit, previous: ChainHead, old_keys: dict[str, bytes]) -> Iterator[str]:
    writer, number, rows = commit
    name = f"commit {number} of writer {writer}"
    logged_count, chain = rows["commits"][0]
    count = len(rows["decisions"])
    if number != previous.commits + 1:
        yield f"commits {previous.commits + 1} to {number - 1} of writer {writer} were removed"
    elif count != logged_count:
        how = "inserted" if count > logged_count else "removed"
        yield f"{name} had {logged_count} decisions and now has {count}: some were {how}"
    elif not _matches_hash(commit, bytes.fromhex(previous.chain), chain, old_keys):
        yield f"{name} does not match its hash, so a record was altered, inserted or removed: {_contents(commit)}"


def _missing_commit(writer: str, number: int) -> str:
    return f"commit {number} of writer {writer} does not exist, but some records say that they belong to it"


def _contents(commit: StoredCommit) -> str:
    """Says what a commit holds, for a message."""
    ids = [str(row[0]) for table in HASHED_COLUMNS for row in commit.rows[table]]
    if not ids:
        return f"it now holds {sum(len(commit.rows[table]) for table in EVENT_TABLES)} events and nothing else"
    return ", ".join(ids if len(ids) <= 3 else [*ids[:3], "..."])


def _matches_hash(commit: StoredCommit, previous: bytes, chain: bytes, old_keys: dict[str, bytes]) -> bool:
    """A commit from schema 2 covers only its decisions' envelopes. Their keys and links are added to `old_keys`."""
    width = len(ENVELOPE)
    others = [row for table in (*HASHED_COLUMNS, *EVENT_TABLES) if table != "decisions" for row in commit.rows[table]]
    try:
        decisions = [row[:width] + lasting_links(*row[width:]) for row in commit.rows["decisions"]]
        if next_link(previous, decisions + others) == chain:
            return True
        if next_link(previous, [row[:width] for row in decisions] + others) != chain:
            return False
    except TypeError:  # someone has put in a value of another type
        return False
    keys = [(row[0], *row[width:]) for row in decisions]
    old_keys[commit.writer] = next_link(old_keys.get(commit.writer, b""), keys)
    return True


def _seal_faults(journal: Journal, old_keys: dict[str, bytes]) -> Iterator[str]:
    # A row and its seal are committed together, so one that is added meanwhile is among the seals that are read last.
    at_start = seals.stored(journal.store)
    actual = set(seals.of_current_rows(journal.store))
    actual |= {seals.Seal(seals.OLD_KEYS, writer, chain) for writer, chain in old_keys.items()}
    mismatched = (at_start - actual) | (actual - seals.stored(journal.store))
    for record in sorted({f"{seal.kind} {seal.name}" for seal in mismatched}):
        yield f"the record of the {record} was altered, inserted or removed"


def _removed_event_faults(journal: Journal) -> Iterator[str]:
    """An event may leave its table only when it is changed or erased, and both of those name it in the chain."""
    for _ in inspection.unreplaced_former_events(journal):
        yield "an event was removed, and no change or erasure is logged for it"
    if not inspection.is_event_index_whole(journal):
        yield "the index of events, which history is read from, does not agree with the events"


def _successor_faults(journal: Journal) -> Iterator[str]:
    for decision_id in inspection.mismatched_successors(journal):
        yield f"the successor of decision {decision_id} was altered"


def _payload_faults(journal: Journal, result: Verification) -> Iterator[str]:
    erasures_at_start = {erasure.id for erasure in journal.acts(*ERASURES)}
    checksums: Counter[str] = Counter()  # by erasure
    for row in inspection.payloads(journal):
        if row.payload is None:
            checksums[row.erased_by] += id_checksum([row.id])
            result.counts["erased"] += 1
            if row.erased_by is None or row.subject_id or row.account_id:
                yield f"decision {row.id} has lost its payload, and no erasure is logged for it"
            elif type(row.request_key) is bytes and len(row.request_key) >= OVERRIDE_KEY_BYTES:
                yield f"the subject, account or links of decision {row.id} were altered"
        elif type(row.payload) is not bytes or hashlib.sha256(row.payload).digest() != row.digest:
            yield f"the payload of decision {row.id} was altered"
        elif not _columns_match_payload(row) or row.erased_by:
            yield f"the subject, account or links of decision {row.id} were altered"
    erasures = {erasure.id: erasure for erasure in journal.acts(*ERASURES)}  # with any that were made meanwhile
    for erasure_id in sorted((erasures_at_start | checksums.keys()) - {None}):
        if erasure_id not in erasures or f'"tally": "{checksums[erasure_id]:x}"' not in erasures[erasure_id].detail:
            yield f"the decisions erased under {erasure_id} are not those of a logged erasure"


def _columns_match_payload(row: PayloadRow) -> bool:
    """Whether the columns that searches use say the same as the payload."""
    try:
        payload = unpack_payload(row.payload)
    except msgspec.DecodeError:
        return False
    in_payload = (stored_id(payload.subject_id), payload.account_id, payload.previous_decision_id)
    if in_payload != (row.subject_id or "", row.account_id or "", row.previous_id or ""):
        return False
    key = row.request_key
    if payload.override:
        return bool(key == override_key(row.previous_id))
    if row.run and not payload.request_id:
        return type(key) is bytes and key.startswith(run_prefix(row.run))
    names = (row.policy, "")  # a follow-up need not name its policy
    return any(key == Request(name, {}, request_id=payload.request_id, caller=row.caller).key() for name in names)


def _outcome_faults(journal: Journal) -> Iterator[str]:
    for outcome, salt, digest, erased_by in inspection.outcomes(journal):
        if erased_by and salt is None:
            continue
        if type(salt) is not bytes or salted_digest(outcome, salt) != digest:
            yield f"outcome {outcome.number} of decision {outcome.decision_id} was altered"


def _policy_faults(journal: Journal) -> Iterator[str]:
    """A version, a file and a layout are each named by their hash, so a change shows as a name that no longer fits."""
    used = inspection.versions_and_layouts_used(journal)
    stored = {version: name for name, version in journal.versions()}
    for digest, content in inspection.files(journal):
        if text_digest(str(content)) != digest:
            yield f"the file {digest} was altered"
    layouts = {}
    for key, version, content in inspection.layouts(journal):
        if _is_whole_layout(key, version, content):
            layouts[key] = json.loads(content)
        else:
            yield f"the layout {key} was altered"
    for version in sorted(stored.keys() | {version for version, _ in used}):
        try:
            is_whole = version in stored and journal.bundle(version).version() == version
        except (AttributeError, KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            yield f"the files of policy version {version} were altered or removed"
    for version, key in sorted(used):
        if key not in layouts:
            yield f"the layout {key} was altered or removed"
        elif version in stored and layouts[key].get("policy") != stored[version]:
            yield f"the name of policy version {version} was altered"


def _is_whole_layout(key: object, version: object, content: Any) -> bool:
    try:
        return key_of_layout(content) == key and bool(json.loads(content)["version"] == version)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
