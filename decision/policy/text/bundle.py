"""Everything that a policy is made of. Its hash is the policy's version."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from decision.errors import PolicyError
from decision.files import read_text

MAIN = ""  # the policy file's own key, so that renaming the file keeps the version


@dataclass(frozen=True)
class Bundle:
    """The text of each file, under the name that the policy uses for it.

    A bundle with a folder fills itself as the policy asks for files. One from the journal has them all.
    """

    label: str
    files: dict[str, str]
    folder: Path | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)

    @classmethod
    def at(cls, path: Path, parameters: Mapping[str, object] | None = None) -> "Bundle":
        if path.is_dir():
            path /= "policy.yaml"
        return cls(str(path), {MAIN: read_text(path, PolicyError)}, path.parent, parameters or {})

    def read(self, name: str) -> str:
        if name not in self.files:
            if self.folder is None or "\0" in name:
                raise PolicyError(f"'{name}' is not among the policy's files")
            path = self.folder / name
            if not path.resolve().is_relative_to(self.folder.resolve()):
                raise PolicyError(f"'{name}' lies outside the policy's folder; copy it in")
            self.files[name] = read_text(path, PolicyError)
        return self.files[name]

    def version(self) -> str:
        content = json.dumps([self.files, dict(self.parameters)], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]
