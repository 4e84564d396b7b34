"""Arguments that several commands take."""

import getpass
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from decision.journal.journal import Journal

PolicyPath = Annotated[Path, Argument(help="A policy file, or a folder with a policy.yaml.")]
PolicyPaths = Annotated[list[Path], Argument(metavar="PATH...", help="Policy files, or folders to search for them.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Store = Annotated[
    str,
    Option(
        envvar="DECISION_STORE",
        metavar="FILE|URL",
        help="The journal of decisions: a SQLite file or a postgresql:// URL.",
    ),
]
DEFAULT_STORE = "decision.db"
ParameterChanges = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a parameter of the policy. May be repeated.")
]


@contextmanager
def opened(store: str, create: bool = False) -> Iterator["Journal"]:
    from decision.journal.journal import Journal

    with closing(Journal(store, create)) as journal:
        yield journal


def listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def parameters(settings: list[str] | None) -> dict[str, object]:
    found: dict[str, object] = {}
    for text in settings or ():
        name, equals, found[name] = text.partition("=")
        if not equals:
            raise BadParameter("write it as NAME=VALUE, such as review_cost=20", param_hint="--set")
        with suppress(ValueError):
            found[name] = json.loads(str(found[name]))
    return found


def operator() -> str:
    """Who is running the command, as the journal records it."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return f"uid {os.getuid()}"
