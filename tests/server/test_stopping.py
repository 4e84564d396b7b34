"""Readiness while the store hangs, and the end of the process."""

import asyncio
import gc
import subprocess
import sys
from types import SimpleNamespace

import pytest

from decision.errors import JournalError
from decision.server.lifecycle import readiness
from decision.server.work.journal_thread import SharedState

# Exit handlers run in reverse order, so this one runs last, just before the interpreter ends. gRPC's own polling thread
# is left out: it runs no event loop, and only gRPC can end it.
THREADS_AT_EXIT = """
import atexit, threading
atexit.register(lambda: print([each.name for each in threading.enumerate() if "_poll_wrapper" not in each.name]))
from decision.cli.main import main
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_no_thread_of_ours_outlives_the_interpreter(workers, policy_file, tmp_path):
    """An event loop that is still running then crashes the process, but only now and then."""
    ports = [part for name in ("--listen", "--http", "--metrics") for part in (name, "127.0.0.1:0")]
    arguments = ["serve", policy_file, "--store", tmp_path / "j.db", "--workers", workers, *ports]
    with subprocess.Popen(
        [sys.executable, "-c", THREADS_AT_EXIT, *arguments], stdout=subprocess.PIPE, text=True
    ) as server:
        first_line = server.stdout.readline()
        server.terminate()
        assert first_line.startswith("Serving")
        assert server.stdout.read() == "['MainThread']\n"
    assert server.returncode == 0


def test_a_failed_call_fails_readiness_while_a_heartbeat_hangs(monkeypatch, caplog):
    async def check():
        writes = asyncio.Queue()

        async def write(_):
            writes.put_nowait(commit := asyncio.get_running_loop().create_future())
            await commit

        state = SharedState()
        checks = readiness.Readiness(SimpleNamespace(state=state, write=write), "test")
        await checks.set(True)
        watching = asyncio.create_task(checks.watch())
        heartbeat = await writes.get()
        state.fail("a call could not commit")
        for _ in range(5):
            await asyncio.sleep(0)
        assert not checks.is_ready
        watching.cancel()
        await asyncio.wait([watching])
        if not heartbeat.done():
            heartbeat.set_exception(JournalError("the database gave no answer"))
        await asyncio.sleep(0)

    monkeypatch.setattr(readiness, "HEARTBEAT_SECONDS", 0)
    asyncio.run(check())
    gc.collect()
    assert "never retrieved" not in caplog.text
