"""Finds the policies among files and folders."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from decision.errors import PolicyError
from decision.files import read_text
from decision.pipeline.policy import Policy


def find_policies(paths: Sequence[Path]) -> list[Path]:
    """Each file named, and each YAML file under a folder named. Packs, callers and hidden files are passed over."""
    found = []
    for path in paths:
        # Unlike Path.rglob, this follows linked folders, of which a ConfigMap is made.
        names = sorted(glob.glob("**/*.y*ml", root_dir=path, recursive=True))  # noqa: PTH207
        files = [path / name for name in names if name.endswith((".yaml", ".yml"))]
        inside = [file for file in files if not re.search("(?m)^(pack|callers):", read_text(file, PolicyError))]
        if path.is_dir() and not inside:
            raise PolicyError(f"there is no policy file in {path}")
        found += inside or [path]
    return list(dict.fromkeys(found))


def without_variants(policies: list[Policy]) -> list[Policy]:
    """A challenger's or a shadow's file shares its champion's name, and is served only through it."""
    variants = {
        (bundle.folder / each.file).resolve()
        for policy in policies
        if (spec := policy.definition.spec.experiment) and (bundle := policy.definition.bundle).folder
        for each in (*spec.challengers.values(), *spec.shadows.values())
        if each.file and bundle.folder
    }
    return [policy for policy in policies if Path(policy.definition.bundle.label).resolve() not in variants]
