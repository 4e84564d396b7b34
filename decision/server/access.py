"""Who is calling, and what they may do."""

import hashlib
import io
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field
from ruamel.yaml import YAML

from decision.errors import AccessError, ServiceError, UnknownCallerError, shown, suggest
from decision.files import read_text, replacing
from decision.policy.text.document import Document, Place
from decision.policy.text.schema import Names, StrictSpec
from decision.v1 import decision_pb2 as pb

ALL = "*"
OPERATIONS = tuple(pb.DESCRIPTOR.services_by_name["DecisionService"].methods_by_name)


@dataclass(frozen=True)
class Caller:
    name: str = ""
    operations: frozenset[str] = frozenset(OPERATIONS)
    policies: frozenset[str] | None = None  # None for all

    def may_use(self, policy: str) -> bool:
        return self.policies is None or policy in self.policies

    def require_policy(self, policy: str) -> None:
        if not self.may_use(policy):
            usable = ", ".join(sorted(self.policies or ()))
            raise AccessError(f"{shown(self.name)} may use only these policies: {usable}")

    def require_operation(self, operation: str) -> None:
        if operation not in self.operations:
            raise AccessError(f"{shown(self.name)} may not call {operation}")


ANYONE = Caller()


class _CallerSpec(StrictSpec):
    operations: Names
    policies: Names
    tokens: list[Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]] = []
    certificates: Names = []


class _CallersSpec(StrictSpec):
    callers: dict[Annotated[str, Field(pattern=r"^[\w.@-]{1,100}$")], _CallerSpec]


class Callers:
    """The file of those who may call. A token has 256 random bits, so a plain hash of it is safe to store."""

    def __init__(self, text: str, label: str) -> None:
        if not re.search(r"callers\W*:", text):
            raise ServiceError(f"{label} has no `callers:`. To let nobody in, write `callers: {{}}`")
        document = Document(text, label)
        self._by_token: dict[str, Caller] = {}
        self._by_certificate: dict[str, Caller] = {}
        for name, spec in document.validate(_CallersSpec).callers.items():
            place = Place(document) / "callers" / name
            for operation in set(spec.operations) - {ALL, *OPERATIONS}:
                raise (place / "operations").error(f"no operation '{operation}'{suggest(operation, OPERATIONS)}")
            caller = Caller(
                name,
                frozenset(OPERATIONS if ALL in spec.operations else spec.operations),
                None if ALL in spec.policies else frozenset(spec.policies),
            )
            for known, proofs in ((self._by_token, spec.tokens), (self._by_certificate, spec.certificates)):
                if any(known.setdefault(proof, caller) is not caller for proof in proofs):
                    raise place.key_error("two callers share a token or a certificate")

    def identify(self, authorization: str, certified_as: Sequence[str]) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if authorization:
            found = self._by_token.get(_hashed(token.strip())) if scheme.lower() == "bearer" else None
        else:
            found = next(filter(None, map(self._by_certificate.get, certified_as)), None)
        if found is None and authorization:
            raise UnknownCallerError("that token is not valid")
        if found is None:
            raise UnknownCallerError("this server needs a token: send the header `authorization: Bearer TOKEN`")
        return found


def add_token(path: Path, name: str, operations: list[str], policies: list[str]) -> str:
    """A caller who is there already gets one more token, so that the old one can be retired without a gap."""
    token = f"dcs_{secrets.token_urlsafe(32)}"
    yaml = YAML()
    before = read_text(path, ServiceError) if path.exists() else "callers:\n"
    if before.strip() != "callers:":
        Callers(before, str(path))
    content = yaml.load(before)
    content["callers"] = content["callers"] or {}
    entry = content["callers"].setdefault(name, {})
    for key, names in (("operations", operations), ("policies", policies)):
        if names and entry.get(key, names) != names:
            raise ServiceError(f"'{name}' has other {key} already: edit {path} to change them, or use another name")
        entry[key] = names or entry.get(key)
        if not entry[key]:
            raise ServiceError(f"a new caller needs --{key}: a list, or '{ALL}' for all")
    entry.setdefault("tokens", []).append(_hashed(token))
    yaml.width = 200
    text = io.StringIO()
    yaml.dump(content, text)
    Callers(text.getvalue(), str(path))
    with replacing(path) as draft:
        draft.write_text(text.getvalue(), encoding="utf-8")
    return token


def _hashed(token: str) -> str:
    return f"sha256:{hashlib.sha256(token.encode()).hexdigest()}"
