"""Where each result stands in a row of outputs. The journal keeps this, so old rows need no compiler."""

import msgspec

from decision.policy.expression import Kind

# Every row of outputs starts with these.
HEADER = 5
CHOICE, EXPECTED_VALUE, FALLBACK, EVIDENCE, DEGRADED = range(HEADER)
# What CHOICE holds in place of an option's index.
NOT_DUE, FAILED = -1, -2
# Codes from here on are words that the policy does not know, counted within one row or table.
FIRST_NEW_WORD = 1 << 30


class RuleText(msgspec.Struct, frozen=True):
    reason: str
    source: str
    legal: bool


class OptionLayout(msgspec.Struct, frozen=True):
    name: str
    action: str
    channel: str | None
    value: int
    allowed: int
    adverse: int
    terms: dict[str, tuple[int, Kind]]
    scores: dict[str, int]
    rules: dict[str, int]  # 1 where the rule removed the option, unknown where it could not be checked

    @property
    def is_contact(self) -> bool:
        return self.action == "contact" or self.channel is not None


class Layout(msgspec.Struct, frozen=True, eq=False):
    policy: str
    version: str
    decision: str
    inputs: list[str]
    history: dict[str, Kind]
    options: list[OptionLayout]
    rules: dict[str, RuleText]
    scores_by_option: list[str]  # the models whose score depends on the option
    expires_after_days: float
    words: list[str]  # by code; empty unless a term is text
