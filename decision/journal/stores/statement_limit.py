"""How long a client waits for one statement, when the database says that it is still working on it.

A database whose disk has hung says that too. Commands may count or delete millions of rows in a statement, but a server's
statements are all short, and its callers are waiting.
"""

from contextvars import ContextVar

STATEMENT_SECONDS = ContextVar("statement_seconds", default=600)
_SERVER_SECONDS = 30


def limit_statements_for_a_server() -> None:
    """It holds for the connections that this thread opens from now on."""
    STATEMENT_SECONDS.set(_SERVER_SECONDS)
