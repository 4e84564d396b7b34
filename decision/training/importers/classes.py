"""Which of a classifier's classes is the event."""

from collections.abc import Sequence

from decision.errors import ModelError, shown
from decision.models.features import TRUTH_WORDS


def event_index(classes: Sequence[object], positive: str | None) -> int:
    words = [str(each).casefold() for each in classes]
    if len(words) != 2:
        raise ModelError(f"this model has {len(words)} classes, but only a classifier with two can be imported")
    if positive is not None and str(positive).casefold() in words:
        return words.index(str(positive).casefold())
    truths = [TRUTH_WORDS.get(word) for word in words]
    wanted = TRUTH_WORDS.get(str(positive or "true").casefold())
    if set(truths) == {True, False} and wanted is not None:
        return truths.index(wanted)
    raise ModelError(
        f"the classes are {shown(classes[0])} and {shown(classes[1])}: say which is the event with --positive"
    )
