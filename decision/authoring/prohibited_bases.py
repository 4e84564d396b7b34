"""Finds where a policy decides on a prohibited basis of lending, such as race or sex.

Loading keeps protected inputs out of models, terms and utilities. This covers what is left: rules, and the conditions
of decisions. It follows names rather than inputs, because a policy may supply a pack's `age` as a value of its own.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache

from decision.errors import PolicyError
from decision.policy.definition import Definition, Rule
from decision.policy.text.includes import shipped_packs

_AGE = "age"
_BIRTH_DATES = {"date_of_birth", "birth_date"}
_NEUTRAL_WORDS = {
    "applicant",
    "borrower",
    "client",
    "customer",
    "co",
    "is",
    "in",
    "years",
    "yrs",
    "code",
    "band",
    "group",
}
_SYNONYMS = {"female": "sex", "male": "sex", "married": "marital_status", "dob": "date_of_birth"}
_AGE_TO_CONTRACT = "age_to_contract"
_HIGHEST_AGE_TO_CONTRACT = 21  # in any state
_ELDERLY = 62  # from this age an applicant may be favoured: 12 CFR 1002.6(b)(2)(iv)


def prohibited_uses(definition: Definition) -> list[PolicyError]:
    if not any(pack.prohibited_bases for pack in definition.packs.values()):
        return []
    return list({str(fault): fault for fault in _BasisCheck(definition).faults()}.values())


class _BasisCheck:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._spec = spec = definition.spec
        self._parameters = spec.parameters | dict(definition.bundle.parameters)
        # A pack in the policy's folder holds house rules, whatever it calls itself.
        shipped = [pack for name, pack in definition.packs.items() if name in shipped_packs()]
        self._laws = {name for pack in shipped for name in pack.rules}
        listed = {name for pack in definition.packs.values() if pack.prohibited_bases for name in pack.protects}
        self._basis_names = listed
        self._listed = {name for name in (*spec.inputs, *spec.values) if name.casefold() in listed}
        # A pack protects some inputs of its own, such as military service, that are no prohibited basis.
        of_packs = {name for pack in shipped for name, each in pack.inputs.items() if each.protected}
        self._bases = self._listed | {name for name, each in spec.inputs.items() if each.protected} - of_packs
        self._behind = cache(self._names_behind)
        self._ages = {_AGE}
        age = self._value(ast.Name(_AGE))
        if isinstance(age, ast.Name):
            self._ages.add(age.id)
        sources = self._behind(_AGE) & spec.inputs.keys()
        if len(sources) == 1:
            self._bases |= sources
        self._age_sources = (self._behind(_AGE) - self._listed) | _BIRTH_DATES

    def faults(self) -> Iterator[PolicyError]:
        yield from self._under_other_names()
        for choice in self._definition.choices:
            when = self._spec.decisions[choice.name].when
            for basis in self._read(_tree(when)) if when else ():
                cause = f"whether '{choice.name}' is decided depends on '{basis}'"
                yield (choice.place / "when").error(self._message(cause, basis))
            for rule in choice.rules:
                actions = [option.action for option in choice.options]
                yield from self._in_law(rule) if rule.name in self._laws else self._in_house_rule(rule, actions)

    def _under_other_names(self) -> Iterator[PolicyError]:
        place = self._definition.place
        for name, spec in self._spec.inputs.items():
            if not spec.protected and (basis := self._basis_in(name)):
                yield (place / "inputs" / name).key_error(
                    f"'{name}' names a prohibited basis, {basis} (12 CFR 1002.2(z)). "
                    "Mark it `protected: true`, or rename it if it holds something else"
                )
        for name, score in self._definition.scores.items():
            for feature in score.model.features if score.model else ():
                if basis := self._basis_in(feature.name):
                    yield (place / "models" / name).key_error(
                        f"the model '{name}' was trained on '{feature.name}', which names a prohibited basis, {basis} "
                        "(12 CFR 1002.2(z)). Train it again without that column"
                    )

    def _basis_in(self, name: str) -> str | None:
        """`applicant_age` names a basis, and `account_age` does not."""
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).casefold())
        core = "_".join(word for word in words if word not in _NEUTRAL_WORDS)
        core = _SYNONYMS.get(core, core)
        return core if core in self._basis_names else None

    def _in_law(self, rule: Rule) -> Iterator[PolicyError]:
        """A pack's rule reads what it names, but the policy must not feed it a basis under another name."""
        for name in _names(_tree(self._spec.rules[rule.name].when)):
            hidden = (self._behind(name) & self._bases) - {name} - (self._age_sources if name == _AGE else set())
            for basis in sorted(hidden):
                cause = f"'{name}', which the rule '{rule.name}' reads, depends on '{basis}'"
                yield (self._definition.place / "values" / name).key_error(self._message(cause, basis))
            if name == _AGE_TO_CONTRACT and max(self._numbers(ast.Name(name)), default=0) > _HIGHEST_AGE_TO_CONTRACT:
                cause = f"no state's age to contract is above {_HIGHEST_AGE_TO_CONTRACT}, and age is a prohibited basis"
                yield (self._definition.place / "parameters" / name).error(cause)

    def _in_house_rule(self, rule: Rule, actions: list[str]) -> Iterator[PolicyError]:
        # Sparing the young a refusal would treat older applicants worse.
        removes_a_refusal = any(
            action == "block" and named != rule.requires for action, named in zip(actions, rule.names, strict=True)
        )
        removes_an_approval = any(
            action == "approve" and named != rule.requires for action, named in zip(actions, rule.names, strict=True)
        )
        when = _tree(self._spec.rules[rule.name].when)
        only_spares = rule.opens is not None or (removes_a_refusal and not removes_an_approval)
        bases = self._read(when) if only_spares else self._unlawfully_read(when, True)
        for basis in bases:
            yield (rule.place / "when").error(self._message(f"the rule '{rule.name}' reads '{basis}'", basis))

    def _unlawfully_read(self, tree: ast.expr, applies_if: bool) -> list[str]:
        """The bases in a condition, apart from lawful tests of age. The rule applies where it equals `applies_if`."""
        match tree:
            case ast.BoolOp(_, operands):
                return [basis for each in operands for basis in self._unlawfully_read(each, applies_if)]
            case ast.UnaryOp(ast.Not(), operand):
                return self._unlawfully_read(operand, not applies_if)
            case ast.Name(name) if name in self._spec.values and name not in self._bases:
                return self._unlawfully_read(self._value(tree), applies_if)
            case ast.Compare(left, [operator], [right]) if self._is_lawful_age_test(left, operator, right, applies_if):
                return [basis for side in (left, right) if not self._is_age(side) for basis in self._read(side)]
        return self._read(tree)

    def _is_lawful_age_test(self, left: ast.expr, operator: ast.cmpop, right: ast.expr, applies_if: bool) -> bool:
        """Whether the rule applies only below an age to contract, or spares only the elderly."""
        if not isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            return False
        lower, upper = (left, right) if isinstance(operator, ast.Lt | ast.LtE) else (right, left)
        age, bound = (lower, upper) if applies_if else (upper, lower)
        applies_at_bound = isinstance(operator, ast.LtE | ast.GtE) == applies_if
        first_spared = [number + 1 if applies_at_bound else number for number in self._numbers(bound)]
        is_lawful = all(each <= _HIGHEST_AGE_TO_CONTRACT or each >= _ELDERLY for each in first_spared)
        return self._is_age(age) and bool(first_spared) and is_lawful

    def _is_age(self, tree: ast.expr) -> bool:
        return isinstance(tree, ast.Name) and tree.id in self._ages

    def _numbers(self, tree: ast.expr) -> list[float]:
        """All that a bound can be, such as one age for each state. Empty if that is not plain from its text."""
        match tree:
            case ast.Constant(int() | float() as number):
                return [number]
            case ast.Name(name) if isinstance(number_or_other := self._parameters.get(name), int | float):
                return [number_or_other]
            case ast.Name(name) if name in self._spec.values:
                return self._numbers(self._value(tree))
            case ast.IfExp(_, body, otherwise) if self._numbers(body) and self._numbers(otherwise):
                return self._numbers(body) + self._numbers(otherwise)
        return []

    def _read(self, tree: ast.expr) -> list[str]:
        return sorted({basis for name in _names(tree) for basis in self._behind(name) & self._bases})

    def _value(self, name: ast.Name) -> ast.expr:
        return _tree(self._spec.values[name.id].value) if name.id in self._spec.values else name

    def _names_behind(self, name: str) -> set[str]:
        """The name itself, and all that it reads through values."""
        if name not in self._spec.values:
            return {name}
        return {name}.union(*map(self._behind, _names(self._value(ast.Name(name)))))

    def _message(self, cause: str, basis: str) -> str:
        if basis in self._ages or basis in _BIRTH_DATES:
            return (
                f"{cause}, a prohibited basis (12 CFR 1002.2(z)). A rule of your own may not count older age against anyone. "
                f"It may only test `age < N`, to refuse those under an age to contract of up to {_HIGHEST_AGE_TO_CONTRACT}, "
                f"or to spare those who are {_ELDERLY} or older"
            )
        if basis in self._listed:
            return f"{cause}, a prohibited basis (12 CFR 1002.2(z)). Remove it from the condition"
        return f"{cause}, which is protected and so counts as a prohibited basis. If it is not one, remove `protected`"


def _tree(text: str) -> ast.expr:
    """The policy has loaded, so its expressions parse."""
    return ast.parse(re.sub(r"\s", " ", text).strip(), mode="eval").body


def _names(tree: ast.expr) -> list[str]:
    return sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)})
