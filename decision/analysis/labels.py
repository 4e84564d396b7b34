"""The words that people read in a report.

Counts, metrics and columns have short keys, which scripts read from the JSON and which therefore never change.
"""

from collections.abc import Mapping

from decision.plurals import counted

AREAS = {
    "ranking": "discrimination",
    "data": "data stability",
    "parts": "calibration by period and segment",
    "value": "realised against expected value",
}
METRICS = {
    "predicted": "Mean prediction",
    "actual": "Mean actual outcome",
    "AUC if the scores were right": "AUC expected if the model were perfectly calibrated",
    "accuracy ratio": "Accuracy ratio (Gini)",
    "KS": "Kolmogorov-Smirnov statistic (KS)",
    "MSE": "Mean squared error (MSE)",
    "MAD": "Mean absolute deviation (MAD)",
    "Pearson": "Pearson correlation",
    "expected": "Expected value per case",
    "realised": "Realised value per case",
    "expected as logged": "Expected value as logged",
    "expected by the candidate's own lights": "Expected value under the candidate",
}
# The rows of the table "Realised value".
ESTIMATES = {
    "mature cases": "Cases with a mature outcome",
    "share it cannot judge": "Share that cannot be evaluated",
    "as logged": "Logged policy",
    "IPS": "Candidate, by inverse propensity scoring (IPS)",
    "self-normalised": "Candidate, by self-normalised IPS",
    "doubly robust": "Candidate, by the doubly robust estimator",
    "gain": "Gain over the logged policy (doubly robust)",
    "effective sample size": "Effective sample size",
}

_VALUE_COLUMNS = {
    "with a reward": "with a known value",
    "expected": "expected value",
    "realised": "realised value",
    "gap": "realised less expected",
}
_STABILITY_COLUMNS = {
    "against training": "PSI against training",
    "against the period before": "PSI against the previous period",
    "in training": "mean in training",
}
# By the table's title, because other tables have columns that users have named.
_COLUMNS = {
    "By option": _VALUE_COLUMNS,
    "By arm": _VALUE_COLUMNS,
    "By policy version": _VALUE_COLUMNS,
    "Overrides": _VALUE_COLUMNS,
    "Stability index of the score": _STABILITY_COLUMNS,
    "Stability of the inputs": _STABILITY_COLUMNS,
    "Rules": {
        "removed an option": "share of decisions where it removed an option",
        "bound": "times binding",
        "cost in all": "total cost",
    },
    "Shadow policies": {"taken": "option taken", "the shadow's": "shadow's option"},
    "Who would switch": {"logged": "logged option", "candidate": "candidate's option"},
    "Sweep": _VALUE_COLUMNS | {"share it cannot judge": "share that cannot be evaluated"},
}
_EXCLUSIONS = {
    "not yet mature": "whose outcome is not yet mature",
    "blocked": "that were declined or blocked",
    "changed by contact": "whose outcome a contact may have changed",
    "contact not made": "whose recommended contact was never made",
    "not reported": "with no reported outcome",
    "not scored": "with no score",
    "not reported or not scored": "with no outcome or no score",
}


def column_label(table_title: str, key: str) -> str:
    return _COLUMNS.get(table_title, {}).get(key, key)


def describe_counts(counts: Mapping[str, int]) -> str:
    """Puts a section's counts into sentences."""
    match counts:
        case {"judged": judged}:
            left_out = [f"{counts[key]:,} {words}" for key, words in _EXCLUSIONS.items() if counts.get(key)]
            rest = f" Left out {'; '.join(left_out)}." if left_out else ""
            return f"Judged {counted(judged, 'case against its outcome', 'cases against their outcomes')}.{rest}"
        case {"replayed": replayed, "reproduced": reproduced}:
            return f"Replayed {replayed:,}, reproduced {reproduced:,}."
        case {"cases": cases, "would switch": switched, "would fail": failed}:
            rest = f" It could not decide {failed:,} more." if failed else ""
            return f"Of {counted(cases, 'case')}, the candidate would decide {switched:,} differently.{rest}"
        case {"decisions": decisions, "cases": cases, "fallbacks": fallbacks, "overridden": overridden}:
            return (
                f"The journal holds {counted(decisions, 'decision')} in {counted(cases, 'case')}. "
                f"Of these cases, {fallbacks:,} took the fallback option and {overridden:,} had a manual override."
            )
    return ""
