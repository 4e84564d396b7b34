"""What the reader and the writer both need to know about a file."""

from pathlib import Path


def format_of(path: Path) -> str:
    """Its ending in one spelling, such as .csv or .jsonl.gz."""
    suffix = path.suffix.lower().replace(".ndjson", ".jsonl")
    return format_of(path.with_suffix("")) + suffix if suffix == ".gz" else suffix


def cause_of(error: Exception) -> str:
    """The part of a library's error that is fit to show."""
    return getattr(error, "strerror", None) or str(error).partition("\n")[0]
