"""Reads a PostgreSQL URL, in such a way that no part of its password can end up in a message."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from decision.errors import JournalError

_MALFORMED = (
    "the store's URL is malformed: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
    "Within a name or a password, write @ as %40, / as %2F, & as %26 and % as %25, or put the password in PGPASSWORD"
)
# A server that has vanished must not be waited for without end.
_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "fallback_application_name": "decision",
}


def connection_parameters(url: str) -> dict[str, Any]:
    """The URL comes first, then libpq's environment variables, and then our defaults."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # the message would quote the password
        raise JournalError(_MALFORMED) from None
    if _may_misplace_password(url, given):
        raise JournalError(_MALFORMED)
    defaults = dict(_DEFAULTS)
    if os.environ.get("PGCONNECT_TIMEOUT"):
        del defaults["connect_timeout"]
    return defaults | given | {"client_encoding": "UTF8"}


def _may_misplace_password(url: str, given: dict[str, Any]) -> bool:
    """Whether libpq may have taken part of a password for a user, host, port or database, which messages quote."""
    parts = re.match(r"\w+://(?:([^@/]*)@)?([^?]*)", url)
    assert parts
    credentials, location = parts.groups("")
    shown = [str(value) for name, value in given.items() if not name.endswith("password")]
    return bool(
        "@" in location
        or re.search(r"[?&]\w*password=", credentials)
        or any(re.search(r"password\s*=", value, re.IGNORECASE) for value in shown)
        or not re.fullmatch(r"[\d, ]*", str(given.get("port", "")))
    )
