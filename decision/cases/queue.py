"""Pages through logged decisions in the order they were made."""

import re
from collections.abc import Collection, Iterator
from time import monotonic
from typing import NamedTuple

from decision.errors import DeadlineError, InputError, shown, suggest
from decision.ids import check_id, stored_id
from decision.journal.journal import Journal
from decision.journal.records import id_floor
from decision.pipeline.archive import Archive
from decision.pipeline.decision import Decision
from decision.policy.text.schema import ACTIONS
from decision.times import DAY, LATEST, now

USUAL_PAGE = 100
LARGEST_PAGE = 1000


class DecisionQuery(NamedTuple):
    subject_id: str = ""
    policies: Collection[str] | None = None  # None for all
    action: str = ""
    since: int | None = None
    until: int | None = None
    open_only: bool = False  # neither followed up, overridden nor expired
    page_size: int = 0
    page_token: str = ""


def list_decisions(archive: Archive, query: DecisionQuery, deadline: float) -> tuple[list[Decision], str]:
    """Returns a page, and the token of the next one if there is more.

    The token depends only on decisions that match, or it would tell a caller about policies that it may not see.
    """
    check_id("subject_id", query.subject_id)
    subject = stored_id(query.subject_id)
    if query.action not in ("", *ACTIONS):
        raise InputError.on("action", f"there is no action {shown(query.action)}{suggest(query.action, ACTIONS)}")
    if query.page_size < 0:
        raise InputError.on("page_size", "page_size cannot be negative")
    if not re.fullmatch("([0-9a-f-]{36})?", query.page_token):
        raise InputError.on("page_token", "page_token must be the next_page_token of an earlier page")
    layouts = archive.journal.layouts()
    wanted = {
        (key, option.name)
        for key, layout in layouts.items()
        for option in layout.options
        if query.action in ("", option.action) and (query.policies is None or layout.policy in query.policies)
    }
    if not wanted:
        return [], ""
    time = now()
    since = query.since or 0
    until = LATEST if query.until is None else query.until
    if query.open_only:
        since = max(since, time - round(max(layouts[key].expires_after_days for key, _ in wanted) * DAY))
    size = min(query.page_size or USUAL_PAGE, LARGEST_PAGE)
    between = (max(query.page_token, id_floor(since)), id_floor(until + 1000))
    options = None if query.policies is None and not query.action else wanted
    page = list[Decision]()
    for ids in _candidates(archive.journal, between, subject, options, query.open_only, size + 1):
        if monotonic() > deadline:
            raise DeadlineError
        for _, record in sorted(archive.journal.by_id(ids).items()):
            if since <= record.time < until and (options is None or (record.layout, record.option) in options):
                logged = archive.unpack(record)
                if not query.open_only or time - record.time <= logged.lifetime:
                    if len(page) == size:
                        return page, page[-1].id
                    page.append(logged)
    return page, ""


def _candidates(
    journal: Journal,
    between: tuple[str, str],
    subject: str,
    options: set[tuple[str, str]] | None,
    open_only: bool,
    count: int,
) -> Iterator[list[str]]:
    """The ids of the decisions that may match, in order and `count` at a time."""
    after, before = between
    while ids := journal.search((after, before), subject, options, open_only, count):
        yield ids
        if len(ids) < count:
            return
        after = ids[-1]
