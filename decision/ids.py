"""The ids of subjects and accounts. One that is a whole number is the same id however it is spelt."""

import re
from decimal import Decimal

from decision.errors import shown

# Most ids fail this at once. It is also valid in Polars.
MAY_BE_A_NUMBER = r"^-?[0-9][0-9.,]*(?:[.,][0-9]*|[eE]\+?[0-9]{1,3})$"
_may_be_a_number = re.compile(MAY_BE_A_NUMBER).match
_GROUPED = {".": r"[1-9]\d{0,2}(,\d{3})+(\.0+)?", ",": r"[1-9]\d{0,2}(\.\d{3}){1,2}(,0+)?"}
# With neither a point nor a plus sign, as in 12e34, it is more likely a code.
_SCIENTIFIC = r"-?\d([.,]\d+[eE]\+?|[eE]\+)\d+"
_DIGITS_THAT_EXCEL_SHOWS = 11
_LARGEST_EXACT_FLOAT = 2**53


def canonical_id(text: str, decimal_mark: str = ".") -> str:
    """9001 for 9001.0, 9,001 or 9.001E+03. Any other text is left as it is, leading zeros included.

    Raises ValueError for a number that has lost digits, as it could be anybody's.
    """
    if not _may_be_a_number(text):
        return text
    if re.fullmatch(_GROUPED[decimal_mark], text):
        return re.sub("[.,]", "", text.partition(decimal_mark)[0])
    if whole := re.fullmatch(r"(-?\d+)[.,]0+", text):
        return whole[1]
    if not re.fullmatch(_SCIENTIFIC, text):
        return text
    number = Decimal(text.replace(",", "."))
    if number != number.to_integral_value():
        return text
    is_rounded = number.adjusted() >= max(_DIGITS_THAT_EXCEL_SHOWS, len(number.as_tuple().digits))
    if is_rounded or abs(number) >= _LARGEST_EXACT_FLOAT:
        raise ValueError(f"{shown(text)} is a rounded number that has lost digits: save the ids as text")
    return str(int(number))
