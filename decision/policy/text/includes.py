"""Merges rule packs into the policy that includes them."""

from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from decision.errors import PolicyError, suggest
from decision.policy.text.bundle import MAIN, Bundle
from decision.policy.text.document import Document, Place
from decision.policy.text.schema import PackSpec, PolicySpec

_NAMED = ("inputs", "parameters", "values", "history", "models", "chance", "decisions", "utilities")
_MOST_PACKS = 50


@dataclass
class MergedPolicy:
    spec: PolicySpec
    root: Place
    packs: list[PackSpec] = field(default_factory=list)
    included_as: list[str] = field(default_factory=list)  # for each pack, a shipped name or a file


def shipped_packs() -> dict[str, Any]:
    return {
        file.name.removesuffix(".yaml"): file
        for file in (files("decision.policy") / "packs").iterdir()
        if file.name.endswith(".yaml")
    }


def read_policy(bundle: Bundle) -> MergedPolicy:
    document = Document(bundle.files[MAIN], bundle.label)
    merged = MergedPolicy(document.validate(PolicySpec), Place(document))
    pending = [(name, merged.root / "include") for name in merged.spec.include]
    seen = set()
    for name, place in pending:
        if name not in seen:
            seen.add(name)
            if len(seen) > _MOST_PACKS:
                raise place.error(f"a policy may include {_MOST_PACKS} packs at most")
            pack = Document(_text(name, place, bundle), name if name.endswith((".yaml", ".yml")) else f"<pack {name}>")
            spec = pack.validate(PackSpec)
            merged.packs.append(spec)
            merged.included_as.append(name)
            _merge(merged, spec, Place(pack))
            pending += [(inner, Place(pack) / "include") for inner in spec.include]
    protected = {name for pack in merged.packs for name in pack.protects}
    for name, each in merged.spec.inputs.items():
        if name.casefold() in protected:
            merged.spec.inputs[name] = each.model_copy(update={"protected": True})
    return merged


def _text(name: str, place: Place, bundle: Bundle) -> str:
    """A shipped pack's text joins the bundle, so the version covers it and a later release cannot change the past."""
    if name not in bundle.files and not name.endswith((".yaml", ".yml")):
        if name not in shipped_packs():
            raise place.error(f"no rule pack '{name}'{suggest(name, sorted(shipped_packs()))}")
        bundle.files[name] = shipped_packs()[name].read_text(encoding="utf-8")
    try:
        return bundle.read(name)
    except PolicyError as error:
        raise place.error(str(error)) from None


def _merge(merged: MergedPolicy, pack: PackSpec, origin: Place) -> None:
    spec = merged.spec
    root = merged.root
    for section in ("inputs", "parameters", "values", "history", "rules"):
        ours = getattr(spec, section)
        for name, entry in getattr(pack, section).items():
            homes = ("rules",) if section == "rules" else _NAMED
            home = next((each for each in homes if name in getattr(spec, each)), None)
            if home is None:
                ours[name] = entry
                root.document.borrowed[section, name] = origin / section / name
            elif section == "inputs":
                _share_input(merged, pack, name, home)
            elif home != section or (section != "parameters" and ours[name] != entry):
                raise (root / home / name).key_error(f"'{name}' is also in the pack {pack.pack}: rename one")


def _share_input(merged: MergedPolicy, pack: PackSpec, name: str, home: str) -> None:
    """The policy may supply what a pack needs as its own input, or as a parameter or a value."""
    if home == "inputs":
        ours = merged.spec.inputs[name]
        theirs = pack.inputs[name]
        place = merged.root / home / name
        if ours.type != theirs.type and {ours.type, theirs.type} != {"integer", "number"}:
            raise place.key_error(f"the pack {pack.pack} needs '{name}' to be of type {theirs.type}")
        for word in set(ours.values or ()) - set(theirs.values or ours.values or ()):
            raise place.key_error(f"the pack {pack.pack} does not know '{word}'{suggest(word, theirs.values or ())}")
        stricter = {name: getattr(ours, name) or getattr(theirs, name) for name in ("protected", "values")}
        stricter["holds_for"] = theirs.holds_for or ours.holds_for
        stricter["reason_if_missing"] = ours.reason_if_missing or theirs.reason_if_missing
        merged.spec.inputs[name] = ours.model_copy(update=stricter)
    elif home not in ("parameters", "values"):
        raise (merged.root / home / name).key_error(
            f"'{name}' is an input of the pack {pack.pack}: give yours another name"
        )
