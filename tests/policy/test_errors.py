import pytest

import decision

BASE = """\
inputs:
  amount: {type: number}
  age: {type: integer, protected: true}
  grade: {type: category, values: [good, poor]}
chance:
  bad: {probability: 0.1}
decisions:
  first: {options: [approve, review, block]}
"""


# In each case, ^ marks where the error must point.
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("utilities: {u: 2 * ^amuont}", "unknown name 'amuont' (did you mean 'amount'?)"),
        ("utilities:\n  u: >\n    amount +\n      ^amt", "unknown name 'amt'"),
        ("utilities: {u: \"1 if 'é' == 'é' and ^nope else 0\"}", "unknown name 'nope'"),
        ("utilities:\n  u: 1 if first == ^'aprove' else 0", "did you mean 'approve'"),
        ("utilities:\n  u: 1 if grade in ['good', ^'por'] else 0", "did you mean 'poor'"),
        ("utilities:\n  u: 1 if ^amount else 0", "true or false is needed"),
        ("utilities:\n  u: 1 + ^grade", "a number is needed"),
        ("utilities:\n  u: ^grade", "must be a number"),
        ("utilities:\n  u: ^__import__('os').system('true')", "not allowed"),
        ("utilities:\n  u: ^mn(1, 2)", "did you mean 'min'"),
        ("utilities:\n  u: ^clip(1, 2)", "clip(x, low, high)"),
        ("utilities:\n  u: ^first.apr", "no option has the attribute 'apr'"),
        ("utilities:\n  u: >\n    amount ^# gross\n    - 5", "comment"),
        ("utilities: {u: min^(1, amount)}", "quote"),
        (
            "values: {young: age < 25}\nutilities: {u: ^5 if young else 0}",
            "protected input 'age' reaches a utility",
        ),
        ("values: {a: b + 1, b: ^a}", "a -> b -> a"),
        ("values: {^amount: 1}", "already a name in `inputs`"),
        ("values: {a: 1, ^a: 2}", "appears twice"),
        ("^utilites: {}", "did you mean 'utilities'"),
        ("values: ^[1]", "should be a mapping"),
        ("values:\n^\ta: 1", "tabs"),
        ("parameters: {a: ^!!python/name:os.system x}", "tags"),
        ("rules: {r: {when: age < 18, forbid: [^aprove]}}", "did you mean 'approve'"),
        ("rules: {r: {when: age < 18, forbid: [^call]}}", "matches no option"),
        ("rules: {^r: {when: age < 18}}", "exactly one of `forbid`, `require`"),
        ("rules: {r: {when: ^bad, forbid: [approve]}}", "'bad', which is not known when 'first' is decided"),
        ("models: {pd: {file: ^nowhere.json}}", "cannot read"),
        ("models: {pd: {file: ^../pd.json}}", "outside the policy's folder"),
        ("outcomes: {lost: {type: boolean, tests: ^pd}}", "is not a model"),
        ("utilities: {u: {given: [bad], ^table: {true: 1}}}", "no row for bad = false"),
        ("utilities: {u: {given: [bad], table: {true: 1, false: 2, ^maybe: 3}}}", "not a state of 'bad'"),
        ("  next: {options: [approve], fallback: ^approve}", "a fallback must be"),
        ("  next: {options: [approve, ^deny]}", "'deny' is not an action"),
        ("  next: {options: {o: {action: ^deny}}}", "'approve', 'review'"),
        ("  next: {options: {o: {action: approve, apr: ^age / 100}}}", "reaches the term 'apr'"),
        ("  next: {options: {o: {action: approve, apr: ^1 if bad else 2}}}", "not known when 'next'"),
        ("  next: {options: [approve], when: ^bad}", "not known when 'next'"),
        ("  next: {options: [approve], observes: [^badd]}", "did you mean 'bad'"),
    ],
)
def test_an_error_gives_file_line_column_and_cause(policy, text, cause):
    before = ("policy: test\n" + BASE + text).split("^")[0]
    with pytest.raises(decision.PolicyError) as caught:
        policy(BASE + text.replace("^", ""))
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    assert f"policy.yaml:{line}:{column}: " in str(caught.value)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chance: {a: {probability: 1 if b else 0}, b: {probability: 1 if a else 0}}", "depends on itself"),
        ("chance: {a: {states: [x, y], table: [0.5, 0.49]}}", "sum to 0.99"),
        ("chance: {a: {states: [x, y], table: [1]}}", "a list of 2 probabilities"),
        ("chance: {a: {probability: 1.5}}", "outside 0..1"),
        ("chance: {a: {states: [x, y]}}", "either `probability`"),
        ("inputs: {a: {type: number, min: 0, default: -1}}", "the default of a must be at least 0"),
        ("inputs: {a: {type: boolean, default: no}}", "must be true or false"),
        ("inputs: {a: {min: 0}}", "needs `type`"),
        ("values: {a: " + "(" * 500 + "1" + ")" * 500 + "}", "nested"),
        ("values: {a: " + "1+" * 4000 + "1}", "nested"),
        (
            "parameters:\n  a0: &a0 [1, 1]\n" + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "aliases",
        ),
        ("values:\n  a: &a " + "1" * 9000 + "\n" + "".join(f"  a{i}: *a\n" for i in range(300)), "aliases"),
    ],
    ids=lambda value: value[:40],
)
def test_other_broken_policies(policy, text, cause):
    with pytest.raises(decision.PolicyError, match=r"policy\.yaml:\d+:\d+") as caught:
        policy(text + "\ndecisions: {d: {options: [approve]}}")
    assert cause in str(caught.value)


def test_a_decision_cannot_observe_its_own_consequence(policy):
    with pytest.raises(decision.PolicyError, match="'d' cannot observe 'a'"):
        policy(
            "chance: {a: {probability: 1 if d == 'block' else 0}}\ndecisions: {d: {options: [block], observes: [a]}}"
        )


def test_the_version_follows_content_but_not_line_endings(tmp_path, conformance):
    text = (conformance / "account-treatment.yaml").read_text()
    (tmp_path / "windows.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "edited.yaml").write_text(text.replace("call_cost: 4", "call_cost: 5"))
    original = decision.load(conformance / "account-treatment.yaml").version
    assert decision.load(tmp_path / "windows.yaml").version == original
    assert decision.load(tmp_path / "edited.yaml").version != original
    assert decision.load(tmp_path / "windows.yaml", {"call_cost": 5}).version != original
