"""Counts in messages."""


def counted(count: int, one: str, many: str = "") -> str:
    """Gives "1 event" or "2 events". Pass `many` where adding an s is not enough."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"
