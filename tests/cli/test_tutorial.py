"""Follows docs/tutorial.md and docs/fraud.md as a reader would.

A `sh` block is run, in one shell for the whole page. A block with a file's name before it is saved under that name.
Any other `yaml` block replaces those sections of the policy. Each line of a `text` block must be in the last `sh`
block's output.
"""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import polars as pl
import pytest

import decision

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?:[Ss]ave this as `([\w./]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SECTION = re.compile(r"^(\w+):.*\n(?:(?: .*)?\n)*", re.MULTILINE)
DONE = "end of block"


def with_free_ports(page):
    addresses = set(re.findall(r"127\.0\.0\.1:\d+", page))
    with ExitStack() as held:
        free = {each: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for each in addresses}
    return re.sub(r"127\.0\.0\.1:\d+", lambda found: f"127.0.0.1:{free[found[0]]}", page)


def replace_sections(policy, block):
    new = {found[1]: found[0] for found in SECTION.finditer(block)}
    text = SECTION.sub(lambda found: new.pop(found[1], found[0]), policy.read_text())
    policy.write_text(text + "".join(new.values()))


@pytest.fixture
def shell(programs, tmp_path):
    """Runs commands in what looks like a fresh checkout, whose environment is that of the tests."""
    (tmp_path / "policies").symlink_to(ROOT / "policies")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").write_text(f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH\n")
    environment = {name: value for name, value in os.environ.items() if name != "DECISION_STORE"}
    errors = tmp_path / "errors.txt"
    with (
        errors.open("w") as stderr,
        subprocess.Popen(
            ["sh", "-e"],
            cwd=tmp_path,
            env=environment | {"no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"},  # threads stall on a busy machine
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            start_new_session=True,
        ) as process,
    ):

        def run(commands):
            # The trap reports a failure at once, though a server in the background keeps the pipe open.
            process.stdin.write(f"trap 'echo; echo {DONE}: failed' EXIT\n{commands}echo; echo {DONE}\n")
            process.stdin.flush()
            output = ""
            while (line := process.stdout.readline()) and not line.startswith(DONE):
                output += line
            assert line == f"{DONE}\n", commands + output + errors.read_text()
            return output

        yield run
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def wait_until_served(policy, address):
    """Stands in for the page's pause, which a busy machine could outlast."""
    version = decision.load(policy).version
    with decision.Client(address) as client:
        for _ in range(1200):
            if [each.version for each in client.list_policies()] == [version]:
                return
            time.sleep(0.1)
    pytest.fail("the server did not reload the policy")


def follow(page_name, shell, folder, policy):
    page = with_free_ports((ROOT / "docs" / page_name).read_text())
    output, checked = "", 0
    for name, language, block in BLOCK.findall(page):
        if language == "sh":
            commands, pauses = re.subn(r"\Asleep \d+\n", "", block)
            if pauses:
                wait_until_served(policy, re.search(r"--listen (\S+)", page)[1])
            output = shell(commands)
        elif name:
            (folder / name).write_text(block)
        elif language == "yaml":
            replace_sections(policy, block)
        else:
            assert language == "text"
            for line in block.splitlines():
                assert " ".join(line.split()) in " ".join(output.split()), output
            checked += 1
    assert checked == page.count("```text") > 0


def test_the_tutorial_gives_the_results_that_it_shows(shell, tmp_path):
    folder = tmp_path / "tutorial"
    follow("tutorial.md", shell, folder, folder / "loans/policy.yaml")
    assert "Backtest of loans" in (folder / "report.html").read_text()


def test_the_fraud_page_gives_the_results_that_it_shows(shell, tmp_path):
    folder = tmp_path / "fraud-tutorial"
    follow("fraud.md", shell, folder, folder / "cards/policy.yaml")
    # The dry run must have seen the history that the model was trained on.
    past = decision.features(folder / "cards", folder / "transactions.csv")
    scores = decision.score(folder / "cards/fraud.json", past)
    assert pl.read_csv(folder / "decided.csv")["fraud"].to_numpy() == pytest.approx(scores)
