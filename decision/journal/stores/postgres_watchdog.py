"""Tells a slow side of a PostgreSQL connection from a frozen one, whose kernel still acknowledges every packet.

The database ends a transaction whose client falls silent, so a client that is only busy sends it signs of life. In turn,
a client that waits long for an answer asks over a second connection whether the database is still working on it.
"""

import os
import socket
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from decision.journal.stores.statement_limit import STATEMENT_SECONDS

# Times are counted in ticks and not read from a clock, so a client that was itself frozen does not blame the database.
TICK_SECONDS = 1.0
_TICKS_BETWEEN_CHECKS = 3
_MOST_SILENT_TICKS = 10
_MOST_IDLE_TICKS = 60  # a client that runs no statement for this long has hung, and must lose its locks
_IS_WORKING = """
    SELECT 1 FROM pg_stat_activity
    WHERE pid = %s AND (state NOT LIKE 'idle%%' OR state_change > now() - interval '1 second')
"""


class Watchdog:
    """Watches one connection from a thread. Enter it as a context manager around each wait for the database."""

    def __init__(self, connection: psycopg.Connection[Any], parameters: dict[str, Any]) -> None:
        self.allows_long_work = False
        self.backend = 0  # the id of the database's process, once it is known
        self._connection = connection
        info = connection.info
        address: dict[str, Any] = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
        self._same_server = parameters | address
        self._most_statement_ticks = STATEMENT_SECONDS.get()
        self._is_waiting = False
        self._has_cut_connection = False
        self._ticks = 0  # since the client last began or ceased to wait
        self._last_sign_of_life = 0
        self._stopped = threading.Event()
        own_socket = socket.socket(fileno=os.dup(connection.fileno()))
        _in_background(_watch, weakref.ref(self), self._stopped, own_socket)

    def __enter__(self) -> None:
        self._ticks = 0
        self._last_sign_of_life = 0
        self._is_waiting = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_waiting = False
        self._ticks = 0
        if self._has_cut_connection and isinstance(error, psycopg.Error):
            self._connection.close()
            raise psycopg.errors.ConnectionTimeout("the database has stopped answering")

    def close(self) -> None:
        self._stopped.set()

    def tick(self, own_socket: socket.socket) -> None:
        self._ticks += 1
        is_check_due = self._ticks % _TICKS_BETWEEN_CHECKS == 0
        if not self._is_waiting:
            if is_check_due and (self.allows_long_work or self._ticks < _MOST_IDLE_TICKS):
                _in_background(self._keep_transaction_alive)
        elif self._has_waited_too_long():
            self._has_cut_connection = True
            with suppress(OSError):
                own_socket.shutdown(socket.SHUT_RDWR)  # this wakes the thread that is waiting
        elif is_check_due:
            _in_background(self._ask_after_statement)

    def _has_waited_too_long(self) -> bool:
        if self._ticks - self._last_sign_of_life > _MOST_SILENT_TICKS:
            return True
        return self._ticks > self._most_statement_ticks and not self.allows_long_work

    def _keep_transaction_alive(self) -> None:
        with suppress(psycopg.Error):
            if self._connection.info.transaction_status == TransactionStatus.INTRANS:
                self._connection.execute("SELECT 1", prepare=False)

    def _ask_after_statement(self) -> None:
        try:
            with closing(psycopg.connect(autocommit=True, **self._same_server)) as second:
                is_alive = bool(second.execute(_IS_WORKING, [self.backend]).fetchall())
        except psycopg.errors.ConnectionTimeout:
            is_alive = False
        except psycopg.Error:  # a refusal, such as for too many connections, is an answer too
            is_alive = True
        if is_alive:
            self._last_sign_of_life = self._ticks


def _watch(reference: "weakref.ref[Watchdog]", stopped: threading.Event, own_socket: socket.socket) -> None:
    """The reference is weak, so that a journal which nobody closes can still be collected."""
    with own_socket:
        while not stopped.wait(TICK_SECONDS) and (watchdog := reference()):
            watchdog.tick(own_socket)
            del watchdog


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="journal watchdog", daemon=True).start()
