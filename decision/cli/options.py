"""Arguments that several commands take."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

PolicyPath = Annotated[Path, Argument(help="A policy file, or a folder with a policy.yaml.")]
PolicyPaths = Annotated[list[Path], Argument(metavar="PATH...", help="Policy files, or folders to search for them.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Store = Annotated[
    str, Option(envvar="DECISION_STORE", metavar="FILE|URL", help="The journal: a SQLite file or postgresql://...")
]
DEFAULT_STORE = "decision.db"
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a parameter. Repeatable.")]


def parameters(settings: list[str] | None) -> dict[str, object]:
    found: dict[str, object] = {}
    for text in settings or ():
        name, equals, found[name] = text.partition("=")
        if not equals:
            raise BadParameter("write NAME=VALUE", param_hint="--set")
        with suppress(ValueError):
            found[name] = json.loads(str(found[name]))
    return found
