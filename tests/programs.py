"""Finds and runs the external programs that the tests need. `make programs` installs them."""

import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".venv" / "programs"
BIN = FOLDER / "bin"  # one link for each program, to the machine's own copy or to the one from conda-forge


def program(name):
    found = shutil.which(name, path=BIN)
    assert found, f"{name} is not installed: run `make programs`"
    return Path(found).readlink()


def run(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False, **options)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
