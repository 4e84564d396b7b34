"""What running workers hand on to a replacement, so that it can start while an edit is broken."""

from collections.abc import Callable, Mapping
from typing import NamedTuple


class Handover(NamedTuple):
    """The texts of the callers file and of the certificates, each under its name. A cold start has none."""

    texts: Mapping[str, list[str]]
    report: Callable[[str, list[str]], None]  # tells the supervisor the texts that this worker has taken up


NO_HANDOVER = Handover({}, lambda name, texts: None)
