"""A real PostgreSQL server on loopback, for as long as a test or a benchmark needs it."""

import os
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import psycopg

from tests.install_programs import install_again
from tests.programs import FOLDER, program

_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


def _server_folder(scratch):
    """A folder with the server's programs that its user can read, even if the checkout is private, as /root is."""
    folder = program("postgres").parent
    if subprocess.run(["test", "-x", folder / "postgres"], user=_USER, check=False).returncode == 0:
        return folder
    assert folder.is_relative_to(FOLDER), f"the user {_USER} cannot run the PostgreSQL in {folder}"
    installed = install_again("postgresql", scratch / "postgresql")
    subprocess.run(["chmod", "-R", "a+rX", installed.parent], check=True)  # whatever the umask is
    return installed


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def query(store, sql):
    """Straight to either kind of store, as someone with the database's password could."""
    is_url = "://" in str(store)
    with closing(
        psycopg.connect(store, autocommit=True) if is_url else sqlite3.connect(store, 30, isolation_level=None)
    ) as raw:
        cursor = raw.execute(sql)
        return cursor.fetchall() if cursor.description else []


class Cluster:
    def __init__(self, parent=None, standby_of=None):
        self.primary = standby_of
        self.folder = Path(tempfile.mkdtemp(prefix="decision-postgres-", dir=parent)).resolve()
        self.data = self.folder / "data"
        self.port = free_port()

    def __enter__(self):
        if _USER:
            shutil.chown(self.folder, _USER)
        self.programs = _server_folder(self.folder)
        if self.primary:
            source = self.primary.url("postgres")
            command = [self.programs / "pg_basebackup", "-d", source, "-R", "-c", "fast", "--no-sync", "-D", self.data]
        else:
            command = [self.programs / "initdb", "-U", "decision", "-A", "trust", "-E", "UTF8", "--no-sync", self.data]
        subprocess.run(command, user=_USER, cwd=self.folder, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()
        shutil.rmtree(self.folder)

    def url(self, database):
        return f"postgresql://decision@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        query(self.url("postgres"), f"CREATE DATABASE {(name := 'd' + secrets.token_hex(6))}")
        return self.url(name)

    def start(self):
        command = [self.programs / "postgres", "-D", self.data, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        deadline, self.process = time.monotonic() + 60, None
        while time.monotonic() < deadline:
            if self.process is None or self.process.poll() is not None:  # the last one's memory may still be held
                self.process = subprocess.Popen(command, user=_USER, cwd=self.folder, stderr=subprocess.DEVNULL)
            with suppress(psycopg.OperationalError):
                return query(self.url("postgres"), "SELECT 1")
            time.sleep(0.05)
        raise TimeoutError("PostgreSQL did not start")

    def kill(self):
        """All of its processes at once, with no chance to tidy up."""
        self.process.send_signal(signal.SIGSTOP)
        for each in (*psutil.Process(self.process.pid).children(), self.process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()
