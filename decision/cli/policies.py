"""Commands on policy files."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from decision.errors import PolicyError

PolicyPaths = Annotated[list[Path], Argument(metavar="PATH...", help="Policy files, or folders to search for them.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def check(paths: PolicyPaths) -> None:
    """Load policies and run their tests. Exits with 1 if any fails."""
    from decision.runtime.policy import find_policies, load
    from decision.runtime.policy_tests import run_tests

    failed = 0
    for path in find_policies(paths):
        try:
            policy = load(path)
            faults = list(map(str, run_tests(policy)))
        except PolicyError as error:
            faults = [str(error)]
        failed += bool(faults)
        print(
            "\n".join([f"FAILED {path}", *faults])
            if faults
            else f"ok     {path} (tests: {len(policy.definition.spec.tests)})"
        )
    raise typer.Exit(1 if failed else 0)


def decide(
    policy: Annotated[Path, Argument(help="A policy file, or a folder with a policy.yaml.")],
    source: Annotated[str, Option("--input", metavar="FILE|-", help="The account, as JSON.")],
    as_json: AsJson = False,
) -> None:
    """Decide one account and explain it. Nothing is logged.

    The JSON holds the inputs, or {"inputs": {...}, "observed": {...}} for a later decision.
    """
    from decision.cli.terminal import show
    from decision.runtime import explanation
    from decision.runtime.account_file import parse_account
    from decision.runtime.policy import load

    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise typer.BadParameter(f"cannot read {source}: {error.strerror}", param_hint="--input") from None
    decision = load(policy).decide(*parse_account(content))
    if as_json:
        print(json.dumps(explanation.as_data(decision), indent=2))
    else:
        show(explanation.as_sheets(decision))
