"""The policies that ship with the package, as starting points."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

from decision.errors import PolicyError, suggest
from decision.policy.schema import PolicySpec

TEMPLATES = ("origination", "collections", "retention", "fraud")


def shipped(name: str) -> Path:
    return Path(str(files("decision.policies") / name))


def json_schema() -> str:
    return json.dumps(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", **PolicySpec.model_json_schema()}, indent=2
    )


def copy_template(template: str, folder: Path) -> None:
    if template not in TEMPLATES:
        raise PolicyError(f"no template '{template}'{suggest(template, TEMPLATES)}")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise PolicyError(f"{folder} is not empty, and nothing in it was touched")
        shutil.copytree(shipped(template), folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        heading = f"# yaml-language-server: $schema=policy.schema.json\npolicy: {json.dumps(folder.resolve().name)}"
        text = (folder / "policy.yaml").read_text(encoding="utf-8")
        (folder / "policy.yaml").write_text(text.replace(f"policy: {template}", heading, 1), encoding="utf-8")
        (folder / "policy.schema.json").write_text(json_schema(), encoding="utf-8")
    except OSError as error:
        raise PolicyError(f"cannot write {folder}: {error.strerror or error}") from None
