"""Starts a policy's folder, from one that ships with the package or from a model."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from decision.authoring.first_draft import MODEL_FILE, as_yaml, draft_policy
from decision.errors import PolicyError, suggest
from decision.models.model import load_model
from decision.policy.text.schema import PolicySpec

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
    with _new_folder(folder):
        shutil.copytree(shipped(template), folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
        text = (folder / "policy.yaml").read_text(encoding="utf-8")
        (folder / "policy.yaml").write_text(text.replace(f"policy: {template}", _heading(folder), 1), encoding="utf-8")


def start_from_model(model_file: Path, folder: Path) -> None:
    sections, account = draft_policy(load_model(model_file))
    with _new_folder(folder):
        (folder / MODEL_FILE).parent.mkdir(parents=True)
        shutil.copyfile(model_file, folder / MODEL_FILE)
        (folder / "policy.yaml").write_text(f"{_heading(folder)}\n\n{sections}", encoding="utf-8")
        (folder / "account.json").write_text(json.dumps(account, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _heading(folder: Path) -> str:
    return f"# yaml-language-server: $schema=policy.schema.json\npolicy: {as_yaml(folder.resolve().name)}"


@contextmanager
def _new_folder(folder: Path) -> Iterator[None]:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise PolicyError(f"{folder} is not empty, so nothing was written: choose a new or empty folder")
        yield
        (folder / "policy.schema.json").write_text(json_schema(), encoding="utf-8")
    except OSError as error:
        raise PolicyError(f"cannot write {folder}: {error.strerror or error}") from None
