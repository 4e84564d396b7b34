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

_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root


def program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*map(str, debian), os.environ["PATH"]]))
    assert found, f"{name} is needed: install PostgreSQL's server, such as Debian's or Homebrew's postgresql"
    return found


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
    def __init__(self, parent=None):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="decision-postgres-", dir=parent)).resolve(), free_port()

    def __enter__(self):
        if _USER:
            shutil.chown(self.folder, _USER)
        command = [program("initdb"), "-U", "decision", "-A", "trust", "-E", "UTF8", "--no-sync", self.folder]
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
        command = [program("postgres"), "-D", self.folder, "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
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
