"""The programs of others that these tests run."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / ".venv" / "clients"


def run(name, *arguments, **options):
    found = shutil.which(name, path=os.pathsep.join([str(CLIENTS / "bin"), os.environ["PATH"]]))
    assert found, f"{name} is needed: run `make .venv/clients/installed`"
    command = [found, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
