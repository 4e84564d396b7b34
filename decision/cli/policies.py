"""Commands on policy files."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from decision.cli.options import AsJson, PolicyPath, PolicyPaths
from decision.errors import PolicyError


def check(paths: PolicyPaths) -> None:
    """Check policies, run their tests and print their versions. Exits with 1 if any fails."""
    from decision.authoring.policy_files import find_policies
    from decision.authoring.policy_tests import run_tests
    from decision.pipeline.policy import load

    failed = 0
    for path in find_policies(paths):
        try:
            policy = load(path)
            faults = list(map(str, run_tests(policy)))
        except PolicyError as error:
            faults = [str(error)]
        if faults:
            failed += 1
            print(f"FAILED {path}", *faults, sep="\n")
            continue
        # The tests have compiled the challengers and shadows, so their bundles are complete and give their versions.
        versions = [*(bundle.version() for bundle in policy.variant_bundles.values()), policy.version]
        print(f"ok     {path} (tests: {len(policy.definition.spec.tests)})", *dict.fromkeys(versions))
    raise typer.Exit(1 if failed else 0)


def decide(
    policy: PolicyPath,
    source: Annotated[str, Option("--input", metavar="FILE|-", help="The account, as JSON.")],
    as_json: AsJson = False,
) -> None:
    """Decide one account and explain it. Nothing is logged.

    The JSON holds the inputs, or {"inputs": {...}} with any of "observed", "as_of" and "events".
    """
    from decision.authoring.account_file import parse_account
    from decision.cases import explanation
    from decision.cli.terminal import show, show_json
    from decision.pipeline.policy import load

    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise typer.BadParameter(f"cannot read {source}: {error.strerror}", param_hint="--input") from None
    decision = load(policy).decide(**parse_account(content))
    if as_json:
        show_json(explanation.as_data(decision))
    else:
        show(explanation.as_sheets(decision))


def init(
    name: Annotated[Path, Argument(help="The folder to make. The policy takes its name.")],
    template: Annotated[
        str | None, Option(help="The template to copy: origination (the default), collections, retention or fraud.")
    ] = None,
    model: Annotated[Path | None, Option(help="Draft the policy around this model file instead.")] = None,
) -> None:
    """Start a policy from a template or from your own model. It comes with a sample account to try."""
    from decision.authoring.templates import copy_template, start_from_model

    if model is None:
        copy_template("origination" if template is None else template, name)
        print(f"Wrote {name}. Its models were fitted to simulated data, so replace them before real use.")
        print("To decide a sample account, run:")
    elif template is None:
        start_from_model(model, name)
        print(f"Wrote {name}. The policy declines an account when its expected loss outweighs its expected gain.")
        print(
            f"Its costs are only examples, so put your own in {name / 'policy.yaml'}. To decide a sample account, run:"
        )
    else:
        raise typer.BadParameter("give a template or a model, not both", param_hint="--model")
    print(" ", shlex.join(["decision", "decide", str(name), "--input", str(name / "account.json")]))


def diagram(
    policy: PolicyPath,
    output: Annotated[Path | None, Option(help="A file to write: .svg, or .mmd for Mermaid.")] = None,
) -> None:
    """Draw the influence diagram. Without --output, print it as Mermaid."""
    from decision.authoring import drawing
    from decision.files import replacing
    from decision.policy.checker import check_policy
    from decision.policy.text.bundle import Bundle

    if output and output.suffix not in (".svg", ".mmd"):
        raise typer.BadParameter("its name must end in .svg or .mmd", param_hint="--output")
    picture = (drawing.svg if output and output.suffix == ".svg" else drawing.mermaid)(check_policy(Bundle.at(policy)))
    if output is None:
        print(picture)
        return
    with replacing(output) as draft:
        draft.write_text(picture, encoding="utf-8")
    print(f"Wrote {output}")


def schema() -> None:
    """Print the JSON Schema of policy files. An editor can use it for completion."""
    from decision.authoring.templates import json_schema

    print(json_schema())
