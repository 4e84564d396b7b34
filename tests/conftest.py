import os
import subprocess
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from selenium import webdriver

import decision
from decision import times
from tests.postgres import Cluster
from tests.programs import BIN, FOLDER, program


@pytest.hookimpl(tryfirst=True)  # before -m selects by these markers
def pytest_collection_modifyitems(items):
    """Marks the tests that `make test-quick` leaves out, whichever folder they are in."""
    slow_names = Path(__file__).with_name("slow.txt").read_text().splitlines()
    for item in items:
        if "programs" in item.fixturenames:
            item.add_marker("external")
        if "cli" in item.fixturenames or item.path.name in slow_names or item.name.partition("[")[0] in slow_names:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def conformance():
    return Path(__file__).parent / "conformance"


@pytest.fixture
def policy(tmp_path):
    """Loads a policy from its text, which gets a name on line 1."""

    def load(text, **options):
        (tmp_path / "policy.yaml").write_text("policy: test\n" + textwrap.dedent(text).lstrip("\n"))
        return decision.load(tmp_path / "policy.yaml", **options)

    return load


@pytest.fixture
def real_clock(monkeypatch):
    """Stops the real clock of this process. Set its `time` to move it."""
    clock = SimpleNamespace(time=datetime.now(UTC))
    monkeypatch.setattr(times, "time", SimpleNamespace(time_ns=lambda: 1000 * times.from_datetime(clock.time)))
    return clock


@pytest.fixture(scope="session")
def programs():
    """Puts the external programs on PATH. A fixture that runs one asks for this, which marks its tests `external`."""
    assert BIN.is_dir(), "the external programs are not installed: run `make programs`"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(BIN), prepend=os.pathsep)
        patch.delenv("JAVA_HOME", raising=False)  # Spark would prefer it to the Java on PATH
        yield


@pytest.fixture(scope="session")
def browser(programs):
    """A headless Firefox, driven by Selenium. It looks up no host names, so give it files or 127.0.0.1."""
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    options.binary_location = str(next((FOLDER / "firefox" / "bin" / "FirefoxApp").rglob("firefox")))
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(FOLDER / "firefox" / "lib"),
        "FONTCONFIG_PATH": str(FOLDER / "firefox" / "etc" / "fonts"),
    }
    with webdriver.Firefox(options, webdriver.FirefoxService(str(program("geckodriver")), env=environment)) as driver:
        yield driver


@pytest.fixture(scope="session")
def postgres(programs):
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.external)])
def new_store(request, tmp_path_factory):
    """Gives the address of an empty store. A test that uses it runs on both kinds."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: str(tmp_path_factory.mktemp("store") / "journal.db")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, stdin=None, status=0):
        command = [sys.executable, "-m", "decision", *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + (done.stderr if status else "")

    return run


@pytest.fixture(scope="session")
def simulated_loans():
    """Simulated loans with missing values and a category. `truth` is each one's real probability."""

    def draw(count, seed):
        rng = np.random.default_rng(seed)
        debt, tenure, region = rng.normal(size=count), rng.integers(0, 30, count), rng.integers(0, 4, count)
        owner, hidden = rng.random(count) < 0.4, rng.random(count) < 0.1
        truth = expit(-1.5 + 0.9 * debt - 0.04 * tenure + np.array([0, 0.8, -0.6, 0])[region] - 0.5 * owner + hidden)
        return pl.DataFrame(
            {
                "debt": pl.Series(np.where(hidden, np.nan, debt), nan_to_null=True),
                "tenure": tenure,
                "region": np.array(["north", "south", "east", "west"])[region],
                "owner": owner,
                "noise": rng.normal(size=count),
                "bad": (rng.random(count) < truth).astype(int),
                "truth": truth,
            }
        )

    return draw
