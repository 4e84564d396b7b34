"""The ids of subjects, accounts, cards and the like. One that is a whole number is the same id however it is spelt."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from hashlib import sha256
from numbers import Real

from decision.errors import InputError, shown

LONGEST_ID = 256
# What programs write in place of an id that is missing.
MISSING_IDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
# Most ids fail this at once. It is also valid in Polars.
MAY_BE_A_NUMBER = r"^-?[0-9][0-9., \xa0]*(?:[., \xa0][0-9]*|[eE]\+?[0-9]{1,3})$"
_may_be_a_number = re.compile(MAY_BE_A_NUMBER).match
# It finds all that `checked_id` would refuse or change, in a fraction of the time.
needs_checking = re.compile(
    rf"\s|.*\s$|.*\0|.{{{LONGEST_ID + 1}}}|{MAY_BE_A_NUMBER}|(?i:{'|'.join(map(re.escape, MISSING_IDS))})$", re.DOTALL
).match
_GROUPED = {
    ".": r"[1-9]\d{0,2}((,\d{3})+|([ \xa0]\d{3})+)(\.0+)?",
    ",": r"[1-9]\d{0,2}((\.\d{3}){1,2}|([ \xa0]\d{3})+)(,0+)?",
}
# With neither a point nor a plus sign, as in 12e34, it is more likely a code.
_SCIENTIFIC = r"-?\d([.,]\d+[eE]\+?|[eE]\+)\d+"
_EXACT_FROM_R = r"\de\+0[0-5]"  # R writes 100000 as 1e+05, and nothing rounds a number that short
_LARGEST_EXACT_FLOAT = 2**53


def canonical_id(text: str, decimal_mark: str = ".") -> str:
    """9001 for 9001.0, 9,001 or 9.001E+03. Any other text is left as it is, leading zeros included.

    Raises ValueError for a number that may have lost digits, as it could be anybody's.
    """
    if not _may_be_a_number(text):
        return text
    if re.fullmatch(_GROUPED[decimal_mark], text):
        return re.sub(r"\D", "", text.partition(decimal_mark)[0])
    if whole := re.fullmatch(r"(-?\d+)(\.0*|,0+)", text):
        return whole[1]
    if not re.fullmatch(_SCIENTIFIC, text):
        return text
    number = Decimal(text.replace(",", "."))
    if number != number.to_integral_value():
        return text
    # Excel and printf round, and write a plus sign. Java and Spark write none, and keep every digit.
    lacks_digits = number.adjusted() >= len(number.as_tuple().digits)
    is_rounded = "+" in text and lacks_digits and not re.fullmatch(_EXACT_FROM_R, text)
    if is_rounded or abs(number) >= _LARGEST_EXACT_FLOAT:
        raise ValueError(f"{shown(text)} is a rounded number that may have lost digits: save the ids as text")
    return str(int(number))


def stored_id(text: str) -> str:
    """An id from a journal, where one that has lost digits stays as it is."""
    with suppress(ValueError):
        return canonical_id(text)
    return text


def checked_id(name: str, text: str) -> str:
    """A subject's or an account's id in its one spelling. A marker such as N/A is no id."""
    check_id(name, text)
    if text.lower() in MISSING_IDS:
        return ""
    try:
        return canonical_id(text)
    except ValueError as error:
        raise InputError.on(name, f"{name} {error}") from None


def id_of(value: object, name: str) -> str:
    """An input of type `id` in its one spelling, or empty if it is missing. Raises ValueError."""
    if isinstance(value, str):
        try:
            return checked_id(name, value) if needs_checking(value) else value
        except InputError as error:
            raise ValueError(str(error)) from None
    if value is None or value != value:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        if abs(value) >= _LARGEST_EXACT_FLOAT:  # type: ignore[operator]
            raise ValueError(f"{name} is a number too large to be sent exactly: send it as text")
        return str(int(float(value)))
    raise ValueError(f"{name} must be text or a whole number, not {shown(value)}")


def is_pseudonym(name: str) -> bool:
    """A pseudonym starts with a space, which no real id does."""
    return name.startswith(" ")


def pseudonym(name: str) -> str:
    """The text that replaces an erased id."""
    return name if is_pseudonym(name) else " " + sha256(name.encode()).hexdigest()[:32]


@lru_cache(2**15)
def id_code(name: str) -> int:
    """The 64 bits by which history knows an id. Its pseudonym has the same code, and no id has the code 0."""
    if not name:
        return 0
    digest = bytes.fromhex(name) if is_pseudonym(name) else sha256(name.encode()).digest()
    return int.from_bytes(digest[:8], signed=True)


def check_id(name: str, text: str) -> None:
    check_text(name, text, LONGEST_ID)
    if text != text.strip():  # or "c-17 " would be another person, with a clean history
        raise InputError.on(name, f"{name} cannot start or end with white space")


def check_text(name: str, text: str, longest: int) -> None:
    if len(text) > longest:
        raise InputError.on(name, f"{name} may hold {longest:,} characters at most")
    if "\0" in text:
        raise InputError.on(name, f"{name} cannot hold a NUL character")
