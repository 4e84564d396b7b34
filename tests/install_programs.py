"""Provides the tests' external programs in .venv/programs, without root. `make programs` runs it.

A suitable program that the machine already has is used. Any other comes from conda-forge, into a folder of its own.
"""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError, InstallerError, SolverError

from tests.programs import BIN, FOLDER, program


@dataclass(frozen=True)
class Tool:
    name: str
    packages: list[str]  # on conda-forge
    programs: list[str]
    oldest: int | None = None  # the oldest major version that will do, as the first program reports it
    always_install: bool = False


TOOLS = [
    Tool("postgresql", ["postgresql=18"], ["postgres", "initdb", "psql", "pg_dump", "pg_restore"], oldest=15),
    Tool("java", ["openjdk=21"], ["java"], oldest=17),
    Tool("node", ["nodejs=24"], ["node", "npm"], oldest=20),
    Tool("curl", ["curl=8"], ["curl"]),
    Tool("grpcurl", ["grpcurl=1.9"], ["grpcurl"]),
    Tool("kubectl", ["kubernetes-client=1.34"], ["kubectl"]),
    Tool("buf", ["buf=1.66"], ["buf"]),
    # The machine's own Firefox may be a snap, which cannot open the tests' files. The package leaves out the
    # libraries that Firefox expects of a Linux desktop.
    Tool(
        "firefox",
        ["firefox=157", "geckodriver=0.37", *(["gtk3", "alsa-lib", "dbus"] if sys.platform == "linux" else [])],
        ["firefox", "geckodriver"],
        always_install=True,
    ),
]
NODE_PACKAGES = ["@grpc/grpc-js@1.14.7", "@grpc/proto-loader@0.8.1"]


def major_version(path):
    """Gives 0 for a program that does not run, such as the stand-in for Java that macOS ships."""
    done = subprocess.run([path, "--version"], capture_output=True, text=True, check=False)
    found = re.search(r"\d+", done.stdout)
    return int(found[0]) if found else 0


def folder_on_machine(tool):
    """The first folder that holds all of the tool's programs, in a version that will do."""
    if tool.always_install:
        return None
    debian_postgresql = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)  # never on PATH
    for folder in [*map(Path, os.get_exec_path()), *debian_postgresql]:
        if not all(shutil.which(name, path=folder) for name in tool.programs):
            continue
        if tool.oldest is None or major_version(folder / tool.programs[0]) >= tool.oldest:
            return folder.absolute()
    return None


async def install(tool):
    prefix = FOLDER / tool.name
    try:
        records = await rattler.solve(["conda-forge"], tool.packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except (GatewayError, InstallerError, SolverError) as error:
        sys.exit(f"The tests need {tool.name}, which could not be installed from conda-forge: {error}")
    return prefix / "bin"


def install_again(name, prefix):
    """Installs the same packages in another folder, from the download cache. A copy would keep the old paths."""
    records = [rattler.PrefixRecord.from_path(path) for path in (FOLDER / name / "conda-meta").glob("*.json")]
    asyncio.run(rattler.install(records, prefix, show_progress=False))
    return prefix / "bin"


def main():
    shutil.rmtree(BIN, ignore_errors=True)
    BIN.mkdir(parents=True)
    for tool in TOOLS:
        folder = folder_on_machine(tool) or asyncio.run(install(tool))
        print(f"{tool.name}: {folder}", flush=True)
        for name in tool.programs:
            (BIN / name).symlink_to(folder / name)
    quiet = ["--loglevel=error", "--no-audit", "--no-fund", "--no-update-notifier"]
    options = [*quiet, "--no-save", "--no-package-lock", "--ignore-scripts"]
    subprocess.run(
        [program("npm"), "install", "--prefix", FOLDER, *options, *NODE_PACKAGES],
        env=os.environ | {"PATH": os.pathsep.join([str(BIN), os.environ["PATH"]])},  # npm starts the node on PATH
        check=True,
    )


if __name__ == "__main__":
    main()
